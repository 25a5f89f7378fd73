"""Injected faults, as a program sees them through this driver. None is a violation."""

from errno import EIO

import pytest

from hcaframe import Capability, EventType, Fabric, Opcode, PortState, WCStatus, connect
from hcaframe.conformance.marks import requires
from hcaframe.conformance.side import BLANK, Side, flushes, outcomes, payloads, refused, successes

STATUSES = [
    WCStatus[name]
    for name in (
        *("LOC_LEN_ERR", "LOC_QP_OP_ERR", "LOC_PROT_ERR", "LOC_ACCESS_ERR", "MW_BIND_ERR", "BAD_RESP_ERR"),
        *("REM_INV_REQ_ERR", "REM_ACCESS_ERR", "REM_OP_ERR", "REM_ABORT_ERR"),
        *("RETRY_EXC_ERR", "RNR_RETRY_EXC_ERR", "GENERAL_ERR"),
    )
]


def test_every_error_status_survives_the_trip_through_a_cqe(a: Side, b: Side, fabric: Fabric) -> None:
    """ibv_poll_cq(3), status."""
    for status in STATUSES:
        fabric.inject("fail", nth=2, status=status)
        first, second, third = (a.write() for _ in range(3))
        assert outcomes(a.send_cq) == [*successes(first), (second, status), *flushes(third)]
        connect(a.qp, b.qp)


@pytest.mark.parametrize("kind", ["drop", "drop_ack", "duplicate", "rnr"])
def test_rc_delivers_once_whatever_happens_to_one_message(a: Side, b: Side, fabric: Fabric, kind: str) -> None:
    """ibv_modify_qp(3), retry_cnt."""
    fault = fabric.inject(kind)
    targets = b.receive(4), b.receive(4)
    a.send(a.buffer(b"once"))
    assert outcomes(a.send_cq) + outcomes(b.recv_cq) == successes(1, 101)
    assert payloads(*targets) == [b"once", BLANK * 4]
    assert fault.fired == 1


@requires(Capability.ATOMICS)
def test_an_atomic_that_is_sent_again_is_done_once(a: Side, b: Side, fabric: Fabric) -> None:
    """ibv_modify_qp(3), max_dest_rd_atomic."""
    fabric.inject("drop_ack")
    result, counter = a.buffer(8), b.buffer(bytes(8))
    a.post(Opcode.ATOMIC_FETCH_AND_ADD, result, **counter.at(), compare_add=1)
    a.sent()
    assert (sum(result), sum(counter)) == (0, 1)


def test_a_delayed_message_keeps_its_place(a: Side, b: Side, fabric: Fabric) -> None:
    """ibv_post_send(3): a send queue is ordered."""
    fabric.inject("delay", seconds=0.2)
    targets = [b.receive(1) for _ in range(3)]
    a.send(a.buffer(b"1"))
    a.send(a.buffer(b"2"))
    assert outcomes(b.recv_cq) == successes(101, 102)
    assert payloads(*targets) == [b"1", b"2", BLANK]


def test_an_outage_within_the_retries_goes_unnoticed(a: Side, b: Side, fabric: Fabric) -> None:
    """ibv_get_async_event(3), IBV_EVENT_PORT_ERR and IBV_EVENT_PORT_ACTIVE."""
    fabric.inject("port_down", device=b.device, port=1, seconds=0.3)
    assert b.device.query_port().state is PortState.DOWN
    a.exchange()
    assert b.events() == [(EventType.PORT_ERR, 1), (EventType.PORT_ACTIVE, 1)]


def test_a_longer_outage_exhausts_the_retries(a: Side, b: Side, fabric: Fabric) -> None:
    """Rule link.down."""
    fabric.inject("port_down", device=b.device)
    a.write()
    a.sent(WCStatus.RETRY_EXC_ERR)


def test_a_fatal_error_flushes_everything_and_leaves_the_device_unusable(a: Side, fabric: Fabric) -> None:
    """ibv_get_async_event(3), IBV_EVENT_DEVICE_FATAL."""
    a.send()
    a.post_recv()
    fabric.inject("fatal", device=a.device)
    assert a.events() == [(EventType.DEVICE_FATAL, None)]
    assert outcomes(a.send_cq) + outcomes(a.recv_cq) == flushes(1, 101)
    with refused(EIO):
        a.sibling()
