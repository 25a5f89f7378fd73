"""The kernel's side of the provider's commands. Source: rdma-core, kernel-headers/rdma/vmw_pvrdma-abi.h."""

from hcaframe.toolkit import (
    PAGE,
    Context,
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
from hcaframe.uverbs.provider import CStruct, Provider, Register, u32, u64
from hcaframe_pvrdma.segments import (
    QP_DOORBELL,
    RECEIVE_INDICES,
    SEND_INDICES,
    Cqe,
    QueueDoorbell,
    ReceiveHeader,
    SendHeader,
    ring_shape,
)

#: The provider finds a QP in a table of at most this size, by its handle. Here the handle is its number.
_QP_TABLE = 0xFFFF


class Number(CStruct):
    """The answer to most commands: the size of the QP table, or the number of a new object."""

    number: u32
    reserved: u32


class CreateQueue(CStruct):
    """For a CQ or an SRQ."""

    buf_addr: u64
    buf_size: u32
    reserved: u32


class CreateQP(CStruct):
    rbuf_addr: u64
    sbuf_addr: u64
    rbuf_size: u32
    sbuf_size: u32
    qp_addr: u64


class PvrdmaProvider(Provider):
    abi_version = 3
    ip_based_gids = False

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.registers = [Register(QP_DOORBELL, QueueDoorbell.size)]

    def get_context(self, request: bytes) -> bytes:
        return bytes(Number(number=_QP_TABLE))

    def alloc_pd(self, pd_num: int) -> bytes:
        return bytes(Number(number=pd_num))

    def doorbell(self, offset: int, data: bytes) -> QPContext | None:
        # A receive doorbell may have overwritten a send's, so either leads to a look at the send rings.
        return self.context.qps.get(QueueDoorbell.unpack(data).handle)

    def create_cq(self, spec: CQSpec, request: bytes) -> tuple[CQLayout, bytes]:
        ring = _lone_ring(request, (next_power_of_two(spec.cqe), Cqe.size))
        return CQLayout(cqe=ring.slots, ring=ring), bytes(Number(number=spec.number))

    def create_srq(self, spec: RQSpec, request: bytes) -> tuple[RQLayout, bytes]:
        ring = _lone_ring(request, ring_shape(ReceiveHeader, spec.max_wr, spec.max_sge))
        return RQLayout(max_wr=ring.slots, max_sge=spec.max_sge, ring=ring), bytes(Number(number=spec.number))

    def create_qp(self, spec: QPSpec, request: bytes) -> tuple[QPLayout, bytes]:
        if spec.number >= _QP_TABLE:
            raise unsupported(f"the provider cannot address more than {_QP_TABLE} QPs in one run")
        command, cap = CreateQP.unpack(request), spec.cap
        page = command.sbuf_addr
        shape = ring_shape(SendHeader, cap.max_send_wr, cap.max_send_sge)
        sq, rq = _ring(page + PAGE, command.sbuf_size - PAGE, shape, page + SEND_INDICES), RingLayout()
        if spec.srq_num is None:
            shape = ring_shape(ReceiveHeader, cap.max_recv_wr, cap.max_recv_sge)
            rq = _ring(command.rbuf_addr, command.rbuf_size, shape, page + RECEIVE_INDICES)
        return QPLayout(cap=cap, sq=sq, rq=rq, signal_all=spec.sq_sig_all), bytes(Number(number=spec.number))


def _lone_ring(request: bytes, shape: tuple[int, int]) -> RingLayout:
    command = CreateQueue.unpack(request)
    return _ring(command.buf_addr + PAGE, command.buf_size - PAGE, shape, command.buf_addr + RECEIVE_INDICES)


def _ring(addr: int, room: int, shape: tuple[int, int], indices: int) -> RingLayout:
    ring = RingLayout(addr, *shape, indices)
    if ring.size > room:
        raise invalid(f"the ring takes {ring.size} bytes, and its buffer has room for {room}")
    return ring
