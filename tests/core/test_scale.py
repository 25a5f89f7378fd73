import errno
import gc
import mmap
import random
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import pytest

from hcaframe import Opcode, PostError, QPCap, QPType, RecvWR, SendWR, VerbsError, bring_up, connect
from tests.core.rig import EVERY_RIGHT, VARIANTS, Rig


@pytest.mark.parametrize(("one", "other"), list(combinations(VARIANTS, 2)))
def test_every_pair_of_variants_exchanges_data(one, other):
    rig = Rig(one, peer=other)
    rig.b.receive()
    rig.a.receive()
    rig.post(length=200)
    rig.b.qp.post_send(SendWR(sg_list=[rig.b.mr.sge(4096, 200)]))
    assert rig.a.statuses(2) == rig.b.statuses(2) == ["SUCCESS"] * 2
    assert (rig.a.buffer[4096:4296], rig.violations) == (bytes(range(200)), [])


@pytest.mark.parametrize("variant", VARIANTS)
def test_70000_messages_of_mixed_size_cross_whole(variant):
    rig = Rig(variant, size=1 << 16)
    rng = random.Random(0)
    source = rig.a.buffer[:] = rng.randbytes(1 << 16)
    receives = [RecvWR(n, [rig.b.mr.sge(n * 2048, 2048)]) for n in range(25)]
    shapes = [[(rng.randrange(60000), rng.randrange(1, 680)) for _ in range(rng.randrange(4))] for _ in range(997)]
    lists = [[rig.a.mr.sge(*piece) for piece in shape] for shape in shapes]
    payloads = [b"".join(source[at : at + length] for at, length in shape) for shape in shapes]
    sent = 0
    while sent < 70_000:
        batch = range(sent, sent + rng.randint(1, 25))
        rig.b.qp.post_recv(receives[: len(batch)])
        rig.a.qp.post_send([SendWR(n, sg_list=lists[n % 997]) for n in batch])
        assert [(wc.wr_id, wc.status) for wc in rig.a.cq.poll(32)] == [(n, 0) for n in batch]
        arrived = [rig.b.buffer[wc.wr_id * 2048 :][: wc.byte_len] for wc in rig.b.cq.poll(32)]
        assert arrived == [payloads[n % 997] for n in batch]
        sent = batch.stop
    assert not rig.violations


@pytest.mark.parametrize("variant", ["tavor", "connectx", "connectx5"])
def test_threads_post_and_poll_at_once_and_nothing_is_lost(variant):
    rig = Rig(variant)

    def work(first):
        seen = []
        for wr_id in range(first, first + 1000):
            while True:
                try:
                    rig.write(wr_id=wr_id)
                    break
                except PostError:
                    seen += [wc.wr_id for wc in rig.a.cq.poll(5)]
        return seen

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            seen = [wr_id for part in pool.map(work, range(0, 4000, 1000)) for wr_id in part]
    finally:
        sys.setswitchinterval(interval)
    assert sorted(seen + [wc.wr_id for wc in rig.a.cq.poll(256)]) == list(range(4000))


def growth(action, calls=2000):
    """Bytes that stay allocated after as many more calls, once the rings have been round."""
    tracemalloc.start()
    try:
        sizes = []
        for _ in range(2):
            for _ in range(calls):
                action()
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
        return sizes[1] - sizes[0]
    finally:
        tracemalloc.stop()


def test_memory_stays_flat_while_a_rule_is_broken_again_and_again():
    rig = Rig(qp_type=QPType.UD)
    assert growth(lambda: (rig.post(remote_qkey=5), rig.a.cq.poll())) < 4000
    assert (rig.a.device.violations.counts, len(rig.a.device.violations)) == ({"ud.qkey": 4000}, 100)


def test_memory_stays_flat_as_objects_come_and_go():
    end = Rig().a
    assert growth(lambda: end.pd.reg_mr(end.buffer).close()) < 4000
    assert growth(lambda: end.pd.create_qp(QPType.RC, end.cq).close(), 300) < 4000
    assert growth(lambda: end.device.sge(b"inline")) < 4000


def test_memory_stays_flat_as_waiting_requests_are_given_up():
    rig = Rig()
    assert growth(lambda: (rig.post(), connect(rig.a.qp, rig.b.qp)), 100) < 4000


def test_a_datagram_server_keeps_nothing_of_its_clients():
    rig = Rig(qp_type=QPType.UD, depth=4)

    def visit():
        with rig.a.pd.create_qp(QPType.UD, rig.a.cq) as client:
            bring_up(client)
            rig.b.receive()
            client.post_send(rig.request())
            assert rig.b.statuses() == ["SUCCESS"]

    assert growth(visit, 60) < 60_000


@pytest.mark.skipif(sys.platform != "linux", reason="reads the resident size from /proc")
def test_a_4_gib_region_is_not_copied_or_touched():
    def resident_pages():
        with open("/proc/self/statm") as statm:
            return int(statm.read().split()[1])

    rig = Rig()
    before = resident_pages()
    with mmap.mmap(-1, 1 << 32) as huge, rig.b.pd.reg_mr(huge, EVERY_RIGHT) as mr:
        rig.write(remote_addr=mr.addr + mr.length - 8, rkey=mr.rkey)
        assert huge[-8:] == bytes(range(8))
        assert resident_pages() - before < 2048


@pytest.mark.parametrize("variant", VARIANTS)
def test_requests_past_the_limits_are_refused(variant):
    rig = Rig(variant, lineage="rdma-core")
    end, limits = rig.a, rig.a.device.profile
    for create in (
        lambda: end.device.create_cq(limits.max_cqe + 1),
        lambda: end.pd.create_qp(QPType.RC, end.cq, cap=QPCap(max_send_wr=limits.max_qp_wr + 1)),
        lambda: end.pd.create_qp(QPType.RC, end.cq, cap=QPCap(max_recv_sge=1 << 40)),
        lambda: end.pd.create_qp(QPType.RC, end.cq, cap=QPCap(max_inline_data=5000)),
        lambda: end.pd.create_srq(limits.max_srq_wr + 1),
    ):
        with pytest.raises(VerbsError) as caught:
            create()
        assert caught.value.errno == errno.EINVAL
    rig.post(Opcode.RDMA_READ, (1 << 30) + 1)
    assert end.statuses() == ["LOC_LEN_ERR"]
