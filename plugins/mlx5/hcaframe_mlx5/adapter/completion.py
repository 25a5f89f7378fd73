"""Writes CQEs."""

from __future__ import annotations

from hcaframe.toolkit import (
    INBOUND,
    SOLICITED,
    Bytes,
    CompletionWriter,
    CQContext,
    CQLayout,
    GidType,
    Opcode,
    Operation,
    QPContext,
    Route,
    RuleBroken,
    WCStatus,
    WQContext,
    checks,
    invalid,
    syndrome_of,
)
from hcaframe_mlx5 import rules
from hcaframe_mlx5.adapter.records import count_in, describe
from hcaframe_mlx5.firmware import IGNORE_OVERRUN, USER_INDEX
from hcaframe_mlx5.segments import ARM_REQUEST, CQE, ArmRequest, CQEFormat, CQEOpcode, CQETail, ErrorCQE, PacketType

_pack_sent = CQE.packer(
    "user_index", "byte_count", "timestamp", "wqe_opcode", "qpn", "wqe_counter", "format", "owner", checked=False
)
_pack_received = CQE.packer(
    *("path_bits", "slid", "grh", "sl", "src_qp", "user_index", "imm", "byte_count", "timestamp"),
    *("qpn", "wqe_counter", "opcode", "format", "solicited", "owner"),
    checked=False,
)
_RESPONDER_OPCODES = {
    Opcode.SEND: CQEOpcode.RESP_SEND.value,
    Opcode.SEND_WITH_IMM: CQEOpcode.RESP_SEND_IMM.value,
    Opcode.SEND_WITH_INV: CQEOpcode.RESP_SEND_INV.value,
    Opcode.RDMA_WRITE_WITH_IMM: CQEOpcode.RESP_WR_IMM.value,
}
_RESP_SEND, _RESP_WR_IMM = CQEOpcode.RESP_SEND.value, CQEOpcode.RESP_WR_IMM.value
#: The only vendor syndrome that is known to go with a status, whatever the cause.
_VENDOR_SYNDROMES = {WCStatus.RETRY_EXC_ERR: 0x81}
_IPV4_MAPPED = bytes(10) + b"\xff\xff"
_ENTRIES_CHECKED = 256
_HALF = CQE.size // 2


