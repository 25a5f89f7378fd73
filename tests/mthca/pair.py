"""Two connected QPs on one mthca device, and ways to break its driver."""

from attrs import evolve

import hcaframe
from hcaframe import Access, Opcode, QPCap, QPType, RecvWR, SendFlags, SendWR
from hcaframe.config import Config
from hcaframe_mthca import VARIANTS

NAMES = [variant.name for variant in VARIANTS]
EVERY_ACCESS = Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC
SOURCE = bytes(range(256)) * 4


class Pair:
    """`a` sends from `source`, and `b` receives into `target`. Each has a CQ of its own."""

    def __init__(self, variant, qp_type=QPType.RC, *, slots=8, sge=2, inline=0, srq=False, cqe=1024, **options):
        self.device = hcaframe.open_device(variant, config=Config(), **options)
        self.fabric = self.device.fabric
        self.pd = self.device.alloc_pd()
        self.sent, self.received = self.device.create_cq(cqe), self.device.create_cq(cqe)
        self.srq = self.pd.create_srq(slots, sge) if srq else None
        cap = QPCap(max_send_wr=slots, max_recv_wr=slots, max_send_sge=sge, max_recv_sge=sge, max_inline_data=inline)
        self.a = self.pd.create_qp(qp_type, self.sent, cap=cap)
        self.b = self.pd.create_qp(qp_type, self.received, cap=cap, srq=self.srq)
        hcaframe.connect(self.a, self.b, rnr_retry=0)
        self.memory = bytearray(len(SOURCE))
        self.source = self.pd.reg_mr(bytearray(SOURCE), EVERY_ACCESS)
        self.target = self.pd.reg_mr(self.memory, EVERY_ACCESS)
        self.fields = {"remote_addr": self.target.addr, "rkey": self.target.rkey}
        if qp_type is QPType.UD:
            ah = self.pd.create_ah(hcaframe.path_to(self.b))
            self.fields = {"ah": ah, "remote_qpn": self.b.qp_num, "remote_qkey": self.b.query().qkey}

    def request(self, wr_id=0, opcode=Opcode.RDMA_WRITE, length=8, **fields):
        defaults = {"sg_list": [self.source.sge(0, length)], "flags": SendFlags.SIGNALED}
        return SendWR(wr_id, opcode, **defaults | self.fields | fields)

    def write(self, *wr_ids, **fields):
        """Post RDMA writes with one call."""
        self.a.post_send([self.request(wr_id, **fields) for wr_id in wr_ids])

    def send(self, length=8, wr_id=0, **fields):
        self.a.post_send(self.request(wr_id, Opcode.SEND, length, **fields))

    def receive(self, *lengths, wr_ids=(0,)):
        """Post receives with one call. Their entries lie 256 bytes apart."""
        entries = [self.target.sge(256 * index, length) for index, length in enumerate(lengths)]
        (self.srq or self.b).post_recv([RecvWR(wr_id, entries) for wr_id in wr_ids])

    def intercept_doorbells(self, change):
        """Pass each doorbell through `change(offset, data)`, which gives the data to write, or None to lose it."""
        ring = self.device.host.doorbell

        def doorbell(offset, data):
            if (data := change(offset, data)) is not None:
                ring(offset, data)

        self.device.host.doorbell = doorbell

    def record_doorbells(self, offset):
        rung = []
        self.intercept_doorbells(lambda at, data: (rung.append(data) if at == offset else None) or data)
        return rung

    @property
    def broken_rules(self):
        return set(self.device.violations.ids)


def outcomes(cq):
    return [(wc.wr_id, wc.status.name) for wc in cq.poll(2000)]


def break_driver(name, **faults):
    """A variant whose driver's `sq`, `rq`, `srq` or `cq` has the methods of another class laid over its own."""
    variant = next(variant for variant in VARIANTS if variant.name == name)

    def spoil(queue, kind):
        if queue is not None and kind in faults:
            queue.__class__ = type("Broken", (faults[kind], type(queue)), {})
        return queue

    class BrokenDriver(variant.driver):
        def alloc_qp(self, spec):
            qp = super().alloc_qp(spec)
            spoil(qp.sq, "sq")
            spoil(qp.rq, "rq")
            return qp

        def alloc_srq(self, spec):
            return spoil(super().alloc_srq(spec), "srq")

        def alloc_cq(self, spec):
            return spoil(super().alloc_cq(spec), "cq")

    return evolve(variant, driver=BrokenDriver)


def edit(segment, window, at=0, **fields):
    """Change some fields of the segment at `at`."""
    segment.pack_into(window, at, **vars(segment.unpack(window[at : at + segment.size])) | fields)


def edited(segment, data, **fields):
    return segment.pack(**vars(segment.unpack(data)) | fields)
