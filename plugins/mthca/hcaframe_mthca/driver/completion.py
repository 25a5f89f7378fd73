"""Polling. Each entry names its WQE by address, and goes back to the adapter by its owner byte."""

from abc import abstractmethod

from hcaframe.toolkit import WC, CompletionQueue, Driver, Ring, WCFlags, WCOpcode, WCStatus, WorkQueue, invalid
from hcaframe_mthca.driver.rings import InOrder, write_counter
from hcaframe_mthca.segments import (
    ADDRESS_SHIFT,
    CONTROL,
    CQ_DOORBELL,
    CQE,
    HARDWARE_OWNED,
    STATUS_OF_SYNDROME,
    SYNDROME_OF_STATUS,
    ArbelCQCommand,
    ArbelCQDoorbell,
    ArmRecord,
    ErrorCQE,
    ErrorOpcode,
    Link,
    PacketOpcode,
    RecordKind,
    TavorCQCommand,
    TavorCQDoorbell,
    WireOpcode,
)

_SIZE = CQE.size
_SUCCESS = WCStatus.SUCCESS
_SEND_ERROR, _RECEIVE_ERROR = ErrorOpcode.SEND_ERROR.value, ErrorOpcode.RECEIVE_ERROR.value
_CONSUME = TavorCQCommand.CONSUME.value
_NO_FLAGS = WCFlags(0)
#: For each send opcode: the completion's opcode and flags, and whether it has a length.
_PLAIN_SEND = (WCOpcode.SEND, _NO_FLAGS, False)
_SENT: dict[int, tuple[WCOpcode, WCFlags, bool]] = {
    WireOpcode.RDMA_WRITE: (WCOpcode.RDMA_WRITE, _NO_FLAGS, False),
    WireOpcode.RDMA_WRITE_WITH_IMM: (WCOpcode.RDMA_WRITE, WCFlags.WITH_IMM, False),
    WireOpcode.SEND_WITH_IMM: (WCOpcode.SEND, WCFlags.WITH_IMM, False),
    WireOpcode.RDMA_READ: (WCOpcode.RDMA_READ, _NO_FLAGS, True),
    WireOpcode.ATOMIC_CMP_AND_SWP: (WCOpcode.COMP_SWAP, _NO_FLAGS, True),
    WireOpcode.ATOMIC_FETCH_AND_ADD: (WCOpcode.FETCH_ADD, _NO_FLAGS, True),
    WireOpcode.BIND_MW: (WCOpcode.BIND_MW, _NO_FLAGS, False),
}
#: For each last packet: the completion's opcode, its flags without and with a GRH, and whether it has an immediate.
_PLAIN_RECEIVE = (WCOpcode.RECV, (_NO_FLAGS, WCFlags.GRH), False)
_WITH_IMM = (WCFlags.WITH_IMM, WCFlags.WITH_IMM | WCFlags.GRH)
_RECEIVED: dict[int, tuple[WCOpcode, tuple[WCFlags, WCFlags], bool]] = {
    PacketOpcode.SEND_LAST_WITH_IMM: (WCOpcode.RECV, _WITH_IMM, True),
    PacketOpcode.SEND_ONLY_WITH_IMM: (WCOpcode.RECV, _WITH_IMM, True),
    PacketOpcode.RDMA_WRITE_LAST_WITH_IMM: (WCOpcode.RECV_RDMA_WITH_IMM, _WITH_IMM, True),
    PacketOpcode.RDMA_WRITE_ONLY_WITH_IMM: (WCOpcode.RECV_RDMA_WITH_IMM, _WITH_IMM, True),
}
_read_common = CQE.reader("qpn", "byte_count", "wqe_address", "opcode", "is_send")
_read_arrival = CQE.reader("source_qpn", "sl", "has_grh", "path_bits", "slid", "imm")
_write_flush = ErrorCQE.writer("syndrome", "doorbell_count", "wqe_address")
_pack_tavor_doorbell = TavorCQDoorbell.packer()


