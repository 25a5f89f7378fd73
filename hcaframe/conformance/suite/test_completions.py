"""Completion queues: polling, sharing, overrun, resizing and timestamps."""

from errno import EINVAL, EOVERFLOW
from random import Random

from hcaframe import Capability, Device, EventType, Fabric, Opcode, QPCap, RecvWR, WCOpcode, connect
from hcaframe.conformance.bench import Bench, join
from hcaframe.conformance.marks import RC, linked, requires
from hcaframe.conformance.side import Side, drain, outcomes, refused, successes

resizable = requires(Capability.CQ_RESIZE)


def complete(a: Side, number: int) -> list[int]:
    return [a.write() for _ in range(number)]


def test_a_new_cq_is_empty(device: Device) -> None:
    """ibv_poll_cq(3)."""
    assert device.create_cq(8).poll() == []


def test_a_poll_takes_no_more_than_it_is_asked_for(a: Side) -> None:
    """ibv_poll_cq(3), num_entries."""
    complete(a, 5)
    assert [[wc.wr_id for wc in a.send_cq.poll(limit)] for limit in (0, 2, 1, 9, 9)] == [[], [1, 2], [3], [4, 5], []]


def test_nothing_completes_before_the_adapter_has_run(a: Side, fabric: Fabric) -> None:
    """Hook post_send: it never waits for the adapter."""
    with fabric.paused():
        complete(a, 2)
        assert a.send_cq.poll() == []
        fabric.step()
        assert [wc.wr_id for wc in a.send_cq.poll()] == [1]


def test_one_cq_can_serve_both_queues_of_both_ends(bench: Bench) -> None:
    """ibv_create_qp(3), send_cq and recv_cq."""
    side = bench.side()
    near, far = (side.pd.create_qp(RC, side.send_cq) for _ in range(2))
    connect(near, far)
    far.post_recv(RecvWR(101))
    near.post_send(side.request(Opcode.SEND))
    seen = {(wc.wr_id, wc.opcode, wc.qp_num) for wc in drain(side.send_cq)}
    assert seen == {(1, WCOpcode.SEND, near.qp_num), (101, WCOpcode.RECV, far.qp_num)}


def test_completions_of_many_qps_find_their_own_requests(a: Side, b: Side) -> None:
    """rdma-unit-test, SendSharedCq."""
    sides = [join(a.sibling(), b.sibling())[0] for _ in range(5)]
    posted = [(side.write(), side.qp.qp_num) for side in Random(2).choices(sides, k=16)]
    assert [(wc.wr_id, wc.qp_num) for wc in drain(a.send_cq)] == posted


def test_destroying_a_qp_leaves_the_completions_of_others(a: Side, b: Side) -> None:
    """ibv_create_qp(3), ibv_destroy_qp."""
    other, _ = join(a.sibling(), b.sibling())
    for side in (a, other, a, other):
        side.write()
    a.qp.close()
    other.write()
    assert outcomes(a.send_cq) == successes(2, 4, 5)


@linked(cqe=5, cap=QPCap(max_send_wr=80))
def test_a_cq_holds_all_that_was_granted_on_every_lap(a: Side) -> None:
    """ibv_create_cq(3), cqe."""
    for number in (a.send_cq.cqe, 1, a.send_cq.cqe, a.send_cq.cqe):
        wr_ids = complete(a, number)
        assert outcomes(a.send_cq) == successes(*wr_ids)


@linked(cqe=4, cap=QPCap(max_send_wr=80))
def test_an_overrun_raises_cq_err_and_fails_the_qp(bench: Bench, a: Side) -> None:
    """Rule cq.overrun."""
    complete(a, a.send_cq.cqe + 2)
    bench.broke("cq.overrun")
    assert a.events() == [(EventType.CQ_ERR, a.send_cq), (EventType.QP_FATAL, a.qp)]
    with refused(EOVERFLOW):
        drain(a.send_cq)


@resizable
@linked(cqe=4, cap=QPCap(max_send_wr=24))
def test_a_larger_cq_keeps_its_completions_and_holds_more(a: Side) -> None:
    """ibv_resize_cq(3)."""
    complete(a, 3)
    a.send_cq.resize(24)
    assert a.send_cq.cqe >= 24
    complete(a, 21)
    assert outcomes(a.send_cq) == successes(*range(1, 25))


@resizable
def test_a_smaller_cq_goes_round_as_before(a: Side) -> None:
    """ibv_resize_cq(3)."""
    for cqe in (2, 9, 3):
        a.send_cq.resize(cqe)
        for _ in range(11):
            a.exchange()


@resizable
def test_a_cq_cannot_shrink_below_what_it_holds(a: Side) -> None:
    """ibv_resize_cq(3): cqe must be at least the number of unpolled entries."""
    complete(a, 8)
    with refused(EINVAL):
        a.send_cq.resize(3)
    assert outcomes(a.send_cq) == successes(*range(1, 9))


@requires(Capability.TIMESTAMPS)
def test_a_timestamp_is_the_time_of_the_completion(a: Side, b: Side, fabric: Fabric) -> None:
    """ibv_create_cq_ex(3), ibv_wc_read_completion_ts."""
    for _ in range(2):
        fabric.advance(5.0)
        b.post_recv()
        a.send()
    for cq in (a.send_cq, b.recv_cq):
        assert [wc.timestamp for wc in drain(cq)] == [5 * 10**9, 10 * 10**9]
