"""Receive queues with no doorbell: their record counts the requests, and the adapter reads it when a message comes."""

from __future__ import annotations

from hcaframe.abi.work import RecvWR
from hcaframe.buffers.ring import Ring
from hcaframe.toolkit.queues import ReceiveQueue
from hcaframe.toolkit.segments import SRQNext, write_entries

_read_link = SRQNext.reader("next_index")
_write_link = SRQNext.writer("next_index", checked=False)


class CountedQueue(ReceiveQueue):
    """A ring of scatter lists that is used in order."""

    #: Where a WQE's scatter list starts.
    list_offset = 0

    def write(self, wr: RecvWR) -> None:
        ring = self.ring
        slot = self.head % ring.slots
        self.wr_ids[slot] = wr.wr_id
        write_entries(ring.view, slot * ring.stride, wr.sg_list, self.max_sge)

    def announce(self, count: int) -> None:
        self.ring.record[:] = (self.head & 0xFFFF).to_bytes(4)

    def retire(self, index: int) -> int:
        """Free the WQE of a completion that gives this `index`, and return its slot."""
        tail = self.tail
        self.tail = tail + 1
        return tail % self.ring.slots

    def reset(self) -> None:
        super().reset()
        self.announce(0)


class FreeListQueue(CountedQueue):
    """An SRQ, whose WQEs complete in any order. The free slots form a list, which starts as 0 to `capacity`.

    The last of them is never posted, so that it can take a link.
    """

    list_offset = SRQNext.size

    def __init__(self, ring: Ring, capacity: int, max_sge: int) -> None:
        super().__init__(ring, capacity, max_sge)
        self.first_free, self._last_free = 0, capacity
        self.chain(range(capacity + 1))

    def chain(self, slots: range) -> None:
        """Link each of `slots` but the last to the next."""
        view, stride = self.ring.view, self.ring.stride
        for slot in slots[:-1]:
            _write_link(view, slot * stride, slot + 1)

    def write(self, wr: RecvWR) -> None:
        view, slot = self.ring.view, self.first_free
        at = slot * self.ring.stride
        self.wr_ids[slot] = wr.wr_id
        (self.first_free,) = _read_link(view, at)
        write_entries(view, at + SRQNext.size, wr.sg_list, self.max_sge)

    def retire(self, index: int) -> int:
        if index >= self.ring.slots:
            raise IndexError(index)
        _write_link(self.ring.view, self._last_free * self.ring.stride, index)
        self._last_free = index
        self.tail += 1
        return index
