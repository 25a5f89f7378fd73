"""`hcaframe check` on mlx4 rings, told nothing but the QP's type."""

import random

import pytest

import hcaframe
from hcaframe import Config, HcaError, QPCap, QPType, RecvWR
from hcaframe.inspect.check.judge import judge_ring
from hcaframe.inspect.check.saved import RingError
from hcaframe_mlx4.segments import CHUNK, STAMPS
from tests.mlx4.link import Link, scramble
from tests.mlx4.test_vectors import CASES, DEPARTURES


def judge(data, **given):
    with hcaframe.open_device("connectx3", config=Config()) as device:
        return judge_ring(device, bytes(data), **given)


def rules(data, **given):
    return [violation.id for violation in judge(data, **given).violations]


def rings_of(case):
    """The send ring after each post."""
    ring = bytearray(case["layout"]["sq"]["slots"] * case["layout"]["sq"]["stride"])
    for step in case["steps"]:
        for offset, data in step["sq"]:
            ring[offset : offset + len(data) // 2] = bytes.fromhex(data)
        if step["op"] == "post_send" and "doorbell" in step:
            yield bytes(ring)


def ring_after(*entry_counts, **settings):
    link = Link(**settings)
    link.send(*entry_counts)
    return bytearray(link.a.queues.sq.ring.view)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if name not in DEPARTURES and "cq" not in case])
def test_the_real_drivers_rings_break_no_rule_of_a_driver(name):
    case = CASES[name]
    for ring in rings_of(case):
        found = judge(ring, qp_type=QPType[case["qp"]["type"]])
        # The cases' lengths are random, and those with an immediate on QP0 or QP1 show an oddity.
        assert {violation.id for violation in found.violations} <= {"message.length", "header.length"}
        assert found.wqes


def test_only_the_newest_lap_is_judged():
    found = judge(ring_after(*[8] * 47))
    assert (found.extent.stride, found.extent.first, found.wqes, found.violations) == (CHUNK, 128, 5, [])


@pytest.mark.parametrize("length", [144, 192, 256, 768])
def test_the_start_of_a_ring_is_enough(length):
    found = judge(ring_after(8, 8, variant="connectx3", sq_sig_all=False)[:length])
    assert (found.wqes, found.violations) == (1 if length <= 256 else 2, [])


def test_count_limits_what_is_judged():
    assert judge(ring_after(1, 1, 1, variant="connectx3"), count=2).wqes == 2


@pytest.mark.parametrize(
    ("variant", "at", "data", "rule"),
    [
        ("connectx3", 256 + 3, b"\x07", "wqe.opcode"),
        ("connectx3", 256, b"\x80", "mlx4.owner_bit"),
        ("connectx3", 256 + 16, b"\x80\0\0\x30", "mlx4.inline_boundary"),
        ("connectx3", 256 + 64, STAMPS[0], "mlx4.stamp_over_request"),
        ("connectx", 12 * CHUNK, b"\x80\0\0\x3c", "mlx4.stamp_missing"),
        ("connectx", 3 * CHUNK + 11, b"\0", "mlx4.shrinking_signals"),
    ],
)
def test_a_mistake_in_the_middle_is_named(variant, at, data, rule):
    ring = ring_after(8, 8, 8, variant=variant)
    ring[at : at + len(data)] = data
    assert rules(ring) == [rule]


def test_linuxs_stamp_is_found_once_the_oldest_outstanding_block_is_given():
    *_, ring = rings_of(CASES["hazard-stamp-hits-oldest-request"])
    assert rules(ring) == []
    assert rules(ring, first=42) == ["mlx4.stamp_over_request"]


def test_a_receive_ring_needs_its_stride_and_then_shows_a_missing_terminator():
    link = Link(cap=QPCap(max_recv_sge=4))
    link.b.post_recv([RecvWR(0, [link.target.sge()])] * 3)
    ring = bytearray(link.b.queues.rq.ring.view)
    with pytest.raises(RingError, match="--stride"):
        judge(ring, queue="recv")
    assert rules(ring, queue="recv", stride=64) == []
    ring[80:96] = bytes(16)
    assert rules(ring, queue="recv", stride=64) == ["rq.terminator"]


def test_damaged_rings_are_judged_or_refused():
    chance = random.Random(4)
    rings = [ring_after(*[8, 1] * 33, variant=variant) for variant in ("connectx", "connectx3")]
    outcomes = set()
    for _ in range(300):
        ring = chance.choice(rings)[chance.choice((0, 0, 64, 7)) :][: chance.choice((1, 100, 4096, 1 << 20))]
        scramble(chance, ring, chance.choice((16, 1 << 20)))
        given = {"qp_type": chance.choice((QPType.RC, QPType.UD, QPType.GSI)), "queue": chance.choice(("send", "recv"))}
        given |= {
            name: chance.choice((1, 48, 64, 300)) for name in ("stride", "first", "count") if chance.random() < 0.2
        }
        try:
            outcomes.add(bool(rules(ring, **given)))
        except HcaError:
            outcomes.add(None)
    assert outcomes == {True, False, None}
