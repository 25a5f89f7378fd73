"""The two halves together, in each of the ways that the options allow."""

import errno
from random import Random

import pytest

import hcaframe
from hcaframe import Access, MWType, Opcode, QPCap, QPType, SendFlags, SendWR, VerbsError, WCFlags, WCOpcode, WCStatus
from hcaframe_mlx5.segments import CQE, AddressVector, Control, CQEFormat, Fence
from tests.mlx5.bench import PATTERN

OK = WCStatus.SUCCESS
ETHERNET = {"link_layer": "ethernet"}


@pytest.mark.parametrize("srq", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"blueflame": False, "cqe_version": 0}, {"scatter_to_cqe": True}, {"scatter_to_cqe": True, "cqe_size": 128}],
)
def test_messages_of_every_shape_cross_many_laps(open_bench, options, srq):
    cap = QPCap(max_send_wr=2, max_recv_wr=2, max_send_sge=3, max_recv_sge=2, max_inline_data=200)
    bench = open_bench(options=options, cap=cap, cqe=3, srq=srq)
    random = Random(1)
    for number in range(300):
        lengths = [random.choice([0, 1, 11, 20, 66]) for _ in range(random.randrange(4))]
        entries = [bench.source.sge(random.randrange(100), length) for length in lengths]
        bench.receive(bench.target.sge(0, 7), bench.target.sge(7))
        flags = SendFlags.SIGNALED | random.choice([0, SendFlags.INLINE])
        bench.a.post_send(SendWR(number, Opcode.SEND_WITH_IMM, entries, flags, imm_data=number))
        assert [(wc.wr_id, wc.status) for wc in bench.send_cq.poll()] == [(number, OK)]
        assert [(wc.imm_data, wc.byte_len) for wc in bench.recv_cq.poll()] == [(number, sum(lengths))]
        sent = b"".join(PATTERN[entry.addr - bench.source.addr :][: entry.length] for entry in entries)
        assert bench.target.buffer[: len(sent)] == sent


def test_the_largest_datagram_wqe_takes_64_units(open_bench):
    bench = open_bench(QPType.UD, cap=QPCap(max_inline_data=956))
    bench.receive()
    address = {"remote_qpn": bench.b.qp_num, "remote_qkey": bench.b.query().qkey}
    ah = bench.pd.create_ah(hcaframe.path_to(bench.b))
    bench.a.post_send(SendWR(sg_list=[bench.source.sge(0, 956)], flags=SendFlags.INLINE, ah=ah, **address))
    assert Control.unpack(bench.ring.view).ds == 64
    assert bench.target.buffer[40:996] == PATTERN[:956]


@pytest.mark.parametrize(
    ("cqe_size", "length", "form"),
    [
        (64, 32, CQEFormat.DATA_32),
        (64, 33, CQEFormat.PLAIN),
        (128, 32, CQEFormat.DATA_32),
        (128, 64, CQEFormat.DATA_64),
        (128, 65, CQEFormat.PLAIN),
    ],
)
def test_a_message_in_the_cqe_reaches_memory_only_when_polled(open_bench, cqe_size, length, form):
    bench = open_bench(options={"scatter_to_cqe": True, "cqe_size": cqe_size})
    bench.receive()
    bench.send(length)
    assert CQE.unpack(bench.recv_cq.queue.ring.view, cqe_size - 64).format == form
    assert any(bench.target.buffer) is (form is CQEFormat.PLAIN)
    assert [wc.status for wc in bench.recv_cq.poll()] == [OK]
    assert bench.target.buffer[: length + 1] == PATTERN[:length] + b"\0"


@pytest.mark.parametrize(("sq_sig_all", "form"), [(True, CQEFormat.DATA_32), (False, CQEFormat.PLAIN)])
def test_an_answer_comes_in_the_cqe_only_if_every_send_is_signalled(open_bench, sq_sig_all, form):
    bench = open_bench(options={"scatter_to_cqe": True}, sq_sig_all=sq_sig_all)
    entries = [bench.target.sge(offset, 4) for offset in range(0, 16, 4)]
    remote = {"remote_addr": bench.source.addr, "rkey": bench.source.rkey}
    bench.a.post_send(SendWR(1, Opcode.RDMA_READ, entries, SendFlags.SIGNALED, **remote))
    assert CQE.unpack(bench.send_cq.queue.ring.view).format == form
    assert [wc.byte_len for wc in bench.send_cq.poll()] == [16]
    assert bench.target.buffer[:17] == PATTERN[:16] + b"\0"


def test_a_message_in_the_cqe_fails_if_its_buffer_has_gone(open_bench):
    bench = open_bench(options={"scatter_to_cqe": True})
    bench.receive()
    bench.send(8)
    bench.target.close()
    assert [wc.status for wc in bench.recv_cq.poll()] == [WCStatus.LOC_PROT_ERR]


def write_through(bench, rkey, addr):
    bench.send(8, opcode=Opcode.RDMA_WRITE, remote_addr=addr, rkey=rkey)
    return bench.send_cq.wait()[0].status


