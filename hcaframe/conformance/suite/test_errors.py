"""What follows an error: states, flushes and their order."""

from typing import Any

from hcaframe import EventType, Fabric, Opcode, QPState, SendFlags, SendWR, WCStatus
from hcaframe.conformance.bench import Bench, join
from hcaframe.conformance.marks import RC, UC, UD, linked, over
from hcaframe.conformance.side import BLANK, Buffer, Side, drain, flushes, outcomes, successes


def write_request(a: Side, target: Buffer, offset: int = 0, **fields: Any) -> SendWR:
    return a.request(Opcode.RDMA_WRITE, a.buffer(b"x"), **target.at(offset) | fields)


def test_an_error_completion_names_its_request_and_its_reason(bench: Bench, a: Side) -> None:
    """ibv_poll_cq(3): wr_id, status and qp_num stay valid."""
    a.send(a.buffer().sge(0, 65), wr_id=0xFEEDFACE00000001)
    wc = a.sent(WCStatus.LOC_PROT_ERR)
    assert (wc.wr_id, wc.qp_num) == (0xFEEDFACE00000001, a.qp.qp_num)
    assert wc.reason is not None
    assert wc.reason.id == "mr.bounds"
    bench.broke("mr.bounds")


def test_a_local_error_flushes_what_follows_it(bench: Bench, a: Side, b: Side) -> None:
    """rdma-unit-test, FlushErrorPollTogether."""
    target = b.buffer(4)
    requests = [write_request(a, target, offset) for offset in range(4)]
    requests[1].sg_list[0].length = 2
    a.qp.post_send(requests)
    assert outcomes(a.send_cq) == [*successes(1), (2, WCStatus.LOC_PROT_ERR), *flushes(3, 4)]
    assert target == b"x" + BLANK * 3
    assert (a.qp.state, b.qp.state) == (QPState.ERR, QPState.RTS)
    bench.broke("mr.bounds")


def test_a_remote_error_fails_both_qps_and_flushes_their_receives(bench: Bench, a: Side, b: Side) -> None:
    """rdma-unit-test, RemoteFatalError."""
    for side in (a, a, b, b):
        side.receive()
    a.qp.post_send(write_request(a, b.buffer(), rkey=0xBAD))
    a.sent(WCStatus.REM_ACCESS_ERR)
    assert outcomes(a.recv_cq) == outcomes(b.recv_cq) == flushes(101, 102)
    assert a.qp.state is b.qp.state is QPState.ERR
    bench.broke("remote.key")


def test_a_bad_rkey_raises_an_event_at_the_responder(bench: Bench, a: Side, b: Side) -> None:
    """rdma-unit-test, WriteRKeyViolation."""
    a.qp.post_send(write_request(a, b.buffer(), rkey=0xBAD))
    a.sent(WCStatus.REM_ACCESS_ERR)
    assert (a.events(), b.events()) == ([], [(EventType.QP_ACCESS_ERR, b.qp)])
    bench.broke("remote.key")


@linked(attributes={"qp_access_flags": 0})
def test_an_invalid_request_raises_an_event_at_the_responder(bench: Bench, a: Side, b: Side) -> None:
    """ibv_get_async_event(3), IBV_EVENT_QP_REQ_ERR."""
    a.qp.post_send(write_request(a, b.buffer()))
    a.sent(WCStatus.REM_INV_REQ_ERR)
    assert b.events() == [(EventType.QP_REQ_ERR, b.qp)]
    bench.broke("qp.access")


def test_a_receive_that_is_too_small_fails_both_sides(bench: Bench, a: Side, b: Side) -> None:
    """Rule recv.length."""
    b.receive(63)
    b.receive(64)
    a.send(a.buffer(64))
    a.sent(WCStatus.REM_INV_REQ_ERR)
    assert outcomes(b.recv_cq) == [(101, WCStatus.LOC_LEN_ERR), *flushes(102)]
    bench.broke("recv.length")


def test_a_write_with_immediate_and_a_bad_rkey_fails_its_receive(bench: Bench, a: Side, b: Side) -> None:
    """rdma-unit-test, WriteImmDataInvalidRKey."""
    b.receive()
    a.write(a.buffer(), remote_addr=0x1000, rkey=0xBAD, imm_data=1)
    a.sent(WCStatus.REM_ACCESS_ERR)
    ((wr_id, status),) = outcomes(b.recv_cq)
    assert wr_id == 101
    assert status is not WCStatus.SUCCESS
    bench.broke("remote.key")


def test_unsignalled_requests_complete_from_the_first_error_on(bench: Bench, a: Side, b: Side) -> None:
    """rdma-unit-test, UnsignaledWriteInvalidRkey."""
    target = b.buffer()
    requests = [write_request(a, target, flags=0) for _ in range(5)]
    requests[2].rkey = 0xBAD
    a.qp.post_send(requests)
    assert outcomes(a.send_cq) == [(3, WCStatus.REM_ACCESS_ERR), *flushes(4, 5)]
    bench.broke("remote.key")


@over(RC, UC, UD)
def test_moving_to_err_flushes_both_queues_in_order(a: Side, fabric: Fabric) -> None:
    """rdma-unit-test, ModRtsToError."""
    with fabric.paused():
        for flags in (SendFlags.SIGNALED, 0, SendFlags.SIGNALED):
            a.receive()
            a.send(a.buffer(), flags=flags)
        a.qp.modify(QPState.ERR)
    assert outcomes(a.send_cq) == flushes(1, 2, 3)
    assert outcomes(a.recv_cq) == flushes(101, 102, 103)


