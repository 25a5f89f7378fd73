"""What the driver's queues share: preparing a ring, and finding the request that a CQE names."""

import struct
from collections.abc import Sequence

from hcaframe.toolkit import Ring, WorkQueue
from hcaframe_mthca.segments import Link, Record

#: `write_counter(record, 0, value)`.
write_counter = Record.writer("counter", checked=False)


class InOrder(WorkQueue):
    """A QP's own ring."""

    def __init__(self, ring: Ring, max_sge: int) -> None:
        super().__init__(ring, ring.slots, max_sge)
        self.offset, self.stride = ring.offset, ring.stride or 1
        #: Where the WQE that was written last lies. At first, the ring's last slot stands for it.
        self.last = ring.layout.size - ring.stride

    def reset(self) -> None:
        super().reset()
        self.last = self.ring.layout.size - self.ring.stride

    def retire(self, address: int) -> int:
        """Free the WQE at `address` and the unsignalled ones before it, and return its `wr_id`."""
        slot = (address - self.offset) // self.stride
        wr_id = self.wr_ids[slot]
        self.tail += (slot - self.tail) % self.capacity + 1
        return wr_id


def set_column(ring: Ring, offset: int, words: Sequence[int], order: str = ">") -> None:
    """Store one of `words` at `offset` in each slot, all at once: the deepest ring has 65,536."""
    if ring.slots:
        column = memoryview(struct.pack(f"{order}{ring.slots}I", *words)).cast("I")
        ring.view.cast("I")[offset // 4 :: ring.stride // 4] = column


def link_in_a_circle(ring: Ring, opcode: int = 0) -> None:
    """Point each slot at the next, and the last at the first."""
    first = ring.offset | opcode
    following = range(first + ring.stride, first + ring.layout.size, ring.stride or 1)
    set_column(ring, Link.next_address.offset, [*following, first])
