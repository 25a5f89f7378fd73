"""WQEs that other code wrote: the right ones run, and each mistake has its name."""

import pytest

import hcaframe
from hcaframe import QPState, QPType, WCStatus
from hcaframe.toolkit import Atomic, InlineHeader, RemoteAddress
from hcaframe_mlx5.segments import CQE, AddressVector, MkeyContext, MkeyMask, Report, UmrControl, WireOpcode
from tests.mlx5.bench import PATTERN

OK = WCStatus.SUCCESS


def inline(data, claimed=None):
    segment = InlineHeader.pack(inline=True, byte_count=len(data) if claimed is None else claimed) + data
    return segment + bytes(-len(segment) % 16)


def remote(mr):
    return RemoteAddress.pack(raddr=mr.addr, rkey=mr.rkey)


def umr(bench, *, translation_size=4, mask=MkeyMask.FREE | MkeyMask.TAG | MkeyMask.LENGTH | MkeyMask.START_ADDR):
    control = UmrControl.pack(inline=True, translation_size=translation_size, mkey_mask=mask)
    return control + MkeyContext.pack(start_addr=bench.source.addr, length=8) + bench.data().ljust(64, b"\0")


def advance(bench, blocks):
    for position in range(blocks):
        bench.post(position, bench.wqe(position, b"", opcode=WireOpcode.NOP))


def test_a_send_runs_and_its_cqe_names_it(bench):
    bench.receive()
    advance(bench, 2)
    bench.post(2, bench.wqe(2))
    cqe = CQE.unpack(bench.send_cq.queue.ring.view, 128)
    assert (cqe.wqe_opcode, cqe.wqe_counter, cqe.qpn, cqe.owner) == (WireOpcode.SEND, 2, bench.a.qp_num, 0)
    assert bench.target.buffer[:9] == PATTERN[:8] + b"\0"


def test_a_nop_completes_only_if_it_is_signalled(bench):
    bench.post(0, bench.wqe(0, bytes(96), opcode=WireOpcode.NOP, completion=Report.ON_ERROR))
    bench.post(2, bench.wqe(2, b"", opcode=WireOpcode.NOP))
    assert bench.statuses() == [OK]


def test_inline_and_pointer_segments_mix_in_any_order(bench):
    bench.receive()
    bench.post(0, bench.wqe(0, inline(b"one") + bench.data(0, 2) + inline(b"two" * 5) + bench.data(2, 2)))
    assert bench.target.buffer[: bench.recv_cq.poll()[0].byte_len] == b"one\1\2" + b"two" * 5 + b"\3\4"


@pytest.mark.parametrize(
    ("fields", "rule"),
    [
        ({"index": 1}, "mlx5.wqe_index"),
        ({"qpn": 0x123}, "mlx5.wqe_qpn"),
        ({"opcode": WireOpcode.TSO}, "wqe.opcode"),
        ({"opcode": 0x77}, "wqe.opcode"),
        ({"ds": 0}, "wqe.size"),
        ({"ds": 65}, "wqe.size"),
        ({"opcode": WireOpcode.ATOMIC_CS}, "wqe.size"),
        ({"ds": 5}, "doorbell.record"),
    ],
)
def test_a_wrong_control_segment_fails_its_wqe_and_flushes_the_next(bench, fields, rule):
    bench.receive(count=2)
    bench.write(0, bench.wqe(0, **fields))
    bench.record(1)
    bench.ring_doorbell(bench.wqe(0)[:8])
    bench.post(1, bench.wqe(1))
    assert bench.statuses() == [WCStatus.LOC_QP_OP_ERR, WCStatus.WR_FLUSH_ERR]
    assert bench.take_violations() == [rule]
    assert bench.a.state is QPState.ERR


def test_a_wrong_index_in_the_doorbell_too_is_blamed_on_the_index(bench):
    bench.post(0, bench.wqe(7))
    assert bench.take_violations() == ["mlx5.wqe_index"]


def test_the_pieces_of_a_split_put_need_an_index_each(bench):
    pieces = [bench.wqe(0, remote(bench.target) + bench.data(), opcode=WireOpcode.RDMA_WRITE)] * 2
    bench.write(0, pieces[0])
    bench.post(1, pieces[1])
    assert bench.statuses() == [OK, WCStatus.LOC_QP_OP_ERR]
    assert "is 0, and the WQE is at 1" in str(bench.device.violations[0])
    assert bench.take_violations() == ["mlx5.wqe_index"]


