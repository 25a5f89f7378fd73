"""PCI write end padding. A cache line is 64 or 128 bytes, and the padding is neither zero nor blank."""

from hcaframe import Capability, Device, QPCap, QPCreateFlags
from hcaframe.conformance.bench import join
from hcaframe.conformance.marks import RC, UC, UD, linked, over, requires
from hcaframe.conformance.side import BLANK, Buffer, Side, pattern

pytestmark = requires(Capability.END_PADDING)
padded = linked(create_flags=QPCreateFlags.PCI_WRITE_END_PADDING, cap=QPCap(max_recv_sge=2))


def written(target: Buffer) -> int:
    return len(target.rstrip(BLANK))


def written_by_a_send(a: Side, length: int, offset: int = 0) -> int:
    target = a.peer.buffer(512)
    a.peer.post_recv(target.sge(offset))
    a.send(a.buffer(pattern(length)))
    a.peer.received()
    return written(target)


def test_the_device_advertises_it(device: Device) -> None:
    """ibv_query_device_ex(3), IBV_DEVICE_PCI_WRITE_END_PADDING."""
    assert device.profile.device_cap_flags & 1 << 36


@padded
@over(RC, UC, UD)
def test_a_receive_is_padded_to_the_cache_line_and_the_length_is_not(a: Side, b: Side) -> None:
    """ibv_create_qp_ex(3), IBV_QP_CREATE_PCI_WRITE_END_PADDING."""
    target, length = b.receive(512), 200 - b.headroom
    a.send(a.buffer(pattern(length)))
    assert b.received().byte_len == 200
    assert target.payload.startswith(pattern(length))
    assert written(target) == 256
    assert 0 not in target[200:256]


def test_without_the_flag_nothing_is_padded(a: Side) -> None:
    """ibv_create_qp_ex(3), IBV_QP_CREATE_PCI_WRITE_END_PADDING."""
    assert written_by_a_send(a, 200) == 200


@padded
def test_a_message_that_ends_on_a_line_is_not_padded(a: Side) -> None:
    """ibv_query_device_ex(3), IBV_DEVICE_PCI_WRITE_END_PADDING."""
    assert written_by_a_send(a, 256) == 256


@padded
def test_the_line_is_reckoned_by_address(a: Side) -> None:
    """ibv_query_device_ex(3), IBV_DEVICE_PCI_WRITE_END_PADDING."""
    assert written_by_a_send(a, 128, offset=70) == 256


@padded
def test_padding_stops_at_the_end_of_the_entry(a: Side, b: Side) -> None:
    """ibv_post_recv(3): only the entries are the adapter's to write."""
    target, next_entry = b.buffer(512), b.buffer()
    b.post_recv(target.sge(0, 210), next_entry)
    a.send(a.buffer(pattern(200)))
    b.received()
    assert written(target) <= 210
    assert next_entry.is_blank


@padded
def test_an_rdma_write_is_not_padded(a: Side, b: Side) -> None:
    """ibv_post_send(3): it uses no receive."""
    target = b.buffer(512)
    a.write(a.buffer(pattern(200)), **target.at())
    a.sent()
    assert written(target) == 200


@requires(Capability.SRQ)
@linked(shared=True)
def test_on_an_srq_only_the_qp_that_asked_is_padded(a: Side, b: Side) -> None:
    """ibv_create_qp_ex(3), IBV_QP_CREATE_PCI_WRITE_END_PADDING."""
    other, _ = join(a.sibling(), b.sibling(create_flags=QPCreateFlags.PCI_WRITE_END_PADDING))
    assert [written_by_a_send(sender, 200) for sender in (a, other)] == [200, 256]
