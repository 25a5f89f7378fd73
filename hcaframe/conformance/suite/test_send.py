"""Sends and receives, on every transport."""

import pytest

from hcaframe import MTU, Device, Fabric, Opcode, QPCap, RecvWR, WCFlags, WCOpcode
from hcaframe.conformance.bench import Bench, join
from hcaframe.conformance.marks import RC, UC, UD, linked, over
from hcaframe.conformance.side import BLANK, Side, outcomes, pattern, payloads, successes

every_transport = over(RC, UC, UD)
with_four_entries = linked(cap=QPCap(max_send_sge=4, max_recv_sge=4))


@every_transport
def test_a_send_fills_the_posted_receive(a: Side, b: Side) -> None:
    """ibv_post_send(3), IBV_WR_SEND."""
    source, target = a.buffer(pattern(64)), b.receive(64)
    a.send(source)
    b.received()
    assert target.payload == source == pattern(64)


@every_transport
def test_the_send_completion_names_its_request(a: Side, b: Side) -> None:
    """ibv_poll_cq(3), struct ibv_wc."""
    b.receive()
    a.send(a.buffer(), wr_id=7)
    wc = a.sent()
    assert (wc.wr_id, wc.opcode, wc.qp_num) == (7, WCOpcode.SEND, a.qp.qp_num)


@every_transport
def test_the_receive_completion_names_its_request(a: Side, b: Side) -> None:
    """ibv_poll_cq(3), struct ibv_wc."""
    b.receive()
    a.send(a.buffer())
    wc = b.received()
    assert (wc.wr_id, wc.opcode, wc.qp_num) == (101, WCOpcode.RECV, b.qp.qp_num)
    assert not wc.wc_flags & (WCFlags.WITH_IMM | WCFlags.WITH_INV)


def test_wr_ids_keep_all_64_bits(a: Side, b: Side) -> None:
    """ibv_post_send(3), wr_id."""
    for wr_id in (0, 0x8123456789ABCDEF, (1 << 64) - 1):
        b.qp.post_recv(RecvWR(wr_id))
        a.send(wr_id=wr_id)
        assert a.sent().wr_id == b.received().wr_id == wr_id


def test_requests_may_share_a_wr_id(a: Side, b: Side) -> None:
    """ibv_post_send(3): wr_id is the user's."""
    b.qp.post_recv([RecvWR(5)] * 3)
    a.qp.post_send([a.request(Opcode.SEND, wr_id=5)] * 3)
    assert outcomes(a.send_cq) == outcomes(b.recv_cq) == successes(5, 5, 5)


@every_transport
def test_a_short_message_leaves_the_rest_of_the_receive(a: Side, b: Side) -> None:
    """ibv_poll_cq(3), byte_len."""
    target = b.receive(200)
    a.send(a.buffer(pattern(37)))
    assert b.received().byte_len == b.headroom + 37
    assert target.payload == pattern(37) + BLANK * 163


@every_transport
def test_an_empty_send_uses_a_receive(a: Side, b: Side) -> None:
    """rdma-unit-test, SendEmptySgl."""
    target = b.receive(8)
    a.send()
    assert b.received().byte_len == b.headroom
    assert target.payload == BLANK * 8


@over(RC, UC)
def test_a_receive_without_entries_takes_an_empty_send(a: Side, b: Side) -> None:
    """rdma-unit-test, SendZeroByte."""
    b.post_recv()
    a.send()
    assert b.received().byte_len == 0


def test_an_entry_of_length_zero_sends_nothing(a: Side, b: Side) -> None:
    """rdma-unit-test, SendZeroByteOutsideMr."""
    b.receive()
    a.send(a.buffer().sge(1000, 0))
    assert b.received().byte_len == 0


@every_transport
def test_immediate_data_reaches_the_completion(a: Side) -> None:
    """ibv_post_send(3), IBV_WR_SEND_WITH_IMM."""
    wc = a.exchange(imm_data=0x81020304)
    assert (wc.opcode, wc.imm_data) == (WCOpcode.RECV, 0x81020304)
    assert wc.wc_flags & WCFlags.WITH_IMM


def test_an_immediate_of_zero_is_still_flagged(a: Side) -> None:
    """ibv_poll_cq(3), IBV_WC_WITH_IMM."""
    a.exchange(imm_data=0xFFFFFFFF)
    wc = a.exchange(imm_data=0)
    assert wc.imm_data == 0
    assert wc.wc_flags & WCFlags.WITH_IMM


def test_an_immediate_needs_no_payload(a: Side, b: Side) -> None:
    """rdma-unit-test, SendImmData."""
    b.post_recv()
    a.send(imm_data=9)
    wc = b.received()
    assert (wc.byte_len, wc.imm_data) == (0, 9)
    assert a.sent().opcode is WCOpcode.SEND


