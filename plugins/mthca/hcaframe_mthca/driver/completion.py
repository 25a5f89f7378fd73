"""Polling. Each entry names its WQE by address, and goes back to the adapter by its owner byte."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

from hcaframe.toolkit import (
    NO_WC_FLAGS,
    WC,
    Block,
    CompletionQueue,
    Driver,
    Ring,
    WCFlags,
    WCOpcode,
    WCStatus,
    WorkQueue,
    syndrome_of,
)
from hcaframe_mthca.driver.rings import InOrder, write_counter
from hcaframe_mthca.segments import (
    ADDRESS_SHIFT,
    ARM_RECORD,
    CONTROL,
    CQ_DOORBELL,
    CQE,
    STATUS_OF_SYNDROME,
    ArbelCQCommand,
    ArbelCQDoorbell,
    ArmRecord,
    ErrorCQE,
    ErrorOpcode,
    Link,
    Owner,
    PacketOpcode,
    RecordKind,
    TavorCQCommand,
    TavorCQDoorbell,
    WireOpcode,
    locate,
    recurring,
)

_SIZE = CQE.size
_OWNER_BYTE, _HARDWARE = locate(CQE, "owner")
_SIDE_BYTE, _IS_SEND = locate(CQE, "is_send")
_ARRIVAL_END = CQE.byte_count.offset
_SUCCESS = WCStatus.SUCCESS
_RECEIVE_ERROR = ErrorOpcode.RECEIVE_ERROR.value
_FLUSHED = syndrome_of(WCStatus.WR_FLUSH_ERR)
_CONSUME = TavorCQCommand.CONSUME.value
#: For each send opcode: the completion's opcode and flags, and whether it has a length.
_PLAIN_SEND = (WCOpcode.SEND, NO_WC_FLAGS, False)
_SENT: dict[int, tuple[WCOpcode, WCFlags, bool]] = {
    WireOpcode.RDMA_WRITE: (WCOpcode.RDMA_WRITE, NO_WC_FLAGS, False),
    WireOpcode.RDMA_WRITE_WITH_IMM: (WCOpcode.RDMA_WRITE, WCFlags.WITH_IMM, False),
    WireOpcode.SEND_WITH_IMM: (WCOpcode.SEND, WCFlags.WITH_IMM, False),
    WireOpcode.RDMA_READ: (WCOpcode.RDMA_READ, NO_WC_FLAGS, True),
    WireOpcode.ATOMIC_CMP_AND_SWP: (WCOpcode.COMP_SWAP, NO_WC_FLAGS, True),
    WireOpcode.ATOMIC_FETCH_AND_ADD: (WCOpcode.FETCH_ADD, NO_WC_FLAGS, True),
    WireOpcode.BIND_MW: (WCOpcode.BIND_MW, NO_WC_FLAGS, False),
}
#: The completion's opcode for each last packet that has an immediate.
_RECEIVED_WITH_IMM: dict[int, WCOpcode] = {
    PacketOpcode.SEND_LAST_WITH_IMM: WCOpcode.RECV,
    PacketOpcode.SEND_ONLY_WITH_IMM: WCOpcode.RECV,
    PacketOpcode.RDMA_WRITE_LAST_WITH_IMM: WCOpcode.RECV_RDMA_WITH_IMM,
    PacketOpcode.RDMA_WRITE_ONLY_WITH_IMM: WCOpcode.RECV_RDMA_WITH_IMM,
}
#: A receive's flags, by whether it has an immediate and whether it has a GRH.
_RECEIVE_FLAGS = [[imm, imm | WCFlags.GRH] for imm in (NO_WC_FLAGS, WCFlags.WITH_IMM)]
_read_common = CQE.reader("qpn", "byte_count", "wqe_address", "opcode")
_read_arrival = CQE.reader("source_qpn", "sl", "has_grh", "path_bits", "slid", "imm")
_write_flush = ErrorCQE.writer("syndrome", "doorbell_count", "wqe_address")
_pack_tavor_doorbell = recurring(TavorCQDoorbell.packer())


@recurring
def _arrival(packet: int, start: bytes) -> tuple[WCOpcode, tuple[Any, ...]]:
    """A receive's opcode, and its fields from `wc_flags` on. The start of its CQE seldom differs from the last."""
    source_qpn, sl, has_grh, path_bits, slid, imm = _read_arrival(start)
    kind = _RECEIVED_WITH_IMM.get(packet & 0x1F)
    flags = _RECEIVE_FLAGS[kind is not None][has_grh]
    return kind or WCOpcode.RECV, (flags, imm if kind else 0, source_qpn, slid, sl, path_bits, imm >> 16)


