"""An mlx5 program that writes its own WQEs, from the layouts in mlx5dv.h and with none of the plugin's code."""

import struct

import hcaframe
from hcaframe import Access, QPCap, QPType
from hcaframe.raw import RawCQ, RawQP

QPN, LKEY, SOURCE, BLOCKS = 0x1234, 0xABCD, 0x7F0000001000, 8
NOP, RDMA_WRITE, SEND, UMR = 0x00, 0x08, 0x0A, 0x25
REQUESTER, REQUESTER_ERROR, INVALID = 0x0, 0xD, 0xF
REGISTER, SIGNALED = 0x800, 0x08
PATTERN = bytes(range(256))


def wqe(index, body, opcode=RDMA_WRITE, qpn=QPN):
    body += bytes(-len(body) % 16)
    return struct.pack(">IIxxxBI", (index & 0xFFFF) << 8 | opcode, qpn << 8 | 1 + len(body) // 16, SIGNALED, 0) + body


def data(length=8, lkey=LKEY, addr=SOURCE):
    return struct.pack(">IIQ", length, lkey, addr)


def inline(payload):
    return struct.pack(">I", 1 << 31 | len(payload)) + payload


def blocks(request):
    return -(-len(request) // 64)


class Hand:
    """A raw QP with a ring of eight blocks, connected to an ordinary one."""

    def __init__(self, device, prepare_cq=None, prepare_qp=None):
        self.device = device
        self.pd = device.alloc_pd()
        self.cq = RawCQ(device, 63, prepare=prepare_cq)
        self.qp = RawQP(self.pd, QPType.RC, self.cq, sq=(BLOCKS, 64), number=QPN, prepare=prepare_qp)
        self.peer = self.pd.create_qp(QPType.RC, device.create_cq(16), cap=QPCap())
        hcaframe.connect(self.qp, self.peer)
        self.pd.reg_mr(bytearray(PATTERN), iova=SOURCE, keys=(LKEY, LKEY))
        self.received = bytearray(256)
        self.target = self.pd.reg_mr(self.received, Access.LOCAL_WRITE | Access.REMOTE_WRITE)
        self.producer = 0

    def rdma_write(self, payload=None, index=None):
        remote = struct.pack(">QIxxxx", self.target.addr, self.target.rkey)
        return wqe(self.producer if index is None else index, remote + (payload or data()))

    def write(self, request, *, wrap=True):
        ring, start = self.qp.sq.view, self.producer % BLOCKS * 64
        for offset, byte in enumerate(request, start):
            if wrap or offset < len(ring):
                ring[offset % len(ring)] = byte
        self.producer += blocks(request)
        return request

    def publish(self, record=None):
        (self.qp.sq.record if record is None else record)[:] = (self.producer & 0xFFFF).to_bytes(4)

    def ring(self, request):
        self.qp.doorbell(REGISTER, request[:8])

    def post(self, request=None, **how):
        request = self.write(request or self.rdma_write(), **how)
        self.publish()
        self.ring(request)

    def cqe(self, index):
        """Its (opcode, wqe_counter)."""
        counter, last = struct.unpack_from(">HxB", self.cq.ring.view, 64 * index + 60)
        return last >> 4, counter
