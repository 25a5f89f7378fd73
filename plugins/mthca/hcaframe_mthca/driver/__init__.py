"""The driver half: it lays out each queue's memory, and picks Tavor's or Arbel's way of posting to it."""

from abc import abstractmethod
from typing import ClassVar

from hcaframe.toolkit import (
    SPECIAL_QP_TYPES,
    AHAttr,
    Block,
    CQSpec,
    Driver,
    Host,
    QPCap,
    QPSpec,
    QueuePair,
    ReceiveQueue,
    Ring,
    RQSpec,
)
from hcaframe_mthca.driver.address import pack_address
from hcaframe_mthca.driver.completion import ArbelCompletionQueue, TavorCompletionQueue
from hcaframe_mthca.driver.receive import ArbelReceiveQueue, ArbelSharedQueue, TavorReceiveQueue, TavorSharedQueue
from hcaframe_mthca.driver.send import ArbelSendQueue, LinkedSendQueue, TavorSendQueue
from hcaframe_mthca.driver.sizing import MemFreeSizing, Shape, Sizing, cq_shape
from hcaframe_mthca.driver.special import SpecialQP
from hcaframe_mthca.options import LINEAGES, MthcaProfile
from hcaframe_mthca.segments import SEND_OFFSET, UNIT, AddressVector, Record, RecordKind


class MthcaDriver(Driver):
    sizing_class: ClassVar[type[Sizing]]
    send_queue: ClassVar[type[LinkedSendQueue]]

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        assert isinstance(host.profile, MthcaProfile)
        self.sizing = self.sizing_class(host.profile)
        self.lineage = LINEAGES[host.options.lineage]

    def alloc_qp(self, spec: QPSpec) -> QueuePair:
        is_special = spec.qp_type in SPECIAL_QP_TYPES
        plan = self.sizing.qp(spec.qp_type, spec.cap, inline=self.lineage.grants_inline and not is_special)
        block = self.host.allocate(plan.size)
        send_ring = self.ring(block, plan.sq, RecordKind.SQ, spec.number, plan.send_offset)
        sq = self.send_queue(self.host, spec, send_ring, plan.cap.max_send_sge)
        rq = None
        if spec.srq_num is None:
            rq = self.receive_queue(spec, self.ring(block, plan.rq, RecordKind.RQ, spec.number), plan.cap)
        kind = SpecialQP if is_special else QueuePair
        return kind(spec, plan.cap, sq, rq, signal_all=spec.sq_sig_all, extra={SEND_OFFSET: plan.send_offset})

    def ring(self, block: Block, shape: Shape, kind: RecordKind, number: int, offset: int = 0) -> Ring:
        ring = Ring(block, shape.slots, shape.stride, offset=offset, records=self.record(kind, number))
        if self.host.options.check_stores and ring.slots and kind is not RecordKind.CQ_CONSUMER:
            self.host.watch(ring)
        return ring

    def lone_ring(self, shape: Shape, kind: RecordKind, number: int) -> Ring:
        return self.ring(self.host.allocate(shape.size), shape, kind, number)

    @abstractmethod
    def record(self, kind: RecordKind, number: int) -> Block | None: ...

    @abstractmethod
    def receive_queue(self, spec: QPSpec, ring: Ring, granted: QPCap) -> ReceiveQueue: ...


class TavorDriver(MthcaDriver):
    sizing_class = Sizing
    send_queue = TavorSendQueue

    def record(self, kind: RecordKind, number: int) -> None:
        return None

    def receive_queue(self, spec: QPSpec, ring: Ring, granted: QPCap) -> TavorReceiveQueue:
        return TavorReceiveQueue(self.host, spec.number, ring, granted.max_recv_sge)

    def alloc_srq(self, spec: RQSpec) -> TavorSharedQueue:
        ring = self.lone_ring(self.sizing.srq(spec.max_wr, spec.max_sge), RecordKind.SRQ, spec.number)
        return TavorSharedQueue(self.host, spec.number, ring, spec.max_sge)

    def alloc_cq(self, spec: CQSpec) -> TavorCompletionQueue:
        ring = self.lone_ring(cq_shape(spec.cqe), RecordKind.CQ_CONSUMER, spec.number)
        return TavorCompletionQueue(self, spec.number, ring)

    def alloc_ah(self, pd_num: int, attr: AHAttr) -> tuple[int, int]:
        """The adapter fetches the address vector from memory, by a key and an address."""
        block = self.host.allocate(AddressVector.size)
        block.view[:] = pack_address(attr, pd_num, self.lineage)
        return self.host.register(block, pd_num), block.addr


class ArbelDriver(MthcaDriver):
    sizing_class = MemFreeSizing
    send_queue = ArbelSendQueue

    def record(self, kind: RecordKind, number: int) -> Block:
        block = self.host.allocate(Record.size)
        Record.pack_into(block.view, 0, number=number, kind=kind)
        return block

    def receive_queue(self, spec: QPSpec, ring: Ring, granted: QPCap) -> ArbelReceiveQueue:
        if self.host.options.rq_init == "legacy":
            return ArbelReceiveQueue(ring, granted.max_recv_sge, ring.stride // UNIT, sentinels=False)
        linked = granted if self.lineage.links_cover_grant else spec.cap
        return ArbelReceiveQueue(ring, granted.max_recv_sge, 1 + linked.max_recv_sge, sentinels=True)

    def alloc_srq(self, spec: RQSpec) -> ArbelSharedQueue:
        ring = self.lone_ring(self.sizing.srq(spec.max_wr, spec.max_sge), RecordKind.SRQ, spec.number)
        return ArbelSharedQueue(ring, spec.max_sge)

    def alloc_cq(self, spec: CQSpec) -> ArbelCompletionQueue:
        ring = self.lone_ring(cq_shape(spec.cqe), RecordKind.CQ_CONSUMER, spec.number)
        return ArbelCompletionQueue(self, spec.number, ring, self.record(RecordKind.CQ_ARM, spec.number))

    def alloc_ah(self, pd_num: int, attr: AHAttr) -> tuple[bytes]:
        """Each send carries a copy of the address vector."""
        return (pack_address(attr, pd_num, self.lineage),)
