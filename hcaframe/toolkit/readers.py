"""Parts of an adapter half that several families share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from hcaframe.buffers.memory import Bytes
from hcaframe.buffers.ring import RingLayout
from hcaframe.engine import checks
from hcaframe.engine.adapter import ReceiveReader
from hcaframe.engine.operation import Entry, Operation
from hcaframe.engine.qp import QPContext
from hcaframe.errors import invalid
from hcaframe.rules import Rule, RuleBroken
from hcaframe.toolkit.segments import InlineHeader, SRQNext, read_scatter_list

_UNWRITTEN = (0, 0, 0)
_HEADER_SIZE = InlineHeader.size
_read_inline_size = InlineHeader.reader("byte_count")
_read_link = SRQNext.reader("next_index")


def require_shape(kind: str, ring: RingLayout, least_stride: int, most_stride: int | None = None) -> RingLayout:
    """Refuse a ring that cannot be described to firmware that takes its sizes as logarithms."""
    if ring.slots and (ring.size.bit_count() > 1 or not least_stride <= ring.stride <= (most_stride or ring.stride)):
        strides = f"{least_stride} to {most_stride}" if most_stride else f"at least {least_stride}"
        raise invalid(
            f"a {kind} ring cannot have {ring.slots} slots of {ring.stride} bytes: both are powers of two, "
            f"and a slot has {least_stride if least_stride == most_stride else strides} bytes"
        )
    return ring


def read_inline(qp: QPContext, op: Operation, entries: list[Entry], wqe: Bytes, at: int, stop: int) -> int:
    """Add the inline segment at `at` to `op.inline`, and return where its data ends. The WQE ends at `stop`.

    An operation's inline data goes first, so the `entries` that stood before the segment are gathered now.
    """
    start = at + _HEADER_SIZE
    end: int = start + _read_inline_size(wqe, at)[0]
    if end > stop:
        raise checks.WQE_SIZE.broken(
            inline=f"{end - start} bytes, where the WQE's size leaves room for {stop - start}",
            fix="count the inline header and data in the WQE's size, rounded up to 16 bytes",
        )
    if entries and end > start:
        op.inline += b"".join(qp.read(entry) for entry in entries if entry[0])
        entries.clear()
    op.inline += wqe[start:end]
    return end


class CountedReader(ReceiveReader):
    """Reads what a `CountedQueue` writes. A token is the WQE's count, modulo 2**16."""

    #: How many receives have been taken, and how many the record showed when it was last read. Neither wraps.
    _taken = _posted = 0

    @abstractmethod
    def overrun(self, count: int, taken: int) -> RuleBroken:
        """The rule that a record breaks when its `count` cannot follow the `taken` receives."""

    def fetch(self) -> tuple[int, Sequence[Entry]] | None:
        taken, stride = self._taken, self.stride
        if taken == self._posted and not self._read_record():
            return None
        self._taken = taken + 1
        at = taken % self.slots * stride
        return taken & 0xFFFF, read_scatter_list(self.ring[at : at + stride], 0, stride)

    def pending(self) -> int:
        return min((int.from_bytes(self.record[0:4]) - self._taken) & 0xFFFF, self.slots)

    def vet(self, token: int, entries: Sequence[Entry], length: int) -> None:
        for number, entry in enumerate(entries):
            if length > 0 and entry == _UNWRITTEN:
                raise checks.RQ_TERMINATOR.broken(entry=f"{number} is all zeros, with {length} bytes still to scatter")
            length -= entry[0]

    def skip_to(self, count: int) -> None:
        """Take up a ring from which `count` receives have been taken."""
        self._posted = self._taken = count

    def _read_record(self) -> int:
        """Returns how many receives wait."""
        count = int.from_bytes(self.record[0:4])
        waiting = (count - self._taken) & 0xFFFF
        # A count in host order has its bits in the upper half.
        if waiting > self.slots or (count > 0xFFFF and not waiting and count != self._taken):
            raise self.overrun(count, self._taken)
        self._posted = self._taken + waiting
        return waiting


class FreeListReader(CountedReader):
    """Reads what a `FreeListQueue` writes, by following the links. A token is the WQE's slot."""

    #: What a link to its own slot, or out of the ring, breaks.
    link_rule: ClassVar[Rule]
    _slot = 0

    def fetch(self) -> tuple[int, Sequence[Entry]] | None:
        if self._taken == self._posted and not self._read_record():
            return None
        slot, stride = self._slot, self.stride
        wqe = self.ring[slot * stride : (slot + 1) * stride]
        (link,) = _read_link(wqe)
        if link >= self.slots or link == slot:
            raise self.link_rule.broken(link=f"slot {slot} of {self.slots} links to {link}")
        self._slot = link
        self._taken += 1
        return slot, read_scatter_list(wqe, SRQNext.size, stride)
