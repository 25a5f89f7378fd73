"""The adapter half. It sees only bytes, so it serves this plugin's driver and rdma-core's alike."""

from collections.abc import Sequence
from typing import Any

from hcaframe.toolkit import (
    ATOMICS,
    FENCE,
    REMOTE,
    SIGNALED,
    SOLICITED,
    WITH_IMMEDIATE,
    Adapter,
    AHAttr,
    Blame,
    Bytes,
    CompletionWriter,
    Context,
    CQContext,
    Destination,
    Entry,
    GlobalRoute,
    Opcode,
    Operation,
    QPContext,
    QPType,
    ReceiveReader,
    RingLayout,
    Rule,
    RuleBroken,
    SendReader,
    SRQContext,
    WCFlags,
    WCOpcode,
    WCStatus,
    WQContext,
    checks,
)
from hcaframe_pvrdma.segments import (
    CQ_DOORBELL,
    QP_DOORBELL,
    SRQ_DOORBELL,
    AddressVector,
    AtomicHeader,
    CQDoorbell,
    Cqe,
    DatagramHeader,
    Indices,
    QueueDoorbell,
    RdmaHeader,
    ReceiveHeader,
    SendHeader,
    Sge,
)

RING_INDEX = Rule(
    id="pvrdma.ring_index",
    summary="a ring's indices must stay below twice its slots, and at most one lap apart",
    blame=Blame.DRIVER,
    fix="count modulo twice the number of slots, and post only while the ring has room",
    source="rdma-core, providers/vmw_pvrdma/pvrdma_ring.h",
    inferred=True,
)
#: The opcodes that the provider can encode, with the opcode of their completions.
_COMPLETES_AS: dict[int, WCOpcode] = {
    Opcode.SEND: WCOpcode.SEND,
    Opcode.SEND_WITH_IMM: WCOpcode.SEND,
    Opcode.RDMA_WRITE: WCOpcode.RDMA_WRITE,
    Opcode.RDMA_WRITE_WITH_IMM: WCOpcode.RDMA_WRITE,
    Opcode.RDMA_READ: WCOpcode.RDMA_READ,
    Opcode.ATOMIC_CMP_AND_SWP: WCOpcode.COMP_SWAP,
    Opcode.ATOMIC_FETCH_AND_ADD: WCOpcode.FETCH_ADD,
}
_read_entry = Sge.reader("length", "lkey", "addr")


class _Cursor:
    """The adapter's place in a ring. It keeps its own count, since it trusts nothing that a driver can write."""

    def __init__(self, context: Context, ring: RingLayout) -> None:
        assert ring.record is not None
        self.indices = Indices(context.memory.window(ring.record, Indices.SIZE), ring.slots)
        self.count = 0
        self._ring = ring

    def distance(self, ahead: int, behind: int) -> int:
        distance = (ahead - behind) % self.indices.modulus
        if distance > self._ring.slots or max(self.indices.read()) >= self.indices.modulus:
            raise RING_INDEX.broken(indices=f"are {self.indices.read()}, in a ring of {self._ring.slots}")
        return distance

    def waiting(self) -> int:
        return self.distance(self.indices.read()[0], self.count % self.indices.modulus)

    def advance(self) -> slice:
        """The next slot."""
        at = self.count % self._ring.slots * self._ring.stride
        self.count += 1
        return slice(at, at + self._ring.stride)


def _entries(wqe: Bytes, header: ReceiveHeader) -> list[Entry]:
    stop = header.size + header.num_sge * Sge.size
    if stop > len(wqe):
        raise checks.WQE_SIZE.broken(wqe=f"has {header.num_sge} entries, in a slot of {len(wqe)} bytes")
    return [_read_entry(wqe, at) for at in range(header.size, stop, Sge.size)]


def _destination(header: DatagramHeader) -> Destination:
    av = AddressVector.unpack(header.av)
    route = GlobalRoute(
        dgid=av.dgid,
        flow_label=av.flow_label,
        sgid_index=av.gid_index,
        hop_limit=av.hop_limit,
        traffic_class=av.traffic_class,
    )
    return Destination(AHAttr(port_num=av.port, grh=route), header.remote_qpn, header.remote_qkey)


