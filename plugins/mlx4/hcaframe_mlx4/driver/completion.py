"""Reads CQEs. Source: rdma-core, providers/mlx4/cq.c; Linux v2.6.25, hw/mlx4/cq.c."""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from attrs import frozen

from hcaframe.toolkit import (
    STATUS_OF_SYNDROME,
    WC,
    CompletionQueue,
    Host,
    LinkLayer,
    Ring,
    WCFlags,
    WCOpcode,
    WCStatus,
)
from hcaframe_mlx4.segments import (
    CQ_DOORBELL,
    CQE,
    Arm,
    ArmCommand,
    Counter,
    CQEOpcode,
    ErrorCQE,
    ReceiveOpcode,
    WireOpcode,
    cqe_offset,
)
from hcaframe_mlx4.words import CQEWords, as_fields

_SUCCESS = WCStatus.SUCCESS
_PLAIN = WCFlags(0)
_SENT: dict[int, tuple[WCOpcode, WCFlags]] = {
    WireOpcode.SEND_IMM: (WCOpcode.SEND, WCFlags.WITH_IMM),
    WireOpcode.RDMA_WRITE: (WCOpcode.RDMA_WRITE, _PLAIN),
    WireOpcode.RDMA_WRITE_IMM: (WCOpcode.RDMA_WRITE, WCFlags.WITH_IMM),
    WireOpcode.RDMA_READ: (WCOpcode.RDMA_READ, _PLAIN),
    WireOpcode.ATOMIC_CS: (WCOpcode.COMP_SWAP, _PLAIN),
    WireOpcode.ATOMIC_FA: (WCOpcode.FETCH_ADD, _PLAIN),
    WireOpcode.BIND_MW: (WCOpcode.BIND_MW, _PLAIN),
    WireOpcode.LOCAL_INVAL: (WCOpcode.LOCAL_INV, _PLAIN),
}
_RECEIVED: dict[int, tuple[WCOpcode, WCFlags]] = {
    ReceiveOpcode.RDMA_WRITE_IMM: (WCOpcode.RECV_RDMA_WITH_IMM, WCFlags.WITH_IMM),
    ReceiveOpcode.SEND_IMM: (WCOpcode.RECV, WCFlags.WITH_IMM),
    ReceiveOpcode.SEND_INVAL: (WCOpcode.RECV, WCFlags.WITH_INV),
}
_KIND_BYTE = CQEWords.kind.offset
_read_words = CQEWords.reader()


@frozen
class _Kind:
    """What the last byte of a CQE says."""

    is_send: bool
    is_error: bool
    opcode: WCOpcode
    #: Without a GRH, and with one.
    flags: tuple[WCFlags, WCFlags]
    has_imm: bool
    #: Atomics only: the length to report, whatever the CQE holds.
    length: int


@cache
def _kind(last_byte: int) -> _Kind:
    cqe = as_fields(kind=last_byte)
    if cqe.is_send and cqe.opcode == WireOpcode.NOP:
        raise LookupError("a NOP is no request")
    table, usual = (_SENT, WCOpcode.SEND) if cqe.is_send else (_RECEIVED, WCOpcode.RECV)
    opcode, flags = table.get(cqe.opcode, (usual, _PLAIN))
    length = 8 if opcode in (WCOpcode.COMP_SWAP, WCOpcode.FETCH_ADD) else 0
    is_error = cqe.opcode == CQEOpcode.ERROR
    return _Kind(bool(cqe.is_send), is_error, opcode, (flags, flags | WCFlags.GRH), bool(flags), length)


@lru_cache(maxsize=1 << 14)
def _source(word: int) -> tuple[int, int, int, int, int]:
    cqe = as_fields(source=word)
    return cqe.grh, cqe.remote_qpn, cqe.slid, cqe.sl, cqe.path_bits


class CompletionRing(CompletionQueue):
    def __init__(self, ring: Ring, arm_record: memoryview, number: int, host: Host, qps: Mapping[int, Any]) -> None:
        super().__init__(ring, ring.slots - 1)
        self._arm_record = arm_record
        self._number = number
        self._host = host
        self._qps = qps
        self._offset = cqe_offset(ring.stride)
        self._sl_shift = 1 if host.profile.link_layer is LinkLayer.ETHERNET else 0
        self._sequence = 1
        self.consumer = 0

    def poll(self, limit: int) -> list[WC]:
        ring = self.ring
        view, slots = ring.view, ring.slots
        consumer = self.consumer
        stop = consumer + limit
        completions: list[WC] = []
        try:
            while consumer < stop:
                at = consumer % slots * ring.stride + self._offset
                if (view[at + _KIND_BYTE] > 0x7F) != (consumer & slots > 0):
                    break
                consumer += 1
                completions.append(self._complete(view, at))
        except LookupError:
            raise self.stray(CQE.unpack(view, at), completions) from None
        finally:
            self.consumer = consumer
            ring.record[:] = (consumer & 0xFFFFFF).to_bytes(4)
        return completions

    def _complete(self, view: memoryview, at: int) -> WC:
        """Retire the request that the CQE at `at` is for."""
        qpn, word, source, length, index, last_byte = _read_words(view, at)
        kind = _kind(last_byte)
        qp = self._qps[qpn & 0xFFFFFF]
        if kind.is_send:
            sq = qp.sq
            tail = sq.tail
            if not sq.counts:
                tail += (index - tail) & 0xFFFF
            wr_id = sq.wr_ids[tail & sq.mask]
            sq.tail = tail + 1
        else:
            rq = qp.rq or qp.srq
            wr_id = rq.wr_ids[rq.retire(index)]

        if kind.is_error:
            error = ErrorCQE.unpack(view, at)
            status = STATUS_OF_SYNDROME.get(error.syndrome, WCStatus.GENERAL_ERR)
            return WC(wr_id, status, kind.opcode, 0, qp.qp_num, vendor_err=error.vendor_syndrome)
        if kind.is_send:
            return WC(wr_id, _SUCCESS, kind.opcode, kind.length or length, qp.qp_num, kind.flags[0])
        grh, src_qp, slid, sl, path_bits = _source(source)
        return WC(
            wr_id,
            _SUCCESS,
            kind.opcode,
            length,
            qp.qp_num,
            kind.flags[grh],
            word if kind.has_imm else 0,
            src_qp,
            slid,
            sl >> self._sl_shift,
            path_bits,
            word & 0x7F,
        )

    def event_taken(self) -> None:
        self._sequence = (self._sequence + 1) % 4

    def arm(self, solicited_only: bool) -> None:
        command = ArmCommand.SOLICITED if solicited_only else ArmCommand.ANY
        consumer = self.consumer & 0xFFFFFF
        Arm.pack_into(self._arm_record, 0, sequence=self._sequence, command=command, value=consumer)
        request = Arm.pack(sequence=self._sequence, command=command, value=self._number)
        self._host.doorbell(CQ_DOORBELL, request + Counter.pack(count=consumer))
