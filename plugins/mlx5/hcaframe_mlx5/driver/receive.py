"""Writes receive WQEs: for QPs and WQs, which are alike, and for SRQs. Source: rdma-core, providers/mlx5."""

from hcaframe.toolkit import TERMINATOR, CountedQueue, FreeListQueue, RecvWR, Ring, pack_data
from hcaframe_mlx5.driver.sizing import Shape


class Mlx5ReceiveQueue(CountedQueue):
    def __init__(self, ring: Ring, shape: Shape) -> None:
        super().__init__(ring, shape.max_wr, shape.max_sge)
        self._view, self._stride, self._mask = ring.view, ring.stride, ring.slots - 1

    def write(self, wr: RecvWR) -> None:
        """Empty entries are left out, as libmlx5 leaves them."""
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


class Mlx5SharedQueue(FreeListQueue):
    def __init__(self, ring: Ring, shape: Shape) -> None:
        super().__init__(ring, shape.max_wr, shape.max_sge)
        # The slots set aside for page faults make a second list.
        self.chain(range(shape.max_wr + 1, ring.slots))
