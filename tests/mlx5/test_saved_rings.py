"""`hcaframe check` on send rings, with nothing but their bytes to go by."""

from pathlib import Path

import pytest

import hcaframe
from hcaframe import QPType
from hcaframe.inspect.check import RingError
from hcaframe.inspect.check.judge import judge_ring
from hcaframe.inspect.replay.cases import read_cases
from hcaframe.toolkit import TERMINATOR
from hcaframe_mlx5.segments import WireOpcode

RECORDED = [case for case in read_cases(Path(__file__).parents[1] / "vectors" / "mlx5.jsonl") if "quirks" not in case]


def judge(data, **given):
    with hcaframe.open_device("connectx5") as device:
        judgement = judge_ring(device, bytes(data), **given)
        return judgement.extent, [violation.id for violation in judgement.violations]


@pytest.mark.parametrize("case", RECORDED, ids=lambda case: case["name"])
def test_libmlx5s_rings_pass_and_end_at_the_newest_wqe(case):
    ring = bytearray(64 * case["layout"]["sq"]["slots"])
    for step in case["steps"]:
        for offset, data in step["sq"]:
            ring[offset : offset + len(data) // 2] = bytes.fromhex(data)
        if step["sq"]:
            extent, rules = judge(ring, qp_type=QPType[case["qp"]["type"]])
            assert extent.first + extent.count == int(step["dbrec"]["sq"], 16)
            assert set(rules) <= ({"message.length"} if case["qp"]["type"] == "UD" else set())  # Some exceed the MTU.


def fill(bench, start, stop):
    for position in range(start, stop):
        bench.write(position, bench.wqe(position))


@pytest.mark.parametrize("lap", [0, 48, 65536])
@pytest.mark.parametrize("place", [0, 2, 4])
@pytest.mark.parametrize(
    ("fields", "rule"),
    [
        ({"index": 9}, "mlx5.wqe_index"),
        ({"qpn": 7}, "mlx5.wqe_qpn"),
        ({"opcode": 0x77}, "wqe.opcode"),
        ({"ds": 0}, "wqe.size"),
    ],
)
def test_a_wrong_wqe_is_named_wherever_it_stands(bench, lap, place, fields, rule):
    fill(bench, max(lap - 16, 0), lap + 5)
    bench.write(lap + place, bench.wqe(lap + place, **fields))
    assert judge(bench.ring.view)[1] == [rule]


def test_the_only_wqe_of_a_ring_needs_index_0(bench):
    bench.write(0, bench.wqe(3))
    assert judge(bench.ring.view)[1] == ["mlx5.wqe_index"]


def test_a_wqe_that_did_not_wrap_is_named(bench):
    fill(bench, 0, 15)
    bench.write(15, bench.wqe(15, bench.data() * 4)[:64])
    assert judge(bench.ring.view)[1] == ["mlx5.wqe_wrap"]


@pytest.mark.parametrize("entries", [1, 4, 9])
def test_a_pasted_wqe_keeps_its_index(bench, entries):
    wqe = bench.wqe(0x1235, bench.data() * entries, opcode=WireOpcode.SEND_IMM)
    extent, rules = judge(wqe)
    assert (extent.first, rules) == (0x1235, [])
    assert judge(wqe, first=0x1236)[1] == ["mlx5.wqe_index"]


@pytest.mark.parametrize(
    ("end", "rules"), [(TERMINATOR, []), (bytes(16), ["rq.terminator"] * 2)], ids=["right", "missing"]
)
def test_a_receive_ring_needs_its_terminators(bench, end, rules):
    assert judge((bench.data() + end) * 2, queue="recv", stride=32)[1] == rules


def test_a_ring_without_a_control_segment_is_refused():
    with pytest.raises(RingError, match="no WQE"):
        judge(bytes(255) + b"x")
