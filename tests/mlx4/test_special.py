"""QP0 and QP1, whose packet headers the driver builds and the adapter parses."""

import pytest

import hcaframe
from hcaframe import GSI_QKEY, AHAttr, Config, Opcode, QPType, RecvWR, SendWR, WCFlags, WCStatus
from tests.mlx4.link import Link

MAD = bytes(range(256))


def special_qp(variant, qp_type, fabric):
    device = hcaframe.open_device(variant, fabric=fabric, config=Config(), check_stores=True)
    qp = device.alloc_pd().create_qp(qp_type, device.create_cq(4), sq_sig_all=True)
    hcaframe.bring_up(qp)
    return qp


@pytest.mark.parametrize("variant", ["connectx", "connectx3"])
@pytest.mark.parametrize(
    ("qp_type", "route"), [(QPType.SMI, "lid"), (QPType.SMI, "permissive"), (QPType.GSI, "lid"), (QPType.GSI, "gid")]
)
def test_a_management_datagram_reaches_the_peers_qp(variant, qp_type, route):
    fabric = hcaframe.Fabric()
    sender, receiver = special_qp(variant, qp_type, fabric), special_qp("connectx", qp_type, fabric)
    inbox = receiver.pd.reg_mr(bytearray(40 + len(MAD)))
    receiver.post_recv(RecvWR(1, [inbox.sge()]))
    path = AHAttr(dlid=0xFFFF) if route == "permissive" else hcaframe.path_to(receiver, is_global=route == "gid")
    mad = sender.pd.reg_mr(bytearray(MAD)).sge()
    ah = sender.pd.create_ah(path)
    sender.post_send(SendWR(2, sg_list=[mad], ah=ah, remote_qpn=int(qp_type), remote_qkey=GSI_QKEY))

    (sent,), (received,) = sender.send_cq.poll(), receiver.recv_cq.poll()
    assert (sent.wr_id, sent.status, sent.qp_num) == (2, WCStatus.SUCCESS, qp_type)
    assert (received.byte_len, received.src_qp, received.qp_num) == (40 + len(MAD), qp_type, qp_type)
    assert (WCFlags.GRH in received.wc_flags) == (route == "gid")
    assert inbox.buffer[40:] == MAD
    assert not sender.device.violations
    assert not receiver.device.violations


def test_a_header_with_a_grh_is_split_at_64_bytes():
    link = Link(qp_type=QPType.GSI)
    link.send(1)
    wqe = link.a.queues.sq.ring.view
    assert (wqe[16:20].hex(), wqe[64:68].hex()) == ("8000002c", "80000018")


def test_the_length_that_leaves_out_an_immediate_is_reported_and_the_datagram_arrives():
    link = Link(qp_type=QPType.GSI)
    link.post(link.request(opcode=Opcode.SEND_WITH_IMM, imm_data=0x01020304))
    assert [wc.imm_data for wc in link.recv_cq.poll()] == [0x01020304]
    assert link.broken == ["header.length"]
