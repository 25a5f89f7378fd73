"""The kernel's side of libmlx4, for `hcaframe run`.

Source: rdma-core, kernel-headers/rdma/mlx4-abi.h and providers/mlx4; Linux v2.6.25, hw/mlx4.
"""

from attrs import evolve

from hcaframe.toolkit import (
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
    next_power_of_two,
    unsupported,
)
from hcaframe.uverbs.provider import CStruct, Provider, Register, u8, u16, u32, u64
from hcaframe_mlx4.geometry import place_rings, receive_ring, shared_ring
from hcaframe_mlx4.segments import BLUEFLAME, BLUEFLAME_BUFFER, SEND_DOORBELL, UNIT, Control, SendDoorbell

_PAGE = 4096
_LARGE_CQE = 1
#: A QP number with this bit would mean XRC to the provider, and it keeps the lower bits in a table.
_QP_TABLE_SIZE = 1 << 23
#: The two words of a control segment that BlueFlame marks.
_BLUEFLAME_HEAD = 8


class ContextResponse(CStruct):
    dev_caps: u32
    qp_tab_size: u32
    bf_reg_size: u16
    bf_regs_per_page: u16
    cqe_size: u32


class NumberResponse(CStruct):
    """The number of a new PD, CQ or SRQ."""

    number: u32
    reserved: u32


class ResizeCQ(CStruct):
    buf_addr: u64


class CreateQueue(CStruct):
    """A new CQ or SRQ."""

    buf_addr: u64
    db_addr: u64


class CreateQP(CStruct):
    buf_addr: u64
    db_addr: u64
    log_sq_bb_count: u8
    log_sq_stride: u8
    sq_no_prefetch: u8
    reserved: u8
    inl_recv_sz: u32


class Mlx4Provider(Provider):
    abi_version = 4
    file_size = BLUEFLAME + _PAGE
    #: Else libmlx4 asks the host's neighbour table for each address handle's MAC, and the model's ports are not in it.
    ip_based_gids = False

    def get_context(self, request: bytes) -> bytes:
        options = self.context.options
        buffers = (BLUEFLAME, BLUEFLAME + BLUEFLAME_BUFFER) if options.blueflame else ()
        self.registers = [
            Register(SEND_DOORBELL, SendDoorbell.size),
            *(Register(at, _BLUEFLAME_HEAD) for at in buffers),
        ]
        response = ContextResponse(
            dev_caps=_LARGE_CQE,
            qp_tab_size=_QP_TABLE_SIZE,
            bf_reg_size=len(buffers) * BLUEFLAME_BUFFER,
            bf_regs_per_page=_PAGE // (2 * BLUEFLAME_BUFFER),
            cqe_size=options.cqe_size,
        )
        return bytes(response)

    def doorbell(self, offset: int, data: bytes) -> QPContext | None:
        # The QP may have been destroyed since, or the register caught half written; every ring is read soon anyway.
        opening = SendDoorbell.unpack(data) if offset == SEND_DOORBELL else Control.unpack(data.ljust(UNIT, b"\0"))
        return self.context.qps.get(opening.qpn)

    def alloc_pd(self, pd_num: int) -> bytes:
        return bytes(NumberResponse(number=pd_num))

    def create_cq(self, spec: CQSpec, request: bytes) -> tuple[CQLayout, bytes]:
        command = CreateQueue.unpack(request)
        return self._cq_layout(spec.cqe, command.buf_addr, command.db_addr), bytes(NumberResponse(number=spec.number))

    def resize_cq(self, cq: CQContext, cqe: int, request: bytes) -> CQLayout:
        return self._cq_layout(cqe, ResizeCQ.unpack(request).buf_addr, cq.layout.ring.record)

    def _cq_layout(self, cqe: int, addr: int, record: int | None) -> CQLayout:
        slots = next_power_of_two(cqe + 1)
        return CQLayout(cqe=slots - 1, ring=RingLayout(addr, slots, self.context.options.cqe_size, record))

    def create_srq(self, spec: RQSpec, request: bytes) -> tuple[RQLayout, bytes]:
        command = CreateQueue.unpack(request)
        ring = RingLayout(command.buf_addr, *shared_ring(spec), command.db_addr)
        return RQLayout(max_wr=ring.slots - 1, max_sge=spec.max_sge, ring=ring), bytes(
            NumberResponse(number=spec.number)
        )

    def create_qp(self, spec: QPSpec, request: bytes) -> tuple[QPLayout, bytes]:
        """The provider has sized the send ring, and works out by itself what that grants."""
        command, options = CreateQP.unpack(request), self.context.options
        if command.inl_recv_sz:
            raise unsupported("inline receives are not modelled")
        send_slots, send_stride = 1 << command.log_sq_bb_count, 1 << command.log_sq_stride
        if send_slots > options.max_wqes or send_stride > next_power_of_two(options.max_sq_desc_sz):
            raise invalid(f"a send ring of {send_slots} slots of {send_stride} bytes is too large")
        slots, stride = receive_ring(spec)
        send_offset, receive_offset = place_rings(send_slots, send_stride, slots, stride)
        sq = RingLayout(command.buf_addr + send_offset, send_slots, send_stride)
        rq = RingLayout(command.buf_addr + receive_offset, slots, stride, command.db_addr) if slots else RingLayout()
        return QPLayout(cap=evolve(spec.cap, max_recv_wr=slots, max_recv_sge=stride // UNIT), sq=sq, rq=rq), b""
