"""Bugs in programs that call verbs. Every variant names them."""

import errno

import pytest

import hcaframe
from hcaframe import Access, EventType, Opcode, PostError, QPCap, QPType, RecvWR, SendFlags, SendWR, WCStatus

REMOTE = Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_READ


class Pair:
    def __init__(self, device, qp_type=QPType.RC, cqe=64):
        self.device, self.pd = device, device.alloc_pd()
        self.cq, self.peer_cq = device.create_cq(cqe), device.create_cq(64)
        self.qp, self.peer = (self.pd.create_qp(qp_type, cq, cap=QPCap()) for cq in (self.cq, self.peer_cq))
        hcaframe.connect(self.qp, self.peer)
        self.local, self.remote = (self.pd.reg_mr(bytearray(256), REMOTE) for _ in range(2))

    def request(self, opcode=Opcode.RDMA_WRITE, **fields):
        usual = {"sg_list": [self.local.sge()], "remote_addr": self.remote.addr, "rkey": self.remote.rkey}
        return SendWR(opcode=opcode, **usual | {"flags": SendFlags.SIGNALED} | fields)

    def status_of(self, request):
        self.qp.post_send(request)
        return self.cq.wait()[0].status


@pytest.fixture(params=["tavor", "arbel", "sinai", "connectx", "connectx3", "connectx5"])
def device(request, trial):
    return trial.open(request.param)


def test_17_brpc_counts_unsignalled_sends_as_gone(trial, device):
    """https://github.com/apache/brpc/issues/3132"""
    pair = Pair(device)
    depth, refusals = pair.qp.cap.max_send_wr, []
    for number in range(1, depth + 2):
        is_signalled = number % trial.pick(2 * depth, depth) == 0
        try:
            pair.qp.post_send(pair.request(flags=SendFlags.SIGNALED * is_signalled))
        except PostError as error:
            refusals.append((error.errno, "only polling a signalled completion frees send slots" in str(error)))
        pair.cq.poll()
    assert refusals == trial.pick([(errno.ENOMEM, True)], [])


def test_18_transferbench_shares_a_small_cq_among_many_qps(trial, device):
    """https://github.com/ROCm/TransferBench/pull/239"""
    pair = Pair(device, cqe=trial.pick(7, 16))
    qps = [pair.pd.create_qp(QPType.RC, pair.cq) for _ in range(16)]
    for qp in qps:
        hcaframe.bring_up(qp)
    for qp in qps:
        qp.post_send(pair.request())
    trial.is_named_by("cq.overrun")
    assert (EventType.CQ_ERR in [event.event_type for event in device.async_events()]) is trial.is_buggy


def test_19_pegaflow_reuses_the_buffer_of_a_read_that_timed_out(trial, device):
    """https://github.com/novitalabs/pegaflow/issues/403"""
    pair = Pair(device)
    with trial.fabric.paused():
        pair.qp.post_send(pair.request(Opcode.RDMA_READ))
        assert pair.cq.poll() == []
        if not trial.is_buggy:
            pair.qp.modify(hcaframe.QPState.ERR)
        pair.local.buffer[:4] = b"next"
    trial.is_named_by("buffer.changed")
    assert pair.local.buffer[:4] == trial.pick(bytes(4), b"next")


def test_20_spdk_reads_memory_that_the_initiator_has_deregistered(trial, device):
    """https://github.com/spdk/spdk/issues/1387"""
    pair = Pair(device)
    request = pair.request(Opcode.RDMA_READ)
    if trial.is_buggy:
        pair.remote.close()
    assert pair.status_of(request) is trial.pick(WCStatus.REM_ACCESS_ERR, WCStatus.SUCCESS)
    trial.is_named_by("remote.key")


def test_21_a_ud_receive_leaves_no_room_for_the_grh(trial, device):
    """https://github.com/gpudirect/libgdsync/issues/43"""
    pair = Pair(device, QPType.UD)
    pair.peer.post_recv(RecvWR(sg_list=[pair.remote.sge(0, trial.pick(64, 64 + 40))]))
    address = {"ah": pair.pd.create_ah(hcaframe.path_to(pair.peer)), "remote_qpn": pair.peer.qp_num}
    address |= {"remote_qkey": pair.peer.query().qkey}
    pair.qp.post_send(pair.request(Opcode.SEND, sg_list=[pair.local.sge(0, 64)], **address))
    trial.is_named_by("ud.grh_room")


def test_22_a_disni_program_moves_the_address_and_keeps_the_length(trial, device):
    """https://github.com/zrlio/disni/issues/59"""
    pair = Pair(device)
    request = pair.request(sg_list=[pair.local.sge(0, trial.pick(256, 156))], remote_addr=pair.remote.addr + 100)
    assert pair.status_of(request) is trial.pick(WCStatus.REM_ACCESS_ERR, WCStatus.SUCCESS)
    trial.is_named_by("remote.bounds")


def test_23_ruapc_gives_the_lkey_for_the_rkey(trial, device):
    """https://github.com/SF-Zhou/ruapc/pull/46"""
    pair = Pair(device)
    pair.status_of(pair.request(rkey=trial.pick(pair.remote.lkey, pair.remote.rkey)))
    trial.is_named_by("remote.key")
    assert all("lkey" in str(violation) for violation in device.violations)