class OwnedEntries(CompletionQueue):
    def __init__(self, driver: Driver, number: int, ring: Ring, extra: Mapping[str, int] | None = None) -> None:
        super().__init__(ring, ring.slots - 1, extra)
        self.host = driver.host
        self.qps = driver.qps
        self.number = number
        self.consumed = 0
        ring.fill(CQE.pack(owner=Owner.HARDWARE))

    def poll(self, limit: int) -> list[WC]:
        view, slots, qps = self.ring.view, self.ring.slots, self.qps
        found: list[WC] = []
        consumed = self.consumed
        try:
            for _ in range(limit):
                at = consumed % slots * _SIZE
                if view[at + _OWNER_BYTE] & _HARDWARE:
                    break
                qpn, length, address, opcode = _read_common(view, at)
                qp = qps[qpn]
                if opcode >= _RECEIVE_ERROR:
                    if self._add_failure(qp, at, found):
                        continue
                elif view[at + _SIDE_BYTE] & _IS_SEND:
                    kind, flags, has_length = _SENT.get(opcode, _PLAIN_SEND)
                    found.append(WC(qp.sq.retire(address), _SUCCESS, kind, length * has_length, qp.qp_num, flags))
                else:
                    kind, arrival = _arrival(opcode, bytes(view[at : at + _ARRIVAL_END]))
                    found.append(WC((qp.srq or qp.rq).retire(address), _SUCCESS, kind, length, qp.qp_num, *arrival))
                view[at + _OWNER_BYTE] = _HARDWARE
                consumed += 1
        except LookupError:
            entry = CQE.unpack(view, at)
            view[at + _OWNER_BYTE] = _HARDWARE
            consumed += 1
            raise self.stray(entry, found) from None
        finally:
            if count := consumed - self.consumed:
                self.consumed = consumed
                self.hand_back(count)
        return found

    def _add_failure(self, qp: Any, at: int, found: list[WC]) -> bool:
        """Add the failed completion at `at` to `found`, and say whether its entry has another to give."""
        error = ErrorCQE.unpack(self.ring.view, at)
        is_send = error.opcode == ErrorOpcode.SEND_ERROR
        queue = qp.sq if is_send else qp.srq or qp.rq
        # Sinai 1.0.800 and Arbel 5.1.400 may give the last slot of a receive ring as address -1.
        address = -1 if error.wqe_address >> 31 and queue is qp.rq else error.wqe_address
        status = STATUS_OF_SYNDROME.get(error.syndrome, WCStatus.GENERAL_ERR)
        kind = WCOpcode.SEND if is_send else WCOpcode.RECV
        found.append(WC(queue.retire(address), status, kind, 0, qp.qp_num, vendor_err=error.vendor_syndrome))
        return self.pass_error_on(queue, error, at)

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
        _write_flush(self.ring.view, at, _FLUSHED, error.doorbell_count - link.dbd, following)
        return True

    def hand_back(self, count: int) -> None:
        self.host.doorbell(CQ_DOORBELL, _pack_tavor_doorbell(_CONSUME, self.number, count - 1))

    def arm(self, solicited_only: bool) -> None:
        command = TavorCQCommand.ARM_SOLICITED if solicited_only else TavorCQCommand.ARM
        # All ones stands for the consumer index that the adapter already has.
        self.host.doorbell(CQ_DOORBELL, _pack_tavor_doorbell(command, self.number, 0xFFFFFFFF))


class ArbelCompletionQueue(OwnedEntries):
    def __init__(self, driver: Driver, number: int, ring: Ring, arm_record: Block) -> None:
        super().__init__(driver, number, ring, {ARM_RECORD: arm_record.addr})
        self._arm_record = arm_record.view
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
