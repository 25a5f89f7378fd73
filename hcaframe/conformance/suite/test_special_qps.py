"""QP0 and QP1, whose drivers build the packet headers themselves."""

from errno import EBUSY, EINVAL

from attrs import evolve

from hcaframe import (
    GSI_QKEY,
    AHAttr,
    Capability,
    QPCap,
    QPState,
    QPType,
    SendFlags,
    WCFlags,
    WCStatus,
    bring_up,
    path_to,
)
from hcaframe.conformance.bench import Bench
from hcaframe.conformance.marks import UD, linked, on_infiniband, over, requires
from hcaframe.conformance.side import Side, drain, pattern, refused

pytestmark = on_infiniband
both = over(QPType.SMI, QPType.GSI)
gsi = over(QPType.GSI)
MAD = 256


@both
def test_a_management_datagram_reaches_the_peers_special_qp(a: Side, qp_type: QPType) -> None:
    """Rule header.form."""
    wc = a.exchange(MAD)
    assert wc.qp_num == wc.src_qp == int(qp_type)
    assert wc.slid == a.device.query_port().lid


@both
def test_a_port_has_one_of_each(a: Side) -> None:
    """Hook alloc_qp: a special QP belongs to its port."""
    with refused(EBUSY):
        a.sibling()
    a.qp.close()
    assert a.sibling().qp.qp_num == a.qp.qp_num


@gsi
def test_a_header_with_a_grh_arrives_whole(a: Side, b: Side) -> None:
    """Rule header.length."""
    target = b.receive(MAD)
    a.send(a.buffer(pattern(MAD)), ah=a.pd.create_ah(path_to(b.qp, is_global=True)))
    assert b.received().wc_flags & WCFlags.GRH
    assert target[8:] == a.device.query_gid() + b.device.query_gid() + pattern(MAD)


@gsi
@linked(cap=QPCap(max_send_wr=4, max_send_sge=2), sq_sig_all=True)
def test_headers_of_both_sizes_go_round_the_ring(a: Side, b: Side) -> None:
    """Rule header.form."""
    far = a.pd.create_ah(path_to(b.qp, is_global=True))
    for turn in range(70):
        wc = a.exchange(MAD, ah=a.ah if turn % 3 else far)
        assert bool(wc.wc_flags & WCFlags.GRH) == (turn % 3 == 0)


@gsi
def test_the_service_level_travels_in_the_header(a: Side, b: Side) -> None:
    """ibv_poll_cq(3), sl."""
    assert a.exchange(MAD, ah=a.pd.create_ah(evolve(path_to(b.qp), sl=6))).sl == 6


@gsi
def test_each_request_on_qp1_picks_its_partition(a: Side) -> None:
    """ibv_poll_cq(3), pkey_index."""
    index = a.device.query_port().pkeys.index(0x8001)
    assert [a.exchange(MAD, pkey_index=wanted).pkey_index for wanted in (index, 0)] == [index, 0]


@gsi
def test_qp1_checks_the_qkey(bench: Bench, a: Side, b: Side) -> None:
    """Rule ud.qkey."""
    b.receive(MAD)
    a.send(a.buffer(MAD), remote_qkey=1)
    assert drain(b.recv_cq) == []
    bench.broke("ud.qkey")


@gsi
@requires(Capability.UD)
def test_qp1_and_an_ordinary_ud_qp_can_talk(a: Side, b: Side) -> None:
    """ibv_post_send(3), remote_qpn."""
    b.qp = b.pd.create_qp(UD, b.send_cq, b.recv_cq)
    bring_up(b.qp, qkey=GSI_QKEY)
    assert (a.exchange(MAD).src_qp, b.exchange(MAD).src_qp) == (1, b.qp.qp_num)


@over(QPType.SMI)
def test_qp0_takes_the_permissive_lid(a: Side) -> None:
    """Rule header.form."""
    assert a.exchange(MAD, ah=a.pd.create_ah(AHAttr(dlid=0xFFFF))).slid == 0xFFFF


@gsi
def test_the_solicited_bit_travels_in_the_header(a: Side, b: Side) -> None:
    """ibv_req_notify_cq(3), solicited_only."""
    b.recv_cq.req_notify(solicited_only=True)
    a.exchange(MAD)
    assert b.channel.get_event() is None
    a.exchange(MAD, flags=SendFlags.SIGNALED | SendFlags.SOLICITED)
    assert b.channel.get_event() is b.recv_cq


@both
def test_a_special_qp_only_sends(a: Side) -> None:
    """ibv_post_send(3), the table of opcodes."""
    with refused(EINVAL, index=0):
        a.write(a.buffer(MAD))
    a.exchange(MAD)


@both
def test_the_flushes_of_a_special_qp_carry_its_own_number(a: Side, qp_type: QPType) -> None:
    """ibv_poll_cq(3), qp_num."""
    a.receive(MAD)
    a.qp.modify(QPState.ERR)
    a.send(a.buffer(MAD))
    assert a.sent(WCStatus.WR_FLUSH_ERR).qp_num == a.received(WCStatus.WR_FLUSH_ERR).qp_num == int(qp_type)
