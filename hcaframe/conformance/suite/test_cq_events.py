"""Arming a CQ, and the events on its channel."""

from hcaframe import CQ, Capability, QPState, SendFlags
from hcaframe.conformance.marks import RC, UC, UD, over, requires
from hcaframe.conformance.side import Side

SOLICITED = SendFlags.SIGNALED | SendFlags.SOLICITED


def events(side: Side) -> list[CQ]:
    return list(iter(side.channel.get_event, None))


def test_a_cq_that_is_not_armed_raises_nothing(a: Side, b: Side) -> None:
    """rdma-unit-test, NoSpuriousEvents."""
    a.exchange(flags=SOLICITED)
    assert events(a) == events(b) == []


def test_an_armed_cq_raises_an_event_for_a_send_or_a_receive(a: Side, b: Side) -> None:
    """ibv_req_notify_cq(3)."""
    a.send_cq.req_notify()
    b.recv_cq.req_notify()
    assert events(a) == events(b) == []
    a.exchange()
    assert (events(a), events(b)) == ([a.send_cq], [b.recv_cq])


def test_a_request_earns_one_event(a: Side) -> None:
    """ibv_req_notify_cq(3): the request is one shot."""
    a.send_cq.req_notify()
    a.exchange()
    a.exchange()
    assert events(a) == [a.send_cq]


def test_a_cq_can_be_armed_again_and_again(a: Side) -> None:
    """ibv_get_cq_event(3), the example."""
    for _ in range(10):
        a.send_cq.req_notify()
        a.write()
        assert events(a) == [a.send_cq]
        a.sent()


def test_an_unsignalled_send_raises_nothing(a: Side) -> None:
    """ibv_req_notify_cq(3): an event needs a new CQE."""
    a.send_cq.req_notify()
    a.write(flags=0)
    assert events(a) == []


@over(RC, UC, UD)
def test_solicited_only_waits_for_a_solicited_message(a: Side, b: Side) -> None:
    """rdma-unit-test, RecvUnsolicitedNofitySolicited."""
    b.recv_cq.req_notify(solicited_only=True)
    a.exchange()
    assert events(b) == []
    a.exchange(flags=SOLICITED)
    assert events(b) == [b.recv_cq]


def test_a_write_with_immediate_can_be_solicited(a: Side, b: Side) -> None:
    """ibv_post_send(3), IBV_SEND_SOLICITED."""
    b.post_recv()
    b.recv_cq.req_notify(solicited_only=True)
    a.write(imm_data=1, flags=SOLICITED)
    assert events(b) == [b.recv_cq]


def test_a_successful_send_is_never_solicited(a: Side) -> None:
    """ibv_req_notify_cq(3)."""
    a.send_cq.req_notify(solicited_only=True)
    a.exchange(flags=SOLICITED)
    assert events(a) == []


def test_an_error_counts_as_solicited(b: Side) -> None:
    """ibv_req_notify_cq(3)."""
    b.post_recv()
    b.recv_cq.req_notify(solicited_only=True)
    b.qp.modify(QPState.ERR)
    assert events(b) == [b.recv_cq]


def test_a_request_can_be_widened_to_any_completion(a: Side, b: Side) -> None:
    """rdma-unit-test, UpgradeRequest."""
    b.recv_cq.req_notify(solicited_only=True)
    b.recv_cq.req_notify()
    a.exchange()
    assert events(b) == [b.recv_cq]


def test_a_request_is_not_narrowed_by_a_later_one(a: Side, b: Side) -> None:
    """rdma-unit-test, DowngradeRequest."""
    b.recv_cq.req_notify()
    b.recv_cq.req_notify(solicited_only=True)
    a.exchange()
    assert events(b) == [b.recv_cq]


def test_one_channel_tells_its_cqs_apart(a: Side, b: Side) -> None:
    """rdma-unit-test, MuxOntoSingleChannel."""
    a.send_cq.req_notify()
    a.recv_cq.req_notify()
    b.exchange()
    a.exchange()
    assert events(a) == [a.recv_cq, a.send_cq]


@requires(Capability.CQ_RESIZE)
def test_a_resized_cq_can_be_armed(a: Side) -> None:
    """ibv_resize_cq(3)."""
    for cqe in (100, 8):
        a.send_cq.resize(cqe)
        a.send_cq.req_notify()
        a.exchange()
        assert events(a) == [a.send_cq]
