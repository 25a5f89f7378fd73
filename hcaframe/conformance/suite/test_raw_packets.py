"""Raw packet QPs and flow rules."""

from errno import EINVAL

from hcaframe import Capability, Opcode, QPCap, QPCreateFlags, QPType, WCOpcode, WCStatus, bring_up
from hcaframe.conformance.bench import Bench
from hcaframe.conformance.frames import udp_frame
from hcaframe.conformance.marks import linked, on_ethernet, over, requires
from hcaframe.conformance.side import BLANK, Side, drain, refused

pytestmark = [over(QPType.RAW_PACKET), on_ethernet]


def takers(a: Side, frame: bytes, *sides: Side) -> list[bool]:
    """Send `frame`, and say which of `sides` got it."""
    for side in sides:
        side.receive(256)
    a.send(a.buffer(frame))
    a.sent()
    got = {wc.qp_num for cq in {side.recv_cq for side in sides} for wc in drain(cq)}
    return [side.qp.qp_num in got for side in sides]


def test_a_frame_arrives_byte_for_byte(a: Side, b: Side) -> None:
    """ibv_create_qp(3), IBV_QPT_RAW_PACKET."""
    b.qp.create_flow()
    for length in (60, 61, 1514):
        target = b.receive(length)
        a.send(a.buffer(udp_frame(length)))
        assert (a.sent().opcode, b.received().byte_len) == (WCOpcode.SEND, length)
        assert target == udp_frame(length)


@linked(cap=QPCap(max_send_sge=3))
def test_a_frame_may_be_gathered_across_its_headers(a: Side, b: Side) -> None:
    """ibv_post_send(3), sg_list."""
    b.qp.create_flow()
    source, target = a.buffer(udp_frame(100)), b.receive(100)
    a.send(source.sge(0, 6), source.sge(6, 20), source.sge(26))
    b.received()
    assert target == source


def test_a_qp_hears_frames_only_while_it_has_a_flow(a: Side, b: Side) -> None:
    """ibv_create_flow(3)."""
    assert takers(a, udp_frame(), b) == [False]
    with b.qp.create_flow():
        assert takers(a, udp_frame(), b) == [True]
    assert takers(a, udp_frame(), b) == [False]


def test_a_flow_matches_a_mac_address_under_its_mask(a: Side, b: Side) -> None:
    """ibv_create_flow(3), IBV_FLOW_SPEC_ETH."""
    b.qp.create_flow(dst_mac=("02:00:00:00:07:00", "ff:ff:ff:ff:ff:00"))
    assert takers(a, udp_frame(dst_mac=bytes.fromhex("020000000733")), b) == [True]
    assert takers(a, udp_frame(dst_mac=bytes.fromhex("020000000833")), b) == [False]


def test_every_field_of_a_flow_must_match(a: Side, b: Side) -> None:
    """ibv_create_flow(3), IBV_FLOW_SPEC_IPV4 and IBV_FLOW_SPEC_UDP."""
    b.qp.create_flow(dst_ipv4="192.0.2.9", dst_port_udp=53)
    targets = ("192.0.2.9", 53), ("192.0.2.9", 54), ("192.0.2.8", 53)
    assert [takers(a, udp_frame(target=target), b) for target in targets] == [[True], [False], [False]]


def test_the_flow_with_the_lowest_priority_number_wins(a: Side, b: Side) -> None:
    """ibv_create_flow(3), priority."""
    fallback = b.sibling()
    bring_up(fallback.qp)
    fallback.qp.create_flow(priority=1)
    b.qp.create_flow(priority=0, dst_port_udp=53)
    assert takers(a, udp_frame(target=("192.0.2.2", 53)), b, fallback) == [True, False]
    assert takers(a, udp_frame(), b, fallback) == [False, True]


def test_a_frame_beyond_the_mtu_fails(bench: Bench, a: Side) -> None:
    """Rule message.length."""
    a.send(a.buffer(udp_frame(a.device.query_port().active_mtu.bytes + 64)))
    a.sent(WCStatus.LOC_LEN_ERR)
    bench.broke("message.length")


def test_a_raw_packet_qp_only_sends(a: Side) -> None:
    """ibv_post_send(3), the table of opcodes."""
    for opcode in (Opcode.SEND_WITH_IMM, Opcode.RDMA_WRITE):
        with refused(EINVAL, index=0):
            a.post(opcode, a.buffer(udp_frame()))


@requires(Capability.END_PADDING)
@linked(create_flags=QPCreateFlags.PCI_WRITE_END_PADDING)
def test_a_frame_is_padded_when_the_qp_asks(a: Side, b: Side) -> None:
    """ibv_create_qp_ex(3), IBV_QP_CREATE_PCI_WRITE_END_PADDING."""
    b.qp.create_flow()
    target = b.receive(256)
    a.send(a.buffer(udp_frame(100)))
    assert b.received().byte_len == 100
    assert len(target.rstrip(BLANK)) == 128
