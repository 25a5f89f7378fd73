"""Work that runs late, or in whatever order hardware may choose."""

import pytest

from hcaframe import Fabric, Opcode, SendFlags
from hcaframe.conformance.bench import Bench
from hcaframe.conformance.side import Side, outcomes, pattern, payloads, successes
from hcaframe.conformance.workload import check_workload

with_seeds = pytest.mark.parametrize("seed", [1, 2, 3], ids="seed{}".format)


@with_seeds
def test_the_workload_survives_a_seeded_schedule(bench: Bench, seed: int) -> None:
    """ibv_post_send(3): a send queue is ordered."""
    check_workload(bench, bench.subject, seed)


@with_seeds
def test_a_fence_holds_a_write_until_the_reads_before_it_are_done(a: Side, b: Side) -> None:
    """ibv_post_send(3), IBV_SEND_FENCE."""
    source = a.buffer(b"new")
    for turn in range(12):
        remote, local = b.buffer(b"old"), a.buffer(3)
        read = a.request(Opcode.RDMA_READ, local, **remote.at(), flags=0)
        write = a.request(Opcode.RDMA_WRITE, source, **remote.at(), flags=SendFlags.FENCE | SendFlags.SIGNALED)
        with a.device.fabric.paused():
            # A fence may be written one way at the start of a post, and another inside it.
            for requests in ([read, write],) if turn % 2 else (read, write):
                a.qp.post_send(requests)
        a.sent()
        assert payloads(local, remote) == [b"old", b"new"]


@with_seeds
def test_a_receive_completion_shows_the_writes_before_it(a: Side, b: Side) -> None:
    """ibv_post_send(3): a send queue is ordered."""
    for turn in range(8):
        target = b.buffer(32)
        b.post_recv()
        a.write(a.buffer(pattern(32, turn)), **target.at(), flags=0)
        a.send()
        b.received()
        assert target == pattern(32, turn)


def test_doorbells_that_pile_up_are_all_served(a: Side, fabric: Fabric) -> None:
    """Hook post_send: it never waits for the adapter."""
    for _ in range(10):
        with fabric.paused():
            wr_ids = [a.write() for _ in range(13)]
        assert outcomes(a.send_cq) == successes(*wr_ids)


def test_a_gathered_buffer_is_read_when_the_request_runs(bench: Bench, a: Side, b: Side, fabric: Fabric) -> None:
    """Rule buffer.changed."""
    source, target = a.buffer(b"before"), b.receive(6)
    with fabric.paused():
        a.send(source)
        source[:] = b"after!"
    b.received()
    assert target == b"after!"
    bench.broke("buffer.changed")
