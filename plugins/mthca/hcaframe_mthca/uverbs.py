"""The kernel's side of libmthca's commands. Source: rdma-core, kernel-headers/rdma/mthca-abi.h."""

from hcaframe.toolkit import (
    Context,
    CQContext,
    CQLayout,
    CQSpec,
    QPContext,
    QPLayout,
    QPSpec,
    RingLayout,
    RQLayout,
    RQSpec,
    invalid,
)
from hcaframe.uverbs.provider import CStruct, Provider, Register, u32, u64
from hcaframe_mthca.driver.sizing import MemFreeSizing, Shape, cq_shape
from hcaframe_mthca.options import MthcaProfile
from hcaframe_mthca.segments import (
    ARM_RECORD,
    CQ_DOORBELL,
    SEND_DOORBELL,
    SEND_OFFSET,
    ArbelCQDoorbell,
    ArbelSendDoorbell,
    Record,
)

_RECORDS_PER_PAGE = 4096 // Record.size
#: Linux's default room for one program's doorbell records.
_RECORD_BYTES = 1 << 18
#: libmthca finds a QP by the low bits of its number, so its table must span them all.
_QP_NUMBERS = 1 << 24
_read_qpn = ArbelSendDoorbell.reader("qpn")


class ContextResponse(CStruct):
    qp_tab_size: u32
    uarc_size: u32


class NumberResponse(CStruct):
    """Names a new PD, CQ or SRQ."""

    number: u32
    reserved: u32


class CreateCQ(CStruct):
    lkey: u32
    pdn: u32
    arm_db_page: u64
    set_db_page: u64
    arm_db_index: u32
    set_db_index: u32


class ResizeCQ(CStruct):
    lkey: u32
    reserved: u32


class CreateSRQ(CStruct):
    lkey: u32
    db_index: u32
    db_page: u64


class CreateQP(CStruct):
    lkey: u32
    reserved: u32
    sq_db_page: u64
    rq_db_page: u64
    sq_db_index: u32
    rq_db_index: u32


class MemFreeProvider(Provider):
    """libmthca registers each queue's buffer, and names it by its lkey."""

    abi_version = 1

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        assert isinstance(context.profile, MthcaProfile)
        self._sizing = MemFreeSizing(context.profile)
        self.registers = [Register(SEND_DOORBELL, ArbelSendDoorbell.size), Register(CQ_DOORBELL, ArbelCQDoorbell.size)]
        self._unvisited: list[CQContext] = []

    def get_context(self, request: bytes) -> bytes:
        return bytes(ContextResponse(qp_tab_size=_QP_NUMBERS, uarc_size=_RECORD_BYTES))

    def doorbell(self, offset: int, data: bytes) -> QPContext | None:
        if offset == SEND_DOORBELL:
            return self.context.qps.get(_read_qpn(data)[0])
        # A request for an event is answered at once if there are entries past its consumer index.
        if cq := self.context.cqs.get(ArbelCQDoorbell.unpack(data).cqn):
            cq.notify(solicited=False)
        return None

    def refresh(self) -> None:
        """Look at one CQ's arm record, in case its doorbell was overwritten before it was seen."""
        self._unvisited = self._unvisited or [cq for cq in self.context.cqs.values() if cq.on_event]
        if self._unvisited and not (cq := self._unvisited.pop()).is_destroyed:
            cq.notify(solicited=False)

    def alloc_pd(self, pd_num: int) -> bytes:
        return bytes(NumberResponse(number=pd_num))

    def create_cq(self, spec: CQSpec, request: bytes) -> tuple[CQLayout, bytes]:
        command = CreateCQ.unpack(request)
        ring = self._lone_ring(command.lkey, cq_shape(spec.cqe), _record(command.set_db_page, command.set_db_index))
        extra = {ARM_RECORD: _record(command.arm_db_page, command.arm_db_index)}
        return CQLayout(cqe=ring.slots - 1, ring=ring, extra=extra), bytes(NumberResponse(number=spec.number))

    def resize_cq(self, cq: CQContext, cqe: int, request: bytes) -> CQLayout:
        ring = self._lone_ring(ResizeCQ.unpack(request).lkey, cq_shape(cqe), cq.layout.ring.record)
        return CQLayout(cqe=ring.slots - 1, ring=ring, extra=cq.layout.extra)

    def create_srq(self, spec: RQSpec, request: bytes) -> tuple[RQLayout, bytes]:
        command = CreateSRQ.unpack(request)
        shape = self._sizing.srq(spec.max_wr, spec.max_sge)
        ring = self._lone_ring(command.lkey, shape, _record(command.db_page, command.db_index))
        layout = RQLayout(max_wr=ring.slots - 1, max_sge=spec.max_sge, ring=ring)
        return layout, bytes(NumberResponse(number=spec.number))

    def create_qp(self, spec: QPSpec, request: bytes) -> tuple[QPLayout, bytes]:
        command = CreateQP.unpack(request)
        plan = self._sizing.qp(spec.qp_type, spec.cap, inline=True)
        start = self._buffer(command.lkey, plan.size)
        sq_record = _record(command.sq_db_page, command.sq_db_index)
        layout = QPLayout(
            cap=plan.cap,
            sq=RingLayout(start + plan.send_offset, plan.sq.slots, plan.sq.stride, sq_record),
            rq=RingLayout(start, plan.rq.slots, plan.rq.stride, _record(command.rq_db_page, command.rq_db_index)),
            signal_all=spec.sq_sig_all,
            extra={SEND_OFFSET: plan.send_offset},
        )
        return layout, b""

    def _lone_ring(self, lkey: int, shape: Shape, record: int | None) -> RingLayout:
        return RingLayout(self._buffer(lkey, shape.size), shape.slots, shape.stride, record)

    def _buffer(self, lkey: int, size: int) -> int:
        addr, length = self.locate(lkey)
        if length < size:
            raise invalid(f"the queue takes {size} bytes, and the region with the lkey {lkey:#x} has {length}")
        return addr


def _record(page: int, index: int) -> int:
    """The index counts the records of all the program's pages."""
    return page + index % _RECORDS_PER_PAGE * Record.size
