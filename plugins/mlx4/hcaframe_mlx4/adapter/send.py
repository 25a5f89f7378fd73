"""Follows a send ring. It has no doorbell record: a WQE is ready when its owner bit is that of the lap."""

from functools import lru_cache

from hcaframe.toolkit import (
    FENCE,
    NO_OPERATION,
    SIGNALED,
    SOLICITED,
    SPECIAL_QP_TYPES,
    Bytes,
    Operation,
    QPContext,
    Rule,
    RuleBroken,
    SendReader,
    checks,
)
from hcaframe_mlx4 import rules
from hcaframe_mlx4.adapter.chunks import Chunks
from hcaframe_mlx4.adapter.wqe import request_forms
from hcaframe_mlx4.segments import CHUNK, LONGEST_WQE, STAMPS, UNIT, Control, WireOpcode
from hcaframe_mlx4.words import ControlWords

#: The stamps are looked at once in so many bytes of progress, which spreads the cost.
_LOOK_EVERY = 512
_read_words = ControlWords.reader()
_read_units = Control.reader("units")
_clear_blueflame_marks = Control.writer("index", "qpn")


@lru_cache(maxsize=4096)
def _size_and_flags(shape: bytes) -> tuple[int, int]:
    control = Control.unpack(ControlWords.pack(shape=shape))
    flags = FENCE * control.fence | SIGNALED * bool(control.completion) | SOLICITED * control.solicited
    return control.units * UNIT, flags


def _is_wqe(chunk: Bytes) -> bool:
    """False for a stamp, and for a block that was never written."""
    return chunk[:4] not in STAMPS and any(chunk[:UNIT])