def test_an_index_masked_by_the_ring_size_fails_on_the_second_lap(bench):
    advance(bench, 16)
    bench.post(16, bench.wqe(0))
    assert bench.take_violations() == ["mlx5.wqe_index"]


def test_inline_data_must_lie_within_ds(bench):
    bench.post(0, bench.wqe(0, inline(b"short", claimed=13)))
    assert bench.take_violations() == ["wqe.size"]


def test_an_atomic_takes_no_inline_data(bench):
    body = remote(bench.target) + Atomic.pack(swap_add=1) + inline(bytes(8))
    bench.post(0, bench.wqe(0, body, opcode=WireOpcode.ATOMIC_FA))
    assert bench.take_violations() == ["mlx5.inline_opcode"]
    assert not any(bench.target.buffer)


def test_a_read_is_not_for_uc(open_bench):
    bench = open_bench(QPType.UC)
    bench.post(0, bench.wqe(0, remote(bench.target) + bench.data(), opcode=WireOpcode.RDMA_READ))
    assert bench.take_violations() == ["wqe.opcode"]


@pytest.mark.parametrize(("extended", "rules"), [(True, []), (False, ["mlx5.av_extended"])])
def test_an_address_vector_must_be_extended(open_bench, extended, rules):
    bench = open_bench(QPType.UD)
    bench.receive()
    lid, qkey = hcaframe.path_to(bench.b).dlid, bench.b.query().qkey
    vector = AddressVector.pack(qkey=qkey, extended=extended, dest_qpn=bench.b.qp_num, rlid=lid)
    bench.post(0, bench.wqe(0, vector + bench.data()))
    assert bench.take_violations() == rules
    assert len(bench.recv_cq.poll()) == extended


def test_a_translation_list_must_be_aligned(bench):
    bench.post(0, bench.wqe(0, umr(bench, translation_size=2), opcode=WireOpcode.UMR))
    assert bench.statuses() == [WCStatus.LOC_QP_OP_ERR]
    assert bench.take_violations() == ["mlx5.umr_alignment"]


@pytest.mark.parametrize("mask", [MkeyMask.LENGTH, MkeyMask.FREE])
def test_a_umr_that_is_no_window_bind_says_so(bench, mask):
    bench.post(0, bench.wqe(0, umr(bench, mask=mask), opcode=WireOpcode.UMR))
    assert bench.statuses() == [WCStatus.MW_BIND_ERR]
    assert bench.take_violations() == ["mlx5.umr_form"]


@pytest.mark.parametrize("opcode", [WireOpcode.SEND, WireOpcode.UMR])
def test_a_wqe_that_runs_past_the_end_of_the_ring_is_named(bench, opcode):
    bench.receive()
    advance(bench, 15)
    wqe = bench.wqe(15, umr(bench) if opcode is WireOpcode.UMR else inline(PATTERN[:100]), opcode=opcode)
    bench.write(15, wqe[:64])
    bench.record(15 - len(wqe) // -64)
    bench.ring_doorbell(wqe[:8])
    assert bench.take_violations() == ["mlx5.wqe_wrap"]
    assert not any(bench.target.buffer)


def test_a_nop_may_cross_the_end_of_the_ring_without_writing_there(bench):
    advance(bench, 15)
    control = bench.wqe(15, b"", opcode=WireOpcode.NOP, ds=8)
    bench.write(15, control)
    bench.record(17)
    bench.ring_doorbell(control[:8])
    assert bench.statuses() == [OK] * 16


@pytest.mark.parametrize("tail", [b"\0", b"\0\0\0", PATTERN[:40]])
def test_a_wqe_that_wraps_runs_even_if_its_end_equals_the_old_bytes(bench, tail):
    bench.receive()
    advance(bench, 15)
    data = PATTERN[:44] + tail
    bench.post(15, bench.wqe(15, inline(data))[: 20 + len(data)])
    assert bench.target.buffer[: bench.recv_cq.poll()[0].byte_len] == data
