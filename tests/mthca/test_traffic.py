"""The right driver moves data whole, and breaks no rule."""

import pytest

import hcaframe
from hcaframe import Opcode, QPState, QPType, RecvWR, SendFlags, WCFlags, WCStatus
from hcaframe_mthca.segments import (
    CQ_DOORBELL,
    CQE,
    RECEIVE_DOORBELL,
    SEND_DOORBELL,
    ArbelCQDoorbell,
    ArbelSendDoorbell,
    TavorReceiveDoorbell,
)
from tests.mthca.pair import NAMES, SOURCE, Pair, outcomes


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("lineage", ["kernel", "rdma-core"])
@pytest.mark.parametrize("qp_type", [QPType.RC, QPType.UC, QPType.UD], ids=lambda kind: kind.name)
@pytest.mark.parametrize(("slots", "srq"), [(1, False), (5, False), (1, True), (5, True)])
def test_lists_of_every_length_lap_the_rings_under_the_strictest_checks(name, lineage, qp_type, slots, srq):
    pair = Pair(name, qp_type, slots=slots, sge=3, srq=srq, cqe=8, lineage=lineage, check_stores=True)
    skip = 40 if qp_type is QPType.UD else 0
    for lap in range(12):
        wr_ids = range(lap, lap + 1 + lap % pair.a.cap.max_send_wr)[:slots]
        pair.receive(*[100] * (3 - lap % 3), wr_ids=wr_ids)
        with pair.fabric.paused():
            pair.a.post_send([pair.request(wr_id, Opcode.SEND, 20 + wr_id) for wr_id in wr_ids])
        assert [(wc.wr_id, wc.byte_len) for wc in pair.received.poll()] == [(n, skip + 20 + n) for n in wr_ids]
        assert outcomes(pair.sent) == [(wr_id, "SUCCESS") for wr_id in wr_ids]
        assert pair.memory[skip : skip + 20 + lap] == SOURCE[: 20 + lap]
    assert not pair.broken_rules


@pytest.mark.parametrize("name", NAMES)
def test_a_paused_adapter_still_finds_a_wqe_whose_predecessor_was_reused(name):
    pair = Pair(name, slots=4)
    pair.write(0)
    assert outcomes(pair.sent) == [(0, "SUCCESS")]
    with pair.fabric.paused():
        for wr_id in range(1, 5):
            pair.write(wr_id, length=wr_id)
    assert outcomes(pair.sent) == [(wr_id, "SUCCESS") for wr_id in range(1, 5)]
    assert not pair.broken_rules


def test_arbel_rings_again_after_255_sends():
    pair = Pair("arbel", slots=600)
    rung = pair.record_doorbells(SEND_DOORBELL)
    pair.write(*range(511))
    assert [(bell.counter, bell.count) for bell in map(ArbelSendDoorbell.unpack, rung)] == [
        (0, 255),
        (255, 255),
        (510, 1),
    ]
    assert outcomes(pair.sent) == [(wr_id, "SUCCESS") for wr_id in range(511)]
    assert not pair.broken_rules


@pytest.mark.parametrize("srq", [False, True])
def test_tavor_rings_again_after_256_receives(srq):
    pair = Pair("tavor", slots=600, srq=srq)
    rung = pair.record_doorbells(RECEIVE_DOORBELL)
    pair.receive(8, wr_ids=range(513))
    bells = map(TavorReceiveDoorbell.unpack, rung)
    assert [(bell.address, bell.count) for bell in bells] == [(0, 0), (256, 0), (512, 1)]
    pair.a.post_send([pair.request(opcode=Opcode.SEND)] * 513)
    assert outcomes(pair.received) == [(wr_id, "SUCCESS") for wr_id in range(513)]
    assert not pair.broken_rules


@pytest.mark.parametrize("name", ["tavor", "arbel"])
@pytest.mark.parametrize("slots", [255, 256, 257])
@pytest.mark.parametrize("srq", [False, True])
def test_lists_that_fill_a_ring_about_as_long_as_a_batch(name, slots, srq):
    pair = Pair(name, slots=slots, srq=srq)
    for count in (1, slots, slots):
        pair.receive(8, wr_ids=range(count))
        pair.a.post_send([pair.request(wr_id, Opcode.SEND) for wr_id in range(count)])
        assert outcomes(pair.sent) == outcomes(pair.received) == [(wr_id, "SUCCESS") for wr_id in range(count)]
    assert not pair.broken_rules