@pytest.mark.parametrize("mw_type", MWType)
def test_a_window_opens_and_closes_on_every_lap_of_the_ring(bench, mw_type):
    window = bench.pd.alloc_mw(mw_type)
    for offset in range(0, 128, 8):
        window.bind(bench.b, bench.target, Access.REMOTE_WRITE, offset, 8)
        assert [(wc.opcode, wc.status) for wc in bench.send_cq.poll()] == [(WCOpcode.BIND_MW, OK)]
        rkey = window.rkey
        assert write_through(bench, rkey, bench.target.addr + offset) is OK
        if mw_type is MWType.TYPE_1:
            window.bind(bench.b, bench.target, 0, 0, 0)
        else:
            bench.b.post_send(SendWR(opcode=Opcode.LOCAL_INV, invalidate_rkey=rkey, flags=SendFlags.SIGNALED))
        kind = WCOpcode.BIND_MW if mw_type is MWType.TYPE_1 else WCOpcode.LOCAL_INV
        assert [(wc.opcode, wc.status) for wc in bench.send_cq.poll()] == [(kind, OK)]
    assert bench.target.buffer[:128] == PATTERN[:8] * 16
    assert write_through(bench, rkey, bench.target.addr + offset) is WCStatus.REM_ACCESS_ERR
    assert len(bench.take_violations()) == 1


@pytest.mark.parametrize(
    ("access", "status"), [(Access.REMOTE_WRITE, OK), (Access.REMOTE_READ, WCStatus.REM_ACCESS_ERR)]
)
def test_a_zero_based_window_keeps_its_rights(bench, access, status):
    window = bench.pd.alloc_mw(MWType.TYPE_2)
    window.bind(bench.b, bench.target, access | Access.ZERO_BASED, 100, 8, flags=0)
    assert write_through(bench, window.rkey, 0) is status
    assert any(bench.target.buffer[100:108]) is not bool(bench.take_violations())


def test_the_request_after_a_umr_is_fenced(bench):
    bench.pd.alloc_mw(MWType.TYPE_1).bind(bench.a, bench.target, Access.REMOTE_READ)
    bench.receive(count=2)
    bench.send(8)
    bench.send(8)
    assert [Control.unpack(bench.ring.view, block * 64).fence for block in (3, 4)] == [Fence.INITIATOR_SMALL, 0]


def test_a_roce_v2_vector_has_the_mac_and_a_source_port_and_no_grh_bit(open_bench):
    bench = open_bench(QPType.UD, options=ETHERNET)
    bench.receive()
    port = bench.device.query_port()
    route = hcaframe.GlobalRoute(dgid=port.gids[3], sgid_index=3, flow_label=0x45678, hop_limit=9)
    ah = bench.pd.create_ah(hcaframe.AHAttr(sl=3, grh=route))
    bench.send(8, ah=ah, remote_qpn=bench.b.qp_num, remote_qkey=bench.b.query().qkey)
    vector = AddressVector.unpack(bench.ring.view, 16)
    assert (vector.rmac, vector.rlid, vector.grh, vector.sl, vector.sgid_index) == (port.mac, 0xD669, 0, 6, 3)
    assert [(wc.byte_len, wc.wc_flags) for wc in bench.recv_cq.poll()] == [(48, WCFlags.GRH)]


@pytest.mark.parametrize(("gid_index", "packet_type"), [(0, 0), (1, 9), (2, 0), (3, 10)])
def test_on_ethernet_a_datagram_has_its_packet_type_for_a_service_level(open_bench, gid_index, packet_type):
    bench = open_bench(QPType.UD, options=ETHERNET)
    bench.receive()
    route = hcaframe.GlobalRoute(dgid=bench.device.query_gid(1, gid_index), sgid_index=gid_index)
    ah = bench.pd.create_ah(hcaframe.AHAttr(sl=3, grh=route))
    bench.send(8, ah=ah, remote_qpn=bench.b.qp_num, remote_qkey=bench.b.query().qkey)
    assert [wc.sl for wc in bench.recv_cq.poll()] == [packet_type]


def test_a_completion_has_the_time_in_nanoseconds(bench):
    bench.receive()
    bench.device.fabric.advance(1.5)
    bench.send(8)
    assert [wc.timestamp for wc in bench.send_cq.poll() + bench.recv_cq.poll()] == [1_500_000_000] * 2


def test_a_user_index_is_given_out_again(bench):
    cap = QPCap(max_send_wr=1)
    indices = []
    for _ in range(3):
        with bench.pd.create_qp(QPType.RC, bench.send_cq, cap=cap) as qp:
            indices.append(qp.queues.layout.extra["user_index"])
    assert indices == [2, 2, 2]


@pytest.mark.parametrize(
    ("cap", "reason"),
    [(QPCap(max_send_wr=8193), "holds 8192 requests of 256 bytes"), (QPCap(max_inline_data=829), "at most 828")],
)
def test_a_send_ring_that_cannot_be_is_refused_with_the_limit(bench, cap, reason):
    with pytest.raises(VerbsError, match=reason) as refusal:
        bench.pd.create_qp(QPType.RC, bench.send_cq, cap=cap)
    assert refusal.value.errno == errno.EINVAL