class OwnedEntries(CompletionQueue):
    def __init__(self, driver: Driver, number: int, ring: Ring) -> None:
        super().__init__(ring, ring.slots - 1)
        self.host = driver.host
        self.qps = driver.qps
        self.number = number
        self.consumed = 0
        ring.fill(CQE.pack()[:-1] + HARDWARE_OWNED)

    def poll(self, limit: int) -> list[WC]:
        view, mask, hardware = self.ring.view, self.ring.slots - 1, HARDWARE_OWNED[0]
        found: list[WC] = []
        consumed = self.consumed
        try:
            while len(found) < limit:
                at = (consumed & mask) * _SIZE
                if view[at + _SIZE - 1] & hardware:
                    break
                try:
                    is_spent = self._read(view, at, found)
                except LookupError:
                    if found:
                        break
                    view[at + _SIZE - 1] = hardware
                    consumed += 1
                    raise invalid(f"a CQE names no request of this device: {CQE.unpack(view, at)}") from None
                if is_spent:
                    view[at + _SIZE - 1] = hardware
                    consumed += 1
        finally:
            if count := consumed - self.consumed:
                self.consumed = consumed
                self.hand_back(count)
        return found

    def _read(self, view: memoryview, at: int, found: list[WC]) -> bool:
        """Add the completion at `at` to `found`, and say whether its entry has no more to give."""
        qpn, length, address, opcode, is_send = _read_common(view, at)
        qp = self.qps[qpn]
        if opcode >= _RECEIVE_ERROR:
            queue = qp.sq if opcode == _SEND_ERROR else qp.srq or qp.rq
            error = ErrorCQE.unpack(view, at)
            status = STATUS_OF_SYNDROME.get(error.syndrome, WCStatus.GENERAL_ERR)
            kind = WCOpcode.SEND if opcode == _SEND_ERROR else WCOpcode.RECV
            found.append(WC(queue.retire(address), status, kind, 0, qp.qp_num, vendor_err=error.vendor_syndrome))
            return not self.pass_error_on(queue, error, at)
        if is_send:
            kind, flags, has_length = _SENT.get(opcode, _PLAIN_SEND)
            found.append(WC(qp.sq.retire(address), _SUCCESS, kind, length if has_length else 0, qp.qp_num, flags))
            return True
        source, sl, has_grh, path_bits, slid, imm = _read_arrival(view, at)
        kind, choice, has_imm = _RECEIVED.get(opcode & 0x1F, _PLAIN_RECEIVE)
        wr_id = (qp.srq or qp.rq).retire(address)
        flags, pkey_index, imm = choice[has_grh], imm >> 16, imm if has_imm else 0
        found.append(WC(wr_id, _SUCCESS, kind, length, qp.qp_num, flags, imm, source, slid, sl, path_bits, pkey_index))
        return True

    def pass_error_on(self, queue: WorkQueue, error: ErrorCQE, at: int) -> bool:
        """If the error entry at `at` covers another request, turn it into that one's flush and return True."""
        return False

    @abstractmethod
    def hand_back(self, count: int) -> None:
        """Tell the adapter that `count` more entries are free. `consumed` already counts them."""


class TavorCompletionQueue(OwnedEntries):
    def pass_error_on(self, queue: WorkQueue, error: ErrorCQE, at: int) -> bool:
        # Stopping at the head as well keeps a circle of links from yielding flushes for ever.
        if not isinstance(queue, InOrder) or queue.tail >= queue.head:
            return False
        start = (queue.tail - 1) % queue.ring.slots * queue.ring.stride
        link = Link.unpack(queue.ring.view[start : start + CONTROL])
        if not link.next_size or link.dbd > error.doorbell_count:
            return False
        following = link.next_address << ADDRESS_SHIFT | link.next_size
        flushed = SYNDROME_OF_STATUS[WCStatus.WR_FLUSH_ERR]
        _write_flush(self.ring.view, at, flushed, error.doorbell_count - link.dbd, following)
        return True

    def hand_back(self, count: int) -> None:
        self.host.doorbell(CQ_DOORBELL, _pack_tavor_doorbell(_CONSUME, self.number, count - 1))

    def arm(self, solicited_only: bool) -> None:
        command = TavorCQCommand.ARM_SOLICITED if solicited_only else TavorCQCommand.ARM
        # All ones stands for the consumer index that the adapter already has.
        self.host.doorbell(CQ_DOORBELL, _pack_tavor_doorbell(command, self.number, 0xFFFFFFFF))


class ArbelCompletionQueue(OwnedEntries):
    def __init__(self, driver: Driver, number: int, ring: Ring, arm_record: memoryview) -> None:
        super().__init__(driver, number, ring)
        self._arm_record = arm_record
        self._events = 0

    def hand_back(self, count: int) -> None:
        write_counter(self.ring.record, 0, self.consumed & 0xFFFFFFFF)

    def event_taken(self) -> None:
        self._events += 1

    def arm(self, solicited_only: bool) -> None:
        command = ArbelCQCommand.ARM_SOLICITED if solicited_only else ArbelCQCommand.ARM
        request = {"command": command, "sequence": (1 + self._events) % 4}
        consumed = self.consumed & 0xFFFFFFFF
        self._arm_record[:] = ArmRecord.pack(counter=consumed, number=self.number, kind=RecordKind.CQ_ARM, **request)
        self.host.doorbell(CQ_DOORBELL, ArbelCQDoorbell.pack(cqn=self.number, consumed=consumed, **request))
