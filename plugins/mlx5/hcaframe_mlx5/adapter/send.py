"""Follows a send ring from its doorbell record."""

from __future__ import annotations

from abc import abstractmethod

from hcaframe.toolkit import (
    FENCE,
    INLINE_BIT,
    SIGNALED,
    SOLICITED,
    Bytes,
    Entry,
    Operation,
    QPContext,
    RuleBroken,
    SendReader,
    checks,
    read_data,
)
from hcaframe_mlx5 import rules
from hcaframe_mlx5.adapter import wqe
from hcaframe_mlx5.adapter.records import describe, read_counter
from hcaframe_mlx5.firmware import SCATTER_RESPONSES, USER_INDEX
from hcaframe_mlx5.segments import BLOCK, UNIT, Control, ControlWithMode, Cqe, Fence, Report

_read_control = ControlWithMode.reader("index", "opcode", "qpn", "ds", "mode", "imm")


def _flags(mode: int) -> int:
    control = Control.unpack(ControlWithMode.pack(mode=mode))
    fence = FENCE if control.fence >= Fence.FENCE else 0
    return fence | (SIGNALED if control.completion >= Report.ALWAYS else 0) | (SOLICITED if control.solicited else 0)


_FLAGS = [_flags(mode) for mode in range(256)]


class Mlx5SendReader(SendReader):
    """Its counters are in blocks, and never wrap. A token is (self, first block, block after the last, opcode)."""

    def __init__(self, qp: QPContext) -> None:
        super().__init__(qp)
        # libmlx5 looks in the wrong place for an answer in a 128-byte entry, so it is never given one.
        if qp.layout.extra.get(SCATTER_RESPONSES) and qp.send_cq.layout.ring.stride == Cqe.size:
            self.cqe_room = Cqe.size // 2
        #: Where the next WQE starts, and how far CQEs have reported.
        self.position = self.covered = 0
        #: The latest doorbell that has not been acted on.
        self.heard = b""
        self._follows_record = not qp.context.sees_doorbells
        self._size = self.slots * BLOCK
        self.user_index = qp.layout.extra.get(USER_INDEX, 0)
        self._qpn = qp.number
        self._forms = wqe.forms(qp.qp_type, qp.context.profile.opcodes(qp.qp_type))
        # Announced WQEs are read from the ring together. `_at` is the place of the next among them.
        self._wqes: Bytes = b""
        self._at = self._end = 0
        # The control segment that opened the ring on the last lap, and where `_wqes` still has it, or 0.
        self._old_opening = b""
        self._stale_at = 0

    @abstractmethod
    def check_doorbell(self, data: bytes, count: int) -> None:
        """Hold a doorbell against the record, which says `count`."""

    def fetch(self) -> Operation | None:
        if self._at == self._end and not ((self.heard or self._follows_record) and self._load()):
            return None
        wqes, start, position = self._wqes, self._at, self.position
        index, code, qpn, ds, mode, imm = _read_control(wqes, start)
        opcode, sizes, lead = self._forms[code]
        blocks = (ds + 3) >> 2
        after = start + blocks * BLOCK
        if index != position & 0xFFFF or qpn != self._qpn or ds not in sizes or after > self._end:
            return self._reject(Control.unpack(wqes, start))
        self._at = after
        self.position = position + blocks
        entries: list[Entry] = []
        op = Operation((self, position, position + blocks, code), opcode, _FLAGS[mode], entries, b"", imm)
        end = start + ds * UNIT
        try:
            at = lead(self.qp, op, wqes, start + UNIT, end) if lead else start + UNIT
            while at < end:
                entry = read_data(wqes, at)
                if entry[0] < INLINE_BIT:
                    entries.append(entry)
                    at += UNIT
                else:
                    at = wqe.read_inline(self.qp, op, entries, wqes, at, end)
        except RuleBroken as flaw:
            op.flaw = flaw
        # A few last bytes of inline data may equal the old ones by chance.
        if start < self._stale_at < end and not (op.inline and end - self._stale_at == UNIT):
            old = Control.unpack(self._old_opening)
            op.flaw = rules.WQE_WRAP.broken(ring=f"still starts with the last lap's {old}")
        return op

    def image(self, token: tuple[Mlx5SendReader, int, int, int]) -> bytes:
        return self.read_blocks(token[1], token[2])

    def read_blocks(self, first: int, stop: int) -> bytes:
        """The blocks from `first` up to `stop`, which is at most a lap further."""
        at = first * BLOCK % self._size if self._size else 0
        end = at + (stop - first) * BLOCK
        blocks = bytes(self.ring[at : min(end, self._size)])
        return blocks + self.ring[0 : end - self._size] if end > self._size else blocks

    def _load(self) -> int:
        """Read all that the record newly announces, and return its length."""
        (count,) = read_counter(self.record[0:4])
        position = self.position
        blocks: int = (count - position) & 0xFFFF
        length = blocks * BLOCK
        if length:
            if position + blocks - self.covered > self.slots:
                self._report_overrun(count, blocks)
            at = position * BLOCK % self._size
            self._at = self._stale_at = 0
            self._end = length
            if 0 < at <= self._size - length:
                self._wqes = self.ring[at : at + length]
            else:
                self._begin_lap(blocks)
        heard, self.heard = self.heard, b""
        # A BlueFlame copy of all that was announced cannot disagree with the record.
        if heard and not (length and heard == self._wqes):
            self.check_doorbell(heard, count)
        return length

    def _begin_lap(self, blocks: int) -> None:
        """Load WQEs that take in the start of the ring."""
        self._wqes = self.read_blocks(self.position, self.position + blocks)
        ahead = -self.position % self.slots
        opening = self._wqes[ahead * BLOCK : (ahead + 1) * BLOCK]
        index, _, qpn, *_ = _read_control(opening)
        if opening == self._old_opening:
            self._stale_at = ahead * BLOCK
        else:
            is_control = (index, qpn) == ((self.position + ahead) & 0xFFFF, self._qpn)
            self._old_opening = opening if is_control else b""

    def _report_overrun(self, count: int, blocks: int) -> None:
        if blocks > self.slots:
            raise rules.RING_OVERRUN.broken(
                record=describe(count),
                ring=f"has {self.slots} blocks, and the next to run is {self.position & 0xFFFF}",
            )
        self.qp.report(
            rules.SLOT_REUSE.broken(
                posted=f"up to block {self.position + blocks}, in a ring of {self.slots}",
                completed=f"up to block {self.covered}",
            )
        )

    def _reject(self, control: Control) -> Operation:
        """Fail a WQE for its control segment, and step over as much as it seems to take."""
        position, left = self.position, (self._end - self._at) // BLOCK
        blocks = min(max((control.ds + 3) >> 2, 1), left)
        self._at += blocks * BLOCK
        self.position += blocks
        return Operation.malformed(
            (self, position, self.position, control.opcode), self._blame(control, position, left)
        )

    def _blame(self, control: Control, position: int, left: int) -> RuleBroken:
        if control == Control():
            return checks.DOORBELL_RECORD.broken(
                record=f"announces block {position & 0xFFFF}, which holds no WQE",
                fix="write each WQE before the record, and count the 64-byte blocks that it takes",
            )
        if control.index != position & 0xFFFF:
            return rules.WQE_INDEX.broken(index=f"is {control.index}, and the WQE is at {position & 0xFFFF}")
        if control.qpn != self._qpn:
            return rules.WQE_QPN.broken(qpn=f"is {control.qpn:#x}, in the ring of {self._qpn:#x}")
        name = Control.opcode.show(control.opcode)
        if not (sizes := self._forms[control.opcode][1]):
            return checks.WQE_OPCODE.broken(opcode=f"{name}, on a {self.qp.qp_type.name} QP")
        if control.ds not in sizes:
            return checks.WQE_SIZE.broken(ds=f"is {control.ds}, and {name} takes {min(sizes)} to {max(sizes)}")
        return checks.DOORBELL_RECORD.broken(
            record=f"announces {left} of the {(control.ds + 3) >> 2} blocks that this WQE takes",
            fix="count 64-byte blocks in the record, not WQEs",
        )
