"""Shared receive queues."""

from errno import EBUSY, EINVAL, ENOMEM

import pytest

from hcaframe import (
    SRQ,
    Capability,
    EventType,
    Opcode,
    QPCap,
    QPState,
    RecvWR,
    SendFlags,
    SendWR,
    WCOpcode,
    WCStatus,
    connect,
)
from hcaframe.conformance.bench import Bench, join
from hcaframe.conformance.marks import RC, UD, linked, over, requires
from hcaframe.conformance.side import Side, drain, flushes, outcomes, payloads, refused, successes

pytestmark = [requires(Capability.SRQ), linked(shared=True, cqe=256)]


@pytest.fixture
def srq(b: Side) -> SRQ:
    assert b.qp.srq is not None
    return b.qp.srq


@over(RC, UD)
def test_a_message_takes_a_receive_from_the_srq(a: Side) -> None:
    """ibv_post_srq_recv(3)."""
    wc = a.exchange()
    assert (wc.wr_id, wc.opcode) == (101, WCOpcode.RECV)


def test_a_write_with_immediate_takes_one_too(a: Side, b: Side) -> None:
    """rdma-unit-test, WriteWithImmediate."""
    b.post_recv()
    a.write(imm_data=6)
    wc = b.received()
    assert (wc.wr_id, wc.opcode, wc.imm_data) == (101, WCOpcode.RECV_RDMA_WITH_IMM, 6)


def test_qps_take_from_one_srq_in_turn(a: Side, b: Side) -> None:
    """ibv_create_srq(3)."""
    other, _ = join(a.sibling(), b.sibling())
    assert [side.exchange().wr_id for side in (a, other, other, a)] == [101, 102, 103, 104]


def test_an_srq_is_granted_at_least_what_it_asks_for(a: Side) -> None:
    """ibv_create_srq(3)."""
    for max_wr, max_sge in ((1, 1), (7, 1), (8, 2), (9, min(3, a.device.profile.max_srq_sge))):
        srq = a.pd.create_srq(max_wr, max_sge)
        assert srq.max_wr >= max_wr
        assert srq.max_sge >= max_sge


def test_an_srq_beyond_the_limits_is_refused(a: Side) -> None:
    """rdma-unit-test, ExceedDeviceMaxWr."""
    profile = a.device.profile
    for max_wr, max_sge in ((0, 1), (profile.max_srq_wr + 1, 1), (1, profile.max_srq_sge + 1)):
        with refused(EINVAL):
            a.pd.create_srq(max_wr, max_sge)


def test_an_srq_holds_just_what_was_granted(a: Side, b: Side, srq: SRQ) -> None:
    """rdma-unit-test, ExceedMaxWr."""
    for _ in range(3):
        requests = [b.receive_request() for _ in range(srq.max_wr + 1)]
        with refused(ENOMEM, index=srq.max_wr):
            srq.post_recv(requests)
        for _ in range(srq.max_wr):
            a.send()
            a.sent()
        assert outcomes(b.recv_cq) == successes(*(wr.wr_id for wr in requests[:-1]))


def test_too_many_entries_for_an_srq_are_refused(a: Side, b: Side, srq: SRQ) -> None:
    """rdma-unit-test, ExceedMaxSge."""
    with refused(EINVAL, index=0):
        b.post_recv(*[b.buffer()] * (srq.max_sge + 1))
    assert a.exchange().wr_id == 102


def test_a_qp_with_an_srq_takes_no_receive_of_its_own(b: Side) -> None:
    """rdma-unit-test, PostWrongApi."""
    with refused(EINVAL):
        b.qp.post_recv(RecvWR())


@linked(cap=QPCap(max_recv_sge=3))
def test_an_srq_scatters(a: Side, b: Side) -> None:
    """ibv_post_srq_recv(3), sg_list."""
    targets = [b.buffer(2) for _ in range(3)]
    b.post_recv(*targets)
    a.send(a.buffer(b"shared"))
    b.received()
    assert payloads(*targets) == [b"sh", b"ar", b"ed"]