def test_flushes_span_posts_of_any_length(a: Side, fabric: Fabric) -> None:
    """rdma-unit-test, FlushErrorPollTogether."""
    with fabric.paused():
        for length in (3, 1, 4, 2):
            a.qp.post_send([a.request(Opcode.SEND) for _ in range(length)])
            a.qp.post_recv([a.receive_request() for _ in range(length)])
        a.qp.modify(QPState.ERR)
    assert outcomes(a.send_cq) == flushes(*range(1, 11))
    assert outcomes(a.recv_cq) == flushes(*range(101, 111))


def test_flushes_can_be_polled_one_at_a_time(a: Side) -> None:
    """ibv_poll_cq(3), num_entries."""
    a.qp.post_send([a.request(Opcode.SEND) for _ in range(4)])
    a.qp.modify(QPState.ERR)
    assert [[wc.wr_id for wc in a.send_cq.poll(1)] for _ in range(5)] == [[1], [2], [3], [4], []]


def test_a_send_posted_in_err_is_flushed(a: Side, b: Side) -> None:
    """rdma-unit-test, PostSendErr."""
    target = b.buffer()
    a.qp.modify(QPState.ERR)
    for wr_id in (1, 2):
        a.qp.post_send(write_request(a, target))
        assert outcomes(a.send_cq) == flushes(wr_id)
    assert target.is_blank


def test_a_receive_posted_in_err_is_flushed(a: Side) -> None:
    """rdma-unit-test, PostRecvErr."""
    a.qp.modify(QPState.ERR)
    for wr_id in (101, 102):
        a.receive()
        assert outcomes(a.recv_cq) == flushes(wr_id)


def test_a_post_between_unpolled_flushes_is_flushed_once(a: Side) -> None:
    """rdma-unit-test, PostSendErrDelayed."""
    a.qp.post_send([a.request(Opcode.SEND) for _ in range(3)])
    a.qp.modify(QPState.ERR)
    assert a.sent(WCStatus.WR_FLUSH_ERR).wr_id == 1
    a.qp.post_send([a.request(Opcode.SEND) for _ in range(2)])
    assert outcomes(a.send_cq) == flushes(2, 3, 4, 5)


def test_full_queues_are_flushed_across_the_end_of_the_ring(bench: Bench) -> None:
    """rdma-unit-test, FullSubmissionQueue."""
    a, b = bench.link(cqe=512)
    for side in (a, b) * 5:
        side.exchange()
    sends = [a.send(a.buffer()) for _ in range(a.qp.cap.max_send_wr)]
    receives = [a.post_recv() for _ in range(a.qp.cap.max_recv_wr)]
    a.qp.modify(QPState.ERR)
    assert outcomes(a.send_cq) == flushes(*sends)
    assert outcomes(a.recv_cq) == flushes(*receives)


def test_flushes_free_their_slots(a: Side) -> None:
    """ibv_create_qp(3), max_send_wr."""
    a.qp.modify(QPState.ERR)
    for _ in range(2 * max(a.qp.cap.max_send_wr, a.qp.cap.max_recv_wr) + 1):
        assert (a.send(), a.post_recv()) == (
            a.sent(WCStatus.WR_FLUSH_ERR).wr_id,
            a.received(WCStatus.WR_FLUSH_ERR).wr_id,
        )


def test_completions_from_before_an_error_are_kept(a: Side, b: Side) -> None:
    """ibv_poll_cq(3)."""
    b.receive()
    b.receive()
    a.send()
    b.qp.modify(QPState.ERR)
    assert outcomes(b.recv_cq) == successes(101) + flushes(102)


def test_an_error_spares_the_other_qps_of_the_cq(bench: Bench, a: Side, b: Side) -> None:
    """rdma-unit-test, SendSharedCq."""
    healthy, _ = join(a.sibling(), b.sibling())
    a.send(a.buffer().sge(0, 65))
    a.sent(WCStatus.LOC_PROT_ERR)
    healthy.exchange()
    bench.broke("mr.bounds")


@over(UC, UD)
def test_a_send_error_on_an_unreliable_qp_stops_only_its_send_queue(bench: Bench, a: Side, b: Side) -> None:
    """ibv_query_qp(3), IBV_QPS_SQE."""
    a.qp.post_send([a.request(Opcode.SEND, a.buffer().sge(0, 65)), a.request(Opcode.SEND)])
    assert outcomes(a.send_cq) == [(1, WCStatus.LOC_PROT_ERR), *flushes(2)]
    assert a.qp.state is QPState.SQE
    b.exchange()
    bench.broke("mr.bounds")


@over(UC, UD)
def test_a_qp_goes_on_from_sqe_to_rts(bench: Bench, a: Side) -> None:
    """ibv_modify_qp(3), qp_state."""
    a.qp.post_send([a.request(Opcode.SEND, a.buffer().sge(0, 65)), a.request(Opcode.SEND)])
    assert len(drain(a.send_cq)) == 2
    a.qp.modify(QPState.RTS)
    a.exchange()
    bench.broke("mr.bounds")
