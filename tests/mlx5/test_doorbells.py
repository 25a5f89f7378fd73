"""Mistakes with doorbells, records and the reuse of slots."""

import pytest
from attrs import evolve

import hcaframe
from hcaframe import EventType, Opcode, QPState, RecvWR, WCStatus
from hcaframe.toolkit import SRQNext
from hcaframe_mlx5.driver import Mlx5Driver
from hcaframe_mlx5.segments import CQ_DOORBELL, CqDoorbell, Report, WireOpcode
from hcaframe_mlx5.variants import CONNECTX5

OK = WCStatus.SUCCESS


def nop(bench, position, **fields):
    return bench.wqe(position, b"", opcode=WireOpcode.NOP, **fields)


def test_the_send_counter_in_the_receive_word_is_ignored_and_named(bench):
    bench.write(0, nop(bench, 0))
    bench.a.queues.rq.ring.record[:] = (1).to_bytes(4)
    bench.ring_doorbell(nop(bench, 0)[:8])
    assert bench.statuses() == []
    assert bench.take_violations() == ["mlx5.send_counter_word"]


@pytest.mark.parametrize(("record", "hint"), [(bytes(4), "htobe32(1)"), ((1).to_bytes(4, "little"), "host byte order")])
def test_a_doorbell_needs_its_record(bench, record, hint):
    bench.write(0, nop(bench, 0))
    bench.ring.record[:] = record
    bench.ring_doorbell(nop(bench, 0)[:8])
    assert bench.statuses() == []
    assert hint in str(bench.device.violations[0])
    assert bench.take_violations() == ["doorbell.record"]


def test_a_record_that_announces_an_unwritten_block_fails_the_qp(bench):
    bench.write(0, nop(bench, 0))
    bench.record(2)
    bench.ring_doorbell(nop(bench, 0)[:8])
    assert bench.statuses() == [OK, WCStatus.LOC_QP_OP_ERR]
    assert bench.take_violations() == ["doorbell.record"]


@pytest.mark.parametrize(("rung", "rules"), [(0, ["mlx5.doorbell_last"]), (2, [])])
def test_a_batch_is_rung_with_its_last_wqe(bench, rung, rules):
    for position in range(3):
        bench.write(position, nop(bench, position))
    bench.record(3)
    bench.ring_doorbell(nop(bench, rung)[:8])
    assert bench.statuses() == [OK] * 3
    assert bench.take_violations() == rules


def test_ringing_twice_is_harmless(bench):
    bench.post(0, nop(bench, 0))
    bench.ring_doorbell(nop(bench, 0)[:8])
    assert bench.statuses() == [OK]


def test_waiting_for_a_wqe_that_had_no_doorbell_is_named_once(bench):
    bench.write(0, nop(bench, 0))
    bench.record(1)
    assert not any(bench.send_cq.poll() for _ in range(10))
    assert bench.take_violations() == ["mlx5.doorbell_missing"]


@pytest.mark.parametrize(("offset", "size"), [(0x18, 8), (0xA08, 8), (0xA00, 4), (CQ_DOORBELL, 4)])
def test_a_write_that_fills_no_register_does_nothing(bench, offset, size):
    bench.write(0, nop(bench, 0))
    bench.record(1)
    bench.device.host.doorbell(offset, nop(bench, 0)[:size])
    assert bench.statuses() == []
    assert bench.take_violations() == ["doorbell.queue"]


def test_a_blueflame_write_must_match_the_ring(bench):
    bench.receive()
    bench.write(0, bench.wqe(0))
    bench.record(1)
    bench.ring_doorbell(bench.wqe(0, bench.data(8)).ljust(64, b"\0"))
    assert bench.take_violations() == ["mlx5.blueflame_copy"]


def test_what_follows_the_wqe_in_a_blueflame_write_does_not_matter(bench):
    bench.receive()
    bench.write(0, bench.wqe(0))
    bench.record(1)
    bench.ring_doorbell(bench.wqe(0).ljust(64, b"\xff"))
    assert bench.statuses() == [OK]