class RingFollower(SendReader):
    """`block` is where the next WQE begins. It counts from the first lap and never wraps, and so does a token."""

    def __init__(self, qp: QPContext) -> None:
        super().__init__(qp)
        self.block = 0
        self.chunks = Chunks(self.ring, self.stride)
        #: The driver may be in the middle of writing this many bytes after the last valid WQE.
        self.unsettled = 1024
        #: How many more doorbells may find nothing new, because one found several blocks.
        self._spare_doorbells = 0
        self._forms = request_forms(qp)
        self._is_selective = False
        self._next_look = 0
        self._looked_to = 0
        self._suspect: tuple[int, RuleBroken] | None = None
        self._last_reported = -1

    def rung(self) -> None:
        """Answer a doorbell."""
        before = self.block
        self.qp.wake()
        self._spare_doorbells = (self.block - before or self._spare_doorbells) - 1
        if self._spare_doorbells < 0 and not self.chunks.is_valid(self.position) and self._opcode_here() in self._forms:
            self._report_once(rules.OWNER_BIT, self.position)

    def fetch(self) -> Operation | None:
        while True:
            block = self.block
            at = block % self.slots * self.stride
            wqe = self.ring[at : at + CHUNK]
            if (wqe[0] > 0x7F) != (block & self.slots > 0):
                if block >= self._next_look:
                    self._look_ahead()
                return None
            self.block = block + 1
            wire, shape, imm = _read_words(wqe)
            try:
                if wire not in self._forms:
                    if op := self._read_nop(block, wire, wqe):
                        return op
                    continue
                opcode, read_rest, least = self._forms[wire]
                size, flags = _size_and_flags(shape)
                if size > CHUNK:
                    wqe = self._read_long(block, size)
                elif size < least:
                    raise checks.WQE_SIZE.broken(wqe=f"has {size} bytes, and {opcode.name} needs at least {least} here")
                if not (self._is_selective or flags & SIGNALED):
                    self._is_selective = True
                    self._check_signals()
                op = Operation(block, opcode, flags, (), b"", imm)
                read_rest(self.qp, wqe, UNIT, size, op)
            except RuleBroken as broken:
                if not _is_wqe(wqe):
                    raise
                return Operation.malformed(block, broken)
            return op

    @property
    def position(self) -> int:
        """`block` as `Chunks` counts."""
        return self.block * self.stride

    def image(self, token: int) -> bytes:
        """All but the bytes that BlueFlame adds once the WQE is valid."""
        position = token * self.stride
        wqe = bytearray(self.chunks.read(position, UNIT))
        wqe += self.chunks.read(position + UNIT, max(_read_units(wqe)[0] - 1, 0) * UNIT)
        if wqe[:4] in STAMPS:
            self._report_once(rules.STAMP_OVER_REQUEST, position)
        _clear_blueflame_marks(wqe, 0, 0, 0)
        return bytes(wqe)

    def idle(self) -> None:
        position = self.position
        if self.chunks.is_valid(position) and self._opcode_here() == WireOpcode.NOP:
            position = self.chunks.wqe_end(position)  # Linux pads after the doorbell.
        if self.chunks.is_valid(position):
            self._report_once(rules.DOORBELL_MISSING, position)

    def _opcode_here(self) -> int:
        return ControlWords.unpack(self.chunks.read(self.position, UNIT)).opcode

    def _report_once(self, rule: Rule, position: int) -> None:
        if self._last_reported != position:
            self._last_reported = position
            self.qp.report(rule.broken(chunk=self.chunks.describe(position)))

    def _span(self, block: int, size: int) -> None:
        """Move past a WQE of `size` bytes."""
        if not size:
            raise checks.WQE_SIZE.broken(wqe="has a size of 0")
        left = self.slots - block % self.slots
        if size > (room := left * self.stride):
            self.block = block + left
            raise rules.WQE_WRAPS.broken(wqe=f"has {size} bytes, and begins {room} bytes before the end of the ring")
        if size > self.stride:
            self.block = block + (size + self.stride - 1) // self.stride
            if not self.chunks.shrinks:
                self.chunks.shrinks = True
                self._check_signals()

    def _read_long(self, block: int, size: int) -> Bytes:
        self._span(block, size)
        position = block * self.stride
        wqe = self.chunks.read(position, size)
        for at in range(CHUNK, size, CHUNK):
            if wqe[at : at + 4] in STAMPS:
                raise rules.STAMP_OVER_REQUEST.broken(chunk=self.chunks.describe(position + at))
        return wqe

    def _read_nop(self, block: int, wire: int, wqe: Bytes) -> Operation | None:
        """Take a WQE whose opcode is no request's. A NOP passes, and is an operation only if it could earn a CQE."""
        control = Control.unpack(wqe)
        if not _is_wqe(wqe):
            raise self._explain_stamp(block * self.stride)
        self._span(block, control.units * UNIT)
        if wire != WireOpcode.NOP or self.qp.qp_type in SPECIAL_QP_TYPES:
            opcode = Control.opcode.show(wire)
            raise checks.WQE_OPCODE.broken(wqe=f"has the opcode {opcode}, on this {self.qp.qp_type.name} QP")
        options = self.qp.context.options
        if not options.has_nec:
            self.qp.report(rules.NOP_FIRMWARE.broken(nop=f"is at block {block}", firmware=options.firmware))
        elif not control.nec or control.completion:
            self.qp.report(rules.NOP_NEC.broken(nop=f"at block {block} is {control!r}"))
        else:
            return None
        return Operation(block, NO_OPERATION, control.completion and SIGNALED, ())

    def _explain_stamp(self, position: int) -> RuleBroken:
        """What is no WQE has passed for one. Only a short run of stamps can have hit a request."""
        run = range(position, position + min(LONGEST_WQE + CHUNK, self.chunks.size), CHUNK)
        stamped = list(map(self.chunks.is_stamped, run))
        rule = rules.STAMP_OVER_REQUEST if stamped[0] and not all(stamped) else rules.STAMP_OWNER
        return rule.broken(chunk=self.chunks.describe(position))

    def _check_signals(self) -> None:
        if self._is_selective and self.chunks.shrinks:
            ring = f"has unsignalled requests, and WQEs longer than its blocks of {self.stride} bytes"
            self.qp.report(rules.SHRINKING_SIGNALS.broken(ring=ring))

    def _look_ahead(self) -> None:
        """Check the stamps that have come within the prefetcher's reach."""
        position, chunks = self.position, self.chunks
        if self._suspect and self._suspect[0] >= position + self.unsettled:
            self.qp.report(self._suspect[1])
        start, self._looked_to = max(position + self.unsettled, self._looked_to), position + chunks.reach
        # rdma-core leaves new slots of 1024 bytes unstamped, and a program can do nothing about that.
        flaw = chunks.first_flaw(start, self._looked_to) if self.stride < LONGEST_WQE else None
        if flaw and self.qp.context.sees_doorbells and not chunks.is_valid(chunks.wqe_end(position)):
            self.qp.report(flaw[1])
            flaw = None
        # Another process may have posted meanwhile, or a driver may be holding back the first owner bit of a list.
        # Either way the ring will next be read past that chunk.
        self._suspect = flaw
        self._next_look = self.block + (1 if flaw else _LOOK_EVERY // self.stride or 1)
