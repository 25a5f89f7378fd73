"""Reads CQEs. Source: rdma-core, providers/mlx5/cq.c."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from hcaframe.toolkit import (
    STATUS_OF_SYNDROME,
    WC,
    Atomic,
    Block,
    CompletionQueue,
    CountedQueue,
    Entry,
    RemoteAddress,
    Ring,
    VerbsError,
    WCFlags,
    WCOpcode,
    WCStatus,
    read_scatter_list,
)
from hcaframe_mlx5.driver.send import Mlx5SendQueue
from hcaframe_mlx5.segments import (
    ARM_REQUEST,
    BLOCK,
    CQ_DOORBELL,
    CQE,
    UNIT,
    ArmRequest,
    Control,
    Counter,
    CqDoorbell,
    CQEFormat,
    CQEOpcode,
    CQETail,
    ErrorCQE,
    WireOpcode,
)

if TYPE_CHECKING:
    from hcaframe_mlx5.driver import Mlx5Driver

#: How to read a CQE: the method, and the CQE's opcode and format.
_Kind: TypeAlias = tuple[Callable[["Mlx5CompletionQueue", int, int, int], WC], int, int]

_pack_counter = Counter.packer(checked=False)
_read_sent = CQE.reader("user_index", "byte_count", "timestamp", "wqe_opcode", "qpn", "wqe_counter")
_read_received = CQE.reader(
    "path_bits", "slid", "grh", "sl", "src_qp", "user_index", "imm", "byte_count", "timestamp", "qpn", "wqe_counter"
)

_SUCCESS, _NO_FLAGS = WCStatus.SUCCESS, WCFlags(0)
_SENT = {
    WireOpcode.SEND: (WCOpcode.SEND, _NO_FLAGS),
    WireOpcode.SEND_INVAL: (WCOpcode.SEND, _NO_FLAGS),
    WireOpcode.SEND_IMM: (WCOpcode.SEND, WCFlags.WITH_IMM),
    WireOpcode.RDMA_WRITE: (WCOpcode.RDMA_WRITE, _NO_FLAGS),
    WireOpcode.RDMA_WRITE_IMM: (WCOpcode.RDMA_WRITE, WCFlags.WITH_IMM),
    WireOpcode.RDMA_READ: (WCOpcode.RDMA_READ, _NO_FLAGS),
    WireOpcode.ATOMIC_CS: (WCOpcode.COMP_SWAP, _NO_FLAGS),
    WireOpcode.ATOMIC_FA: (WCOpcode.FETCH_ADD, _NO_FLAGS),
}
#: Their completions have this length, whatever the CQE holds.
_ATOMICS, _ATOMIC_LENGTH = frozenset({WCOpcode.COMP_SWAP, WCOpcode.FETCH_ADD}), 8
#: The completion's opcode, and its flags by the CQE's `grh` field.
_RECEIVED = {
    code.value: (opcode, (flags, *[flags | WCFlags.GRH] * 3))
    for code, opcode, flags in [
        (CQEOpcode.RESP_SEND, WCOpcode.RECV, _NO_FLAGS),
        (CQEOpcode.RESP_SEND_IMM, WCOpcode.RECV, WCFlags.WITH_IMM),
        (CQEOpcode.RESP_SEND_INV, WCOpcode.RECV, WCFlags.WITH_INV),
        (CQEOpcode.RESP_WR_IMM, WCOpcode.RECV_RDMA_WITH_IMM, WCFlags.WITH_IMM),
    ]
}


class Mlx5CompletionQueue(CompletionQueue):
    """An entry is new when its opcode is valid and its owner bit matches the lap. Polling never writes to the ring."""

    def __init__(self, driver: Mlx5Driver, number: int, ring: Ring, records: Block) -> None:
        super().__init__(ring, ring.slots - 1)
        self._host, self._senders, self._receivers = driver.host, driver.senders, driver.receivers
        self._by_index = driver.host.options.cqe_version == 1
        self._view, self._stride, self._offset = ring.view, ring.stride, ring.stride - CQE.size
        self._mask, self._shift = ring.slots - 1, ring.slots.bit_length() - 1
        self._number = number
        self._records = records
        self.consumer = 0
        self._events_taken = 0
        ring.fill(CQETail.pack(opcode=CQEOpcode.INVALID).rjust(ring.stride, b"\0"))

    def poll(self, limit: int) -> list[WC]:
        wcs: list[WC] = []
        first = self.consumer
        for consumer in range(first, first + limit):
            at = (consumer & self._mask) * self._stride + self._offset
            if not (kind := _KINDS[consumer >> self._shift & 1][self._view[at + 63]]):
                break
            read, opcode, form = kind
            try:
                wcs.append(read(self, at, opcode, form))
            except LookupError:
                self._hand_back(consumer + 1)
                raise self.stray(CQE.unpack(self._view, at), wcs) from None
        if wcs:
            self._hand_back(first + len(wcs))
        return wcs

    def arm(self, solicited_only: bool) -> None:
        request = ArmRequest(
            sequence=self._events_taken % 4, solicited_only=bool(solicited_only), consumer=self.consumer & 0xFFFFFF
        )
        self._records.view[ARM_REQUEST : ARM_REQUEST + request.size] = bytes(request)
        self._host.doorbell(CQ_DOORBELL, CqDoorbell.pack(**vars(request), cqn=self._number))

    def event_taken(self) -> None:
        self._events_taken += 1

    def _hand_back(self, consumer: int) -> None:
        self.consumer = consumer
        self.ring.record[:] = _pack_counter(consumer & 0xFFFFFF)

    def read_sent(self, at: int, _: int, form: int) -> WC:
        user_index, length, timestamp, code, qpn, counter = _read_sent(self._view, at)
        sq = self._senders[user_index if self._by_index else qpn]
        block = counter & sq.mask
        sq.tail = sq.tails[block]
        opcode, flags = _SENT.get(code) or (sq.umr_kinds.get(block, WCOpcode.SEND), _NO_FLAGS)
        if opcode in _ATOMICS:
            length = _ATOMIC_LENGTH
        status = self._scatter(at, form, length, _response_list(sq, block)) if form else _SUCCESS
        return WC(sq.wr_ids[block], status, opcode, length, qpn, flags, 0, 0, 0, 0, 0, 0, 0, timestamp)

    def read_received(self, at: int, code: int, form: int) -> WC:
        path_bits, slid, grh, sl, src_qp, user_index, imm, length, timestamp, qpn, counter = _read_received(
            self._view, at
        )
        rq = self._receivers[user_index if self._by_index else qpn]
        slot = rq.retire(counter)
        opcode, flags = _RECEIVED[code]
        status = self._scatter(at, form, length, _receive_list(rq, slot)) if form else _SUCCESS
        wr_id, pkey_index = rq.wr_ids[slot], imm & 0xFFFF
        return WC(
            wr_id, status, opcode, length, qpn, flags[grh], imm, src_qp, slid, sl, path_bits, pkey_index, 0, timestamp
        )

    def read_failed(self, at: int, code: int, _: int) -> WC:
        cqe = ErrorCQE.unpack(self._view, at)
        name = cqe.user_index if self._by_index else cqe.qpn
        if code == CQEOpcode.REQ_ERR:
            sq = self._senders[name]
            block = cqe.wqe_counter & sq.mask
            sq.tail = sq.tails[block]
            wr_id, opcode = sq.wr_ids[block], WCOpcode.SEND
        elif code == CQEOpcode.RESP_ERR:
            rq = self._receivers[name]
            wr_id, opcode = rq.wr_ids[rq.retire(cqe.wqe_counter)], WCOpcode.RECV
        else:
            raise LookupError
        status = STATUS_OF_SYNDROME.get(cqe.syndrome, WCStatus.GENERAL_ERR)
        return WC(wr_id, status, opcode, 0, cqe.qpn, vendor_err=cqe.vendor_syndrome)

    def _scatter(self, at: int, form: int, length: int, entries: Sequence[Entry]) -> WCStatus:
        """Copy a message that came in the CQE at `at` to where its WQE asked for it."""
        if form == CQEFormat.DATA_64:
            at -= CQE.size
        data = self._view[at : at + length]
        try:
            for room, _, addr in entries:
                if piece := data[:room]:
                    self._host.memory.window(addr, len(piece))[:] = piece
                    data = data[room:]
        except VerbsError:  # The buffer has gone, or its region has an iova of its own. libmlx5 would crash.
            return WCStatus.LOC_PROT_ERR
        return WCStatus.LOC_LEN_ERR if data else _SUCCESS


def _kind(last_byte: int, lap: int) -> _Kind | None:
    cqe = CQETail.unpack(last_byte.to_bytes(CQE.size))
    if cqe.opcode == CQEOpcode.INVALID or cqe.owner != lap:
        return None
    if cqe.opcode == CQEOpcode.REQ:
        return Mlx5CompletionQueue.read_sent, cqe.opcode, cqe.format
    read = Mlx5CompletionQueue.read_received if cqe.opcode in _RECEIVED else Mlx5CompletionQueue.read_failed
    return read, cqe.opcode, cqe.format


#: A CQE's last byte alone says whether the rest may be read, and how. By the lap's parity, then by that byte:
_KINDS = [[_kind(last_byte, lap) for last_byte in range(256)] for lap in (0, 1)]


def _receive_list(rq: CountedQueue, slot: int) -> list[Entry]:
    at = slot * rq.ring.stride
    return read_scatter_list(rq.ring.view, at + rq.list_offset, at + rq.ring.stride)


def _response_list(sq: Mlx5SendQueue, block: int) -> list[Entry]:
    """The scatter list of the read or atomic that starts at `block`."""
    view, at = sq.ring.view, block * BLOCK
    control = Control.unpack(view, at)
    length = control.ds * UNIT
    wqe = bytes(view[at : at + length]) + view[:length]
    lead = RemoteAddress.size if control.opcode == WireOpcode.RDMA_READ else RemoteAddress.size + Atomic.size
    return read_scatter_list(wqe, Control.size + lead, length)
