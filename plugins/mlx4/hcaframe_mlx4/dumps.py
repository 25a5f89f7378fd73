"""What the decoder and the pictures need to know of mlx4: what its drivers print, and how its entries read."""

from hcaframe.inspect.family import Cqe, Family, Occupancy, Phrase, Wqe, declared_in, waiting
from hcaframe.toolkit import (
    SPECIAL_QP_TYPES,
    STATUS_OF_SYNDROME,
    CompletionQueue,
    InlineHeader,
    Opcode,
    QPType,
    SRQNext,
    WCStatus,
    WorkQueue,
)
from hcaframe_mlx4 import segments
from hcaframe_mlx4.driver.completion import CompletionRing
from hcaframe_mlx4.driver.shrinking import ShrinkingRing
from hcaframe_mlx4.segments import (
    CQ_UPDATE,
    CQE,
    MLX,
    OPCODE_OF_WIRE,
    STAMPS,
    UNIT,
    Bind,
    Control,
    CQEOpcode,
    Datagram,
    ErrorCQE,
    LocalInvalidate,
    WireOpcode,
    cqe_offset,
)

_LAST_BYTES = [ErrorCQE.pack(opcode=CQEOpcode.ERROR, is_send=n & 1, owner=n >> 1)[-1] for n in range(4)]


def _operation_error(qpn: int, index: int, vendor_syndrome: int, last_byte: int) -> Cqe:
    entry = ErrorCQE.unpack(bytes([last_byte]).rjust(ErrorCQE.size, b"\0"))
    return Cqe(
        "mlx4",
        qpn=qpn & 0xFFFFFF,
        # The library swaps the 16-bit index as if it had 32 bits. The kernel prints it as it is.
        wqe_counter=index >> 16 or index,
        syndrome=0x02,
        status=WCStatus.LOC_QP_OP_ERR,
        vendor_syndrome=vendor_syndrome,
        side="requester" if entry.is_send else "responder",
    )


def _ethernet_error(vendor_syndrome: int, syndrome: int) -> Cqe:
    return Cqe("mlx4", syndrome=syndrome, status=STATUS_OF_SYNDROME.get(syndrome), vendor_syndrome=vendor_syndrome)


class Mlx4Family(Family):
    name = "mlx4"
    cqe_size = CQE.size
    wider_cq_slots = {stride: cqe_offset(stride) for stride in (64, 128)}  # noqa: RUF012
    segments = declared_in(segments)
    #: Sources: rdma-core, providers/mlx4/cq.c; Linux, hw/mlx4/cq.c, which adds the bytes, and mlx4/en_tx.c.
    phrases = (
        Phrase(
            "mlx4",
            r"qpn {qpn:x}, wqe index {index:x}, vendor syndrome...\b{vendor_syndrome:b}, opcode = {last_byte:b}\)",
            heads="cqe",
            bytes_optional=True,
            read=_operation_error,
        ),
        Phrase(
            "mlx4_en",
            "vendor syndrome: 0x{vendor_syndrome:x} syndrome: 0x{syndrome:x}",
            read=_ethernet_error,
        ),
    )
    error_marks = {ErrorCQE.syndrome.offset: STATUS_OF_SYNDROME, ErrorCQE.size - 1: _LAST_BYTES}  # noqa: RUF012
    stamps = STAMPS

    def read_cqe(self, data: bytes) -> Cqe:
        entry = ErrorCQE.unpack(data)
        cqe = Cqe(qpn=entry.qpn, wqe_counter=entry.wqe_index, side="requester" if entry.is_send else "responder")
        cqe.operation = "" if entry.is_send else "receive"
        if entry.opcode == CQEOpcode.ERROR:
            cqe.layout, cqe.syndrome, cqe.vendor_syndrome = ErrorCQE, entry.syndrome, entry.vendor_syndrome
            cqe.status = STATUS_OF_SYNDROME.get(entry.syndrome, WCStatus.GENERAL_ERR)
        elif entry.opcode == CQEOpcode.RESIZE:
            return Cqe(layout=CQE)
        else:
            cqe.layout, cqe.status, cqe.extra = CQE, WCStatus.SUCCESS, {"byte_count": CQE.unpack(data).byte_count}
            if entry.is_send:
                cqe.wqe_opcode, cqe.operation = entry.opcode, Control.opcode.show(entry.opcode)
        return cqe

    def read_send(self, wqe: Wqe) -> None:
        is_special = wqe.qp_type in SPECIAL_QP_TYPES
        opening = wqe.take(MLX) if is_special else wqe.take(Control)
        wqe.operation, wqe.opcode = Control.opcode.show(opening.opcode), OPCODE_OF_WIRE.get(opening.opcode)
        wqe.size, wqe.header = opening.units * UNIT, {"opcode": opening.opcode, "ds": opening.units}
        wqe.note_flags(fence=opening.fence, signaled=opening.completion == CQ_UPDATE)
        if isinstance(opening, MLX):
            wqe.take_payload(wqe.size - UNIT)
            wqe.take_bytes("ICRC", UNIT)
            return
        wqe.note_flags(solicited=opening.solicited)
        wqe.header["imm"] = wqe.op.imm = opening.imm
        if wqe.qp_type is QPType.UD:
            datagram = wqe.take(Datagram)
            wqe.header |= {"remote_qpn": datagram.remote_qpn, "remote_qkey": datagram.qkey}
        _take_body(wqe, opening.opcode)

    def read_receive(self, wqe: Wqe) -> None:
        if wqe.queue == "srq":
            wqe.take(SRQNext)
        wqe.take_scatter_list()

    def occupancy(self, queue: WorkQueue) -> Occupancy:
        by_request = super().occupancy(queue)
        if not isinstance(queue, ShrinkingRing):
            return by_request
        requests = [(queue.starts[index] & queue.mask, wr_id) for index, wr_id in by_request.requests]
        return Occupancy(requests, queue.next_block & queue.mask)

    def owner(self, start: bytes) -> int:
        return Control.unpack(start).owner

    def unpolled(self, cq: CompletionQueue) -> range:
        assert isinstance(cq, CompletionRing)
        return waiting(cq.ring, cq.consumer, lambda slot, lap: CQE.unpack(slot, cqe_offset(len(slot))).owner == lap)


def _take_body(wqe: Wqe, wire_opcode: int) -> None:
    if wire_opcode == WireOpcode.NOP:
        if wqe.at < wqe.size:
            wqe.take(InlineHeader)  # it claims the rest, which is never written
    elif wqe.opcode is None:
        wqe.take_rest()
    elif wqe.opcode is Opcode.BIND_MW:
        wqe.take(Bind)
    elif wqe.opcode is Opcode.LOCAL_INV:
        wqe.op.imm = wqe.take(LocalInvalidate).key
    else:
        wqe.take_target(QPType.RC if wqe.qp_type is QPType.UC else None)  # drivers write both alike
        wqe.take_payload()


FAMILY = Mlx4Family()
