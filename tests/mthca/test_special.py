"""QP0 and QP1: the adapter routes by the header that the driver built."""

import pytest

import hcaframe
from hcaframe import AHAttr, Fabric, Opcode, QPCap, QPType, RecvWR, SendFlags, SendWR, WCFlags, WCStatus
from hcaframe.config import Config
from hcaframe_mthca.segments import CONTROL, MlxControl
from tests.mthca.pair import NAMES, SOURCE, edit

MAD = SOURCE[:256]


class Agent:
    """A device with one special QP, which has a receive posted."""

    def __init__(self, name, qp_type, fabric):
        self.device = hcaframe.open_device(name, fabric=fabric, config=Config())
        self.pd, self.cq = self.device.alloc_pd(), self.device.create_cq(8)
        self.qp = self.pd.create_qp(qp_type, self.cq, cap=QPCap(max_send_wr=4, max_send_sge=2), sq_sig_all=True)
        hcaframe.bring_up(self.qp)
        self.inbox = bytearray(40 + len(MAD))
        self.qp.post_recv(RecvWR(7, [self.pd.reg_mr(self.inbox).sge()]))

    def send(self, path, length=256, opcode=Opcode.SEND, **fields):
        mad = self.pd.reg_mr(bytearray(MAD))
        entries = [mad.sge(0, 24), mad.sge(24, length - 24)]
        address = {"ah": self.pd.create_ah(path), "remote_qpn": self.qp.qp_num, "remote_qkey": 0x80010000}
        self.qp.post_send(SendWR(1, opcode, entries, **address, **fields))


def agents(name, qp_type=QPType.GSI):
    fabric = Fabric()
    return Agent(name, qp_type, fabric), Agent("arbel", qp_type, fabric)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("qp_type", "is_global"), [(QPType.SMI, False), (QPType.GSI, False), (QPType.GSI, True)])
def test_a_mad_arrives_at_the_peers_qp(name, qp_type, is_global):
    sender, peer = agents(name, qp_type)
    sender.send(hcaframe.path_to(peer.qp, is_global=is_global), flags=SendFlags.SOLICITED)
    (sent,), (received,) = sender.cq.poll(), peer.cq.poll()
    assert (sent.status, sent.qp_num) == (WCStatus.SUCCESS, qp_type)
    assert (received.wr_id, received.byte_len, received.qp_num, received.src_qp) == (7, 296, qp_type, qp_type)
    assert (received.slid, received.wc_flags) == (sender.device.query_port().lid, WCFlags.GRH * is_global)
    assert peer.inbox[40:] == MAD
    assert not sender.device.violations


def test_a_directed_mad_goes_by_the_permissive_lid():
    sender, peer = agents("tavor", QPType.SMI)
    sender.send(AHAttr(dlid=0xFFFF))
    assert peer.cq.poll()[0].slid == 0xFFFF


@pytest.mark.parametrize("name", ["tavor", "arbel"])
@pytest.mark.parametrize("oddity", [{"length": 100}, {"opcode": Opcode.SEND_WITH_IMM}], ids=["not-256", "immediate"])
def test_linuxs_wrong_lengths_are_kept_and_reported(name, oddity):
    sender, peer = agents(name)
    sender.send(hcaframe.path_to(peer.qp), **oddity)
    assert sender.device.violations.ids == ["header.length"]
    assert peer.cq.poll()[0].byte_len == 40 + oddity.get("length", 256)


@pytest.mark.parametrize(
    ("spoil", "rule"),
    [
        (lambda qp: edit(MlxControl, qp.sq.ring.view, CONTROL, dlid=0x99), "mthca.mlx_segment"),
        (lambda qp: edit(MlxControl, qp.sq.ring.view, CONTROL, vl15=1), "mthca.mlx_segment"),
        (lambda qp: qp.sq.ring.view.__setitem__(64, 0), "mthca.mlx_segment"),
        (lambda qp: qp.headers.view.__setitem__(8, 0x04), "header.form"),
    ],
    ids=["dlid", "lane", "no-icrc", "bth-opcode"],
)
def test_a_wqe_that_disagrees_with_its_header_is_not_sent(spoil, rule):
    sender, peer = agents("arbel")
    ring = sender.device.host.doorbell
    sender.device.host.doorbell = lambda offset, data: spoil(sender.qp.queues) or ring(offset, data)
    sender.send(hcaframe.path_to(peer.qp))
    assert sender.cq.poll()[0].reason.id == rule
    assert not peer.cq.poll()
