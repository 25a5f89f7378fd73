"""Follows a send ring. It has no doorbell record: a WQE is ready when its owner bit is that of the lap."""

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
from hcaframe_mlx4.adapter.decoding import CONNECTED_READERS, DATAGRAM_READERS, read_data_segments
from hcaframe_mlx4.segments import CHUNK, LONGEST_WQE, OPCODE_OF_WIRE, STAMPS, UNIT, Control, WireOpcode

#: The stamps are looked at once in so many bytes of progress, which spreads the cost.
_LOOK_EVERY = 512
#: The driver may be in the middle of writing this many bytes after the last valid WQE.
_UNSETTLED = 1024
_read_control = Control.reader("opcode", "fence", "units", "completion", "solicited", "imm")
_read_units = Control.reader("units")
_clear_blueflame_marks = Control.writer("index", "qpn")


class RingFollower(SendReader):
    """`position` is where the next WQE begins, in bytes from the start of the first lap. A token is such a position."""

    def __init__(self, qp: QPContext) -> None:
        super().__init__(qp)
        self.position = 0
        self.chunks = Chunks(self.ring, self.stride)
        self._size = len(self.ring)
        allowed = qp.context.profile.opcodes(qp.qp_type)
        self._forms = {
            wire: (opcode, DATAGRAM_READERS.get(qp.qp_type) or CONNECTED_READERS.get(opcode, read_data_segments))
            for wire, opcode in OPCODE_OF_WIRE.items()
            if opcode in allowed
        }
        self._is_selective = False
        self._next_look = 0
        self._looked_to = 0
        self._suspect: tuple[int, RuleBroken] | None = None
        self._last_reported = -1

    def fetch(self) -> Operation | None:
        while True:
            position = self.position
            lap, at = divmod(position, self._size)
            wqe = self.ring[at : at + CHUNK]
            if wqe[0] >> 7 != lap & 1:
                if position >= self._next_look:
                    self._look_ahead()
                return None
            wire, fence, units, completion, solicited, imm = _read_control(wqe)
            size = units * UNIT
            self.position = position + self.stride
            try:
                form = self._forms.get(wire)
                if form is None:
                    if op := self._read_nop(position, wqe):
                        return op
                    continue
                if not 0 < size <= CHUNK:
                    wqe = self._read_long(position, size)
                if not completion and not self._is_selective:
                    self._is_selective = True
                    self._check_signals()
                opcode, read_rest = form
                op = Operation(position, opcode, fence * FENCE | solicited * SOLICITED | (completion and SIGNALED), ())
                op.imm = imm
                read_rest(self.qp, wqe, UNIT, size, op)
            except RuleBroken as broken:
                if wqe[:4] in STAMPS:
                    raise
                return Operation.malformed(position, broken)
            return op

    def image(self, token: int) -> bytes:
        """All but the bytes that BlueFlame adds once the WQE is valid."""
        wqe = bytearray(self.chunks.read(token, UNIT))
        wqe += self.chunks.read(token + UNIT, max(_read_units(wqe)[0] - 1, 0) * UNIT)
        if wqe[:4] in STAMPS:
            self._report_once(rules.STAMP_OVER_REQUEST, token)
        _clear_blueflame_marks(wqe, 0, 0, 0)
        return bytes(wqe)

    def idle(self) -> None:
        position = self.position
        if self.chunks.is_valid(position) and _read_control(self.chunks.read(position, UNIT))[0] == WireOpcode.NOP:
            position = self.chunks.wqe_end(position)  # Linux pads after the doorbell.
        if self.chunks.is_valid(position):
            self._report_once(rules.DOORBELL_MISSING, position)

    def _report_once(self, rule: Rule, position: int) -> None:
        if self._last_reported != position:
            self._last_reported = position
            self.qp.report(rule.broken(chunk=self.chunks.describe(position)))

    def _span(self, position: int, size: int) -> None:
        """Move past a WQE of `size` bytes."""
        if not size:
            raise checks.WQE_SIZE.broken(wqe="has a size of 0")
        room = self._size - position % self._size
        if size > room:
            self.position = position + room
            raise rules.WQE_WRAPS.broken(wqe=f"has {size} bytes, and begins {room} bytes before the end of the ring")
        if size > self.stride:
            self.position = self.chunks.wqe_end(position)
            if not self.chunks.shrinks:
                self.chunks.shrinks = True
                self._check_signals()

    def _read_long(self, position: int, size: int) -> Bytes:
        self._span(position, size)
        wqe = self.chunks.read(position, size)
        for at in range(CHUNK, size, CHUNK):
            if wqe[at : at + 4] in STAMPS:
                raise rules.STAMP_OVER_REQUEST.broken(chunk=self.chunks.describe(position + at))
        return wqe

    def _read_nop(self, position: int, wqe: Bytes) -> Operation | None:
        """Take a WQE whose opcode is no request's. A NOP passes, and is an operation only if it could earn a CQE."""
        control = Control.unpack(wqe)
        if wqe[:4] in STAMPS:
            raise self._explain_stamp(position)
        self._span(position, control.units * UNIT)
        if control.opcode != WireOpcode.NOP or self.qp.qp_type in SPECIAL_QP_TYPES:
            opcode = Control.opcode.show(control.opcode)
            raise checks.WQE_OPCODE.broken(wqe=f"has the opcode {opcode}, on a {self.qp.qp_type.name} QP")
        nop = f"at block {position // self.stride} is {control!r}"
        if not self.qp.context.options.has_nec:
            self.qp.report(rules.NOP_FIRMWARE.broken(nop=nop, firmware=self.qp.context.profile.fw_ver))
        elif not control.nec or control.completion:
            self.qp.report(rules.NOP_NEC.broken(nop=nop))
        else:
            return None
        return Operation(position, NO_OPERATION, control.completion and SIGNALED, ())

    def _explain_stamp(self, position: int) -> RuleBroken:
        """A stamp has passed for a WQE. A short run of stamps has hit a request; a long one has the wrong owner."""
        run = range(position, position + min(LONGEST_WQE + CHUNK, self._size), CHUNK)
        rule = rules.STAMP_OWNER if all(map(self.chunks.is_stamped, run)) else rules.STAMP_OVER_REQUEST
        return rule.broken(chunk=self.chunks.describe(position))

    def _check_signals(self) -> None:
        if self._is_selective and self.chunks.shrinks:
            ring = f"has unsignalled requests, and WQEs longer than its blocks of {self.stride} bytes"
            self.qp.report(rules.SHRINKING_SIGNALS.broken(ring=ring))

    def _look_ahead(self) -> None:
        """Check the stamps that have come within the prefetcher's reach."""
        position, chunks = self.position, self.chunks
        if self._suspect and self._suspect[0] >= position + _UNSETTLED:
            self.qp.report(self._suspect[1])
        start, self._looked_to = max(position + _UNSETTLED, self._looked_to), position + chunks.reach
        # rdma-core leaves new slots of 1024 bytes unstamped, and a program can do nothing about that.
        flaw = chunks.first_flaw(start, self._looked_to) if self.stride < LONGEST_WQE else None
        if flaw and self.qp.context.sees_doorbells and not chunks.is_valid(chunks.wqe_end(position)):
            self.qp.report(flaw[1])
            flaw = None
        # Another process may have posted meanwhile, or a driver may be holding back the first owner bit of a list.
        # Either way the ring will next be read past that chunk.
        self._suspect = flaw
        self._next_look = position + (CHUNK if flaw else _LOOK_EVERY)
