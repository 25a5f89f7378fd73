"""Follows a send ring from its doorbell record."""

from __future__ import annotations

from hcaframe.toolkit import (
    FENCE,
    INLINE_BIT,
    NO_OPERATION,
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
from hcaframe_mlx5.adapter.records import count_in, describe
from hcaframe_mlx5.firmware import SCATTER_RESPONSES
from hcaframe_mlx5.segments import BLOCK, MAX_SEND_WQE, UNIT, Control, Cqe, Fence, Report

_read_control = Control.reader("index", "opcode", "qpn", "ds", "fence", "completion", "solicited", "imm")
_FENCES = [FENCE if mode >= Fence.FENCE else 0 for mode in range(8)]
_SIGNALS = [SIGNALED if mode >= Report.ALWAYS else 0 for mode in range(4)]
_UNKNOWN_FORM = (NO_OPERATION, MAX_SEND_WQE + 1, None)


class Mlx5SendReader(SendReader):
    """Its counters are in blocks, and never wrap. A token is (self, first block, block after the last, opcode)."""

    def __init__(self, qp: QPContext) -> None:
        super().__init__(qp)
        # libmlx5 looks in the wrong place for an answer in a 128-byte entry, so it is never given one.
        if qp.layout.extra.get(SCATTER_RESPONSES) and qp.send_cq.layout.ring.stride == Cqe.size:
            self.cqe_room = Cqe.size // 2
        #: How far the record has announced, where the next WQE starts, and how far CQEs have reported.
        self.producer = self.position = self.covered = 0
        self._qpn = qp.number
        self._forms = wqe.forms(qp.qp_type, qp.context.profile.opcodes(qp.qp_type))
        # Announced WQEs are read from the ring together. `_at` is the place of the next among them.
        self._wqes: Bytes = b""
        self._at = 0
        # The control segment that opened the ring on the last lap, and where `_wqes` still has it, or 0.
        self._old_opening = b""
        self._stale_at = 0

    def look(self) -> bool:
        """Find out whether more has been announced, where no doorbell says so."""
        return False

    def fetch(self) -> Operation | None:
        wqes, start, position = self._wqes, self._at, self.position
        if start == len(wqes):
            if position == self.producer and not self.look():
                return None
            wqes, start = self._load(), 0
        index, code, qpn, ds, fence, completion, solicited, imm = _read_control(wqes, start)
        opcode, least, lead = self._forms.get(code, _UNKNOWN_FORM)
        end = start + ds * UNIT
        if index != position & 0xFFFF or qpn != self._qpn or not least <= ds * UNIT <= MAX_SEND_WQE or end > len(wqes):
            return self._reject(Control.unpack(wqes, start))
        blocks = (ds + 3) >> 2
        self._at = start + blocks * BLOCK
        self.position = position + blocks
        entries: list[Entry] = []
        flags = _FENCES[fence] | _SIGNALS[completion] | SOLICITED * solicited
        op = Operation((self, position, position + blocks, code), opcode, flags, entries, b"", imm)
        try:
            at = start + UNIT if lead is None else lead(self.qp, op, wqes, start + UNIT, end)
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
            op.flaw = rules.WQE_WRAP.broken(
                ring=f"still starts with the last lap's {Control.unpack(self._old_opening)}"
            )
        return op

    def image(self, token: tuple[Mlx5SendReader, int, int, int]) -> bytes:
        return bytes(self.read_blocks(token[1], token[2]))

    def read_blocks(self, first: int, stop: int) -> Bytes:
        """The blocks from `first` up to `stop`, which is at most a lap further."""
        size = self.slots * BLOCK
        at = first * BLOCK % size
        end = at + (stop - first) * BLOCK
        return self.ring[at:end] if end <= size else bytes(self.ring[at:size]) + self.ring[0 : end - size]

    def _load(self) -> Bytes:
        position, producer, slots = self.position, self.producer, self.slots
        if producer - self.covered > slots:
            self._report_overrun()
        wqes = self._wqes = self.read_blocks(position, producer)
        self._at = self._stale_at = 0
        if (ahead := -position % slots) < producer - position:
            self._begin_lap(position + ahead, ahead * BLOCK)
        return wqes

    def _begin_lap(self, position: int, at: int) -> None:
        opening = bytes(self._wqes[at : at + BLOCK])
        index, _, qpn, *_ = _read_control(opening)
        if opening == self._old_opening:
            self._stale_at = at
        else:
            self._old_opening = opening if (index, qpn) == (position & 0xFFFF, self._qpn) else b""

    def _report_overrun(self) -> None:
        if self.producer - self.position > self.slots:
            raise rules.RING_OVERRUN.broken(
                record=describe(count_in(self.record)),
                ring=f"has {self.slots} blocks, and the next to run is {self.position & 0xFFFF}",
            )
        self.qp.report(
            rules.SLOT_REUSE.broken(
                posted=f"up to block {self.producer}, in a ring of {self.slots}",
                completed=f"up to block {self.covered}",
            )
        )

    def _reject(self, control: Control) -> Operation:
        """Fail a WQE for its control segment, and step over as much as it seems to take."""
        position, left = self.position, self.producer - self.position
        left = min(left, (len(self._wqes) - self._at) // BLOCK)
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
        if control.opcode not in self._forms:
            return checks.WQE_OPCODE.broken(opcode=f"{name}, on a {self.qp.qp_type.name} QP")
        least = self._forms[control.opcode][1] // UNIT
        if not least <= control.ds <= MAX_SEND_WQE // UNIT:
            return checks.WQE_SIZE.broken(ds=f"is {control.ds}, and {name} takes {least} to {MAX_SEND_WQE // UNIT}")
        return checks.DOORBELL_RECORD.broken(
            record=f"announces {left} of the {(control.ds + 3) >> 2} blocks that this WQE takes",
            fix="count 64-byte blocks in the record, not WQEs",
        )
