"""Two connected QPs, and the means to drive one of them by hand as an mlx5dv program does."""

import hcaframe
from hcaframe import Access, QPCap, RecvWR, SendFlags, SendWR, WCStatus
from hcaframe.toolkit import STATUS_OF_SYNDROME, DataSegment
from hcaframe_mlx5.segments import Control, CQEOpcode, ErrorCQE, Report, WireOpcode

EVERY_RIGHT = Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC | Access.MW_BIND
PATTERN = bytes(range(1, 129)) * 8
REGISTER = 0xA00


class Bench:
    """`a` sends from `source`, and `b` receives into `target`. By default `a` has a ring of 16 blocks."""

    def __init__(self, device, qp_type, *, cap=None, cqe=63, srq=False, **settings):
        self.device = device
        self.pd = device.alloc_pd()
        self.send_cq, self.recv_cq = device.create_cq(cqe), device.create_cq(cqe)
        self.srq = self.pd.create_srq(7, 3) if srq else None
        cap = cap or QPCap(max_send_wr=4, max_recv_wr=32, max_send_sge=4, max_recv_sge=4)
        self.a = self.pd.create_qp(qp_type, self.send_cq, self.recv_cq, cap, **settings)
        self.b = self.pd.create_qp(qp_type, self.send_cq, self.recv_cq, cap, srq=self.srq, **settings)
        hcaframe.connect(self.a, self.b)
        self.source = self.pd.reg_mr(bytearray(PATTERN), EVERY_RIGHT)
        self.target = self.pd.reg_mr(bytearray(len(PATTERN)), EVERY_RIGHT)
        self.ring = self.a.queues.sq.ring

    def receive(self, *entries, count=1):
        (self.srq or self.b).post_recv([RecvWR(sg_list=entries or [self.target.sge()])] * count)

    def send(self, length, **fields):
        self.a.post_send(SendWR(sg_list=[self.source.sge(0, length)], flags=SendFlags.SIGNALED, **fields))

    def take_violations(self):
        ids = self.device.violations.ids
        self.device.violations.clear()
        return ids

    def data(self, offset=0, length=8):
        return DataSegment.pack(byte_count=length, lkey=self.source.lkey, addr=self.source.addr + offset)

    def wqe(self, position, body=None, **fields):
        """By default a signalled SEND of 8 bytes."""
        body = self.data() if body is None else body
        usual = {"opcode": WireOpcode.SEND, "qpn": self.a.qp_num, "completion": Report.ALWAYS}
        return Control.pack(**{"index": position & 0xFFFF, "ds": 1 - len(body) // -16} | usual | fields) + body

    def write(self, position, wqe):
        for offset, byte in enumerate(wqe, start=position * 64):
            self.ring.view[offset % len(self.ring.view)] = byte

    def record(self, count):
        self.ring.record[:] = (count & 0xFFFF).to_bytes(4)

    def ring_doorbell(self, data):
        self.device.host.doorbell(REGISTER, data)

    def post(self, position, wqe):
        """Post one WQE in the right way."""
        self.write(position, wqe)
        self.record(position - len(wqe) // -64)
        self.ring_doorbell(wqe[:8])

    def statuses(self):
        """Those of the send CQ's first lap, read from its bytes."""
        ring = self.send_cq.queue.ring
        cqes = [ErrorCQE.unpack(ring.view, at) for at in range(0, len(ring.view), 64)]
        return [
            WCStatus.SUCCESS if cqe.opcode == CQEOpcode.REQ else STATUS_OF_SYNDROME[cqe.syndrome]
            for cqe in cqes
            if cqe.opcode != CQEOpcode.INVALID
        ]
