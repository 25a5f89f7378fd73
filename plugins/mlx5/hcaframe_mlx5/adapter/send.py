"""Follows a send ring from its doorbell record."""

from __future__ import annotations

from abc import abstractmethod

from hcaframe.toolkit import (
    FENCE,
    INLINE_BIT,
    NO_OPERATION,
    OUTBOUND,
    SIGNALED,
    SOLICITED,
    Bytes,
    Entry,
    Operation,
    QPContext,
    RuleBroken,
    SendReader,
    align,
    checks,
    read_data,
    read_inline,
)
from hcaframe_mlx5 import rules
from hcaframe_mlx5.adapter import wqe
from hcaframe_mlx5.adapter.records import describe, read_counter
from hcaframe_mlx5.firmware import SCATTER_RESPONSES, USER_INDEX
from hcaframe_mlx5.segments import BLOCK, CQE, UNIT, Control, ControlWithMode, Fence, Report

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
        if qp.layout.extra.get(SCATTER_RESPONSES) and qp.send_cq.layout.ring.stride == CQE.size:
            self.cqe_room = CQE.size // 2
        #: Where the next WQE starts, and how far CQEs have reported.
        self.position = self.covered = 0
        #: The latest doorbell that has not been acted on.
        self.heard = b""
        self._follows_record = not qp.context.sees_doorbells
        self._size = self.slots * BLOCK
        self.user_index = qp.layout.extra.get(USER_INDEX, 0)
        self._qpn = qp.number
        self._forms = wqe.forms(qp.qp_type, qp.context.profile.opcodes(qp.qp_type))
        # Announced WQEs are read from the ring together: `_wqes` has the blocks from `_base` up to `_producer`.
        self._wqes: Bytes = b""
        self._base = self._producer = 0
        # The control segment that opened the ring on the last lap, and the start of a lap that still showed it.
        self._old_opening = b""
        self._stale_lap = 0

    @abstractmethod
    def check_doorbell(self, data: bytes, count: int) -> None:
        """Hold a doorbell against the record, which says `count`."""

    def fetch(self) -> Operation | None:
        first = self.position
        if first == self._producer and not ((self.heard or self._follows_record) and self._load()):
            return None
        wqes, at = self._wqes, (first - self._base) * BLOCK
        index, code, qpn, ds, mode, imm = _read_control(wqes, at)
        opcode, sizes, lead = self._forms[code]
        self.position = stop = first + ((ds + 3) >> 2)
        if index != first & 0xFFFF or qpn != self._qpn or ds not in sizes or stop > self._producer:
            return self._reject(Control.unpack(wqes, at), first)
        entries: list[Entry] = []
        op = Operation((self, first, stop, code), opcode, _FLAGS[mode], entries, b"", imm)
        end = at + ds * UNIT
        at += UNIT
        try:
            if lead:
                at = lead(self.qp, op, wqes, at, end)
            while at < end:
                entry = read_data(wqes, at)
                if entry[0] < INLINE_BIT:
                    entries.append(entry)
                    at += UNIT
                elif op.opcode in OUTBOUND:
                    at = read_inline(self.qp, op, entries, wqes, at, end)
                    at += -at % UNIT
                else:
                    raise rules.INLINE_OPCODE.broken(opcode=op.opcode.name)
        except RuleBroken as flaw:
            op.flaw = flaw
        if first < self._stale_lap < stop:
            self._check_wrapped(op, end - (self._stale_lap - self._base) * BLOCK)
        return op

    def skip_to(self, position: int) -> None:
        """Take up a ring in which everything before `position` has completed."""
        self.position = self.covered = self._producer = position
        self._begin_lap(position - position % self.slots, 1)

    def image(self, token: tuple[Mlx5SendReader, int, int, int]) -> bytes:
        return self.read_blocks(token[1], token[2])

    def read_blocks(self, first: int, stop: int) -> bytes:
        """The blocks from `first` up to `stop`, which is at most a lap further."""
        at = first * BLOCK % self._size if self._size else 0
        end = at + (stop - first) * BLOCK
        blocks = bytes(self.ring[at : min(end, self._size)])
        return blocks + self.ring[0 : end - self._size] if end > self._size else blocks

    def _load(self) -> int:
        """Read all that the record newly announces, and return how many blocks that is."""
        (count,) = read_counter(self.record[0:4])
        first = self.position
        blocks: int = (count - first) & 0xFFFF
        wqes: Bytes = b""
        if blocks:
            if first + blocks - self.covered > self.slots:
                self._report_overrun(count, blocks)
            at = first * BLOCK % self._size
            end = at + blocks * BLOCK
            wqes = self._wqes = self.ring[at:end] if at and end <= self._size else self._begin_lap(first, blocks)
            self._base, self._producer = first, first + blocks
        heard, self.heard = self.heard, b""
        # A BlueFlame copy of all that was announced cannot disagree with the record.
        if heard and heard != wqes:
            self.check_doorbell(heard, count)
        return blocks

    def _begin_lap(self, first: int, blocks: int) -> bytes:
        """Read blocks that take in the start of the ring."""
        wqes, lap = self.read_blocks(first, first + blocks), align(first, self.slots)
        opening = wqes[(lap - first) * BLOCK :][:BLOCK]
        index, _, qpn, *_ = _read_control(opening)
        if opening == self._old_opening:
            self._stale_lap = lap
        else:
            self._old_opening = opening if (index, qpn) == (lap & 0xFFFF, self._qpn) else b""
        return wqes

    def _check_wrapped(self, op: Operation, length: int) -> None:
        """The last `length` bytes of a WQE lie at the start of the ring, which is as the last lap left it."""
        # A NOP's body means nothing, and a few last bytes of inline data may equal the old ones by chance.
        if op.opcode is not NO_OPERATION and not (op.inline and length == UNIT):
            old = Control.unpack(self._old_opening)
            op.flaw = rules.WQE_WRAP.broken(ring=f"still starts with the last lap's {old}")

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

    def _reject(self, control: Control, first: int) -> Operation:
        """Fail a WQE for its control segment, and step over as much as it seems to take."""
        self.position = min(max(self.position, first + 1), self._producer)
        flaw = self._blame(control, first, self._producer - first)
        return Operation.malformed((self, first, self.position, control.opcode), flaw)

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
            return checks.WQE_OPCODE.broken(opcode=f"{name}, on this {self.qp.qp_type.name} QP")
        if control.ds not in sizes:
            return checks.WQE_SIZE.broken(ds=f"is {control.ds}, and {name} takes {min(sizes)} to {max(sizes)}")
        return checks.DOORBELL_RECORD.broken(
            record=f"announces {left} of the {(control.ds + 3) >> 2} blocks that this WQE takes",
            fix="count 64-byte blocks in the record, not WQEs",
        )
