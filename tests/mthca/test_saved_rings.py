"""`hcaframe check` on rings that the real drivers wrote, with no option but the queue and the QP type."""

from contextlib import suppress
from random import Random

import pytest

import hcaframe
from hcaframe import QPType
from hcaframe.config import Config
from hcaframe.errors import HcaError
from hcaframe.inspect.check.judge import judge_ring
from hcaframe.inspect.check.saved import RingError
from hcaframe_mthca.segments import BODY, Link
from tests.mthca.pair import NAMES, edit
from tests.mthca.recordings import cases, recorded

UNLINKED = bytes(255) + b"\1"
QUEUES = {"sq": ("send", "post_send"), "rq": ("recv", "post_recv")}


def judge(variant, data, **given):
    with hcaframe.open_device(variant, config=Config()) as device:
        return judge_ring(device, bytes(data), **given)


def broken_rules(variant, data, **given):
    return {violation.id for violation in judge(variant, data, **given).violations}


def ring_of(case, name, steps=None):
    shape = case["layout"][name]
    return recorded(case["steps"][:steps], name, shape["slots"] * shape["stride"])


def clean_rings(variant):
    for case in cases(variant).values():
        for name, (_, op) in QUEUES.items():
            posts = [index + 1 for index, step in enumerate(case["steps"]) if step["op"] == op]
            needs_memory = (variant, name, case["qp"]["type"]) == ("tavor", "sq", "UD")
            if posts and not case.get("quirks") and not needs_memory and case["layout"][name]["slots"] > 1:
                yield pytest.param(variant, case, name, posts, id=f"{variant}-{case['name']}-{name}")


@pytest.mark.parametrize(("variant", "case", "name", "posts"), [*clean_rings("tavor"), *clean_rings("arbel")])
def test_a_real_ring_passes_when_fresh_and_laps_later(variant, case, name, posts):
    for steps in {posts[0], posts[len(posts) // 2], posts[-1]}:
        given = {"queue": QUEUES[name][0], "qp_type": QPType[case["qp"]["type"]]}
        judgement = judge(variant, ring_of(case, name, steps), **given)
        assert judgement.extent.stride == case["layout"][name]["stride"]
        # The vectors' lengths are random, and some are more than any message may have.
        assert {violation.id for violation in judgement.violations} <= {"message.length"}
        assert judgement.wqes


@pytest.mark.parametrize("variant", ["tavor", "arbel"])
@pytest.mark.parametrize("name", QUEUES)
def test_the_start_of_a_ring_can_be_judged_alone(variant, name):
    judgement = judge(variant, ring_of(cases(variant)["rc-chains"], name)[: 4 * 64], queue=QUEUES[name][0])
    assert (judgement.violations, judgement.wqes > 0) == ([], True)


@pytest.mark.parametrize("variant", ["tavor", "arbel"])
def test_libmthcas_ring_after_a_refusal_has_a_wqe_linked_to_itself(variant):
    case = cases(variant)["bad-opcode"]
    refused = next(index for index, step in enumerate(case["steps"]) if step.get("errno"))
    accepted = next(index for index, step in enumerate(case["steps"]) if index > refused and not step.get("errno"))
    assert broken_rules(variant, ring_of(case, "sq", accepted + 1)) == {"mthca.self_link", "mthca.link"}


@pytest.mark.parametrize("variant", ["tavor", "arbel"])
@pytest.mark.parametrize(
    ("name", "fields", "rule"),
    [
        ("sq", {"next_opcode": 0x1F}, "wqe.opcode"),
        ("sq", {"next_address": 1}, "mthca.link"),
        ("rq", {"next_address": 1}, "mthca.self_link"),
    ],
)
def test_a_wrong_link_is_named(variant, name, fields, rule):
    ring = ring_of(cases(variant)["rc-chains"], name, {"sq": 3, "rq": 9}[name])
    edit(Link, ring, 64, **fields)
    assert broken_rules(variant, ring, queue=QUEUES[name][0]) == {rule}


@pytest.mark.parametrize("name", cases("kernel-arbel-init"))
@pytest.mark.parametrize("steps", [1, None], ids=["fresh", "used"])
def test_only_sinai_rejects_the_old_initialisation(name, steps):
    ring = ring_of(cases("kernel-arbel-init")[name], "rq", steps)
    assert broken_rules("arbel", ring, queue="recv") == set()
    # Lists that fill their slots can overwrite every sign of it.
    is_old = name.startswith("before-") and bytes(16) in [ring[at : at + 16] for at in range(0, len(ring), 16)]
    assert broken_rules("sinai", ring, queue="recv") == ({"mthca.rq_init"} if is_old else set())


def test_zeros_in_place_of_the_terminator():
    ring = ring_of(cases("kernel-arbel-init")["v2.6.25-rc-4x1"], "rq", 1)
    ring[BODY : BODY + 32] = bytes.fromhex("00000040 00001234 0000000000010000") + bytes(16)
    assert broken_rules("arbel", ring, queue="recv") == {"rq.terminator"}


@pytest.mark.parametrize(
    ("variant", "data", "given", "reason"),
    [
        ("tavor", UNLINKED, {}, "give --stride"),
        ("tavor", UNLINKED, {"qp_type": QPType.UD}, "outside the ring"),
        ("arbel", UNLINKED, {"qp_type": QPType.GSI}, "outside the ring"),
        ("arbel", UNLINKED, {"stride": 48}, "multiples of 64"),
        ("arbel", Link.pack(next_address=1, next_size=2).ljust(32, b"\1"), {}, "the slot before it"),
    ],
)
def test_what_the_bytes_cannot_say_is_asked_for(variant, data, given, reason):
    with pytest.raises(RingError, match=reason):
        judge(variant, data, **given)


@pytest.mark.parametrize("variant", NAMES)
@pytest.mark.parametrize("queue", ["send", "recv"])
def test_noise_never_passes(variant, queue):
    for seed in range(30):
        random = Random(seed)
        given = {"stride": random.choice([None, 64]), "first": random.choice([None, 7]), "queue": queue}
        with suppress(HcaError):
            assert broken_rules(variant, random.randbytes(random.choice([130, 256, 1000])), **given)
