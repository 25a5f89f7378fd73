"""Bugs in code that writes WQEs, reads CQEs and rings doorbells by itself."""

import struct

import pytest

import hcaframe
from hcaframe import Access, QPCap, QPType
from hcaframe.raw import RawCQ, RawQP
from tests.raw.hand import BLOCKS, INVALID, LKEY, PATTERN, QPN, SOURCE, UMR, Hand, data, inline, wqe


@pytest.fixture
def hand(trial):
    return Hand(trial.open("connectx5"))


def test_01_deepep_gives_the_parts_of_a_split_put_one_index(trial, hand):
    """https://github.com/deepseek-ai/DeepEP/pull/305"""
    for part in range(2):
        last = hand.write(hand.rdma_write(index=trial.pick(0, part)))
    hand.publish()
    hand.ring(last)
    assert hand.device.violations.ids[-1:] == trial.pick(["mlx5.wqe_index"], [])


def test_02_deepep_trusts_the_counter_of_a_cqe_that_was_never_written(trial):
    """https://github.com/deepseek-ai/DeepEP/pull/371

    A read cannot be seen. What follows from it can: the entry is handed back before the adapter has produced it.
    """

    def fill(cq):
        cq.ring.view[:] = b"\xff" * len(cq.ring.view)

    hand = Hand(trial.open("connectx5"), prepare_cq=fill)
    with trial.fabric.paused():
        hand.post()
        opcode, counter = hand.cqe(0)
        if counter >= hand.producer - 1 and trial.pick(True, opcode != INVALID):
            hand.cq.ring.record[:] = (1).to_bytes(4)
        hand.cq.idle()
    trial.is_named_by("cq.consumer")


def test_03_deepep_waits_for_a_wqe_that_nobody_rang_for(trial, hand):
    """https://github.com/deepseek-ai/DeepEP/pull/677"""
    request = hand.write(hand.rdma_write())
    hand.publish()
    if not trial.is_buggy:
        hand.ring(request)
    while hand.cqe(0)[0] == INVALID and hand.cq.idle():
        pass
    trial.is_named_by("mlx5.doorbell_missing")


def test_04_mori_widens_a_stale_counter_as_though_it_had_wrapped(trial, hand):
    """https://github.com/ROCm/mori/pull/622"""
    hand.post()
    hand.post()
    tail, stale = 2, hand.cqe(0)[1] + 1
    tail = trial.pick(stale + 0x10000 * (stale < tail), max(stale, tail))
    with trial.fabric.paused():
        for _ in range(BLOCKS + 1):
            if hand.producer - tail < BLOCKS:
                hand.post()
    assert hand.device.violations.ids[:1] == trial.pick(["mlx5.slot_reuse"], [])


def test_05_rocm_xio_and_dpdk_put_the_send_counter_in_the_receive_word(trial, hand):
    """https://github.com/ROCm/rocm-xio/pull/100 and https://github.com/DPDK/dpdk/commit/31625e62882a"""
    request = hand.write(hand.rdma_write())
    hand.publish(trial.pick(hand.qp.rq, hand.qp.sq).record)
    hand.ring(request)
    trial.is_named_by("mlx5.send_counter_word")


def test_06_rocm_xio_starts_its_cq_as_zeros(trial):
    """https://github.com/ROCm/rocm-xio/pull/100"""
    entry = bytes(63) + trial.pick(b"\0", b"\xf0")
    RawCQ(trial.open("connectx5"), 63, prepare=lambda cq: cq.ring.fill(entry))
    trial.is_named_by("mlx5.cq_invalid")


def test_07_ucx_hands_over_a_record_that_was_not_cleared(trial):
    """https://github.com/openucx/ucx/pull/5034"""

    def take_from_pool(qp):
        qp.sq.record[:] = trial.pick(0x2B7, 0).to_bytes(4)

    device = trial.open("connectx5")
    RawQP(device.alloc_pd(), QPType.RC, RawCQ(device, 4), prepare=take_from_pool)
    trial.is_named_by("mlx5.record_zero")


def test_08_vpp_stores_the_consumer_index_in_host_order(trial, hand):
    """https://github.com/FDio/vpp/commit/3214ba59e30d"""
    hand.post()
    hand.cq.ring.record[:] = (1).to_bytes(4, trial.pick("little", "big"))
    hand.cq.idle()
    trial.is_named_by("cq.consumer")


def test_09_vpp_rings_with_the_first_wqe_of_a_batch(trial, hand):
    """https://github.com/FDio/vpp/commit/3ef653aa886e"""
    batch = [hand.write(hand.rdma_write()) for _ in range(3)]
    hand.publish()
    hand.ring(batch[trial.pick(0, -1)])
    trial.is_named_by("mlx5.doorbell_last")


def test_10_dpdk_counts_too_few_slots_for_inlined_packets(trial, hand):
    """https://github.com/DPDK/dpdk/commit/f04f1d51564b"""
    free, each = BLOCKS, trial.pick(2, 3)
    with trial.fabric.paused():
        for _ in range(3):
            if (free := free - each) >= 0:
                hand.post(hand.rdma_write(inline(PATTERN[:150])))
    assert hand.device.violations.ids[:1] == trial.pick(["mlx5.slot_reuse"], [])