def test_a_block_is_not_reused_before_a_completion_covers_it(bench):
    for position in range(17):
        assert not bench.device.violations
        bench.post(position, nop(bench, position, completion=Report.ON_ERROR))
    assert bench.take_violations() == ["mlx5.slot_reuse"]


def test_a_long_wqe_that_runs_over_one_in_flight_is_named(bench):
    bench.receive(count=16)
    with bench.device.fabric.paused():
        for position in range(15):
            bench.post(position, bench.wqe(position))
        bench.post(15, bench.wqe(15, bench.data() * 4))
    assert bench.take_violations() == ["mlx5.slot_reuse", "wqe.rewritten"]


def test_a_send_counter_more_than_a_lap_ahead_fails_the_qp(bench):
    bench.record(17)
    bench.ring_doorbell(nop(bench, 16)[:8])
    assert bench.take_violations() == ["mlx5.ring_overrun"]
    assert [event.event_type for event in bench.device.async_events()] == [EventType.QP_FATAL]


@pytest.mark.parametrize("record", [(33).to_bytes(4), (1).to_bytes(4, "little")])
def test_a_receive_counter_that_cannot_be_fails_the_qp(bench, record):
    bench.receive()
    bench.b.queues.rq.ring.record[:] = record
    bench.send(8)
    assert bench.take_violations() == ["mlx5.ring_overrun"]
    assert bench.b.state is QPState.ERR


def test_a_long_message_finds_a_missing_terminator(bench):
    bench.receive(bench.target.sge(0, 8))
    bench.b.queues.rq.ring.view[16:32] = bytes(16)
    bench.send(9)
    assert bench.take_violations() == ["rq.terminator"]


@pytest.mark.parametrize("link", [0, 16])
def test_an_srq_link_must_name_another_slot(open_bench, link):
    bench = open_bench(srq=True)
    bench.receive()
    SRQNext.pack_into(bench.srq.queue.ring.view, 0, next_index=link)
    bench.send(8)
    assert bench.take_violations() == ["mlx5.srq_link"]


def test_a_cq_record_in_host_order_is_named_at_the_next_completions(bench):
    bench.post(0, nop(bench, 0))
    bench.send_cq.queue.ring.record[:] = (1).to_bytes(4, "little")
    bench.post(1, nop(bench, 1))
    assert "which is 1 in host byte order" in str(bench.device.violations[0])
    assert bench.take_violations() == ["cq.consumer"]


def test_taking_an_entry_that_was_never_written_is_named_once(bench):
    bench.recv_cq.queue.ring.record[:] = (1).to_bytes(4)
    assert not any(bench.recv_cq.poll() for _ in range(3))
    assert bench.take_violations() == ["cq.consumer"]


def test_a_cq_doorbell_must_repeat_its_record(bench):
    bench.device.host.doorbell(CQ_DOORBELL, CqDoorbell.pack(solicited_only=True, cqn=bench.send_cq.context.number))
    assert bench.take_violations() == ["mlx5.arm_record"]


class LeavesCqsZeroed(Mlx5Driver):
    def alloc_cq(self, spec):
        cq = super().alloc_cq(spec)
        cq.ring.fill(b"")
        return cq


class ReusesRecords(Mlx5Driver):
    def alloc_qp(self, spec):
        qp = super().alloc_qp(spec)
        qp.sq.ring.record[:] = (9).to_bytes(4)
        return qp


@pytest.mark.parametrize(
    ("driver", "rule"), [(LeavesCqsZeroed, "mlx5.cq_invalid"), (ReusesRecords, "mlx5.record_zero")]
)
def test_new_queues_are_checked(driver, rule):
    with hcaframe.open_device(evolve(CONNECTX5, driver=driver)) as device:
        device.alloc_pd().create_qp(hcaframe.QPType.RC, device.create_cq(4))
        assert device.violations.ids == [rule]


def test_a_qp_starts_again_after_reset(bench):
    bench.receive()
    bench.send(8)
    hcaframe.connect(bench.a, bench.b)
    bench.b.post_recv(RecvWR(wr_id=5, sg_list=[bench.target.sge()]))
    bench.send(8, wr_id=6, opcode=Opcode.SEND)
    assert [wc.wr_id for wc in bench.recv_cq.poll() + bench.send_cq.poll()] == [5, 6]
