"""A bad plugin is reported with its distribution and the reason, and harms no other."""

import json

import pytest

import hcaframe
from hcaframe.inspect.decode import decode_log
from hcaframe.inspect.replay.verdict import replay_case
from tests.replay.vectors import cases_in

BUNDLED = ["tavor", "arbel", "sinai", "connectx", "connectx3", "connectx5"]
OPENING = "from attrs import evolve\nfrom hcaframe import hookimpl\nfrom hcaframe_mlx5.variants import CONNECTX5\n"


def offering(variant):
    return f"{OPENING}@hookimpl\ndef offer_variants():\n    return [{variant}]\n"


BAD_DRIVER = """
class Driver(CONNECTX5.driver):
    def post_send(self, queue_pair, wrs):
        pass
"""
BAD_PLUGINS = {
    "missing import": ("import no_such_library", "No module named 'no_such_library'"),
    "syntax error": ("def (", "SyntaxError"),
    "exits on import": ("raise SystemExit('no licence')", "no licence"),
    "wrong signature": (f"{OPENING}@hookimpl(wrapper=True)\ndef post_send(qp, wrs):\n    return (yield)", "wrs"),
    "wrong driver signature": (offering("evolve(CONNECTX5, name='new', driver=Driver)") + BAD_DRIVER, "queue_pair"),
    "wrapper without a yield": (f"{OPENING}@hookimpl(wrapper=True)\ndef poll_cq(cq):\n    pass", "generator"),
    "unknown hook": (f"{OPENING}@hookimpl\ndef post_sned(qp):\n    pass", "post_sned"),
    "taken variant": (offering("evolve(CONNECTX5, name='Arbel')"), "'arbel' is taken by plugin 'mthca' of hcaframe"),
    "taken plugin name": (offering("evolve(CONNECTX5, name='mlx4')"), "'mlx4' is taken by plugin 'mlx4' of hcaframe"),
    "other version": ("HCAFRAME_API = 2", "targets plugin API version 2, and this hcaframe has version 1"),
    "not a variant": (offering("'new'"), "gave a str, not a Variant"),
    "no driver": (offering("evolve(CONNECTX5, name='new', driver=None)"), "the driver of new is None"),
    "not a rule": (offering("evolve(CONNECTX5, name='new', rules=['x'])"), "'x' in place of a Rule"),
    "unknown default": (offering("evolve(CONNECTX5, name='new', defaults={'speed': 1})"), "speed"),
    "offer fails": (offering("1 // 0"), "ZeroDivisionError"),
}


@pytest.mark.parametrize(("source", "reason"), BAD_PLUGINS.values(), ids=BAD_PLUGINS)
def test_it_is_reported_and_the_others_keep_working(site, source, reason):
    # This name sorts before the bundled distribution's, and the good one's after it.
    site.install("acme-rdma", {"acme": "acme_plugin"}, acme_plugin=source)
    site.install("zenith-rdma", {"zenith": "zenith_plugin"}, zenith_plugin=offering("evolve(CONNECTX5, name='z1')"))
    registry = site.discover()
    (failure,) = registry.failures
    assert (failure.name, failure.distribution) == ("acme", "acme-rdma")
    assert reason in failure.reason
    assert {*BUNDLED, "z1"} <= registry.variants.keys()
    assert "new" not in registry.variants
    for name in ("arbel", "zenith"):
        with hcaframe.open_device(name, registry=registry, config=hcaframe.Config()) as device:
            cq = device.create_cq(1)
            qp = device.alloc_pd().create_qp(hcaframe.QPType.RC, cq, sq_sig_all=True)
            hcaframe.bring_up(qp)
            qp.post_send(hcaframe.SendWR(7, hcaframe.Opcode.RDMA_WRITE))
            assert [wc.wr_id for wc in cq.poll()] == [7]


def test_the_commands_say_why_it_is_missing(site):
    site.install("acme-rdma", {"acme": "acme_plugin"}, acme_plugin="HCAFRAME_API = 2")
    listing = site.hcaframe("drivers", "--json")
    assert listing.returncode == 0
    assert all(text in json.dumps(json.loads(listing.stdout)) for text in ("acme-rdma", "version 2", *BUNDLED))
    with pytest.raises(hcaframe.ConfigError, match="plugin 'acme' of acme-rdma was not loaded: it targets"):
        hcaframe.open_device("acme", registry=site.discover())


def test_one_that_fails_in_a_later_hook_is_named_and_passed_over(site, caplog):
    hooks = ("describe_family()", "claim_case(case)")
    source = OPENING + "".join(f"@hookimpl\ndef {hook}:\n    import no_such_library\n" for hook in hooks)
    site.install("zenith-rdma", {"zenith": "zenith_plugin"}, zenith_plugin=source)
    registry = site.discover()
    assert len(list(decode_log("Failed status 12: wr_id 0 syndrom 0x81", registry))) == 1
    assert [replay_case(case, registry).difference for case in cases_in("arbel-cqes")[:2]] == [None, None]
    assert [message.partition(":")[0] for message in caplog.messages] == [
        f"plugin 'zenith' of zenith-rdma failed in {hook}" for hook in ("describe_family", "claim_case")
    ]
