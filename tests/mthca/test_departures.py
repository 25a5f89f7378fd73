"""What this driver does in the recorded cases that it does not match, and the real rings from 2005."""

import errno

import pytest

from hcaframe import QPState
from hcaframe.inspect.replay.cases import inputs_of
from hcaframe.inspect.replay.player import Player
from hcaframe_mthca.segments import HEADER_SLOT
from tests.mthca.pair import SOURCE, Pair, outcomes
from tests.mthca.recordings import cases, recorded

BUFFERS = ("sq", "rq", "srq", "headers")
LEFT_OUT = [
    *((file, name) for file in ("tavor", "arbel") for name, case in cases(file).items() if case.get("quirks")),
    *(("kernel-mthca-special-qp", f"{variant}-qp1-refusals") for variant in ("tavor", "arbel")),
]


def play_posts(case, steps):
    """The results of each step, and every buffer's bytes at the end."""
    with Player(case) as player:
        results = [player.play(inputs_of(step)) for step in steps]
        buffers = {name: ring.view for name, ring in player.stage.rings.items()} | player.claim.buffers(player.stage)
        return results, {name: bytes(buffers.get(name, b"")) for name in BUFFERS}, player.stage.device.violations.ids


@pytest.mark.parametrize(("file", "name"), LEFT_OUT)
def test_a_refused_request_leaves_the_rings_as_if_it_had_never_been_made(file, name):
    case = cases(file)[name]
    steps = [step for step in case["steps"] if step["op"] != "complete"]
    results, rings, _ = play_posts(case, steps)
    assert errno.EINVAL in [result.get("errno") for result in results]
    accepted = [
        step | {"wrs": step["wrs"][: result["bad_wr"]]} if "wrs" in step else step
        for step, result in zip(steps, results, strict=True)
    ]
    clean_results, clean_rings, broken = play_posts(case, accepted)
    assert not any(result.get("errno") for result in clean_results)
    assert rings == clean_rings
    assert [result.get("doorbell") for result in results] == [result.get("doorbell") for result in clean_results]
    assert not broken


@pytest.mark.parametrize("file", ["tavor", "arbel"])
@pytest.mark.parametrize("name", ["opcode-wrong-for-type", "atomic-overruns-slot"])
def test_what_libmthca_accepts_by_mistake_is_refused(file, name):
    case = cases(file)[name]
    results, _, _ = play_posts(case, [step for step in case["steps"] if step["op"] != "complete"])
    assert not any(step.get("errno") for step in case["steps"])
    assert any(result.get("errno") == errno.EINVAL for result in results)


def receive_into_a_recorded_ring(variant, case):
    """Start from the receive ring as Linux initialised it, then post and fill one receive."""
    pair = Pair(variant, slots=case["layout"]["rq"]["slots"], sge=case["granted"]["max_recv_sge"])
    ring = pair.b.queues.rq.ring
    assert ring.stride == case["layout"]["rq"]["stride"]
    ring.view[:] = recorded(case["steps"][:1], "rq", len(ring.view))
    pair.receive(16)
    pair.send(16)
    return pair


@pytest.mark.parametrize("variant", ["arbel", "sinai"])
@pytest.mark.parametrize("name", cases("kernel-arbel-init"))
def test_only_sinai_rejects_the_rings_from_before_the_change(variant, name):
    pair = receive_into_a_recorded_ring(variant, cases("kernel-arbel-init")[name])
    if variant == "sinai" and name.startswith("before-"):
        assert (pair.device.violations.ids[0], pair.b.state) == ("mthca.rq_init", QPState.ERR)
    else:
        assert outcomes(pair.received) == [(0, "SUCCESS")]
        assert pair.memory[:16] == SOURCE[:16]
        assert not pair.broken_rules


@pytest.mark.parametrize("variant", ["tavor", "arbel"])
def test_the_special_qp_request_before_a_refused_one_is_linuxs_to_the_byte(variant):
    case = cases("kernel-mthca-special-qp")[f"{variant}-qp1-refusals"]
    steps = case["steps"][:2]
    results, ours, _ = play_posts(case, steps)
    assert (results[1]["bad_wr"], results[1]["doorbell"]) == (1, steps[1]["doorbell"])
    for name, stride in (("sq", case["layout"]["sq"]["stride"]), ("headers", HEADER_SLOT)):
        theirs = recorded(steps, name, len(ours[name]))
        # Only the refused request's own slot differs.
        assert theirs[:stride] + theirs[2 * stride :] == ours[name][:stride] + ours[name][2 * stride :]
