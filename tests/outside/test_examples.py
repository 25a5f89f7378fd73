"""The plugins in examples/, each found through the entry point of a distribution of its own."""

import ast
import json
import logging
import re
import sys
from importlib import import_module

import pytest

import hcaframe
from hcaframe import Access, Opcode, PostError, QPCap, QPType, RecvWR, SendWR, WCStatus
from hcaframe.raw import RawCQ, RawQP
from tests.outside.conftest import EXAMPLES
from tests.programs.support import pair, require

VARIANTS = ["tavor", "arbel", "sinai", "connectx", "connectx3", "connectx5"]


def open_device(name, registry, **settings):
    return hcaframe.open_device(name, registry=registry, config=hcaframe.Config(), **settings)


def exchange(one, other):
    """Send a message from a new QP of one device to a new QP of the other, and return what came."""
    a, b = (device.alloc_pd().create_qp(QPType.RC, device.create_cq(4), sq_sig_all=True) for device in (one, other))
    hcaframe.connect(a, b)
    target = b.pd.reg_mr(bytearray(5), Access.LOCAL_WRITE)
    b.post_recv(RecvWR(1, [target.sge()]))
    a.post_send(SendWR(2, sg_list=[a.pd.reg_mr(bytearray(b"hello")).sge()]))
    assert [wc.status for wc in a.send_cq.poll() + b.recv_cq.poll()] == [WCStatus.SUCCESS] * 2
    return bytes(target.buffer)


@pytest.mark.parametrize("link_layer", ["infiniband", "ethernet"])
def test_pvrdma_passes_the_kit(site, link_layer):
    site.install_example("hcaframe-pvrdma")
    result = site.hcaframe("conform", "--driver", "pvrdma", "--json", "-o", f"link_layer={link_layer}")
    counts = json.loads(result.stdout)["pvrdma"]
    assert (result.returncode, counts["failed"]) == (0, 0), result.stderr
    assert counts["passed"] >= 80


@pytest.mark.skipif(sys.platform != "linux", reason="`hcaframe run` needs Linux")
@pytest.mark.parametrize(
    ("link_layer", "programs"),
    [
        ("infiniband", ["ibv_rc_pingpong", "ibv_rc_pingpong -e", "ibv_srq_pingpong -q 2"]),
        ("ethernet", ["ibv_rc_pingpong -g 1", "ibv_ud_pingpong -g 0 -s 512"]),
    ],
)
def test_the_real_provider_drives_pvrdma(site, link_layer, programs):
    require("ibverbs-providers", "ibverbs-utils")
    site.install_example("hcaframe-pvrdma")
    script = "\n".join(["set -e", *(pair(f"{program} -c -n 20") for program in programs)])
    result = site.hcaframe(
        "run", "--strict", "--driver", "pvrdma", "-o", f"link_layer={link_layer}", "sh", "-c", script
    )
    assert result.returncode == 0, result.stderr
    assert "invalid data" not in result.stdout
    assert result.stdout.count("usec/iter") == 2 * len(programs)


@pytest.mark.parametrize("variant", VARIANTS)
def test_pvrdma_talks_to_each_bundled_variant(site, variant):
    site.install_example("hcaframe-pvrdma")
    registry = site.discover()
    with hcaframe.Fabric() as fabric:
        ours, theirs = (open_device(name, registry, fabric=fabric) for name in ("pvrdma", variant))
        assert exchange(ours, theirs) == exchange(theirs, ours) == b"hello"


def test_pvrdma_names_a_producer_that_does_not_wrap(site):
    site.install_example("hcaframe-pvrdma")
    with open_device("pvrdma", site.discover()) as device:
        qp = RawQP(device.alloc_pd(), QPType.RC, RawCQ(device, 4), cap=QPCap(max_send_wr=4))
        hcaframe.bring_up(qp)
        qp.sq.record[:] = (8).to_bytes(4, "little")
        qp.doorbell(0, (1 << 30 | qp.qp_num).to_bytes(4, "little"))
        assert device.violations.ids == ["pvrdma.ring_index"]


def test_pvrdma_imports_only_names_that_are_public_and_documented():
    documented = set(
        re.findall(r"\w+", " ".join(re.findall("`([^`\n]+)`", (EXAMPLES.parent / "docs/plugins.md").read_text())))
    )
    sources = [ast.parse(path.read_text()) for path in (EXAMPLES / "hcaframe-pvrdma").rglob("*.py")]
    imports = [node for source in sources for node in ast.walk(source) if isinstance(node, ast.ImportFrom)]
    used = {(node.module, name.name) for node in imports if re.match(r"hcaframe\b", node.module) for name in node.names}
    assert {module for module, _ in used} == {"hcaframe", "hcaframe.toolkit", "hcaframe.uverbs.provider"}
    assert [name for module, name in used if name not in import_module(module).__all__] == []
    assert {name for _, name in used} - documented == set()


@pytest.mark.parametrize("variant", [*VARIANTS, "pvrdma"])
def test_the_tracer_sees_every_call_of_the_four_hooks(site, caplog, variant):
    site.install_example("hcaframe-tracer")
    site.install_example("hcaframe-pvrdma")
    caplog.set_level(logging.DEBUG, "hcaframe_tracer")
    with open_device(variant, site.discover()) as device:
        assert exchange(device, device) == b"hello"
        pd, cq = device.alloc_pd(), device.create_cq(4)
        qp = pd.create_qp(QPType.RC, cq, srq=pd.create_srq(4), sq_sig_all=True)
        hcaframe.bring_up(qp)
        qp.srq.post_recv([RecvWR(3), RecvWR(4)])
        with pytest.raises(PostError):
            qp.post_send([SendWR(5), SendWR(6, Opcode.TSO)])
        cq.wait(2)
    calls = [record.args[0] for record in caplog.records if record.name == "hcaframe_tracer"]
    assert calls == [
        *("alloc_qp", "alloc_qp", "post_recv", "post_send", "poll_cq", "poll_cq"),
        *("alloc_qp", "post_recv", "post_send", "poll_cq"),
    ]
    assert "refused: request 1 was refused" in caplog.text


def test_the_derived_variant_changes_ids_limits_and_one_method_in_30_lines(site):
    site.install_example("hcaframe-connectx6")
    assert len((EXAMPLES / "hcaframe-connectx6/hcaframe_connectx6.py").read_text().splitlines()) <= 30
    with open_device("connectx6", site.discover()) as device:
        assert (device.profile.vendor_part_id, device.profile.max_qp_wr) == (0x101B, 8192)
        pd, cq = device.alloc_pd(), device.create_cq(4)
        assert pd.create_qp(QPType.UD, cq, cap=QPCap(max_inline_data=0)).cap.max_inline_data >= 64
        with pytest.raises(hcaframe.VerbsError, match="max_send_wr is 8193"):
            pd.create_qp(QPType.RC, cq, cap=QPCap(max_send_wr=8193))
        assert exchange(device, device) == b"hello"