@every_transport
def test_lengths_around_each_alignment_arrive_whole(a: Side) -> None:
    """ibv_post_send(3), struct ibv_sge."""
    for length in (1, 3, 4, 15, 16, 17, 31, 32, 33, 63, 64, 65, 255, 256):
        a.exchange(length)


@over(RC, UC)
@linked(attributes={"path_mtu": MTU.MTU_256})
def test_a_message_may_span_many_packets(a: Side) -> None:
    """rdma-unit-test, SendLargeChunk."""
    for length in (256, 257, 4099, 0x10001):
        a.exchange(length)


def test_entries_need_no_alignment(a: Side, b: Side) -> None:
    """ibv_post_send(3), struct ibv_sge."""
    source, target = a.buffer(pattern(64)), b.buffer(64)
    b.post_recv(target.sge(5, 11))
    a.send(source.sge(3, 11))
    b.received()
    assert target == BLANK * 5 + source[3:14] + BLANK * 48


@every_transport
@with_four_entries
def test_entries_are_gathered_in_order(a: Side, b: Side) -> None:
    """ibv_post_send(3), sg_list."""
    target = b.receive(12)
    a.send(a.buffer(b"gath"), a.buffer(b"e"), a.buffer(b"red"), a.buffer(b" up!"))
    b.received()
    assert target.payload == b"gathered up!"


@over(RC, UC)
@with_four_entries
def test_a_message_is_scattered_in_order(a: Side, b: Side) -> None:
    """ibv_post_recv(3), sg_list."""
    targets = [b.buffer(length) for length in (3, 1, 7, 2)]
    b.post_recv(*targets)
    a.send(a.buffer(b"scattered"))
    assert b.received().byte_len == 9
    assert payloads(*targets) == [b"sca", b"t", b"tered" + BLANK * 2, BLANK * 2]


@with_four_entries
def test_gather_and_scatter_boundaries_are_independent(a: Side, b: Side) -> None:
    """rdma-unit-test, SendMultipleSge."""
    source, target = a.buffer(pattern(300)), b.buffer(300)
    b.post_recv(target.sge(200, 100), target.sge(0, 200))
    a.send(source.sge(0, 7), source.sge(7, 250), source.sge(257))
    b.received()
    assert target == source[100:] + source[:100]


@with_four_entries
def test_an_empty_entry_between_others_is_skipped(a: Side, b: Side) -> None:
    """rdma-unit-test, SendZeroByte."""
    source, target = a.buffer(b"abcdef"), b.receive(6)
    a.send(source.sge(0, 2), source.sge(2, 0), source.sge(2))
    assert b.received().byte_len == 6
    assert target == b"abcdef"


@every_transport
def test_receives_are_used_in_the_order_posted(a: Side, b: Side) -> None:
    """ibv_post_recv(3)."""
    targets = [b.receive(1) for _ in range(5)]
    a.qp.post_send([a.request(Opcode.SEND, a.buffer(bytes([letter]))) for letter in b"order"])
    assert outcomes(a.send_cq) == successes(1, 2, 3, 4, 5)
    assert outcomes(b.recv_cq) == successes(101, 102, 103, 104, 105)
    assert b"".join(target.payload for target in targets) == b"order"


@every_transport
def test_both_directions_work_at_once(a: Side, b: Side, fabric: Fabric) -> None:
    """ibv_post_send(3)."""
    at_a, at_b = a.receive(4), b.receive(4)
    with fabric.paused():
        a.send(a.buffer(b"ping"))
        b.send(b.buffer(b"pong"))
    for side in (a, b):
        assert outcomes(side.send_cq) + outcomes(side.recv_cq) == successes(1, 101)
    assert (at_b.payload, at_a.payload) == (b"ping", b"pong")


@every_transport
def test_a_qp_can_send_to_itself(bench: Bench) -> None:
    """ibv_modify_qp(3), dest_qp_num."""
    side = bench.side()
    join(side, side)
    side.exchange()


@every_transport
def test_two_qps_of_one_device_can_talk(bench: Bench, device: Device) -> None:
    """rdma-unit-test, Send."""
    for side in join(bench.side(device), bench.side(device)):
        side.exchange()


def test_the_second_port_carries_traffic(bench: Bench, device: Device) -> None:
    """ibv_modify_qp(3), port_num."""
    if device.profile.phys_port_cnt < 2:
        pytest.skip("needs two ports")
    a, _ = bench.link({"port_num": 2})
    bench.fabric.inject("port_down", port=1)
    a.exchange()
