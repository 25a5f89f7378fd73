"""Finds the newest lap of a saved ring, for `hcaframe check`."""

from collections import Counter as Tally
from typing import cast

from hcaframe.inspect.check import Extent, RingError, SavedRing
from hcaframe.raw import RawQP
from hcaframe_mlx5.adapter.send import Mlx5SendReader
from hcaframe_mlx5.segments import BLOCK, MAX_SEND_WQE, SEND_DOORBELLS, UNIT, Control, Counter, SendDoorbell, WireOpcode

_OPCODES = frozenset(WireOpcode)
_UNWRITTEN = Control()


class SavedMlx5Ring(SavedRing):
    def survey(self) -> Extent:
        if self.queue == "recv":
            return self.survey_scatter_lists()
        if self.stride not in (None, BLOCK):
            raise RingError(f"the stride of a send ring is {BLOCK}, and not {self.stride}")
        data = self.whole_ring(BLOCK)
        ring = _SendRing(data, self.qpn)
        if ring.is_excerpt(-(-len(self.data) // BLOCK)):
            first = ring.controls[0].index if self.first is None else self.first
            count, cut = -(-len(self.data) // BLOCK), -first * BLOCK % len(data)
            data = data[cut:] + data[:cut]
        else:
            first, count = ring.newest_lap(self.first)
        return Extent(data=data, stride=BLOCK, first=first, count=self.count or count, qpn=ring.qpn)

    def announce(self, qp: RawQP, extent: Extent) -> None:
        if self.queue == "recv":
            self.announce_scatter_lists(qp, extent)
            return
        stop = extent.first + extent.count
        cast(Mlx5SendReader, qp.context.sender).skip_to(extent.first)
        Counter.pack_into(qp.sq.record, 0, count=stop & 0xFFFF)
        # The real doorbell was not saved, so this one simply agrees with the record.
        qp.doorbell(SEND_DOORBELLS[0], SendDoorbell.pack(index=(stop - 1) & 0xFFFF, qpn=qp.qp_num, ds=1))


class _SendRing:
    """Each block read as if it opened a WQE. Those whose index fits their place tell the QP and the lap."""

    def __init__(self, data: bytes, qpn: int | None) -> None:
        self.controls = [Control.unpack(data, at) for at in range(0, len(data), BLOCK)]
        self.slots = len(self.controls)
        self._written = [slot for slot, control in enumerate(self.controls) if control != _UNWRITTEN]
        if not self._written:
            raise RingError("it holds no WQE, since every block opens with zeros")
        fitting = [slot for slot in self._written if self._fits(slot)]
        numbers = Tally(self.controls[slot].qpn for slot in fitting or self._written[:1])
        self.qpn = numbers.most_common(1)[0][0] if qpn is None else qpn
        own = [slot for slot in fitting if self.controls[slot].qpn == self.qpn]
        #: The blocks before this one are the end of a WQE that wraps, whatever they look like.
        self._wrapped = self._end(own[-1]) - self.slots if own else 0
        #: For each sure WQE, by its slot: the count at which its lap began.
        self._laps = {slot: self.controls[slot].index - slot for slot in own if slot >= self._wrapped}

    def is_excerpt(self, blocks: int) -> bool:
        """True if the first `blocks` are whole WQEs that were cut from somewhere else in a ring."""
        slot = 0
        while slot < blocks and self.controls[slot] != _UNWRITTEN:
            slot = self._end(slot)
        return slot == blocks and (not self._laps or self._end(0) == blocks)

    def newest_lap(self, first: int | None) -> tuple[int, int]:
        """Where its first whole WQE starts, unless `first` says, and how many blocks are posted from there."""
        lap = next(iter(self._laps.values()), 0) if first is None else first - first % self.slots
        sure = [slot for slot, its_lap in self._laps.items() if its_lap == lap & 0xFFFF]
        head = self._end(sure[-1]) if sure else 0
        has_old_bytes = lap > 0 or self._wrapped > 0 or any(its_lap >> 15 for its_lap in self._laps.values())
        opening = [slot for slot in self._written if not has_old_bytes or self._is_new(slot, lap)]
        if first is None:
            first = lap + next((slot for slot in opening if slot >= self._wrapped), sure[-1] if sure else 0)
        # A wrong WQE after the last sure one was posted too.
        head, candidates = max(head, first - lap), set(opening)
        while head in candidates:
            head = self._end(head)
        return first, min(lap + head - first, self.slots)

    def _fits(self, slot: int) -> bool:
        control = self.controls[slot]
        is_sane = control.opcode in _OPCODES and 0 < control.ds <= MAX_SEND_WQE // UNIT
        return is_sane and not (control.opmod or control.stream) and control.index % self.slots == slot

    def _is_new(self, slot: int, lap: int) -> bool:
        """Tell a WQE of this lap, perhaps a wrong one, from the last lap's WQEs and what is left of them."""
        control = self.controls[slot]
        if control.index == (lap + slot) & 0xFFFF:
            return control.qpn == self.qpn or self._fits(slot)
        # Inline data that ends early in a block overwrites only the first bytes of an old control segment.
        return control.qpn == self.qpn and not control.opmod and control.index != (lap + slot - self.slots) & 0xFFFF

    def _end(self, slot: int) -> int:
        return slot + max(-(-self.controls[slot].ds * UNIT // BLOCK), 1)
