"""Follows receive rings: those of QPs and WQs in order, and an SRQ's by its links."""

from __future__ import annotations

from collections.abc import Sequence

from hcaframe.toolkit import (
    Entry,
    QPContext,
    ReceiveReader,
    RingLayout,
    SRQContext,
    WQContext,
    checks,
    read_scatter_list,
)
from hcaframe_mlx5 import rules
from hcaframe_mlx5.adapter.records import count_in, describe, read_counter
from hcaframe_mlx5.segments import SrqNext

_read_link = SrqNext.reader("next_index")
_UNWRITTEN = (0, 0, 0)


class Mlx5ReceiveReader(ReceiveReader):
    """A token is the WQE's counter. The record is read again only when what it last announced is used up."""

    def __init__(self, owner: QPContext | SRQContext | WQContext, layout: RingLayout) -> None:
        super().__init__(owner, layout)
        self._posted = self._taken = 0

    def fetch(self) -> tuple[int, Sequence[Entry]] | None:
        taken, stride = self._taken, self.stride
        if taken == self._posted and not self._read_record():
            return None
        self._taken = taken + 1
        at = taken % self.slots * stride
        return taken & 0xFFFF, read_scatter_list(self.ring[at : at + stride], 0, stride)

    def skip_to(self, count: int) -> None:
        """Take up a ring from which `count` receives have been taken."""
        self._posted = self._taken = count

    def pending(self) -> int:
        return min((count_in(self.record) - self._taken) & 0xFFFF, self.slots)

    def vet(self, token: int, entries: Sequence[Entry], length: int) -> None:
        for number, entry in enumerate(entries):
            if length > 0 and entry == _UNWRITTEN:
                raise checks.RQ_TERMINATOR.broken(entry=f"{number} is all zeros, with {length} bytes still to scatter")
            length -= entry[0]

    def _read_record(self) -> int:
        """Returns how many receives wait."""
        (count,) = read_counter(self.record[0:4])
        waiting: int = (count - self._taken) & 0xFFFF
        if waiting > self.slots or (count > 0xFFFF and not waiting and count != self._taken):
            raise rules.RING_OVERRUN.broken(
                record=describe(count),
                ring=f"has {self.slots} receive WQEs, and {self._taken} have been taken",
            )
        self._posted = self._taken + waiting
        return waiting


class Mlx5SharedReader(Mlx5ReceiveReader):
    """A token is the WQE's slot."""

    _slot = 0

    def fetch(self) -> tuple[int, Sequence[Entry]] | None:
        if self._taken == self._posted and not self._read_record():
            return None
        slot, stride = self._slot, self.stride
        wqe = self.ring[slot * stride : (slot + 1) * stride]
        (link,) = _read_link(wqe)
        if link >= self.slots or link == slot:
            raise rules.SRQ_LINK.broken(link=f"slot {slot} of {self.slots} links to {link}")
        self._slot = link
        self._taken += 1
        return slot, read_scatter_list(wqe, SrqNext.size, stride)


class SharedQueueView(Mlx5ReceiveReader):
    """One QP's use of an SRQ. The receives are shared, but padding and scatter to CQE are the QP's own."""

    def __init__(self, srq: SRQContext) -> None:
        super().__init__(srq, RingLayout())
        self._shared = srq.receiver

    def fetch(self) -> tuple[int, Sequence[Entry]] | None:
        return self._shared.fetch()

    def pending(self) -> int:
        return self._shared.pending()
