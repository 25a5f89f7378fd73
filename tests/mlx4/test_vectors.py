"""The bytes of the real drivers, and what this one does instead in each case that shows a fault of theirs."""

from pathlib import Path

import pytest

from hcaframe import Opcode, PostError, QPCap, QPType, SendFlags, WCFlags, WCStatus
from hcaframe.inspect.replay.cases import read_cases
from hcaframe.inspect.replay.player import Player
from hcaframe.inspect.replay.verdict import Outcome, replay_case
from hcaframe_mlx4.segments import CHUNK, STAMPS, Control
from tests.mlx4.link import Link

FILES = sorted((Path(__file__).parents[1] / "vectors").glob("*mlx4*.jsonl"))
CASES = {case["name"]: case for path in FILES for case in read_cases(path)}
#: The step in which each case that differs on purpose first does so.
DEPARTURES = {
    "inline-too-long": 2,
    "opcode-wrong-for-type": 1,
    "atomic-overruns-slot": 1,
    "slot-of-1024-bytes": 0,
    "hazard-stamp-hits-oldest-request": 4,
    "qp1-refusals": 1,
}


@pytest.mark.parametrize("name", CASES)
def test_a_case_matches_unless_it_shows_a_fault(name):
    verdict = replay_case(CASES[name])
    if name in DEPARTURES:
        assert (verdict.outcome, verdict.step) == (Outcome.DEPARTS, DEPARTURES[name])
    else:
        assert verdict.outcome is Outcome.MATCHES, str(verdict)


def play(name):
    """The results of each step."""
    with Player(CASES[name]) as player:
        return [player.play(step) for step in CASES[name]["steps"]]


@pytest.mark.parametrize(
    ("name", "refused", "accepted"),
    [("inline-too-long", [2], 3), ("opcode-wrong-for-type", [1, 2], 3), ("atomic-overruns-slot", [1], 2)],
)
def test_a_bad_request_is_refused_without_a_trace_and_the_queue_goes_on(name, refused, accepted):
    results = play(name)
    for step in refused:
        assert (results[step]["bad_wr"], results[step]["sq"], results[step].get("doorbell")) == (0, [], None)
    assert results[accepted]["errno"] == 0


def test_a_refusal_on_qp1_leaves_its_slot_alone_and_all_else_as_linux_does():
    case = CASES["qp1-refusals"]
    results, stride = play(case["name"]), case["layout"]["sq"]["stride"]
    assert all(offset + len(data) // 2 <= stride for offset, data in results[1]["sq"])
    for key in ("bad_wr", "doorbell", "sq_next_block", "wr_ids"):
        assert [step.get(key) for step in results] == [step.get(key) for step in case["steps"]]


def test_the_flags_of_a_send_with_invalidate_hold_nothing_else():
    case = CASES["recv-with-invalidate"]
    with Player(case) as player:
        for step in case["steps"]:
            player.play(step)
        assert [wc.wc_flags for wc in player.completions] == [WCFlags.WITH_INV] * 2


def test_slots_of_1024_bytes_are_stamped_and_hold_the_longest_request_granted():
    link = Link("connectx3", cap=QPCap(max_send_wr=2, max_send_sge=32), check_stores=True)
    assert (link.a.cap.max_send_sge, link.a.cap.max_inline_data) == (61, 912)
    assert link.a.queues.sq.ring.view[15 * CHUNK :][:4] == STAMPS[0]
    write = {"opcode": Opcode.RDMA_WRITE, "remote_addr": link.target.addr, "rkey": link.target.rkey}
    link.a.post_send(link.request(61, **write))
    link.a.post_send(link.request(sg_list=[link.source.sge(0, 912)], flags=SendFlags.INLINE, **write))
    assert [wc.status for wc in link.send_cq.poll()] == [WCStatus.SUCCESS] * 2
    assert link.target.buffer[:912] == link.source.buffer[:912]
    assert not link.device.violations


def test_a_request_that_linux_grants_and_the_size_field_cannot_count_is_refused():
    link = Link(qp_type=QPType.UD, cap=QPCap(max_send_sge=60))
    with pytest.raises(PostError, match="1024 bytes"):
        link.a.post_send(link.request(link.a.cap.max_send_sge))
    assert [wc.status for wc in link.send(59)] == [WCStatus.SUCCESS]


def test_the_stamp_over_the_oldest_request_is_put_off_until_that_is_polled():
    case = CASES["hazard-stamp-hits-oldest-request"]
    last_post = case["steps"][-1]
    with Player(case) as player:
        ring = player.stage.qp.queues.sq.ring.view
        results = [player.play(step) for step in case["steps"]]
        oldest = ring[42 * CHUNK :]
        assert results[-1]["sq_next_block"] == last_post["sq_next_block"]
        assert Control.unpack(oldest).opcode == 0x0A
        assert player.play({"op": "complete", "ring": "sq", "count": 1})["wr_ids"] == last_post["clobbered"]
        player.play(last_post)
        assert oldest[:4] == STAMPS[1]


def test_the_adapter_names_the_fault_in_linuxs_own_ring():
    link = Link()
    ring, sender = link.a.queues.sq.ring.view, link.a.context.sender
    link.fabric.pause()
    for step in CASES["hazard-stamp-hits-oldest-request"]["steps"]:
        for offset, data in step["sq"]:
            ring[offset : offset + len(data) // 2] = bytes.fromhex(data)
        if step["op"] == "complete":
            assert all(sender.fetch() for _ in range(step["count"]))
        elif sender.block:
            link.a.context.wake()
    assert not link.device.violations
    link.fabric.resume()
    assert link.broken[0] == "mlx4.stamp_over_request"
