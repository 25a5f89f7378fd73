"""Rings at their edges: many laps, every size of request, long lists and the wrap of 16-bit counters."""

from contextlib import suppress
from itertools import pairwise
from random import Random

import pytest

from hcaframe import Capability, Device, Opcode, QPCap, RecvWR, SendFlags, SendWR, VerbsError, WCFlags, WCStatus
from hcaframe.conformance.bench import Bench, join
from hcaframe.conformance.marks import RC, UC, UD, linked, over, requires
from hcaframe.conformance.side import BLANK, GRH_SIZE, Buffer, Side, drain, outcomes, pattern, successes

each_signalling = pytest.mark.parametrize("sq_sig_all", [False, True], ids=["selective", "all"])


def pass_batch(a: Side, source: Buffer, target: Buffer, shapes: list[tuple[int, int]]) -> None:
    """Post one list of sends, each of (gather entries, scatter entries), and check every byte and completion."""
    b, sends, receives, spans, start = a.peer, [], [], [], 0
    target[:] = BLANK * len(target)
    for gathered, scattered in shapes:
        body, end = start + b.headroom, start + b.headroom + gathered
        sends.append(a.request(Opcode.SEND, *(source.sge(at, 1) for at in range(body, end))))
        # Small entries first, so that the message reaches the last one.
        cuts = [start, *range(body + 1, body + min(scattered, gathered)), end]
        receives.append(b.receive_request(*(target.sge(low, high - low) for low, high in pairwise(cuts) if high > low)))
        spans.append(slice(body, end))
        start = end
    with a.device.fabric.paused():
        b.qp.post_recv(receives)
        a.qp.post_send(sends)
    assert outcomes(a.send_cq) == successes(*(wr.wr_id for wr in sends))
    arrivals = [(wr.wr_id, b.headroom + length) for wr, (length, _) in zip(receives, shapes, strict=True)]
    assert [(wc.wr_id, wc.byte_len) for wc in drain(b.recv_cq)] == arrivals
    assert [target[span] for span in spans] == [source[span] for span in spans]


def run_batches(a: Side, batches: list[list[tuple[int, int]]]) -> None:
    size = max(sum(GRH_SIZE + length for length, _ in shapes) for shapes in batches)
    source, target = a.buffer(pattern(size)), a.peer.buffer(size)
    for shapes in batches:
        pass_batch(a, source, target, shapes)


@over(RC, UC, UD)
@linked(cap=QPCap(max_send_wr=4, max_recv_wr=4), cqe=4)
def test_small_rings_go_round_many_times(a: Side) -> None:
    """ibv_create_qp(3), max_send_wr."""
    run_batches(a, [[(1, 1)] * 3] * 45)


@linked(cap=QPCap(max_send_wr=1, max_recv_wr=1), cqe=1)
def test_queues_of_one_request_work(a: Side) -> None:
    """rdma-unit-test, SendManyWithOneOutstanding."""
    run_batches(a, [[(1, 1)]] * 70)


@linked(cap=QPCap(max_send_wr=5, max_recv_wr=7), cqe=6)
def test_sizes_need_not_be_powers_of_two(a: Side) -> None:
    """ibv_create_qp(3), struct ibv_qp_cap."""
    run_batches(a, [[(1, 1)] * 5] * 20)


@over(RC, UD)
@each_signalling
def test_requests_of_mixed_size_cross_the_end_of_the_ring(bench: Bench, sq_sig_all: bool) -> None:
    """ibv_post_send(3), num_sge."""
    a, _ = bench.link(cap=QPCap(max_send_wr=8, max_send_sge=10, max_recv_sge=4), sq_sig_all=sq_sig_all)
    size = Random(1).randint
    run_batches(a, [[(size(0, 10), size(1, 4)) for _ in range(size(1, 8))] for _ in range(30)])


@each_signalling
def test_a_queue_full_of_the_largest_requests_survives_the_wrap(bench: Bench, sq_sig_all: bool) -> None:
    """ibv_create_qp(3): what is granted can be used."""
    a, _ = bench.link(cap=QPCap(max_send_wr=24, max_send_sge=8), cqe=256, sq_sig_all=sq_sig_all)
    granted = a.qp.cap
    source, target = a.buffer(pattern(granted.max_send_sge)), a.peer.buffer(granted.max_send_sge)
    entries = [source.sge(at, 1) for at in range(len(source))]
    for depth in (1, granted.max_send_wr, 1, granted.max_send_wr, granted.max_send_wr):
        with bench.fabric.paused():
            wr_ids = [a.write(*entries[: 1 if depth == 1 else None], **target.at()) for _ in range(depth)]
        assert outcomes(a.send_cq) == successes(*wr_ids)
    assert target == source


