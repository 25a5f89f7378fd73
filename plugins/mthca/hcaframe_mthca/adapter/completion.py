"""Writing completions."""

from abc import abstractmethod
from typing import Any

from hcaframe.toolkit import (
    DATAGRAM_QP_TYPES,
    CompletionWriter,
    CQContext,
    CQLayout,
    Opcode,
    Operation,
    QPContext,
    QPType,
    WCStatus,
    WQContext,
    checks,
    invalid,
    syndrome_of,
)
from hcaframe_mthca import rules
from hcaframe_mthca.segments import (
    ARM_RECORD,
    CQE,
    ArbelCQCommand,
    ArmRecord,
    ErrorCQE,
    ErrorOpcode,
    PacketOpcode,
    Record,
    locate,
)

_SIZE = CQE.size
_OWNER_BYTE, _HARDWARE = locate(CQE, "owner")
#: The most entries whose owner bits are checked in one go.
_LOOK_AHEAD = 256
#: The bits of a BTH opcode that name the transport.
_TRANSPORTS = {QPType.RC: 0x00, QPType.UC: 0x20, QPType.UD: 0x60}
#: The opcode of a message's only packet, and of its last. A peer's SEND_WITH_INV never gets this far.
_PACKETS = {
    Opcode.SEND: (PacketOpcode.SEND_ONLY, PacketOpcode.SEND_LAST),
    Opcode.SEND_WITH_IMM: (PacketOpcode.SEND_ONLY_WITH_IMM, PacketOpcode.SEND_LAST_WITH_IMM),
    Opcode.RDMA_WRITE_WITH_IMM: (PacketOpcode.RDMA_WRITE_ONLY_WITH_IMM, PacketOpcode.RDMA_WRITE_LAST_WITH_IMM),
}
#: By transport, opcode and whether there are several packets: the BTH opcode, and whether it has an immediate.
_LAST_PACKETS = {
    (qp_type, opcode, is_long): (bits | packets[is_long], opcode is not Opcode.SEND)
    for qp_type, bits in _TRANSPORTS.items()
    for opcode, packets in _PACKETS.items()
    for is_long in (False, True)
}
_pack_sent = CQE.packer("qpn", "byte_count", "wqe_address", "opcode", "is_send", checked=False)
_pack_received = CQE.packer("qpn", "imm", "byte_count", "wqe_address", "opcode", checked=False)
_pack_datagram = CQE.packer(
    "qpn", "imm", "byte_count", "wqe_address", "opcode", "source_qpn", "sl", "has_grh", "path_bits", "slid"
)
_pack_error = ErrorCQE.packer("qpn", "syndrome", "doorbell_count", "wqe_address", "opcode")
_read_counter = Record.reader("counter")


class OwnedEntryWriter(CompletionWriter):
    """An entry passes to software when its last byte is cleared."""

    def __init__(self, cq: CQContext) -> None:
        super().__init__(cq)
        self.produced = 0
        self._has_warned = False
        self._check_owners(self.slots)

    @abstractmethod
    def unpolled(self) -> int: ...

    def room(self) -> int:
        if (unpolled := self.unpolled()) >= self.slots:
            raise checks.CQ_CONSUMER.broken(consumer=f"is not within the last {self.slots} of {self.produced} entries")
        return self._check_owners(self.slots - 1 - unpolled)

    def _check_owners(self, free: int) -> int:
        """Check some of the `free` entries that come next, and say how many."""
        first = self.produced % self.slots
        count = min(free, self.slots - first, _LOOK_AHEAD)
        owners = bytes(self.ring[first * _SIZE : (first + count) * _SIZE][_OWNER_BYTE::_SIZE])
        if count and min(owners) < _HARDWARE and not self._has_warned:
            self._has_warned = True
            entry = first + owners.index(min(owners))
            self.cq.report(rules.CQE_OWNER.broken(entry=f"{entry} is free, and looks valid"))
        return count

    def put(self, entry: bytes) -> None:
        at = self.produced % self.slots * _SIZE
        self.ring[at : at + _SIZE] = entry
        self.produced += 1

    def sent(self, qp: QPContext, op: Operation) -> None:
        self.put(_pack_sent(qp.number, op.length, op.token[0], op.token[1], 1))

    def received(self, qp: Any, token: Any, op: Operation, length: int) -> None:
        if qp.qp_type in DATAGRAM_QP_TYPES:
            route = op.route
            packet, has_imm = _LAST_PACKETS[QPType.UD, op.opcode, False]
            imm = op.imm if has_imm else route.pkey_index << 16
            arrival = (route.source_qpn, route.sl, route.is_global, route.dlid_path_bits, route.slid)
            self.put(_pack_datagram(qp.number, imm, length, token[0], packet, *arrival))
        else:
            packet, has_imm = _LAST_PACKETS[qp.qp_type, op.opcode, length > qp.attr.path_mtu.bytes]
            self.put(_pack_received(qp.number, op.imm * has_imm, length, token[0], packet))

    def put_error(self, qpn: int, status: WCStatus, opcode: ErrorOpcode, address: int, covered: int = 0) -> None:
        self.put(_pack_error(qpn, syndrome_of(status), covered, address, opcode))


