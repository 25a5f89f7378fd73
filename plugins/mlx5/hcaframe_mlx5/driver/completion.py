"""Reads CQEs. Source: rdma-core, providers/mlx5/cq.c."""

from __future__ import annotations

import errno
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hcaframe.toolkit import (
    STATUS_OF_SYNDROME,
    WC,
    Atomic,
    Block,
    CompletionQueue,
    Entry,
    RemoteAddress,
    Ring,
    VerbsError,
    WCFlags,
    WCOpcode,
    WCStatus,
    read_scatter_list,
)
from hcaframe_mlx5.driver.receive import Mlx5ReceiveQueue
from hcaframe_mlx5.driver.send import Mlx5SendQueue
from hcaframe_mlx5.segments import (
    ARM_REQUEST,
    BLOCK,
    CQ_DOORBELL,
    UNIT,
    ArmRequest,
    Control,
    Counter,
    CqDoorbell,
    Cqe,
    CqeFormat,
    CqeOpcode,
    CqeTail,
    ErrorCqe,
    WireOpcode,
)

if TYPE_CHECKING:
    from hcaframe_mlx5.driver import Mlx5Driver

_pack_counter = Counter.packer()
_read_sent = Cqe.reader("user_index", "byte_count", "timestamp", "wqe_opcode", "qpn", "wqe_counter")
_read_received = Cqe.reader(
    "path_bits", "slid", "grh", "sl", "src_qp", "user_index", "imm", "byte_count", "timestamp", "qpn", "wqe_counter"
)
_read_last_byte = CqeTail.reader("opcode", "format", "owner")
#: A CQE's last byte says whether the rest may be read. Each value's (opcode, format, owner):
_LAST_BYTES = [_read_last_byte(value.to_bytes(Cqe.size)) for value in range(256)]

_SUCCESS, _NO_FLAGS = WCStatus.SUCCESS, WCFlags(0)
_REQ, _INVALID = int(CqeOpcode.REQ), int(CqeOpcode.INVALID)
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
#: The completion's opcode, and its flags by the CQE's `grh` field.
_RECEIVED = {
    code: (opcode, (flags, *[flags | WCFlags.GRH] * 3))
    for code, opcode, flags in [
        (CqeOpcode.RESP_SEND, WCOpcode.RECV, _NO_FLAGS),
        (CqeOpcode.RESP_SEND_IMM, WCOpcode.RECV, WCFlags.WITH_IMM),
        (CqeOpcode.RESP_SEND_INV, WCOpcode.RECV, WCFlags.WITH_INV),
        (CqeOpcode.RESP_WR_IMM, WCOpcode.RECV_RDMA_WITH_IMM, WCFlags.WITH_IMM),
    ]
}