def test_the_most_entries_that_a_qp_is_granted_can_be_used(bench: Bench, device: Device) -> None:
    """ibv_query_device(3): max_sge is an upper limit, which not every QP can reach."""
    pd, cq = device.alloc_pd(), device.create_cq(1)
    for most in range(device.profile.max_sge, 0, -1):
        cap = QPCap(max_send_wr=2, max_recv_wr=2, max_send_sge=most, max_recv_sge=most)
        with suppress(VerbsError):
            pd.create_qp(RC, cq, cap=cap)
            break
    run_batches(bench.link(cap=cap)[0], [[(most, most), (most, 1)]] * 3)


@linked(cap=QPCap(max_send_sge=4, max_recv_sge=4))
def test_every_granted_scatter_entry_is_used(a: Side, b: Side) -> None:
    """ibv_create_qp(3): what is granted can be used."""
    most = min(a.qp.cap.max_send_sge, b.qp.cap.max_recv_sge)
    run_batches(a, [[(most, most)]])


@pytest.mark.parametrize("shared", [False, pytest.param(True, marks=requires(Capability.SRQ))], ids=["own", "srq"])
def test_a_short_scatter_list_does_not_run_into_an_earlier_one(bench: Bench, shared: bool) -> None:
    """Rule rq.terminator."""
    a, b = bench.link(cap=QPCap(max_recv_wr=2, max_recv_sge=2), shared=shared)
    stale = b.buffer()
    for _ in range(16):
        b.post_recv(stale, stale)
        a.send()
        assert (a.sent().status, b.received().status) == (WCStatus.SUCCESS, WCStatus.SUCCESS)
    b.receive(8)
    a.send(a.buffer(pattern(16)))
    b.received(WCStatus.LOC_LEN_ERR)
    bench.broke("recv.length")
    assert stale.is_blank


@linked(cap=QPCap(max_send_wr=2, max_recv_wr=2))
def test_a_slot_forgets_the_flags_of_its_last_request(a: Side, b: Side) -> None:
    """ibv_post_send(3), send_flags."""
    for _ in range(70):
        b.post_recv()
        a.send(imm_data=5, flags=SendFlags.SIGNALED | SendFlags.SOLICITED)
        assert len(a.send_cq.wait() + b.recv_cq.wait()) == 2
    b.recv_cq.req_notify(solicited_only=True)
    b.post_recv()
    a.send(flags=0)
    assert not b.received().wc_flags & WCFlags.WITH_IMM
    assert drain(a.send_cq) == []
    assert b.channel.get_event() is None


@linked(cap=QPCap(max_send_wr=600, max_recv_wr=600), cqe=600)
def test_lists_longer_than_one_doorbell_can_count_arrive_whole(a: Side) -> None:
    """Hook post_send: a list has no limit but the queue's."""
    run_batches(a, [[(1, 1)] * length for length in (255, 256, 513)])


def test_a_queue_that_is_not_used_needs_no_slots(bench: Bench) -> None:
    """rdma-unit-test, ZeroSendWr."""
    a, _ = join(bench.side(cap=QPCap(max_recv_wr=0, max_recv_sge=0)), bench.side(cap=QPCap(max_send_wr=0)))
    a.exchange()


@linked(cap=QPCap(max_send_wr=250, max_recv_wr=250), cqe=250)
def test_counters_wrap_at_16_bits(a: Side, b: Side) -> None:
    """Hook poll_cq: each completion finds its request, however many have gone before."""
    sends = [SendWR(wr_id, flags=SendFlags.SIGNALED * (wr_id % 50 == 49)) for wr_id in range(250)]
    receives = [RecvWR(wr_id) for wr_id in range(250)]
    for _ in range((1 << 16) // 250 + 2):
        b.qp.post_recv(receives)
        a.qp.post_send(sends)
        assert [wc.wr_id for wc in a.send_cq.wait(5) if not wc.status] == [49, 99, 149, 199, 249]
        assert [wc.wr_id for wc in b.recv_cq.wait(250) if not wc.status] == list(range(250))