class TavorWriter(OwnedEntryWriter):
    def __init__(self, cq: CQContext) -> None:
        super().__init__(cq)
        self.consumed = 0

    def consume(self, count: int) -> None:
        if self.consumed + count > self.produced:
            raise checks.CQ_CONSUMER.broken(doorbell=f"hands back {count} entries, and {self.unpolled()} were unpolled")
        self.consumed += count

    def unpolled(self) -> int:
        return self.produced - self.consumed

    def send_failed(self, qp: QPContext, op: Operation, status: WCStatus) -> None:
        address, _, _, size, batch = op.token
        sender: Any = qp.sender
        if (covered := sender.errors.cover(batch)) is not None:
            self.put_error(qp.number, status, ErrorOpcode.SEND_ERROR, address | size, covered)

    def receive_failed(self, qp: QPContext | WQContext, token: Any, status: WCStatus) -> None:
        address, size, batch = token
        receiver: Any = qp.receiver
        if (covered := 0 if receiver.is_shared else receiver.errors.cover(batch)) is not None:
            self.put_error(qp.number, status, ErrorOpcode.RECEIVE_ERROR, address | size, covered)


class ArbelWriter(OwnedEntryWriter):
    def __init__(self, cq: CQContext) -> None:
        super().__init__(cq)
        self._events = 0
        self._arm_record = cq.context.memory.window(cq.layout.extra[ARM_RECORD], ArmRecord.size)

    def unpolled(self) -> int:
        consumed: int = _read_counter(self.record[0:4])[0]
        return self.produced - consumed & 0xFFFFFFFF

    def send_failed(self, qp: QPContext, op: Operation, status: WCStatus) -> None:
        self.put_error(qp.number, status, ErrorOpcode.SEND_ERROR, op.token[0])

    def receive_failed(self, qp: QPContext | WQContext, token: Any, status: WCStatus) -> None:
        self.put_error(qp.number, status, ErrorOpcode.RECEIVE_ERROR, token[0])

    def take_arm_request(self) -> bool | None:
        request = ArmRecord.unpack(self._arm_record[0 : ArmRecord.size])
        is_new = request.command and request.sequence == (1 + self._events) % 4
        if is_new and request.counter != self.produced & 0xFFFFFFFF:
            return request.command == ArbelCQCommand.ARM_SOLICITED
        return None

    def notified(self) -> None:
        self._events += 1

    def resize(self, layout: CQLayout) -> None:
        """The count carries on in the new ring, and the driver copies what is unpolled."""
        if (unpolled := self.unpolled()) > layout.cqe:
            raise invalid(f"the CQ has {unpolled} unpolled entries, which do not fit in {layout.cqe}")
        self.ring, self.slots = layout.ring.open(self.cq.context.memory), layout.ring.slots