def test_11_dpdk_and_rdma_core_write_a_wqe_past_the_end_of_the_ring(trial, hand):
    """https://github.com/DPDK/dpdk/commit/57c0e2494c51 and https://github.com/linux-rdma/rdma-core/commit/c4344e46f0e5"""
    for _ in range(BLOCKS - 1):
        hand.post()
    hand.post(hand.rdma_write(inline(PATTERN[:80])), wrap=not trial.is_buggy)
    trial.is_named_by("mlx5.wqe_wrap")
    assert (hand.received[:80] == PATTERN[:80]) is not trial.is_buggy


def test_12_dpdk_finds_the_key_of_the_region_below(trial, hand):
    """https://github.com/DPDK/dpdk/commit/2eb92b0fbbab"""
    above = hand.pd.reg_mr(bytearray(256), iova=SOURCE + 0x1000)
    hand.post(hand.rdma_write(data(lkey=trial.pick(LKEY, above.lkey), addr=above.addr)))
    trial.is_named_by("mr.bounds")


def test_13_mlx5e_leaves_a_translation_list_unaligned(trial, hand):
    """Linux kernel mailing lists, 2022-11-22. Here the UMR binds a window, which is the use that is modelled."""
    region = hand.pd.reg_mr(bytearray(64), Access.LOCAL_WRITE | Access.MW_BIND)
    window = hand.pd.alloc_mw(hcaframe.MWType.TYPE_2)
    units = trial.pick(1, 4)
    mask = 1 | 1 << 6 | 1 << 13 | 1 << 14 | 0xF << 18 | 1 << 29
    control = struct.pack(">BxxxHxxQ32x", 0xA0, units, mask)
    context = struct.pack(">xxBxI8xQQ32x", 0x10, QPN << 8 | 0x55, region.addr, 64)
    request = bytearray(wqe(0, control + context + data(64, region.lkey, region.addr).ljust(16 * units, b"\0"), UMR))
    request[12:16] = window.rkey.to_bytes(4)
    hand.post(request)
    trial.is_named_by("mlx5.umr_alignment")


def connected_raw_qp(device, **settings):
    """With a peer whose buffer it may write to."""
    pd = device.alloc_pd()
    qp = RawQP(pd, QPType.RC, RawCQ(device, 255), number=QPN, **settings)
    peer = pd.create_qp(QPType.RC, device.create_cq(4))
    hcaframe.connect(qp, peer)
    return qp, pd.reg_mr(bytearray(256), Access.LOCAL_WRITE | Access.REMOTE_WRITE)


def post_mlx4_write(qp, index, target, payload):
    """A signalled RDMA write, from the layouts in mlx4dv.h."""
    lap, slot = divmod(index, qp.sq.slots)
    body = struct.pack(">QIxxxx", target.addr, target.rkey) + payload + bytes(-len(payload) % 16)
    request = struct.pack(">IIII", (lap & 1) << 31 | 0x08, 1 + len(body) // 16, 0x0C, 0) + body
    qp.sq.view[slot * qp.sq.stride : slot * qp.sq.stride + len(request)] = request
    qp.doorbell(0x14, (qp.qp_num << 8).to_bytes(4))


def stamp_mlx4_ring(qp):
    qp.sq.fill((b"\xff" * 4).ljust(64, b"\0") * (qp.sq.stride // 64))


def test_14_dpdk_stamps_one_chunk_too_few(trial):
    """https://github.com/DPDK/dpdk/commit/46d7b08b9162"""
    qp, target = connected_raw_qp(trial.open("connectx3"), sq=(32, 128), prepare=stamp_mlx4_ring)
    for index in range(40):
        post_mlx4_write(qp, index, target, data(8, target.lkey, target.addr) * 6)
        lap, slot = divmod(index, 32)
        for chunk in range(trial.pick(1, 2)):
            at = slot * 128 + chunk * 64
            qp.sq.view[at : at + 4] = (0x7FFFFFFF | (lap & 1) << 31).to_bytes(4)
    trial.is_named_by("mlx4.stamp_missing")


def test_15_libmlx4_lets_an_inline_segment_cross_64_bytes(trial):
    """https://github.com/linux-rdma/rdma-core/commit/722356de9e2d"""
    qp, target = connected_raw_qp(trial.open("connectx3"), sq=(32, 128), prepare=stamp_mlx4_ring)
    post_mlx4_write(qp, 0, target, trial.pick(inline(PATTERN[:50]), inline(PATTERN[:28]) + inline(PATTERN[28:50])))
    trial.is_named_by("mlx4.inline_boundary")
    assert trial.is_buggy or target.buffer[:50] == PATTERN[:50]


def test_16_libmthca_rings_twice_for_the_start_of_a_long_list(trial):
    """https://github.com/linux-rdma/rdma-core/commit/0295ef772f4d"""
    qp, target = connected_raw_qp(trial.open("tavor"), cap=QPCap(max_recv_wr=512))
    stride, size = qp.rq.stride, 2
    for slot in range(300):
        link = struct.pack(">II8x", (slot + 1) * stride | 1, 0x80 | size * (slot < 299))
        qp.rq.view[slot * stride : slot * stride + 32] = link + data(8, target.lkey, target.addr)
    for first, count in ((0, 256), (trial.pick(0, 256), 44)):
        qp.doorbell(0x18, struct.pack(">II", first * stride | size, QPN << 8 | count & 0xFF))
    trial.is_named_by("mthca.doorbell_position")
