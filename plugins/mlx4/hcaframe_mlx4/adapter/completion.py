"""Writes CQEs, and follows the requests for CQ events."""

from collections.abc import Iterator
from functools import lru_cache

from hcaframe.toolkit import (
    NO_OPERATION,
    CompletionWriter,
    CQContext,
    CQLayout,
    LinkLayer,
    Opcode,
    Operation,
    QPContext,
    WCStatus,
    WQContext,
    checks,
    invalid,
    syndrome_of,
)
from hcaframe_mlx4.segments import (
    RECEIVE_OPCODES,
    WIRE_OPCODES,
    Arm,
    ArmCommand,
    Counter,
    CQEOpcode,
    ErrorCQE,
    WireOpcode,
    cqe_offset,
)
from hcaframe_mlx4.words import CQEWords, as_words

#: What firmware fills a new ring with, by the owner bit of the lap that will use it. The real byte is the first.
_BLANK = (b"\xcc", b"\x4c")
_SENT_OPCODES = WIRE_OPCODES | {NO_OPERATION: WireOpcode.NOP}
#: A CQE's last byte, by the operation's opcode and then by the owner bit.
_SENT = {
    opcode: [as_words(owner=owner, is_send=1, opcode=wire).kind for owner in (0, 1)]
    for opcode, wire in _SENT_OPCODES.items()
}
_RECEIVED = {
    opcode: [as_words(owner=owner, opcode=wire).kind for owner in (0, 1)] for opcode, wire in RECEIVE_OPCODES.items()
}
_SEND = Opcode.SEND
_pack_words = CQEWords.packer(checked=False)
_pack_error = ErrorCQE.packer("qpn", "wqe_index", "syndrome", "owner", "is_send", "opcode")


@lru_cache(maxsize=1 << 14)
def _source(grh: bool, path_bits: int, qpn: int, sl: int, slid: int) -> int:
    return as_words(grh=grh, path_bits=path_bits, remote_qpn=qpn, sl=sl & 0xF, slid=slid).source


class RingWriter(CompletionWriter):
    def __init__(self, cq: CQContext) -> None:
        super().__init__(cq)
        record = cq.layout.ring.record
        assert record is not None
        self._arm_record = cq.context.memory.window(record + Counter.size, Arm.size)
        self._sl_shift = 1 if cq.context.profile.link_layer is LinkLayer.ETHERNET else 0
        self._produced = 0
        self._sequence = 1
        self._take_over(cq.layout)

    def _take_over(self, layout: CQLayout) -> None:
        """Begin on a new ring, with every slot invalid for the lap that will next write it."""
        self._capacity = layout.cqe
        self._places = self._walk()
        lap, slot = divmod(self._produced, self.slots)
        split, size = slot * self.stride, self.slots * self.stride
        self.ring[0:size] = _BLANK[~lap & 1] * split + _BLANK[lap & 1] * (size - split)

    def _unpolled(self) -> int:
        return (self._produced - int.from_bytes(self.record[0:4])) & 0xFFFFFF

    def room(self) -> int:
        unpolled = self._unpolled()
        if unpolled > self.slots or self.record[0:1][0]:
            consumer = int.from_bytes(self.record[0:4])
            record = f"says {consumer:#x}, and the adapter has written {self._produced & 0xFFFFFF:#x} entries"
            raise checks.CQ_CONSUMER.broken(record=record)
        return max(self._capacity - unpolled, 0)

    def _walk(self) -> Iterator[tuple[slice, int]]:
        """Where each CQE goes, with its owner bit."""
        while True:
            lap, slot = divmod(self._produced, self.slots)
            owner = lap & 1
            for at in range(slot * self.stride + cqe_offset(self.stride), self.slots * self.stride, self.stride):
                self._produced += 1
                yield slice(at, at + 32), owner

    def sent(self, qp: QPContext, op: Operation) -> None:
        place, owner = next(self._places)
        self.ring[place] = _pack_words(qp.number, 0, 0, op.length, op.token & 0xFFFF, _SENT[op.opcode][owner])

    def received(self, qp: QPContext | WQContext, token: int, op: Operation, length: int) -> None:
        route, opcode = op.route, op.opcode
        source = _source(
            route.is_global, route.dlid_path_bits, route.source_qpn, route.sl << self._sl_shift, route.slid
        )
        imm = route.pkey_index if opcode is _SEND else op.imm
        place, owner = next(self._places)
        self.ring[place] = _pack_words(qp.number, imm, source, length, token, _RECEIVED[opcode][owner])

    def send_failed(self, qp: QPContext, op: Operation, status: WCStatus) -> None:
        self._failed(qp.number, op.token & 0xFFFF, status, is_send=True)

    def receive_failed(self, qp: QPContext | WQContext, token: int, status: WCStatus) -> None:
        self._failed(qp.number, token, status, is_send=False)

    def _failed(self, qpn: int, index: int, status: WCStatus, *, is_send: bool) -> None:
        place, owner = next(self._places)
        self.ring[place] = _pack_error(qpn, index, syndrome_of(status), owner, is_send, CQEOpcode.ERROR)

    def take_arm_request(self) -> bool | None:
        arm = Arm.unpack(self._arm_record[0 : Arm.size])
        return arm.command == ArmCommand.SOLICITED if arm.command and arm.sequence == self._sequence else None

    def notified(self) -> None:
        self._sequence = (self._sequence + 1) % 4

    def resize(self, layout: CQLayout) -> None:
        """End the old ring with a marker. The driver copies the entries before it to the new ring, one slot on."""
        if (unpolled := self._unpolled()) > layout.cqe:
            raise invalid(f"the CQ holds {unpolled} entries, more than the {layout.cqe} asked for")
        layout.ring.open(self.cq.context.memory)  # An address that is refused must leave the old ring as it was.
        place, owner = next(self._places)
        self.ring[place] = ErrorCQE.pack(owner=owner, opcode=CQEOpcode.RESIZE)
        self._open(self.cq.context, layout.ring)
        self._take_over(layout)
