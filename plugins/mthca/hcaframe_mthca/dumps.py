"""What the decoder and the pictures need to know of mthca: what its drivers print, and how its entries read."""

from hcaframe.inspect.family import Cqe, Family, Occupancy, Part, Phrase, Wqe, declared_in, linked_occupancy, waiting
from hcaframe.toolkit import (
    SPECIAL_QP_TYPES,
    WITH_IMMEDIATE,
    CompletionQueue,
    FieldError,
    QPType,
    Ring,
    WCStatus,
    WorkQueue,
)
from hcaframe_mthca import segments
from hcaframe_mthca.driver.completion import OwnedEntries
from hcaframe_mthca.driver.receive import SharedQueue
from hcaframe_mthca.segments import (
    CONTROL,
    CQE,
    OPCODES,
    STATUS_OF_SYNDROME,
    UNIT,
    WIRE_OPCODES,
    AddressVector,
    ArbelDatagram,
    Control,
    ErrorCQE,
    ErrorOpcode,
    FreeLink,
    Link,
    MlxControl,
    Owner,
    TavorDatagram,
)

_ERRORS = frozenset(map(int, ErrorOpcode))


def _operation_error(qpn: int, wqe_address: int) -> Cqe:
    return Cqe("mthca", qpn=qpn, syndrome=0x02, status=WCStatus.LOC_QP_OP_ERR, extra={"wqe_address": wqe_address})


class MthcaFamily(Family):
    name = "mthca"
    cqe_size = CQE.size
    segments = declared_in(segments)
    #: Sources: rdma-core, providers/mthca/cq.c; Linux v2.6.25, mthca_cq.c.
    phrases = (
        Phrase(
            "mthca", r"qpn {qpn:x}, wqe @ {wqe_address:x}, cqn \w+, index -?\d+\)", heads="cqe", read=_operation_error
        ),
    )
    error_marks = {  # noqa: RUF012
        ErrorCQE.qpn.offset: {0},
        ErrorCQE.syndrome.offset: STATUS_OF_SYNDROME,
        ErrorCQE.opcode.offset: _ERRORS,
        ErrorCQE.size - 1: {0x00, 0x80},
    }

    def read_cqe(self, data: bytes) -> Cqe:
        entry = CQE.unpack(data)
        cqe = Cqe(qpn=entry.qpn, extra={"wqe_address": entry.wqe_address})
        is_send = entry.is_send
        if entry.opcode in _ERRORS:
            error = ErrorCQE.unpack(data)
            cqe.layout, cqe.syndrome, cqe.vendor_syndrome = ErrorCQE, error.syndrome, error.vendor_syndrome
            cqe.status = STATUS_OF_SYNDROME.get(error.syndrome, WCStatus.GENERAL_ERR)
            is_send = error.opcode == ErrorOpcode.SEND_ERROR
        else:
            cqe.layout, cqe.status, cqe.extra = CQE, WCStatus.SUCCESS, {**cqe.extra, "byte_count": entry.byte_count}
            if is_send:
                cqe.wqe_opcode, cqe.operation = entry.opcode, Link.next_opcode.show(entry.opcode)
        cqe.side = "requester" if is_send else "responder"
        cqe.operation = cqe.operation if is_send else "receive"
        return cqe

    def read_slot(self, ring: Ring, slot: int, wqe: Wqe) -> None:
        """The link in the slot before holds this WQE's opcode, fence and size."""
        before = (slot - 1) % ring.slots * ring.stride
        link = Link.unpack(ring.view[before : before + Link.size])
        if wqe.queue != "srq":
            if not link.next_size:
                raise FieldError("the link that described it is gone")
            wqe.size = link.next_size * UNIT
            if wqe.queue == "send":
                wqe.opcode = OPCODES.get(link.next_opcode)
                wqe.note_flags(fence=link.next_fence)
        super().read_slot(ring, slot, wqe)

    def read_send(self, wqe: Wqe) -> None:
        if wqe.opcode is None or wqe.opcode not in WIRE_OPCODES:
            raise FieldError("an mthca WQE does not hold its own opcode: the link before it or the doorbell does")
        wqe.take(Link)
        wqe.operation, wqe.header = wqe.opcode.name, {"opcode": WIRE_OPCODES[wqe.opcode], "ds": wqe.size // UNIT}
        if wqe.qp_type in SPECIAL_QP_TYPES:
            wqe.note_flags(signaled=wqe.take(MlxControl).completion)
            wqe.take_payload(wqe.size - UNIT)
            wqe.take_bytes("ICRC", UNIT)
            return
        control = wqe.take(Control)
        wqe.note_flags(signaled=control.completion, solicited=control.solicited)
        if wqe.opcode in WITH_IMMEDIATE:
            wqe.header["imm"] = wqe.op.imm = control.imm
        if wqe.qp_type is QPType.UD:
            _take_datagram(wqe)
        wqe.take_target()
        wqe.take_payload()

    def read_receive(self, wqe: Wqe) -> None:
        wqe.take(Link)
        wqe.take(FreeLink if wqe.queue == "srq" else Control)
        wqe.take_scatter_list()

    def occupancy(self, queue: WorkQueue) -> Occupancy:
        if isinstance(queue, SharedQueue):
            return linked_occupancy(queue, queue.first_free, lambda slot: FreeLink.unpack(slot, CONTROL).next_free)
        return super().occupancy(queue)

    def unpolled(self, cq: CompletionQueue) -> range:
        assert isinstance(cq, OwnedEntries)
        return waiting(cq.ring, cq.consumed, lambda slot, _: CQE.unpack(slot).owner == Owner.SOFTWARE)


def _take_datagram(wqe: Wqe) -> None:
    datagram = wqe.take(TavorDatagram) if wqe.variant == "tavor" else wqe.take(ArbelDatagram)
    wqe.header |= {"remote_qpn": datagram.dest_qpn, "remote_qkey": datagram.qkey}
    if isinstance(datagram, ArbelDatagram):
        wqe.parts.append(Part(AddressVector.__name__, wqe.parts[-1].offset, datagram.av, AddressVector))


FAMILY = MthcaFamily()
