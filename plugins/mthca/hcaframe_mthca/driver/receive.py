"""Writing receives, to a QP's own ring or to an SRQ."""

from collections import deque

from hcaframe.toolkit import TERMINATOR, Host, ReceiveQueue, RecvWR, Ring, write_entries
from hcaframe_mthca.driver.rings import InOrder, link_in_a_circle, set_column, write_counter
from hcaframe_mthca.options import LINEAGES
from hcaframe_mthca.segments import (
    ADDRESS_SHIFT,
    BODY,
    CONTROL,
    RECEIVE_DOORBELL,
    TAVOR_RECEIVE_BATCH,
    UNIT,
    Control,
    FreeLink,
    Link,
    TavorReceiveDoorbell,
    recurring,
)

#: What stands for an opcode in the links of Tavor's receives and of an SRQ's.
_RECEIVE = 1
_END_OF_LIST = 0xFFFFFFFF
_WORD = 4
_FLAGS_END = CONTROL + _WORD
#: Where a link's second word lies, and what Tavor's receives have there for each size.
_SIZE_WORD = Link.next_size.offset
_SIZE_WORDS = [Link.pack(dbd=1, next_size=size)[_SIZE_WORD:] for size in range(1 << Link.next_size.width)]
_write_address = Link.writer("next_address", "next_opcode", checked=False)
_write_free = FreeLink.writer(checked=False)
_pack_doorbell = recurring(TavorReceiveDoorbell.packer())


def _terminators(ring: Ring) -> bytes:
    return TERMINATOR * ((ring.stride - BODY) // UNIT)


class _RingsDoorbells(ReceiveQueue):
    """Tavor's way to announce receives, on a QP and on an SRQ."""

    def __init__(self, host: Host, number: int, ring: Ring, *sizes: int) -> None:
        super().__init__(ring, *sizes)
        self.host = host
        self.number = number
        #: How many requests the doorbells have covered, and the offset and size of the one after those.
        self.announced = 0
        self.first = (0, 0)

    def join_batch(self, at: int, size: int) -> None:
        """Ring for a full batch before the next WQE is written, which may erase the link to that batch."""
        waiting = self.head - self.announced
        if not waiting % TAVOR_RECEIVE_BATCH:
            if waiting:
                self.announce(waiting)
            self.first = (at, size)

    def announce(self, count: int) -> None:
        at, size = self.first
        credits = (self.head - self.announced) % TAVOR_RECEIVE_BATCH
        self.announced = self.head
        self.host.doorbell(RECEIVE_DOORBELL, _pack_doorbell(at >> ADDRESS_SHIFT, size, self.number, credits))


class _WritesRecord(ReceiveQueue):
    """Arbel's way to announce receives."""

    def announce(self, count: int) -> None:
        write_counter(self.ring.record, 0, self.head & 0xFFFF)


class TavorReceiveQueue(_RingsDoorbells, InOrder):
    """The addresses are linked once. Each post gives its size to the slot before it, and needs no terminator."""

    def __init__(self, host: Host, number: int, ring: Ring, max_sge: int) -> None:
        super().__init__(host, number, ring, max_sge)
        flags = Control.pack(completion=LINEAGES[host.options.lineage].signals_receives)[:_WORD]
        self._opening = _SIZE_WORDS[0] + flags
        link_in_a_circle(ring, _RECEIVE)

    def reset(self) -> None:
        super().reset()
        self.announced = 0

    def write(self, wr: RecvWR) -> None:
        view, slot = self.ring.window, self.head % self.capacity
        at, size = slot * self.stride, 1 + len(wr.sg_list)
        self.join_batch(at, size)
        view[at + _SIZE_WORD : at + _FLAGS_END] = self._opening
        write_entries(view, at + BODY, wr.sg_list)
        self.wr_ids[slot] = wr.wr_id
        previous, self.last = self.last, at
        view[previous + _SIZE_WORD : previous + CONTROL] = _SIZE_WORDS[size]


class ArbelReceiveQueue(InOrder, _WritesRecord):
    """The links never change, so a shorter list ends with the terminator."""

    def __init__(self, ring: Ring, max_sge: int, size: int, *, sentinels: bool) -> None:
        super().__init__(ring, max_sge)
        ring.fill(Link.pack(next_size=size) + Control.pack() + _terminators(ring) * sentinels)
        link_in_a_circle(ring)

    def reset(self) -> None:
        super().reset()
        self.announce(0)

    def write(self, wr: RecvWR) -> None:
        slot = self.head % self.capacity
        write_entries(self.ring.window, slot * self.stride + BODY, wr.sg_list, self.max_sge)
        self.wr_ids[slot] = wr.wr_id


class SharedQueue(ReceiveQueue):
    """Receives finish in any order, so the free slots form a list, which the adapter follows by their links."""

    def __init__(self, ring: Ring, max_sge: int) -> None:
        super().__init__(ring, ring.slots - 1, max_sge)
        #: The list itself. The real drivers have only the copy in the ring.
        self.free = deque(range(ring.slots))
        following = range(1, ring.slots)
        ring.fill(bytes(BODY) + _terminators(ring))
        set_column(ring, Link.next_address.offset, [*(slot * ring.stride | _RECEIVE for slot in following), 0])
        set_column(ring, CONTROL + FreeLink.next_free.offset, [*following, _END_OF_LIST], "<")

    @property
    def first_free(self) -> int:
        return self.free[0]

    def write(self, wr: RecvWR) -> None:
        slot = self.free.popleft()
        write_entries(self.ring.window, slot * self.ring.stride + BODY, wr.sg_list, self.max_sge)
        self.wr_ids[slot] = wr.wr_id

    def retire(self, address: int) -> int:
        """Put the WQE at `address` at the end of the free list, and return its `wr_id`."""
        view, stride = self.ring.window, self.ring.stride
        slot = address // stride
        wr_id = self.wr_ids[slot]
        last = self.free[-1] * stride
        _write_free(view, last + CONTROL, slot)
        _write_address(view, last, slot * stride >> ADDRESS_SHIFT, _RECEIVE)
        _write_free(view, slot * stride + CONTROL, _END_OF_LIST)
        self.free.append(slot)
        self.tail += 1
        return wr_id


class TavorSharedQueue(_RingsDoorbells, SharedQueue):
    def __init__(self, host: Host, number: int, ring: Ring, max_sge: int) -> None:
        super().__init__(host, number, ring, max_sge)
        self._previous = ring.layout.size - ring.stride

    def write(self, wr: RecvWR) -> None:
        view, at = self.ring.window, self.first_free * self.ring.stride
        self.join_batch(at, 0)
        view[at + _SIZE_WORD : at + CONTROL] = bytes(_WORD)
        super().write(wr)
        view[self._previous + _SIZE_WORD : self._previous + CONTROL] = _SIZE_WORDS[0]
        self._previous = at


class ArbelSharedQueue(SharedQueue, _WritesRecord):
    pass