@pytest.mark.parametrize("name", ["tavor", "arbel"])
@pytest.mark.parametrize("length", [0, 1, 12, 13, 92])
def test_inline_data_is_taken_from_the_ring(name, length):
    pair = Pair(name, inline=92, lineage="rdma-core")
    pair.write(1, sg_list=[pair.device.sge(SOURCE[1 : 1 + length])], flags=SendFlags.INLINE | SendFlags.SIGNALED)
    assert outcomes(pair.sent) == [(1, "SUCCESS")]
    assert pair.memory[: length + 1] == SOURCE[1 : 1 + length] + b"\0"


@pytest.mark.parametrize(
    ("qp_type", "opcode", "length", "packet"),
    [
        (QPType.RC, Opcode.SEND, 256, 0x04),
        (QPType.RC, Opcode.SEND, 257, 0x02),
        (QPType.RC, Opcode.RDMA_WRITE_WITH_IMM, 257, 0x09),
        (QPType.UC, Opcode.SEND_WITH_IMM, 1, 0x25),
        (QPType.UD, Opcode.SEND_WITH_IMM, 1, 0x65),
    ],
)
def test_a_receive_cqe_holds_the_opcode_of_the_last_packet(qp_type, opcode, length, packet):
    pair = Pair("arbel", qp_type)
    hcaframe.connect(pair.a, pair.b, path_mtu=hcaframe.MTU.MTU_256)
    pair.receive(1024)
    pair.a.post_send(pair.request(0, opcode, length, imm_data=0xA1B2C3D4))
    assert CQE.unpack(pair.received.queue.ring.view).opcode == packet
    (wc,) = pair.received.poll()
    assert (wc.wc_flags, wc.imm_data) == ((0, 0) if opcode is Opcode.SEND else (WCFlags.WITH_IMM, 0xA1B2C3D4))


@pytest.mark.parametrize("name", ["tavor", "arbel"])
def test_an_srq_reuses_its_slots_in_the_order_that_they_were_polled(name):
    pair = Pair(name, slots=3, srq=True)
    other_cq = pair.device.create_cq(8)
    sender = pair.pd.create_qp(QPType.RC, pair.sent)
    hcaframe.connect(sender, pair.pd.create_qp(QPType.RC, other_cq, srq=pair.srq))
    for lap in range(0, 40, 2):
        pair.srq.post_recv([RecvWR(wr_id, [pair.target.sge(wr_id, 1)]) for wr_id in (lap, lap + 1)])
        for qp, offset in ((pair.a, lap), (sender, lap + 1)):
            qp.post_send(pair.request(opcode=Opcode.SEND, sg_list=[pair.source.sge(offset, 1)]))
        assert outcomes(other_cq) + outcomes(pair.received) == [(lap + 1, "SUCCESS"), (lap, "SUCCESS")]
        pair.sent.poll()
    assert pair.memory[:40] == SOURCE[:40]
    assert not pair.broken_rules


@pytest.mark.parametrize("name", NAMES)
def test_a_qp_that_was_reset_starts_again_over_its_old_wqes(name):
    pair = Pair(name, slots=4, check_stores=True)
    for count in (3, 4, 1):
        pair.receive(8, 8, wr_ids=range(count))
        pair.a.post_send([pair.request(opcode=Opcode.SEND)] * count)
        assert [wc.status for wc in pair.received.poll()] == [WCStatus.SUCCESS] * count
        hcaframe.connect(pair.a, pair.b)
    assert pair.a.state is QPState.RTS
    assert not pair.broken_rules


def test_arbel_steps_its_arm_sequence_with_each_event_taken():
    pair = Pair("arbel")
    rung = pair.record_doorbells(CQ_DOORBELL)
    channel = pair.device.create_comp_channel()
    cq = pair.device.create_cq(8, channel)
    qp = pair.pd.create_qp(QPType.RC, cq)
    hcaframe.connect(qp, pair.b)
    for _ in range(5):
        cq.req_notify()
        qp.post_send(pair.request())
        assert channel.get_event() is cq
        cq.poll()
    bells = map(ArbelCQDoorbell.unpack, rung)
    assert [(bell.sequence, bell.consumed) for bell in bells] == [(1, 0), (2, 1), (3, 2), (0, 3), (1, 4)]