class Mlx5CompletionWriter(CompletionWriter):
    def __init__(self, cq: CQContext) -> None:
        super().__init__(cq)
        self._clock = cq.context.hca.fabric.clock
        self._consumed = self._last_count = 0
        #: The count at which this lap began, its owner bit, and the offset at which the next entry ends.
        self._lap_start, self._owner, self._end = 0, 0, self.stride
        self._size = cq.layout.ring.size
        assert cq.layout.ring.record is not None
        self._arm_record = cq.context.memory.window(cq.layout.ring.record + ARM_REQUEST, ArmRequest.size)
        self._served = self._asked = self.arm_request()
        self._last_complaint: object = None
        self._check_marked_invalid()

    def room(self) -> int:
        if self.cq.layout.extra.get(IGNORE_OVERRUN):
            return self.slots
        # At first the record is read sooner than room demands, so that a wrong one is named early.
        return min(self.cq.layout.cqe - self._unpolled(), self._produced + 1)

    def idle(self) -> None:
        try:
            self._unpolled()
        except RuleBroken as broken:
            if broken.details != self._last_complaint:
                self._last_complaint = broken.details
                self.cq.report(broken, "the adapter will misjudge the room in the CQ")

    def sent(self, qp: QPContext, op: Operation) -> None:
        sender, first, sender.covered, code = op.token
        scattered = sender.cqe_room >= op.length > 0 and op.opcode in INBOUND
        now = int(self._clock.now * 1e9)
        cqe = _pack_sent(sender.user_index, op.length, now, code, qp.number, first & 0xFFFF, scattered, self._owner)
        self._store(_with_data(cqe, op.payload) if scattered else cqe)

    def received(self, qp: QPContext | WQContext, token: int, op: Operation, length: int) -> None:
        route, code = op.route, _RESPONDER_OPCODES[op.opcode]
        form = 0
        if qp.receiver.cqe_room >= length > 0 and code != _RESP_WR_IMM:
            form = CQEFormat.DATA_32 if length <= _HALF else CQEFormat.DATA_64
        name = qp.layout.extra.get(USER_INDEX)
        cqe = _pack_received(
            route.dlid_path_bits,
            route.slid,
            route.is_global,
            route.sl if op.destination is None else _datagram_sl(route),
            route.source_qpn,
            _srq_number(qp) if name is None else name,
            route.pkey_index if code == _RESP_SEND else op.imm,
            length,
            int(self._clock.now * 1e9),
            qp.number,
            token,
            code,
            form,
            1 if op.flags & SOLICITED else 0,
            self._owner,
        )
        self._store(_with_data(cqe, op.payload) if form else cqe)

    def send_failed(self, qp: QPContext, op: Operation, status: WCStatus) -> None:
        sender, first, sender.covered, code = op.token
        self._fail(CQEOpcode.REQ_ERR, sender.user_index, qp.number, first & 0xFFFF, status, code)

    def receive_failed(self, qp: QPContext | WQContext, token: int, status: WCStatus) -> None:
        self._fail(CQEOpcode.RESP_ERR, qp.layout.extra.get(USER_INDEX, _srq_number(qp)), qp.number, token, status)

    def arm_request(self) -> bytes:
        return bytes(self._arm_record[0 : ArmRequest.size])

    def take_arm_request(self) -> bool | None:
        self._asked = self.arm_request()
        if self._asked == self._served:
            return None
        request = ArmRequest.unpack(self._asked)
        return bool(request.solicited_only) if (self._produced - request.consumer) & 0xFFFFFF else None

    def notified(self) -> None:
        self._served = self._asked

    def resize(self, layout: CQLayout) -> None:
        """A last entry in the old ring tells the provider how much to copy to the new one."""
        if (unpolled := self._unpolled()) > layout.cqe:
            raise invalid(f"the CQ holds {unpolled} completions, which is more than {layout.cqe}")
        new_ring = layout.ring.open(self.cq.context.memory)
        self._store(CQETail.pack(opcode=CQEOpcode.RESIZE_CQ, owner=self._owner))
        produced = self._produced
        self.ring, self.slots, self.stride = new_ring, layout.ring.slots, layout.ring.stride
        self._seek(produced)
        self._consumed += 1  # The provider steps over that entry, and says so only at its next poll.

    def _fail(self, opcode: CQEOpcode, name: int, qpn: int, counter: int, status: WCStatus, code: int = 0) -> None:
        cqe = ErrorCQE.pack(
            user_index=name,
            vendor_syndrome=_VENDOR_SYNDROMES.get(status, 0),
            syndrome=syndrome_of(status),
            wqe_opcode=code,
            qpn=qpn,
            wqe_counter=counter,
            opcode=opcode,
            owner=self._owner,
        )
        self._store(cqe)

    def _store(self, cqe: bytes) -> None:
        end = self._end
        self.ring[end - len(cqe) : end] = cqe
        if end == self._size:
            self._seek(self._lap_start + self.slots)
        else:
            self._end = end + self.stride

    def _seek(self, produced: int) -> None:
        """Make entry number `produced` the next to be written."""
        lap, slot = divmod(produced, self.slots)
        self._lap_start, self._owner = produced - slot, lap & 1
        self._end, self._size = (slot + 1) * self.stride, self.slots * self.stride

    @property
    def _produced(self) -> int:
        return self._lap_start + self._end // self.stride - 1

    def _unpolled(self) -> int:
        count = count_in(self.record)
        if count != self._last_count:
            unpolled = (self._produced - count) & 0xFFFFFF
            if count > 0xFFFFFF or unpolled > self.slots:
                raise checks.CQ_CONSUMER.broken(
                    record=describe(count),
                    produced=f"{self._produced & 0xFFFFFF} entries",
                    fix="take an entry only when its opcode and owner bit are valid, and store htobe32(ci & 0xffffff)",
                )
            self._last_count, self._consumed = count, self._produced - unpolled
        return self._produced - self._consumed

    def _check_marked_invalid(self) -> None:
        entries = self.ring[0 : min(self.slots, _ENTRIES_CHECKED) * self.stride]
        read = CQETail.reader("opcode", "owner")
        for number, end in enumerate(range(self.stride, len(entries) + 1, self.stride)):
            opcode, owner = read(entries, end - CQE.size)
            if opcode != CQEOpcode.INVALID and not owner:
                self.cq.report(rules.CQ_INVALID.broken(entry=f"{number} reads as {CQETail.opcode.show(opcode)}"))
                return


def _datagram_sl(route: Route) -> int:
    """On Ethernet the field says which headers the packet had, and so how to read the 40 bytes before the data."""
    if route.gid_type is GidType.IB:
        return route.sl
    if route.gid_type is GidType.ROCE_V1:
        return PacketType.GRH
    return PacketType.UDP_IPV4 if route.sgid.startswith(_IPV4_MAPPED) else PacketType.UDP_IPV6


def _srq_number(qp: QPContext | WQContext) -> int:
    return qp.srq.number if isinstance(qp, QPContext) and qp.srq else 0


def _with_data(cqe: bytes, data: Bytes) -> bytes:
    """Up to 32 bytes replace the start of the CQE. More go before it, in the first half of a 128-byte entry."""
    if len(data) <= _HALF:
        return bytes(data).ljust(_HALF, b"\0") + cqe[_HALF:]
    return bytes(data).ljust(CQE.size, b"\0") + cqe