@linked(cap=QPCap(max_recv_wr=6))
def test_slots_are_reused_in_whatever_order_they_are_polled(a: Side, b: Side) -> None:
    """ibv_post_srq_recv(3)."""
    second_cq = b.device.create_cq(16)
    far = b.pd.create_qp(RC, second_cq, srq=b.qp.srq)
    other = a.sibling()
    connect(other.qp, far)
    for lap in range(12):
        targets = [b.receive(1) for _ in range(6)]
        for index in range(6):
            sender = (a, other)[index % 2]
            sender.send(sender.buffer(bytes([index])))
            sender.sent()
        first = 101 + 6 * lap
        assert outcomes(second_cq) == successes(first + 1, first + 3, first + 5)
        assert outcomes(b.recv_cq) == successes(first, first + 2, first + 4)
        assert b"".join(targets) == bytes(range(6))


@linked(cap=QPCap(max_recv_wr=600), cqe=600)
def test_a_long_list_is_posted_to_an_srq_whole(a: Side, b: Side, srq: SRQ) -> None:
    """Hook post_recv: a list has no limit but the queue's."""
    srq.post_recv([RecvWR(wr_id) for wr_id in range(513)])
    for _ in range(513):
        a.qp.post_send(SendWR(flags=SendFlags.SIGNALED))
        a.sent()
    assert outcomes(b.recv_cq) == successes(*range(513))


def test_an_empty_srq_makes_the_sender_wait(a: Side, b: Side) -> None:
    """rdma-unit-test, SendRnr."""
    a.exchange()
    a.send()
    assert drain(a.send_cq) == []
    b.post_recv()
    assert outcomes(a.send_cq) + outcomes(b.recv_cq) == successes(2, 102)


def test_the_limit_raises_one_event_and_disarms(a: Side, b: Side, srq: SRQ) -> None:
    """ibv_modify_srq(3), IBV_SRQ_LIMIT."""
    srq.post_recv([RecvWR()] * 4)
    srq.modify(srq_limit=3)
    seen = []
    for _ in range(3):
        a.send()
        b.received()
        seen.append(b.events())
    assert seen == [[], [(EventType.SRQ_LIMIT_REACHED, srq)], []]
    assert srq.srq_limit == 0


def test_a_limit_above_the_size_is_refused(srq: SRQ) -> None:
    """ibv_modify_srq(3)."""
    with refused(EINVAL):
        srq.modify(srq_limit=srq.max_wr + 1)


def test_a_qp_in_err_leaves_the_shared_receives_to_the_others(a: Side, b: Side) -> None:
    """ibv_get_async_event(3), IBV_EVENT_QP_LAST_WQE_REACHED."""
    other, _ = join(a.sibling(), b.sibling())
    b.post_recv()
    b.qp.modify(QPState.ERR)
    assert drain(b.recv_cq) == []
    assert b.events() == [(EventType.QP_LAST_WQE_REACHED, b.qp)]
    other.send()
    assert outcomes(b.recv_cq) == successes(101)


def test_a_failed_shared_receive_completes_alone(bench: Bench, a: Side, b: Side) -> None:
    """Rule recv.length."""
    b.receive(1)
    b.receive(1)
    a.send(a.buffer(2))
    assert outcomes(b.recv_cq) == [(101, WCStatus.LOC_LEN_ERR)]
    bench.broke("recv.length")


def test_the_sends_of_a_qp_with_an_srq_are_flushed(a: Side) -> None:
    """rdma-unit-test, QpFlush."""
    a.qp.post_send([a.request(Opcode.SEND) for _ in range(4)])
    a.qp.modify(QPState.ERR)
    assert outcomes(a.send_cq) == flushes(1, 2, 3, 4)


def test_destroying_a_qp_returns_the_slots_of_its_unpolled_receives(a: Side, b: Side, srq: SRQ) -> None:
    """ibv_create_qp(3), ibv_destroy_qp."""
    b.post_recv()
    a.send()
    a.sent()
    b.qp.close()
    assert drain(b.recv_cq) == []
    srq.post_recv([RecvWR()] * srq.max_wr)


def test_shared_receives_use_the_pd_of_the_srq(a: Side, b: Side) -> None:
    """rdma-unit-test, SrqRecvMrSrqMatch."""
    b.qp = b.device.alloc_pd().create_qp(RC, b.recv_cq, srq=b.qp.srq)
    connect(a.qp, b.qp)
    a.exchange()


def test_an_srq_outlives_its_qps(b: Side, srq: SRQ) -> None:
    """ibv_create_srq(3): destruction fails while a QP uses the SRQ."""
    with refused(EBUSY):
        srq.close()
    b.qp.close()
    srq.close()
