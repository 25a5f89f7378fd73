"""Follows receive rings: those of QPs and WQs in order, and an SRQ's by its links."""

from collections.abc import Sequence

from hcaframe.toolkit import CountedReader, Entry, FreeListReader, RingLayout, RuleBroken, SRQContext
from hcaframe_mlx5 import rules
from hcaframe_mlx5.adapter.records import describe


class Mlx5ReceiveReader(CountedReader):
    def overrun(self, count: int, taken: int) -> RuleBroken:
        ring = f"has {self.slots} receive WQEs, and {taken} have been taken"
        return rules.RING_OVERRUN.broken(record=describe(count), ring=ring)


class Mlx5SharedReader(Mlx5ReceiveReader, FreeListReader):
    link_rule = rules.SRQ_LINK


class SharedQueueView(Mlx5ReceiveReader):
    """One QP's use of an SRQ. The receives are shared, but padding and scatter to CQE are the QP's own."""

    def __init__(self, srq: SRQContext) -> None:
        super().__init__(srq, RingLayout())
        self._shared = srq.receiver

    def fetch(self) -> tuple[int, Sequence[Entry]] | None:
        return self._shared.fetch()

    def pending(self) -> int:
        return self._shared.pending()
