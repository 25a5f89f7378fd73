"""Inline data."""

from errno import EINVAL

from hcaframe import Capability, Fabric, QPCap, SendFlags
from hcaframe.conformance.marks import RC, UC, UD, linked, over, requires
from hcaframe.conformance.side import BLANK, Side, pattern, refused

pytestmark = [requires(Capability.INLINE_DATA), linked(cap=QPCap(max_send_sge=3, max_inline_data=128))]
INLINE = SendFlags.INLINE | SendFlags.SIGNALED


def test_inline_bytes_are_captured_when_posted(a: Side, b: Side, fabric: Fabric) -> None:
    """ibv_post_send(3): an inline buffer is free for reuse once the call returns."""
    source, target = a.buffer(b"before"), b.receive(6)
    with fabric.paused():
        a.send(source, flags=INLINE)
        source[:] = b"after!"
    b.received()
    assert target == b"before"


def test_inline_data_needs_no_key(a: Side, b: Side) -> None:
    """ibv_post_send(3), IBV_SEND_INLINE: the L_Key is not checked."""
    target = b.receive(7)
    a.send(a.device.sge(b"keyless"), flags=INLINE)
    b.received()
    assert target == b"keyless"


@over(RC, UC, UD)
def test_every_inline_length_up_to_the_grant_arrives_whole(a: Side, b: Side) -> None:
    """ibv_create_qp(3), max_inline_data."""
    granted = a.qp.cap.max_inline_data
    assert granted >= 128
    source, target = a.buffer(pattern(granted)), b.buffer(b.headroom + granted)
    for length in {*range(1, 129), granted}:
        b.post_recv(target)
        a.send(source.sge(granted - length), flags=INLINE)
        a.sent()
        assert b.received().byte_len == b.headroom + length
        assert target[b.headroom :][:length] == source[-length:]


def test_inline_entries_are_gathered(a: Side, b: Side) -> None:
    """rdma-unit-test, SendInlineData."""
    source, target = a.buffer(pattern(120)), b.receive(120)
    a.send(source.sge(70), source.sge(0, 0), source.sge(0, 70), flags=INLINE)
    b.received()
    assert target == source[70:] + source[:70]


@over(RC, UC)
def test_a_write_may_be_inline(a: Side, b: Side) -> None:
    """rdma-unit-test, WriteInlineData."""
    target = b.buffer(100)
    b.post_recv()
    a.write(a.buffer(pattern(99)), **target.at(1), flags=INLINE, imm_data=3)
    assert b.received().imm_data == 3
    assert target == BLANK + pattern(99)


def test_an_empty_send_may_be_inline(a: Side, b: Side) -> None:
    """rdma-unit-test, SendEmptySgl."""
    b.receive()
    a.send(flags=INLINE)
    assert b.received().byte_len == 0


def test_inline_data_beyond_the_grant_is_refused(a: Side) -> None:
    """rdma-unit-test, SendExceedMaxInlineData."""
    with refused(EINVAL, index=0):
        a.send(a.buffer(a.qp.cap.max_inline_data + 1), flags=INLINE)
    a.exchange(flags=INLINE)


def test_a_read_cannot_be_inline(a: Side, b: Side) -> None:
    """ibv_post_send(3), IBV_SEND_INLINE: only for sends and RDMA writes."""
    with refused(EINVAL):
        a.read(a.buffer(8), **b.buffer().at(), flags=INLINE)
    a.exchange()


def test_inline_and_gathered_sends_share_a_ring(a: Side) -> None:
    """ibv_post_send(3), IBV_SEND_INLINE."""
    for turn in range(70):
        a.exchange(turn * 37 % 128 + 1, flags=INLINE if turn % 3 else SendFlags.SIGNALED)
