"""Reads a saved ring for `hcaframe check`. Its links give its stride, its place in the buffer and what was posted."""

from abc import abstractmethod
from collections import Counter
from itertools import takewhile
from typing import Any, ClassVar

from hcaframe.inspect.check import Extent, RingError, SavedRing
from hcaframe.raw import RawQP
from hcaframe.toolkit import DATAGRAM_QP_TYPES, QPType, RuleBroken, next_power_of_two
from hcaframe_mthca.segments import (
    ADDRESS_SHIFT,
    BODY,
    CONTROL,
    SEND_OFFSET,
    UNIT,
    AddressVector,
    Link,
    Record,
)

_STRIDES = (64, 128, 256, 512, 1024)


class LinkedRing(SavedRing):
    #: Whether a new WQE clears its own link, which leaves nothing to describe the oldest one in a full ring.
    ends_chains: ClassVar[bool]
    #: The QP types whose sends point at more bytes in host memory.
    needs_memory: ClassVar[frozenset[QPType]]

    def survey(self) -> Extent:
        if self.queue == "send" and self.qp_type in self.needs_memory:
            raise RingError(f"these {self.qp_type.name} sends keep their address outside the ring; use raw queues")
        if self.stride and self.stride % _STRIDES[0]:
            raise RingError(f"the stride is {self.stride}, and a link can name only multiples of {_STRIDES[0]}")
        strides = [self.stride] if self.stride else [size for size in _STRIDES if size < len(self.data) + _STRIDES[0]]
        agreeing, stride, base = max(map(self._vote, strides))
        if not agreeing and not self.stride:
            raise RingError("it has no links from which to tell the size of a slot; give --stride")
        slots = self._slots(stride)
        if len(slots) == 1 and self.queue == "send" and self.count is None:
            raise RingError("a WQE's opcode and size are in the slot before it; save the whole ring, or give --count 1")
        saved = len(slots)
        if (last := Link.unpack(slots[-1])).next_address << ADDRESS_SHIFT == base + saved * stride:
            # The file is cut short. More slots close the ring, and only a receive's size can be guessed.
            size = last.next_size if self.queue == "recv" and not self.ends_chains else 0
            closing = Link.pack(next_address=base >> ADDRESS_SHIFT, next_size=size) + slots[-1][CONTROL:]
            slots += [closing] * (next_power_of_two(saved + 1) - saved)
        first, count = self._posted(slots, saved)
        if self.first is not None:
            first, count = self.first, (first + count - self.first - 1) % len(slots) + 1
        return Extent(
            data=b"".join(slots),
            stride=stride,
            first=first,
            count=self.count or count,
            qpn=self.qpn,
            firmware={SEND_OFFSET: base},
        )

    def announce(self, qp: RawQP, extent: Extent) -> None:
        at = extent.first * extent.stride % len(extent.data)
        if self.queue == "recv":
            receiver: Any = qp.context.receiver
            receiver.next_at = at
            self.announce_receives(qp, receiver, extent)
            return
        sender: Any = qp.context.sender
        if self.qp_type is QPType.UD and len(extent.data) >= at + BODY + AddressVector.size:
            sender.parser.pd_num = AddressVector.unpack(extent.data, at + BODY).pd
        sender.announced = extent.first
        sender.follow(extent.count)

    @abstractmethod
    def announce_receives(self, qp: RawQP, receiver: Any, extent: Extent) -> None: ...

    def _slots(self, stride: int) -> list[bytes]:
        return [self.data[at : at + stride].ljust(stride, b"\0") for at in range(0, len(self.data), stride)]

    def _vote(self, stride: int) -> tuple[int, int, int]:
        """With this stride, how many links agree on the ring's offset in its buffer; the stride; and that offset."""
        slots = self._slots(stride)
        votes: Counter[int] = Counter()
        for following, slot in enumerate(slots, 1):
            if any(slot[:CONTROL]) and not any(Link.reserved_bits(slot)):
                address = Link.unpack(slot).next_address << ADDRESS_SHIFT
                votes[address - following * stride] += 1
                votes[address] += following == len(slots)
        # A receive ring starts its buffer.
        bases = [base for base in votes if base >= 0 and not base % stride] if self.queue == "send" else []
        return max((votes[base], stride, base) for base in [0, *bases])

    def _posted(self, slots: list[bytes], saved: int) -> tuple[int, int]:
        """The first slot to judge and how many. A WQE of an earlier lap is still whole, and is judged too."""
        described = [bool(Link.unpack(slots[slot - 1]).next_size) for slot in range(len(slots))]
        used = [slot for slot in range(saved) if described[slot] or any(slots[slot][CONTROL:])]
        if self.ends_chains and len(used) == saved and not all(described):
            if saved == len(slots):
                return (described.index(False) + 1) % saved, saved - 1
            # In part of a ring, what lies past the end of the chain may be an earlier lap.
            return 1, [*described[1:saved], False].index(False)
        # Only a doorbell need describe the very first WQE.
        first = 0 if described[0] else 1
        return first, max(max(used, default=-1) + 1 - first, 0)


class TavorRing(LinkedRing):
    ends_chains = True
    needs_memory = DATAGRAM_QP_TYPES

    def announce_receives(self, qp: RawQP, receiver: Any, extent: Extent) -> None:
        at = receiver.next_at
        try:
            receiver.doorbell(at >> ADDRESS_SHIFT, receiver.size_in_link_to(at), extent.count)
        except RuleBroken as broken:
            qp.context.report(broken, "the rest of the ring is not read")


class ArbelRing(LinkedRing):
    ends_chains = False
    needs_memory = DATAGRAM_QP_TYPES - {QPType.UD}

    def announce_receives(self, qp: RawQP, receiver: Any, extent: Extent) -> None:
        # No more entries were granted than some slot has had written, and none beyond a link's size can be judged.
        entries = ([slot[at : at + UNIT] for at in range(BODY, len(slot), UNIT)] for slot in self._slots(extent.stride))
        written = max(len(list(takewhile(any, slot))) for slot in entries)
        receiver.max_sge = min(written, receiver.size_in_link_to(receiver.next_at) - 1)
        qp.rq.record[:] = Record.pack(counter=extent.count)[: len(qp.rq.record)]
