"""The checks of `check_stores`, which need each store that the driver makes, and not just the final bytes."""

from hcaframe.toolkit import Context, QPContext, RingLayout, RuleBroken, Window, checks
from hcaframe_mthca import rules
from hcaframe_mthca.segments import BODY, CONTROL, UNIT, Link


class LinkOrder:
    """Watches a Tavor send ring for a WQE that is linked before it is whole."""

    def __init__(self, qp: QPContext, ring: Window) -> None:
        self._qp = qp
        self._ring = ring
        self._slots, self._stride = qp.layout.sq.slots, qp.layout.sq.stride
        #: The slots that a link has opened to the adapter since the last doorbell.
        self._linked: set[int] = set()
        qp.context.watch(qp.layout.sq, self._stored)

    def announced(self) -> None:
        self._linked.clear()

    def _stored(self, start: int, stop: int) -> None:
        slot, offset = divmod(start, self._stride)
        following = (slot + 1) % self._slots
        end = offset + stop - start
        if end > CONTROL and slot in self._linked:
            self._report(slot, "was still being written after it was linked")
        elif offset < CONTROL <= end and self._link(slot).next_size:
            self._linked.add(following)
            if following != slot and self._link(following).next_size:
                self._report(following, "was linked while its own link still led to an old WQE")
        elif end < CONTROL and following in self._linked:
            self._report(following, "had its address stored after its size")

    def _link(self, slot: int) -> Link:
        return Link.unpack(self._ring[slot * self._stride : slot * self._stride + CONTROL])

    def _report(self, slot: int, what: str) -> None:
        self._linked.discard(slot)
        self._qp.report(rules.LINK_ORDER.broken(wqe=f"in slot {slot} {what}"), "a busy adapter could misread it")


class StaleEntries:
    """Watches a receive ring for entries that are left over from an earlier request."""

    def __init__(self, context: Context, layout: RingLayout) -> None:
        self._stride = layout.stride
        self._is_fresh = bytearray(layout.size // UNIT)
        context.watch(layout, self._stored)

    def _stored(self, start: int, stop: int) -> None:
        first, last = start // UNIT, (stop - 1) // UNIT
        self._is_fresh[first : last + 1] = b"\1" * (last + 1 - first)

    def take(self, at: int, count: int) -> RuleBroken | None:
        """Judge the `count` entries of the WQE at `at`. One that is posted again untouched is in order."""
        first, stop = (at + BODY) // UNIT, (at + self._stride) // UNIT
        stale = self._is_fresh[first : first + count].find(0)
        self._is_fresh[first:stop] = bytes(stop - first)
        if stale <= 0:
            return None
        return checks.RQ_TERMINATOR.broken(entry=f"{stale} of slot {at // self._stride} is from an earlier request")
