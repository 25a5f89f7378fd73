"""Whatever the rings hold, the adapter answers with completions and violations, and nothing else."""

from random import Random

import pytest

import hcaframe
from hcaframe import QPCap, QPState, QPType
from hcaframe_mlx5.segments import WireOpcode
from tests.mlx5.bench import PATTERN, Bench

QP_TYPES = [QPType.RC, QPType.UC, QPType.UD, QPType.RAW_PACKET]


def junk(random, bench):
    """16 bytes that are often plausible, so that the reader gets past its first checks."""
    small = b"".join(random.choice([0, 1, 8, 0x100, 0x80000004, 0x90000000, 0x40000]).to_bytes(4) for _ in range(4))
    return random.choice([random.randbytes(16), bytes(16), small, bench.data(0, random.choice([0, 8, 2000]))])


@pytest.fixture(params=QP_TYPES, ids=lambda qp_type: qp_type.name)
def wild(request):
    link_layer = "ethernet" if request.param is QPType.RAW_PACKET else "infiniband"
    with hcaframe.open_device("connectx5", link_layer=link_layer, scatter_to_cqe=True) as device:
        device.violations.listeners.append(lambda violation: str(violation))
        yield Bench(device, request.param, cap=QPCap(max_send_sge=4), cqe=255, sq_sig_all=True)


def restart(bench):
    for qp in (bench.a, bench.b):
        qp.modify(QPState.ERR)
    # Polling would look for requests that the driver never posted.
    for cq in (bench.send_cq, bench.recv_cq):
        cq.context.reopen(cq.queue.layout)
        cq.queue.consumer = 0
        cq.queue.ring.record[:] = bytes(4)
        cq.queue.ring.fill(bytes(63) + b"\xf0")
    hcaframe.connect(bench.a, bench.b)
    bench.device.violations.clear()


def test_random_segments_behind_a_good_control_segment(wild):
    random = Random(2)
    for _ in range(250):
        restart(wild)
        wild.receive()
        body = b"".join(junk(random, wild) for _ in range(random.choice([0, 1, 2, 3, 4, 7, 11, 12, 63])))
        wild.post(0, wild.wqe(0, body, opcode=random.choice(list(WireOpcode))))
        wild.device.fabric.advance(10)
        assert len(wild.statuses()) == 1
        assert wild.statuses() == [hcaframe.WCStatus.SUCCESS] or wild.a.state is not QPState.RTS


def test_random_rings_records_and_doorbells(wild):
    random = Random(3)
    for _ in range(100):
        restart(wild)
        wild.ring.view[:] = random.randbytes(len(wild.ring.view))
        wild.record(random.choice([random.randrange(1, 17), random.randrange(17, 1 << 16)]))
        data = random.randbytes(4) + wild.a.qp_num.to_bytes(3) + random.randbytes(random.choice([1, 2, 57, 249]))
        wild.ring_doorbell(data)
        assert wild.device.violations
        assert wild.a.state is not QPState.RTS
    assert wild.source.buffer == PATTERN


@pytest.mark.parametrize("srq", [False, True])
def test_random_receive_rings(open_bench, srq):
    random = Random(4)
    bench = open_bench(srq=srq)
    ring = (bench.srq.queue if srq else bench.b.queues.rq).ring
    ring.view[:] = random.randbytes(len(ring.view))
    ring.record[:] = (4).to_bytes(4)
    bench.send(100)
    assert bench.b.state is QPState.ERR
    assert bench.take_violations()


def test_a_doorbell_for_a_qp_without_a_send_ring(open_bench):
    bench = open_bench(cap=QPCap(max_send_wr=0))
    bench.ring_doorbell(bench.wqe(0xFFFF).ljust(64, b"\0"))
    bench.record(1)
    bench.ring_doorbell(bench.wqe(0).ljust(64, b"\0"))
    assert bench.take_violations()[-1] == "mlx5.ring_overrun"
