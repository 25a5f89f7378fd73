"""Writes receive WQEs, for QPs and SRQs. Source: rdma-core, providers/mlx4/qp.c and srq.c."""

from hcaframe.toolkit import TERMINATOR, ReceiveQueue, RecvWR, Ring, write_entries
from hcaframe_mlx4.segments import UNIT, SRQNext

_read_link = SRQNext.reader()
_write_link = SRQNext.writer()


class ReceiveRing(ReceiveQueue):
    """There is no doorbell: the adapter looks at the record when a message arrives."""

    def write(self, wr: RecvWR) -> None:
        ring = self.ring
        slot = self.head % ring.slots
        self.wr_ids[slot] = wr.wr_id
        write_entries(ring.view, slot * ring.stride, wr.sg_list, self.max_sge)

    def announce(self, count: int) -> None:
        self.ring.record[:] = (self.head & 0xFFFF).to_bytes(4)

    def reset(self) -> None:
        super().reset()
        self.announce(0)


class SharedRing(ReceiveRing):
    """The free slots form a list through their links. The last of them is never posted, so that it can take a link."""

    def __init__(self, ring: Ring, max_sge: int) -> None:
        super().__init__(ring, ring.slots - 1, max_sge)
        ring.fill(bytes(SRQNext.size) + TERMINATOR * (ring.stride // UNIT - 1))
        for slot in range(ring.slots):
            _write_link(ring.view, slot * ring.stride, (slot + 1) % ring.slots)
        self.first_free = 0
        self._last_free = ring.slots - 1

    def write(self, wr: RecvWR) -> None:
        slot, view = self.first_free, self.ring.view
        at = slot * self.ring.stride
        self.wr_ids[slot] = wr.wr_id
        (self.first_free,) = _read_link(view, at)
        write_entries(view, at + SRQNext.size, wr.sg_list, self.max_sge)

    def release(self, slot: int) -> int:
        """Free a slot that has completed, and return its `wr_id`."""
        _write_link(self.ring.view, self._last_free * self.ring.stride, slot)
        self._last_free = slot
        self.tail += 1
        return self.wr_ids[slot]