class Sends(SendReader):
    """A token is the `wr_id`, the ring's indices, and the count up to which a completion frees slots."""

    def __init__(self, qp: QPContext) -> None:
        super().__init__(qp)
        self._cursor = _Cursor(qp.context, qp.layout.sq)

    def fetch(self) -> Operation | None:
        if not self._cursor.waiting():
            return None
        wqe = self.ring[self._cursor.advance()]
        header = SendHeader.unpack(wqe)
        token = (header.wr_id, self._cursor.indices, self._cursor.count)
        try:
            if header.opcode not in _COMPLETES_AS:
                raise checks.WQE_OPCODE.broken(opcode=str(header.opcode))
            flags = header.flags & (FENCE | SIGNALED | SOLICITED)
            op = Operation(token, Opcode(header.opcode), flags, _entries(wqe, header), imm=int.from_bytes(header.imm))
        except RuleBroken as flaw:
            return Operation.malformed(token, flaw)
        if self.qp.qp_type is QPType.UD:
            op.destination = _destination(DatagramHeader.unpack(wqe))
        elif op.opcode in ATOMICS:
            atomic = AtomicHeader.unpack(wqe)
            op.remote_addr, op.rkey, op.operands = atomic.remote_addr, atomic.rkey, (atomic.compare_add, atomic.swap)
        elif op.opcode in REMOTE:
            rdma = RdmaHeader.unpack(wqe)
            op.remote_addr, op.rkey = rdma.remote_addr, rdma.rkey
        return op


class Receives(ReceiveReader):
    """A token is the `wr_id`."""

    def __init__(self, owner: QPContext | SRQContext, layout: RingLayout) -> None:
        super().__init__(owner, layout)
        self._cursor = _Cursor(owner.context, layout)

    def fetch(self) -> tuple[int, Sequence[Entry]] | None:
        if not self._cursor.waiting():
            return None
        wqe = self.ring[self._cursor.advance()]
        header = ReceiveHeader.unpack(wqe)
        entries = _entries(wqe, header)
        self._cursor.indices.consume_to(self._cursor.count)
        return header.wr_id, entries

    def pending(self) -> int:
        return min(self._cursor.indices.backlog(), self.slots)


class Completions(CompletionWriter):
    def __init__(self, cq: CQContext) -> None:
        super().__init__(cq)
        self._cursor = _Cursor(cq.context, cq.layout.ring)

    def room(self) -> int:
        return self.slots - self._cursor.distance(self._cursor.count, self._cursor.indices.read()[1])

    def sent(self, qp: QPContext, op: Operation) -> None:
        self._finish_send(qp, op, opcode=_COMPLETES_AS[op.opcode], byte_len=op.length)

    def send_failed(self, qp: QPContext, op: Operation, status: WCStatus) -> None:
        self._finish_send(qp, op, status=status)

    def received(self, qp: QPContext | WQContext, token: int, op: Operation, length: int) -> None:
        route, has_imm = op.route, op.opcode in WITH_IMMEDIATE
        self._put(
            wr_id=token,
            qp=qp.number,
            opcode=WCOpcode.RECV_RDMA_WITH_IMM if op.opcode in REMOTE else WCOpcode.RECV,
            byte_len=length,
            imm=(op.imm * has_imm).to_bytes(4),
            src_qp=route.source_qpn,
            wc_flags=WCFlags.WITH_IMM * has_imm | WCFlags.GRH * (op.destination is not None),
            pkey_index=route.pkey_index,
            slid=route.slid,
            sl=route.sl,
            dlid_path_bits=route.dlid_path_bits,
        )

    def receive_failed(self, qp: QPContext | WQContext, token: int, status: WCStatus) -> None:
        self._put(wr_id=token, qp=qp.number, opcode=WCOpcode.RECV, status=status)

    def take_arm_request(self) -> bool:
        """There is no arm record, and a real program's next poll overwrites its doorbell. So be always armed."""
        return False

    def _finish_send(self, qp: QPContext, op: Operation, **fields: int) -> None:
        wr_id, indices, count = op.token
        indices.consume_to(count)
        self._put(wr_id=wr_id, qp=qp.number, **fields)

    def _put(self, **fields: Any) -> None:
        self.ring[self._cursor.advance()] = Cqe.pack(**fields)
        self._cursor.indices.produce_to(self._cursor.count)


class PvrdmaAdapter(Adapter):
    def doorbell(self, offset: int, data: bytes) -> None:
        if offset not in (QP_DOORBELL, CQ_DOORBELL, SRQ_DOORBELL) or len(data) != QueueDoorbell.size:
            raise checks.DOORBELL_QUEUE.broken(doorbell=f"of {len(data)} bytes at {offset:#x} fits no register")
        if offset == QP_DOORBELL and (bell := QueueDoorbell.unpack(data)).posted:
            self.qp(bell.handle).wake()
        elif offset == CQ_DOORBELL and ((request := CQDoorbell.unpack(data)).arm or request.arm_solicited):
            self.cq(request.handle).arm(not request.arm)

    def open_send_queue(self, qp: QPContext) -> Sends:
        return Sends(qp)

    def open_receive_queue(self, qp: QPContext) -> Receives:
        return Receives(qp, qp.layout.rq)

    def open_srq(self, srq: SRQContext) -> Receives:
        return Receives(srq, srq.layout.ring)

    def open_cq(self, cq: CQContext) -> Completions:
        return Completions(cq)
