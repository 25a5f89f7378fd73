"""What a post refuses, which requests complete, and when their slots are free."""

from errno import EINVAL, ENOMEM

from hcaframe import Fabric, Opcode, QPType, SendFlags, SendWR
from hcaframe.conformance.marks import RC, UC, UD, linked, over
from hcaframe.conformance.side import Side, drain, outcomes, refused, successes


def empty_writes(a: Side, number: int, flags: int = SendFlags.SIGNALED) -> list[SendWR]:
    return [a.request(Opcode.RDMA_WRITE, flags=flags) for _ in range(number)]


def test_an_empty_list_posts_nothing(a: Side, b: Side) -> None:
    """Hook post_send."""
    a.qp.post_send([])
    b.qp.post_recv([])
    assert a.exchange().wr_id == 101


def test_a_request_may_be_reused_once_it_is_posted(a: Side, b: Side, fabric: Fabric) -> None:
    """Hook post_send: the ring holds the request."""
    target = b.buffer(2)
    request = a.request(Opcode.RDMA_WRITE, a.buffer(b"ab").sge(0, 1), **target.at())
    with fabric.paused():
        for _ in range(2):
            a.qp.post_send(request)
            request.wr_id += 1
            request.remote_addr += 1
            request.sg_list[0].addr += 1
    assert outcomes(a.send_cq) == successes(1, 2)
    assert target == b"ab"


@linked(cqe=512)
def test_the_send_queue_holds_just_what_was_granted(a: Side) -> None:
    """rdma-unit-test, OverflowSendWr."""
    granted = a.qp.cap.max_send_wr
    with refused(ENOMEM, index=granted):
        a.qp.post_send(empty_writes(a, granted + 2))
    assert outcomes(a.send_cq) == successes(*range(1, granted + 1))
    a.exchange()


@linked(cqe=512)
def test_the_receive_queue_holds_just_what_was_granted(a: Side, b: Side) -> None:
    """ibv_create_qp(3), max_recv_wr."""
    granted = b.qp.cap.max_recv_wr
    with refused(ENOMEM, index=granted):
        b.qp.post_recv([b.receive_request() for _ in range(granted + 2)])
    for _ in range(granted):
        a.send()
        a.sent()
    assert outcomes(b.recv_cq) == successes(*range(101, 101 + granted))
    a.exchange()


def test_too_many_gather_entries_are_refused(a: Side, b: Side) -> None:
    """ibv_post_send(3): it stops at the first failure."""
    source, target = a.buffer(b"x"), b.buffer(256)
    bad = a.request(Opcode.RDMA_WRITE, *[source] * (a.qp.cap.max_send_sge + 1), **target.at())
    with refused(EINVAL, index=1):
        a.qp.post_send([*empty_writes(a, 1), bad, *empty_writes(a, 1)])
    assert outcomes(a.send_cq) == successes(2)
    assert target.is_blank
    a.exchange()


def test_too_many_scatter_entries_are_refused(a: Side, b: Side) -> None:
    """ibv_post_recv(3): it stops at the first failure."""
    entries = [b.buffer()] * (b.qp.cap.max_recv_sge + 1)
    with refused(EINVAL, index=1):
        b.qp.post_recv([b.receive_request(), b.receive_request(*entries), b.receive_request()])
    a.send()
    assert outcomes(a.send_cq) + outcomes(b.recv_cq) == successes(1, 101)
    assert a.exchange().wr_id == 104


@over(UC, UD)
def test_opcodes_that_the_transport_lacks_are_refused(a: Side, qp_type: QPType) -> None:
    """ibv_post_send(3), the table of opcodes."""
    lacking = [Opcode.RDMA_READ, Opcode.ATOMIC_CMP_AND_SWP, Opcode.ATOMIC_FETCH_AND_ADD]
    for opcode in lacking + [Opcode.RDMA_WRITE, Opcode.RDMA_WRITE_WITH_IMM] * (qp_type is UD):
        with refused(EINVAL, index=0):
            a.post(opcode, a.buffer(8))
    a.exchange()


def test_an_unknown_opcode_is_refused(a: Side) -> None:
    """ibv_post_send(3), the table of opcodes."""
    a.exchange()
    with refused(EINVAL, index=0):
        a.post(Opcode.TSO)
    a.exchange()


def test_a_value_too_wide_for_its_field_is_refused_and_not_cut(a: Side, b: Side) -> None:
    """ibv_post_send(3), struct ibv_send_wr."""
    for field, bits in (("wr_id", 64), ("remote_addr", 64), ("rkey", 32), ("imm_data", 32)):
        with refused(EINVAL, index=0):
            a.write(**{field: 1 << bits})
    with refused(EINVAL, index=0):
        b.post_recv(b.buffer().sge(0, 1 << 32))
    a.exchange()


def test_an_unsignalled_request_runs_without_a_completion(a: Side, b: Side) -> None:
    """ibv_post_send(3), IBV_SEND_SIGNALED."""
    target = b.receive(5)
    a.send(a.buffer(b"quiet"), flags=0)
    b.received()
    assert drain(a.send_cq) == []
    assert target == b"quiet"


def test_only_the_signalled_requests_of_a_list_complete(a: Side) -> None:
    """rdma-unit-test, UnsignaledWrite."""
    a.qp.post_send([a.request(Opcode.RDMA_WRITE, flags=SendFlags.SIGNALED * bit) for bit in (0, 0, 1, 1, 0, 1, 0)])
    assert outcomes(a.send_cq) == successes(3, 4, 6)


@over(RC, UC, UD)
@linked(sq_sig_all=True)
def test_sq_sig_all_completes_every_request(a: Side) -> None:
    """ibv_create_qp(3), sq_sig_all."""
    for flags in (0, SendFlags.SIGNALED, 0):
        a.exchange(flags=flags)


def test_unsignalled_requests_keep_their_slots(a: Side) -> None:
    """Hook poll_cq: only a polled completion frees send slots."""
    a.qp.post_send(empty_writes(a, a.qp.cap.max_send_wr, flags=0))
    assert drain(a.send_cq) == []
    with refused(ENOMEM, index=0):
        a.write()


def test_one_completion_frees_the_unsignalled_slots_before_it(a: Side) -> None:
    """Hook poll_cq."""
    for _ in range(5):
        requests = empty_writes(a, a.qp.cap.max_send_wr - 1, flags=0) + empty_writes(a, 1)
        a.qp.post_send(requests)
        assert outcomes(a.send_cq) == successes(requests[-1].wr_id)


@linked(cqe=512)
def test_a_completion_frees_no_slot_after_its_own(a: Side) -> None:
    """Hook poll_cq."""
    a.qp.post_send(empty_writes(a, a.qp.cap.max_send_wr))
    a.sent()
    with refused(ENOMEM, index=1):
        a.qp.post_send(empty_writes(a, 2))
