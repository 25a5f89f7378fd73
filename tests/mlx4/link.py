"""Two connected QPs on one mlx4 device, whose send ring a test may replace with a faulty one."""

from attrs import evolve

import hcaframe
from hcaframe import Access, Config, QPCap, QPType, RecvWR, SendFlags, SendWR
from hcaframe_mlx4.driver import Mlx4Driver
from hcaframe_mlx4.variants import CONNECTX, CONNECTX3

EVERY_ACCESS = Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC
PIECE = 8


def with_rings(variant, **rings):
    """A variant whose driver uses other classes for some of its send rings."""
    return evolve(variant, driver=type("FaultyDriver", (Mlx4Driver,), rings))


def with_shrinking_ring(ring):
    return with_rings(CONNECTX, shrinking_ring=ring)


def with_fixed_ring(ring):
    return with_rings(CONNECTX3, fixed_ring=ring)


def scramble(chance, view, span):
    """Damage a few bytes of good WQEs, or replace everything: the first gets deeper into the parsers."""
    if chance.random() < 0.2:
        view[:] = chance.randbytes(len(view))
    for _ in range(chance.randint(1, 6)):
        view[chance.randrange(min(span, len(view)))] = chance.choice((0, 0x80, 0xFF, chance.randrange(256)))


class Link:
    """By default `a` has 128 blocks on `connectx`, and its longest request takes three."""

    def __init__(self, variant="connectx", qp_type=QPType.RC, *, sq_sig_all=True, cap=None, seed=None, **options):
        self.fabric = hcaframe.Fabric(seed)
        self.device = hcaframe.open_device(variant, fabric=self.fabric, config=Config(), **options)
        self.pd = self.device.alloc_pd()
        self.send_cq, self.recv_cq = self.device.create_cq(256), self.device.create_cq(256)
        cap = cap or QPCap(max_send_wr=16, max_recv_wr=64, max_send_sge=8)
        self.a = self.pd.create_qp(qp_type, self.send_cq, self.recv_cq, cap, sq_sig_all=sq_sig_all)
        is_special = qp_type in (QPType.SMI, QPType.GSI)
        self.b = self.a if is_special else self.pd.create_qp(qp_type, self.send_cq, self.recv_cq, cap, sq_sig_all=True)
        self.reconnect()
        self.source = self.pd.reg_mr(bytearray(range(256)) * 4, EVERY_ACCESS)
        self.target = self.pd.reg_mr(bytearray(1100), EVERY_ACCESS)
        self.address = {}
        if qp_type not in (QPType.RC, QPType.UC):
            ah = self.pd.create_ah(hcaframe.path_to(self.b, is_global=qp_type is QPType.GSI))
            self.address = {"ah": ah, "remote_qpn": self.b.qp_num, "remote_qkey": self.b.query().qkey}

    def reconnect(self):
        hcaframe.connect(self.a, self.b)

    @property
    def broken(self):
        """The ids of the rules broken so far, without repeats."""
        return list(dict.fromkeys(self.device.violations.ids))

    def request(self, entries=1, wr_id=0, flags=SendFlags.SIGNALED, **fields):
        sg_list = [self.source.sge(PIECE * n, PIECE) for n in range(entries)]
        return SendWR(**{"wr_id": wr_id, "sg_list": sg_list, "flags": flags, **self.address, **fields})

    def post(self, *requests):
        self.b.post_recv([RecvWR(wr.wr_id, [self.target.sge()]) for wr in requests])
        self.a.post_send(requests)

    def send(self, *entry_counts, **fields):
        """Send one message after another, and return the sender's completions."""
        completions = []
        for wr_id, entries in enumerate(entry_counts):
            self.post(self.request(entries, wr_id, **fields))
            completions += self.send_cq.poll()
            self.recv_cq.poll()
        return completions
