"""Reads CQEs. Source: rdma-core, providers/mlx4/cq.c; Linux v2.6.25, hw/mlx4/cq.c."""

from collections.abc import Mapping
from typing import Any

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
    invalid,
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

_SUCCESS = WCStatus.SUCCESS
_ERROR, _NOP = int(CQEOpcode.ERROR), int(WireOpcode.NOP)
_PLAIN = WCFlags(0)
#: By the CQE's opcode: what the completion says, and its length where that is not the CQE's.
_SENT: dict[int, tuple[WCOpcode, WCFlags, int | None]] = {
    WireOpcode.SEND: (WCOpcode.SEND, _PLAIN, None),
    WireOpcode.SEND_IMM: (WCOpcode.SEND, WCFlags.WITH_IMM, None),
    WireOpcode.SEND_INVAL: (WCOpcode.SEND, _PLAIN, None),
    WireOpcode.RDMA_WRITE: (WCOpcode.RDMA_WRITE, _PLAIN, None),
    WireOpcode.RDMA_WRITE_IMM: (WCOpcode.RDMA_WRITE, WCFlags.WITH_IMM, None),
    WireOpcode.RDMA_READ: (WCOpcode.RDMA_READ, _PLAIN, None),
    WireOpcode.ATOMIC_CS: (WCOpcode.COMP_SWAP, _PLAIN, 8),
    WireOpcode.ATOMIC_FA: (WCOpcode.FETCH_ADD, _PLAIN, 8),
    WireOpcode.BIND_MW: (WCOpcode.BIND_MW, _PLAIN, None),
    WireOpcode.LOCAL_INVAL: (WCOpcode.LOCAL_INV, _PLAIN, None),
}
#: By the CQE's opcode: what the completion says, and its flags without and with a GRH.
_RECEIVED: dict[int, tuple[WCOpcode, tuple[WCFlags, WCFlags]]] = {
    code: (opcode, (flags, flags | WCFlags.GRH))
    for code, opcode, flags in [
        (ReceiveOpcode.RDMA_WRITE_IMM, WCOpcode.RECV_RDMA_WITH_IMM, WCFlags.WITH_IMM),
        (ReceiveOpcode.SEND, WCOpcode.RECV, _PLAIN),
        (ReceiveOpcode.SEND_IMM, WCOpcode.RECV, WCFlags.WITH_IMM),
        (ReceiveOpcode.SEND_INVAL, WCOpcode.RECV, WCFlags.WITH_INV),
    ]
}
_PLAIN_RECEIVE = int(ReceiveOpcode.SEND)
_OWNER_BYTE = CQE.size - 1
_read_common = CQE.reader("qpn", "byte_count", "wqe_index", "is_send", "opcode")
_read_source = CQE.reader("imm", "grh", "path_bits", "remote_qpn", "sl", "slid")
_read_error = ErrorCQE.reader("vendor_syndrome", "syndrome")
_write_counter = Counter.writer()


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
        first = consumer = self.consumer
        completions: list[WC] = []
        try:
            while consumer - first < limit:
                at = consumer % slots * ring.stride + self._offset
                if view[at + _OWNER_BYTE] >> 7 != consumer // slots & 1:
                    break
                consumer += 1
                completions.append(self._complete(view, at))
        except OSError:
            self.kept += completions
            raise
        finally:
            if consumer != first:
                self.consumer = consumer
                _write_counter(ring.record, 0, consumer & 0xFFFFFF)
        return completions

    def _complete(self, view: memoryview, at: int) -> WC:
        """Retire the request that the CQE at `at` is for."""
        qpn, length, index, is_send, code = _read_common(view, at)
        qp = self._qps.get(qpn)
        if qp is None:
            raise invalid(f"CQ {self._number:#x} has an entry for QP {qpn:#x}, which does not exist")
        if is_send:
            if code == _NOP:
                raise invalid(f"CQ {self._number:#x} has an entry for a NOP of QP {qpn:#x}")
            sq = qp.sq
            tail = sq.tail if sq.counts else sq.tail + ((index - sq.tail) & 0xFFFF)
            wr_id = sq.wr_ids[tail & sq.mask]
            sq.tail = tail + 1
        elif rq := qp.rq:
            wr_id = rq.wr_ids[rq.tail % rq.capacity]
            rq.tail += 1
        else:
            wr_id = qp.srq.release(index)

        if code == _ERROR:
            vendor_err, syndrome = _read_error(view, at)
            status = STATUS_OF_SYNDROME.get(syndrome, WCStatus.GENERAL_ERR)
            return WC(wr_id, status, WCOpcode.SEND if is_send else WCOpcode.RECV, 0, qp.qp_num, vendor_err=vendor_err)
        if is_send:
            opcode, flags, fixed_length = _SENT.get(code) or _SENT[WireOpcode.SEND]
            return WC(wr_id, _SUCCESS, opcode, fixed_length or length, qp.qp_num, flags)
        word, grh, path_bits, source, sl, slid = _read_source(view, at)
        opcode, by_grh = _RECEIVED.get(code) or _RECEIVED[_PLAIN_RECEIVE]
        imm = 0 if code == _PLAIN_RECEIVE else word
        sl >>= self._sl_shift
        return WC(
            wr_id, _SUCCESS, opcode, length, qp.qp_num, by_grh[grh], imm, source, slid, sl, path_bits, word & 0x7F
        )

    def event_taken(self) -> None:
        self._sequence = (self._sequence + 1) % 4

    def arm(self, solicited_only: bool) -> None:
        command = ArmCommand.SOLICITED if solicited_only else ArmCommand.ANY
        consumer = self.consumer & 0xFFFFFF
        Arm.pack_into(self._arm_record, 0, sequence=self._sequence, command=command, value=consumer)
        request = Arm.pack(sequence=self._sequence, command=command, value=self._number)
        self._host.doorbell(CQ_DOORBELL, request + Counter.pack(count=consumer))
