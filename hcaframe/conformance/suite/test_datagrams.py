"""UD: addresses, Q_Keys, the MTU and the 40 bytes for the GRH."""

from errno import EINVAL
from typing import Any

from attrs import evolve

from hcaframe import DEFAULT_QKEY, AHAttr, Opcode, QPCap, WCFlags, WCStatus, bring_up, path_to
from hcaframe.conformance.bench import Bench, join
from hcaframe.conformance.marks import RC, UD, linked, on_infiniband, over
from hcaframe.conformance.side import GRH_SIZE, Side, drain, outcomes, pattern, payloads, refused, successes

pytestmark = over(UD)


def is_dropped(a: Side, **fields: Any) -> bool:
    target = a.peer.receive()
    a.send(a.buffer(pattern(8)), **fields)
    a.sent()
    return drain(a.peer.recv_cq) == [] and target.is_blank


def test_the_completion_names_the_sending_qp(a: Side, b: Side) -> None:
    """ibv_poll_cq(3), src_qp."""
    sender, _ = join(a.sibling(number=0xC0FFEE), b)
    assert sender.exchange().src_qp == 0xC0FFEE


@on_infiniband
def test_the_completion_names_the_source_lid_and_service_level(a: Side, b: Side) -> None:
    """ibv_poll_cq(3), slid and sl."""
    wc = a.exchange(ah=a.pd.create_ah(evolve(path_to(b.qp), sl=13)))
    assert (wc.slid, wc.sl, wc.dlid_path_bits) == (a.device.query_port().lid, 13, 0)


@on_infiniband
def test_a_local_address_brings_no_grh(a: Side) -> None:
    """ibv_poll_cq(3), IBV_WC_GRH."""
    assert not a.exchange().wc_flags & WCFlags.GRH


@on_infiniband
def test_a_global_address_puts_its_grh_in_the_first_40_bytes(a: Side, b: Side) -> None:
    """ibv_post_recv(3), the notes on UD."""
    path = path_to(b.qp, is_global=True)
    ah = a.pd.create_ah(evolve(path, grh=evolve(path.grh, traffic_class=0xA4, flow_label=0x12345, hop_limit=9)))
    target = b.receive(4)
    a.send(a.buffer(b"body"), ah=ah)
    assert b.received().wc_flags & WCFlags.GRH
    assert target[:8].hex() == "6a412345001c1b09"
    assert target[8:] == a.device.query_gid() + b.device.query_gid() + b"body"


@on_infiniband
def test_a_reply_can_be_addressed_from_the_completion(a: Side, b: Side) -> None:
    """ibv_create_ah_from_wc(3)."""
    wc = a.exchange()
    b.exchange(ah=b.pd.create_ah(AHAttr(dlid=wc.slid, sl=wc.sl)), remote_qpn=wc.src_qp)


@linked(cap=QPCap(max_recv_sge=2))
def test_the_40_bytes_may_have_an_entry_of_their_own(a: Side, b: Side) -> None:
    """ibv_post_recv(3), the notes on UD."""
    body = b.buffer(4)
    b.post_recv(b.buffer(GRH_SIZE), body)
    a.send(a.buffer(b"body"))
    assert b.received().byte_len == GRH_SIZE + 4
    assert body == b"body"


def test_a_receive_without_room_for_the_40_bytes_drops_the_datagram(bench: Bench, a: Side, b: Side) -> None:
    """Rule ud.grh_room."""
    b.receive(63)
    a.send(a.buffer(64))
    a.send(a.buffer(63))
    assert [(wc.wr_id, wc.byte_len) for wc in drain(b.recv_cq)] == [(101, GRH_SIZE + 63)]
    bench.broke("ud.grh_room")


def test_a_datagram_may_fill_the_mtu(a: Side) -> None:
    """ibv_query_port(3), active_mtu."""
    a.exchange(a.device.query_port().active_mtu.bytes)


def test_a_datagram_may_not_exceed_the_mtu(bench: Bench, a: Side) -> None:
    """Rule message.length."""
    a.send(a.buffer(a.device.query_port().active_mtu.bytes + 1))
    a.sent(WCStatus.LOC_LEN_ERR)
    bench.broke("message.length")


def test_a_wrong_qkey_is_dropped(bench: Bench, a: Side) -> None:
    """Rule ud.qkey."""
    assert is_dropped(a, remote_qkey=DEFAULT_QKEY + 1)
    bench.broke("ud.qkey")


def test_a_qkey_with_its_high_bit_set_stands_for_the_senders_own(a: Side) -> None:
    """ibv_post_send(3), remote_qkey."""
    a.exchange(remote_qkey=0x80000000)


def test_the_qkey_can_be_changed_in_rts(a: Side, b: Side) -> None:
    """ibv_modify_qp(3), IBV_QP_QKEY."""
    a.exchange()
    b.qp.modify(qkey=0x12345678)
    a.exchange(remote_qkey=0x12345678)


def test_a_datagram_to_no_qp_is_dropped(bench: Bench, a: Side) -> None:
    """rdma-unit-test, SendInvalidQpn."""
    assert is_dropped(a, remote_qpn=0xABCDE)
    bench.broke("path.address")


def test_a_datagram_to_a_connected_qp_is_dropped(bench: Bench, a: Side, b: Side) -> None:
    """rdma-unit-test, UdSendToRc."""
    connected = b.pd.create_qp(RC, b.recv_cq)
    bring_up(connected)
    connected.post_recv(b.receive_request(b.buffer()))
    assert is_dropped(a, remote_qpn=connected.qp_num)
    bench.broke("path.peer")


def test_a_datagram_needs_an_open_address_handle(a: Side, b: Side) -> None:
    """ibv_post_send(3), wr.ud.ah."""
    closed = a.pd.create_ah(path_to(b.qp))
    closed.close()
    for ah in (None, closed, b.ah):
        with refused(EINVAL, index=0):
            a.send(ah=ah)
    a.exchange()


def test_each_request_of_a_list_goes_to_its_own_address(bench: Bench, a: Side, b: Side) -> None:
    """ibv_post_send(3), wr.ud."""
    c = bench.side()
    bring_up(c.qp, qkey=77)
    targets = b.receive(1), c.receive(1), b.receive(1)
    to_c = {"ah": a.pd.create_ah(path_to(c.qp)), "remote_qpn": c.qp.qp_num, "remote_qkey": 77}
    requests = [a.request(Opcode.SEND, a.buffer(data), **to) for data, to in ((b"1", {}), (b"2", to_c), (b"3", {}))]
    a.qp.post_send(requests)
    assert outcomes(a.send_cq) == successes(1, 2, 3)
    assert payloads(*targets) == [b"1", b"2", b"3"]


def test_a_new_address_handle_is_not_mistaken_for_a_destroyed_one(bench: Bench, a: Side, b: Side) -> None:
    """ibv_create_ah(3)."""
    c = bench.side()
    bring_up(c.qp)
    for peer in (b, c, b, c):
        a.peer = peer
        with a.pd.create_ah(path_to(peer.qp)) as ah:
            a.exchange(ah=ah)


def test_an_address_with_a_field_out_of_range_is_refused(a: Side, b: Side) -> None:
    """ibv_create_ah(3), struct ibv_ah_attr."""
    path = path_to(b.qp, is_global=True)
    for attr in (evolve(path, sl=16), evolve(path, port_num=9), evolve(path, grh=evolve(path.grh, sgid_index=200))):
        with refused(EINVAL):
            a.pd.create_ah(attr)
