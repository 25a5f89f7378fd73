"""Takes receive WQEs, from a QP's ring in order and from an SRQ along its links."""

from collections.abc import Sequence

from hcaframe.toolkit import Entry, QPContext, ReceiveReader, RingLayout, SRQContext, checks, read_scatter_list
from hcaframe_mlx4 import rules
from hcaframe_mlx4.segments import SRQNext

_read_link = SRQNext.reader()
_NEVER_WRITTEN = (0, 0, 0)


class RingReceiver(ReceiveReader):
    """A token is the `wqe_index` of the CQE."""

    def __init__(self, owner: QPContext | SRQContext, layout: RingLayout) -> None:
        super().__init__(owner, layout)
        self.taken = 0
        #: What the record said when it was last read. Neither count wraps.
        self.posted = 0

    def pending(self) -> int:
        recorded = int.from_bytes(self.record[0:4])
        count = (recorded - self.taken) & 0xFFFF
        if count > self.slots:
            record = f"says {recorded:#x}, after {self.taken & 0xFFFF:#x} were taken from a ring of {self.slots}"
            raise checks.DOORBELL_RECORD.broken(record=record)
        self.posted = self.taken + count
        return count

    def fetch(self) -> tuple[int, Sequence[Entry]] | None:
        taken, stride = self.taken, self.stride
        if taken == self.posted and not self.pending():
            return None
        self.taken = taken + 1
        at = taken % self.slots * stride
        return taken & 0xFFFF, read_scatter_list(self.ring[at : at + stride], 0, stride)

    def vet(self, token: int, entries: Sequence[Entry], length: int) -> None:
        if _NEVER_WRITTEN in entries and length > sum(entry[0] for entry in entries):
            entry = f"{entries.index(_NEVER_WRITTEN)} is all zeros, and a message of {length} bytes runs into it"
            raise checks.RQ_TERMINATOR.broken(entry=entry)


class SharedReceiver(RingReceiver):
    _next_slot = 0

    def fetch(self) -> tuple[int, Sequence[Entry]] | None:
        if self.taken == self.posted and not self.pending():
            return None
        self.taken += 1
        slot, stride = self._next_slot, self.stride
        wqe = self.ring[slot * stride : (slot + 1) * stride]
        (link,) = _read_link(wqe)
        if link >= self.slots or link == slot:
            raise rules.SRQ_LINK.broken(wqe=f"in slot {slot} links to slot {link}, in a ring of {self.slots}")
        self._next_slot = link
        return slot, read_scatter_list(wqe, SRQNext.size, stride)