class Mlx5CompletionQueue(CompletionQueue):
    """An entry is new when its opcode is valid and its owner bit matches the lap. Polling never writes to the ring."""

    def __init__(self, driver: Mlx5Driver, number: int, ring: Ring, records: Block) -> None:
        super().__init__(ring, ring.slots - 1)
        self._driver = driver
        self._by_index = driver.host.options.cqe_version == 1
        self._number = number
        self._records = records
        self.consumer = 0
        self._events_taken = 0
        ring.fill(CqeTail.pack(opcode=CqeOpcode.INVALID).rjust(ring.stride, b"\0"))

    def poll(self, limit: int) -> list[WC]:
        ring, consumer = self.ring, self.consumer
        view, slots, stride = ring.view, ring.slots, ring.stride
        stop = consumer + limit
        wcs: list[WC] = []
        try:
            while consumer < stop:
                at = consumer % slots * stride + stride - 64
                opcode, form, owner = _LAST_BYTES[view[at + 63]]
                if opcode == _INVALID or owner != consumer // slots & 1:
                    break
                consumer += 1
                if opcode == _REQ:
                    wcs.append(self._sent(view, at, form))
                elif opcode in _RECEIVED:
                    wcs.append(self._received(view, at, opcode, form))
                else:
                    wcs.append(self._failed(ErrorCqe.unpack(view, at)))
        except LookupError:
            if not wcs:
                raise VerbsError(errno.EIO, f"CQE {consumer - 1} matches no request: {Cqe.unpack(view, at)}") from None
            consumer -= 1  # The good ones go first, and the next poll meets this one.
        finally:
            if consumer != self.consumer:
                self.consumer = consumer
                ring.record[:] = _pack_counter(consumer & 0xFFFFFF)
        return wcs

    def arm(self, solicited_only: bool) -> None:
        request = ArmRequest(
            sequence=self._events_taken % 4, solicited_only=bool(solicited_only), consumer=self.consumer & 0xFFFFFF
        )
        self._records.view[ARM_REQUEST : ARM_REQUEST + request.size] = bytes(request)
        self._driver.host.doorbell(CQ_DOORBELL, CqDoorbell.pack(**vars(request), cqn=self._number))

    def event_taken(self) -> None:
        self._events_taken += 1

    def _sent(self, view: memoryview, at: int, form: int) -> WC:
        user_index, length, timestamp, code, qpn, counter = _read_sent(view, at)
        sq = self._driver.senders[user_index if self._by_index else qpn]
        block = counter % sq.ring.slots
        sq.tail = sq.tails[block]
        opcode, flags = _SENT.get(code) or (sq.umr_kinds.get(block, WCOpcode.SEND), _NO_FLAGS)
        status = self._scatter(at, form, length, _response_list(sq, block)) if form else _SUCCESS
        return WC(sq.wr_ids[block], status, opcode, length, qpn, flags, 0, 0, 0, 0, 0, 0, 0, timestamp)

    def _received(self, view: memoryview, at: int, code: CqeOpcode, form: int) -> WC:
        path_bits, slid, grh, sl, src_qp, user_index, imm, length, timestamp, qpn, counter = _read_received(view, at)
        rq = self._driver.receivers[user_index if self._by_index else qpn]
        slot = rq.retire(counter)
        opcode, flags = _RECEIVED[code]
        status = self._scatter(at, form, length, _receive_list(rq, slot)) if form else _SUCCESS
        wr_id, pkey_index = rq.wr_ids[slot], imm & 0xFFFF
        return WC(
            wr_id, status, opcode, length, qpn, flags[grh], imm, src_qp, slid, sl, path_bits, pkey_index, 0, timestamp
        )

    def _failed(self, cqe: ErrorCqe) -> WC:
        name = cqe.user_index if self._by_index else cqe.qpn
        if cqe.opcode == CqeOpcode.REQ_ERR:
            sq = self._driver.senders[name]
            block = cqe.wqe_counter % sq.ring.slots
            sq.tail = sq.tails[block]
            wr_id, opcode = sq.wr_ids[block], WCOpcode.SEND
        elif cqe.opcode == CqeOpcode.RESP_ERR:
            rq = self._driver.receivers[name]
            wr_id, opcode = rq.wr_ids[rq.retire(cqe.wqe_counter)], WCOpcode.RECV
        else:
            raise LookupError
        status = STATUS_OF_SYNDROME.get(cqe.syndrome, WCStatus.GENERAL_ERR)
        return WC(wr_id, status, opcode, 0, cqe.qpn, vendor_err=cqe.vendor_syndrome)

    def _scatter(self, at: int, form: int, length: int, entries: Sequence[Entry]) -> WCStatus:
        """Copy a message that came in the CQE at `at` to where its WQE asked for it."""
        if form == CqeFormat.DATA_64:
            at -= Cqe.size
        data = self.ring.view[at : at + length]
        for room, _, addr in entries:
            if piece := data[:room]:
                self._driver.host.memory.window(addr, len(piece))[:] = piece
                data = data[room:]
        return WCStatus.LOC_LEN_ERR if data else _SUCCESS


def _receive_list(rq: Mlx5ReceiveQueue, slot: int) -> list[Entry]:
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
