"""Takes receive WQEs, from a QP's ring in order and from an SRQ along its links."""

from collections.abc import Sequence

from hcaframe.toolkit import Entry, QPContext, ReceiveReader, RingLayout, SRQContext, checks, read_scatter_list
from hcaframe_mlx4 import rules
from hcaframe_mlx4.segments import Counter, SRQNext

_read_counter = Counter.reader()
_read_link = SRQNext.reader()
_NEVER_WRITTEN = (0, 0, 0)


class RingReceiver(ReceiveReader):
    """A token is the `wqe_index` of the CQE."""

    def __init__(self, owner: QPContext | SRQContext, layout: RingLayout) -> None:
        super().__init__(owner, layout)
        self._taken = 0
        #: How many more the record announced when it was last read.
        self._known = 0

    def pending(self) -> int:
        (posted,) = _read_counter(self.record[0:4])
        count: int = (posted - self._taken) & 0xFFFF
        if count > self.slots:
            record = f"says {posted:#x}, after {self._taken & 0xFFFF:#x} were taken from a ring of {self.slots}"
            raise checks.DOORBELL_RECORD.broken(record=record)
        self._known = count
        return count

    def fetch(self) -> tuple[int, Sequence[Entry]] | None:
        if not (self._known or self.pending()):
            return None
        taken = self._taken
        self._taken = taken + 1
        self._known -= 1
        return self._take(taken)

    def _take(self, count: int) -> tuple[int, Sequence[Entry]]:
        stride = self.stride
        at = count % self.slots * stride
        return count & 0xFFFF, read_scatter_list(self.ring[at : at + stride], 0, stride)

    def vet(self, token: int, entries: Sequence[Entry], length: int) -> None:
        if _NEVER_WRITTEN in entries and length > sum(entry[0] for entry in entries):
            entry = f"{entries.index(_NEVER_WRITTEN)} is all zeros, and a message of {length} bytes runs into it"
            raise checks.RQ_TERMINATOR.broken(entry=entry)


class SharedReceiver(RingReceiver):
    _next_slot = 0

    def _take(self, count: int) -> tuple[int, Sequence[Entry]]:
        slot, stride = self._next_slot, self.stride
        wqe = self.ring[slot * stride : (slot + 1) * stride]
        (link,) = _read_link(wqe)
        if link >= self.slots or link == slot:
            raise rules.SRQ_LINK.broken(wqe=f"in slot {slot} links to slot {link}, in a ring of {self.slots}")
        self._next_slot = link
        return slot, read_scatter_list(wqe, SRQNext.size, stride)
