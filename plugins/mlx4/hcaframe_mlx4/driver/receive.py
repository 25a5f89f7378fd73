"""Prepares an SRQ's ring. The toolkit writes the receives. Source: rdma-core, providers/mlx4/srq.c."""

from hcaframe.toolkit import TERMINATOR, FreeListQueue, Ring, SRQNext
from hcaframe_mlx4.segments import UNIT


class SharedRing(FreeListQueue):
    def __init__(self, ring: Ring, max_sge: int) -> None:
        ring.fill(bytes(SRQNext.size) + TERMINATOR * (ring.stride // UNIT - 1))
        super().__init__(ring, ring.slots - 1, max_sge)
