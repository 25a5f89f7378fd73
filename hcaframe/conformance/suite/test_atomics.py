"""Fetch-and-add and compare-and-swap."""

import sys
from itertools import cycle

import pytest

from hcaframe import Capability, Fabric, Opcode, WCOpcode, WCStatus
from hcaframe.conformance.bench import Bench, join
from hcaframe.conformance.marks import requires
from hcaframe.conformance.side import BLANK, Side, drain

pytestmark = requires(Capability.ATOMICS)
ADD, SWAP = Opcode.ATOMIC_FETCH_AND_ADD, Opcode.ATOMIC_CMP_AND_SWP
OLD, NEW = 0x0102030405060708, 0xF1E2D3C4B5A69788


def word(value: int) -> bytes:
    return value.to_bytes(8, sys.byteorder)


def apply(a: Side, opcode: Opcode, start: int, **operands: int) -> bytes:
    """What a word that held `start` holds afterwards. The old value must come back."""
    result, counter = a.buffer(8), a.peer.buffer(BLANK * 8 + word(start) + BLANK * 8)
    a.post(opcode, result, **counter.at(8), **operands)
    a.sent()
    assert result == word(start)
    assert counter[:8] == counter[16:] == BLANK * 8
    return bytes(counter[8:16])


def test_fetch_and_add_adds(a: Side) -> None:
    """rdma-unit-test, FetchAddIncrementBy1."""
    assert apply(a, ADD, 41, compare_add=1) == word(42)


def test_fetch_and_add_carries_across_all_64_bits(a: Side) -> None:
    """rdma-unit-test, FetchAddLargeIncrement."""
    assert apply(a, ADD, 0xFFFFFFFF, compare_add=OLD) == word(0xFFFFFFFF + OLD)


def test_fetch_and_add_wraps(a: Side) -> None:
    """ibv_wr_post(3), ibv_wr_atomic_fetch_add."""
    assert apply(a, ADD, 5, compare_add=(1 << 64) - 2) == word(3)


def test_adding_zero_only_fetches(a: Side) -> None:
    """rdma-unit-test, FetchAddNoOp."""
    assert apply(a, ADD, OLD, compare_add=0, swap=NEW) == word(OLD)


def test_compare_and_swap_swaps_on_a_match(a: Side) -> None:
    """rdma-unit-test, CompareSwapEqualWithSwap."""
    assert apply(a, SWAP, OLD, compare_add=OLD, swap=NEW) == word(NEW)


def test_compare_and_swap_compares_both_halves(a: Side) -> None:
    """rdma-unit-test, CompareSwapNotEqualNoSwap."""
    for bit in (0, 63):
        assert apply(a, SWAP, OLD, compare_add=OLD ^ 1 << bit, swap=NEW) == word(OLD)


def test_each_atomic_has_its_own_completion_opcode(a: Side, b: Side) -> None:
    """ibv_poll_cq(3), opcode."""
    for opcode in (ADD, SWAP):
        a.post(opcode, a.buffer(8), **b.buffer(8).at())
    assert [(wc.opcode, wc.byte_len) for wc in drain(a.send_cq)] == [(WCOpcode.FETCH_ADD, 8), (WCOpcode.COMP_SWAP, 8)]


def test_adds_from_two_qps_are_all_counted(a: Side, b: Side, fabric: Fabric) -> None:
    """ibv_query_device(3), atomic_cap."""
    other, _ = join(a.sibling(), b.sibling())
    counter, results = b.buffer(word(0)), [a.buffer(8) for _ in range(12)]
    with fabric.paused():
        for side, result in zip(cycle((a, other)), results):
            side.post(ADD, result, **counter.at(), compare_add=1)
    assert len(drain(a.send_cq)) == 12
    assert counter == word(12)
    assert sorted(map(bytes, results)) == sorted(map(word, range(12)))


def test_an_unsignalled_atomic_returns_its_result(a: Side, b: Side) -> None:
    """rdma-unit-test, UnsignaledFetchAdd."""
    result = a.buffer(8)
    a.post(ADD, result, **b.buffer(word(OLD)).at(), flags=0)
    a.exchange()
    assert result == word(OLD)


@pytest.mark.parametrize("opcode", [ADD, SWAP], ids=["add", "swap"])
def test_an_unaligned_atomic_is_an_invalid_request(bench: Bench, a: Side, b: Side, opcode: Opcode) -> None:
    """Rule atomic.alignment."""
    target = b.buffer(16)
    a.post(opcode, a.buffer(8), **target.at(4), compare_add=1)
    a.sent(WCStatus.REM_INV_REQ_ERR)
    bench.broke("atomic.alignment")
    assert target.is_blank


def test_an_atomic_needs_eight_bytes_for_its_result(bench: Bench, a: Side, b: Side) -> None:
    """Rule atomic.length."""
    target = b.buffer(8)
    a.post(ADD, a.buffer(4), **target.at(), compare_add=1)
    a.sent(WCStatus.LOC_LEN_ERR)
    bench.broke("atomic.length")
    assert target.is_blank
