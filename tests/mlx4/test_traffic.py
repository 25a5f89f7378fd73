"""The right driver, with each of its stores watched, breaks no rule."""

import random

import pytest
from attrs import evolve

from hcaframe import (
    Access,
    MWType,
    Opcode,
    QPCap,
    QPState,
    QPType,
    RecvWR,
    SendFlags,
    WCFlags,
    WCOpcode,
    WCStatus,
    path_to,
)
from hcaframe_mlx4.segments import Datagram
from tests.mlx4.link import PIECE, Link

RINGS = {
    "shrinking": {},
    "shrinking-ud": {"qp_type": QPType.UD},
    "shrinking-large-blocks": {"max_wqes": 64, "cap": QPCap(max_send_wr=16, max_recv_wr=64, max_send_sge=8)},
    "old-firmware": {"firmware": "2.2.231"},
    "selective": {"sq_sig_all": False},
    "qp1": {"qp_type": QPType.GSI},
    "rdma-core": {"variant": "connectx3"},
    "rdma-core-roce-ud": {"variant": "connectx3", "qp_type": QPType.UD, "link_layer": "ethernet"},
    "wide-cqes": {"variant": "connectx3", "cqe_size": 64},
    "wider-cqes": {"variant": "connectx3", "cqe_size": 128},
}


@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize("ring", RINGS)
def test_lists_of_mixed_sizes_cross_several_laps(ring, seed):
    link = Link(**RINGS[ring], check_stores=True, seed=seed)
    chance = random.Random(7)
    header = 40 * bool(link.address)
    for _ in range(14):
        counts = [chance.choice((0, 1, 4, 8, 8)) for _ in range(chance.randint(1, link.a.cap.max_send_wr))][:24]
        link.post(*(link.request(entries, wr_id) for wr_id, entries in enumerate(counts)))
        assert [(wc.wr_id, wc.status) for wc in link.send_cq.wait(len(counts))] == [(n, 0) for n in range(len(counts))]
        assert [wc.byte_len - header for wc in link.recv_cq.wait(len(counts))] == [PIECE * n for n in counts]
        assert link.target.buffer[header:][: PIECE * counts[-1]] == link.source.buffer[: PIECE * counts[-1]]
    assert not link.device.violations


@pytest.mark.parametrize("before", range(0, 130, 7))
def test_a_full_queue_of_the_longest_requests_survives_a_stopped_adapter(before):
    link = Link(check_stores=before % 3 == 0)
    link.send(*[1] * before)
    depth = link.a.cap.max_send_wr
    for _ in range(2):
        with link.fabric.paused():
            for wr_id in range(depth):
                link.post(link.request(link.a.cap.max_send_sge, wr_id))
        assert [(wc.wr_id, wc.status) for wc in link.send_cq.wait(depth)] == [(n, 0) for n in range(depth)]
        link.recv_cq.wait(depth)
    assert not link.device.violations


def test_a_flush_passes_over_the_nop_and_keeps_each_wr_id():
    link = Link()
    link.send(*[8] * 40)
    with link.fabric.paused():
        link.post(*(link.request(8, wr_id) for wr_id in range(5)))
        link.a.modify(QPState.ERR)
    assert [(wc.wr_id, wc.status) for wc in link.send_cq.poll()] == [(n, WCStatus.WR_FLUSH_ERR) for n in range(5)]


@pytest.mark.parametrize("variant", ["connectx", "connectx3"])
def test_the_ring_starts_afresh_after_a_reset(variant):
    link = Link(variant, check_stores=True)
    for _ in range(2):
        assert [wc.status for wc in link.send(*[8, 1, 5] * 20)] == [WCStatus.SUCCESS] * 60
        link.reconnect()
    assert not link.device.violations


@pytest.mark.parametrize("qp_type", [QPType.RC, QPType.UD])
def test_inline_data_of_every_length_arrives_whole(qp_type):
    link = Link("connectx3", qp_type, cap=QPCap(max_inline_data=150), check_stores=True)
    header = 40 * bool(link.address)
    for length in range(link.a.cap.max_inline_data + 1):
        link.post(link.request(sg_list=[link.source.sge(length, length)], flags=SendFlags.INLINE))
        link.send_cq.wait()
        assert link.recv_cq.wait()[0].byte_len == header + length
        assert link.target.buffer[header:][:length] == link.source.buffer[length:][:length]
    assert not link.device.violations


@pytest.mark.parametrize(("blueflame", "offsets"), [(True, [0x1000, 0x1100, 0x14, 0x14]), (False, [0x14] * 4)])
def test_only_a_lone_small_inline_send_goes_by_blueflame(blueflame, offsets):
    link = Link("connectx3", cap=QPCap(max_inline_data=64), blueflame=blueflame)
    rung, ring = [], link.device.host.doorbell
    link.device.host.doorbell = lambda offset, data: (rung.append(offset), ring(offset, data))
    inline = link.request(flags=SendFlags.INLINE)
    for requests in ([inline], [inline], [inline, inline], [link.request()]):
        link.post(*requests)
    assert rung == offsets
    assert len(link.send_cq.poll()) == 5


def test_a_window_is_bound_written_through_and_invalidated_by_a_send():
    link = Link("connectx3", check_stores=True)
    region = link.pd.reg_mr(bytearray(64), Access.LOCAL_WRITE | Access.MW_BIND)
    window = link.pd.alloc_mw(MWType.TYPE_2)
    window.bind(link.b, region, Access.REMOTE_WRITE | Access.ZERO_BASED, offset=16, length=PIECE)
    write = link.request(opcode=Opcode.RDMA_WRITE, remote_addr=0, rkey=window.rkey)
    link.a.post_send(write)
    link.post(link.request(opcode=Opcode.SEND_WITH_INV, invalidate_rkey=window.rkey))
    (received,) = link.recv_cq.poll()
    assert (received.wc_flags, received.invalidated_rkey) == (WCFlags.WITH_INV, window.rkey)
    assert region.buffer[16:24] == link.source.buffer[:PIECE]
    link.a.post_send(write)
    bound, written, sent, refused = link.send_cq.poll()
    assert [wc.opcode for wc in (bound, written, sent)] == [WCOpcode.BIND_MW, WCOpcode.RDMA_WRITE, WCOpcode.SEND]
    assert refused.status is WCStatus.REM_ACCESS_ERR


def test_a_datagram_on_ethernet_carries_the_mac_and_the_priority():
    link = Link("connectx3", QPType.UD, link_layer="ethernet")
    link.post(link.request(ah=link.pd.create_ah(evolve(path_to(link.b), sl=5))))
    segment = Datagram.unpack(link.a.queues.sq.ring.view, 16)
    assert (segment.mac, segment.sl) == (link.device.query_port().mac, 5 << 1)
    assert [wc.sl for wc in link.recv_cq.poll()] == [5]


def test_a_receive_of_no_entries_takes_an_empty_message():
    link = Link()
    link.b.post_recv(RecvWR(5))
    link.a.post_send(link.request(0))
    assert [(wc.wr_id, wc.status, wc.byte_len) for wc in link.recv_cq.poll()] == [(5, WCStatus.SUCCESS, 0)]
