"""Two connected ends, for the core's tests."""

import hcaframe
from hcaframe import Access, Config, Fabric, Opcode, QPCap, QPType, RecvWR, SendWR

VARIANTS = ["tavor", "arbel", "sinai", "connectx", "connectx3", "connectx5"]
EVERY_RIGHT = Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC | Access.MW_BIND


class End:
    def __init__(self, fabric, variant, qp_type, depth=32, size=8192, cqe=256, **options):
        self.device = hcaframe.open_device(variant, fabric=fabric, config=Config(), **options)
        self.pd, self.cq = self.device.alloc_pd(), self.device.create_cq(cqe)
        cap = QPCap(max_send_wr=depth, max_recv_wr=depth, max_send_sge=3, max_recv_sge=3)
        self.qp = self.pd.create_qp(qp_type, self.cq, self.cq, cap, sq_sig_all=True)
        self.buffer = bytearray(size)
        self.mr = self.pd.reg_mr(self.buffer, EVERY_RIGHT)

    def receive(self, length=4096, offset=4096, wr_id=0):
        self.qp.post_recv(RecvWR(wr_id, [self.mr.sge(offset, length)]))

    def statuses(self, count=1):
        return [wc.status.name for wc in self.cq.wait(count)]

    def events(self):
        return [event.event_type.name for event in self.device.async_events()]


class Rig:
    def __init__(self, variant="connectx5", qp_type=QPType.RC, *, peer=None, seed=None, attrs=None, **settings):
        self.fabric = Fabric(seed)
        self.a = End(self.fabric, variant, qp_type, **settings)
        self.b = End(self.fabric, peer or variant, qp_type, **settings)
        self.a.buffer[:256] = range(256)
        hcaframe.connect(self.a.qp, self.b.qp, **attrs or {})
        self.ah = self.a.pd.create_ah(hcaframe.path_to(self.b.qp))

    def request(self, opcode=Opcode.SEND, length=8, **fields):
        defaults = {
            "sg_list": [self.a.mr.sge(0, length)],
            "remote_addr": self.b.mr.addr,
            "rkey": self.b.mr.rkey,
            "ah": self.ah,
            "remote_qpn": self.b.qp.qp_num,
            "remote_qkey": hcaframe.DEFAULT_QKEY,
        }
        return SendWR(opcode=opcode, **defaults | fields)

    def post(self, opcode=Opcode.SEND, length=8, **fields):
        self.a.qp.post_send(self.request(opcode, length, **fields))

    def write(self, length=8, **fields):
        self.post(Opcode.RDMA_WRITE, length, **fields)

    @property
    def violations(self):
        return self.a.device.violations.ids + self.b.device.violations.ids
