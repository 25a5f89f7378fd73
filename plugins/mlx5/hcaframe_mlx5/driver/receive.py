"""Writes receive WQEs: for QPs and WQs, which are alike, and for SRQs. Source: rdma-core, providers/mlx5."""

from hcaframe.toolkit import TERMINATOR, ReceiveQueue, RecvWR, Ring, pack_data, write_entries
from hcaframe_mlx5.driver.sizing import Shape
from hcaframe_mlx5.segments import Counter, SrqNext

_pack_counter = Counter.packer(checked=False)
_read_link = SrqNext.reader("next_index")
_write_link = SrqNext.writer("next_index", checked=False)


class Mlx5ReceiveQueue(ReceiveQueue):
    """A ring that is used in order. There is no doorbell: the adapter reads the record when a message comes."""

    #: Where a WQE's scatter list starts.
    list_offset = 0

    def __init__(self, ring: Ring, shape: Shape) -> None:
        super().__init__(ring, shape.max_wr, shape.max_sge)
        self._view, self._stride, self._mask = ring.view, ring.stride, ring.slots - 1

    def reset(self) -> None:
        super().reset()
        self.announce(0)

    def write(self, wr: RecvWR) -> None:
        wqe = b""
        for sge in wr.sg_list:
            if sge.length:
                wqe += pack_data(sge.length, sge.lkey, sge.addr)
        # The terminator falls away if the entries fill the WQE.
        wqe = (wqe + TERMINATOR)[: self._stride]
        slot = self.head & self._mask
        at = slot * self._stride
        self._view[at : at + len(wqe)] = wqe
        self.wr_ids[slot] = wr.wr_id

    def announce(self, count: int) -> None:
        self.ring.record[:] = _pack_counter(self.head & 0xFFFF)

    def retire(self, counter: int) -> int:
        """Free the WQE of a completion whose `wqe_counter` is `counter`, and return its slot."""
        tail = self.tail
        self.tail = tail + 1
        return tail & self._mask


class Mlx5SharedQueue(Mlx5ReceiveQueue):
    """A ring whose free WQEs form a linked list, since they may complete in any order."""

    list_offset = SrqNext.size

    def __init__(self, ring: Ring, shape: Shape) -> None:
        super().__init__(ring, shape)
        self.first_free, self._last_free = 0, shape.max_wr
        # The slots set aside for page faults make a second list.
        for slot in range(ring.slots - 1):
            if slot != self._last_free:
                _write_link(ring.view, slot * ring.stride, slot + 1)

    def write(self, wr: RecvWR) -> None:
        ring, slot = self.ring, self.first_free
        at = slot * ring.stride
        write_entries(ring.view, at + SrqNext.size, wr.sg_list, self.max_sge)
        (self.first_free,) = _read_link(ring.view, at)
        self.wr_ids[slot] = wr.wr_id

    def retire(self, counter: int) -> int:
        _write_link(self.ring.view, self._last_free * self.ring.stride, counter)
        self._last_free = counter
        self.tail += 1
        return counter
