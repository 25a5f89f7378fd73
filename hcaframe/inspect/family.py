"""What a plugin tells the decoder and the pictures. Its `describe_family` hook returns a `Family`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from attrs import frozen

from hcaframe.buffers.ring import Ring
from hcaframe.buffers.segment import Segment
from hcaframe.errors import FieldError
from hcaframe.inspect.entries import Cqe, Part, Wqe
from hcaframe.inspect.phrases import Phrase
from hcaframe.toolkit.counted import FreeListQueue
from hcaframe.toolkit.queues import CompletionQueue, WorkQueue
from hcaframe.toolkit.segments import SRQNext

__all__ = [
    "Cqe",
    "Family",
    "Occupancy",
    "Part",
    "Phrase",
    "VendorNote",
    "Wqe",
    "declared_in",
    "linked_occupancy",
    "waiting",
]


@frozen
class VendorNote:
    """What `source` says of a vendor syndrome. It holds only together with the codes that it was said of."""

    vendor_syndrome: int
    status: int
    hw_syndrome: int | None
    text: str
    source: str

    def may_apply_to(self, cqe: Cqe) -> bool:
        same_codes = (cqe.vendor_syndrome, cqe.status) == (self.vendor_syndrome, self.status)
        return same_codes and self.hw_syndrome in (None, cqe.extra.get("hw_syndrome", self.hw_syndrome))


class Occupancy(NamedTuple):
    """Where a queue's outstanding requests lie, as (first slot, wr_id), oldest first; and where the next will."""

    requests: list[tuple[int, int]]
    head: int


class Family(ABC):
    """A subclass needs `name`, `cqe_size`, `read_cqe` and `read_send`. The rest suits rings of one slot a request."""

    name: str
    cqe_size: int
    #: Where a CQ's slots may be wider than a CQE: the CQE's offset, by the slot's size.
    wider_cq_slots: Mapping[int, int] = {}
    #: The layouts for the reference tables.
    segments: Sequence[type[Segment]] = ()
    #: What this family's drivers print.
    phrases: Sequence[Phrase] = ()
    notes: Sequence[VendorNote] = ()
    #: For some bytes of a failed CQE, every value that they can have. A dump with no heading is known by these.
    error_marks: Mapping[int, Collection[int]] = {}
    #: The words with which a driver marks 64 bytes of a send ring as not yet written.
    stamps: Collection[bytes] = ()

    @abstractmethod
    def read_cqe(self, data: bytes) -> Cqe:
        """Read any `cqe_size` bytes. Set `layout`, and leave `status` None if they hold no completion."""

    @abstractmethod
    def read_send(self, wqe: Wqe) -> None:
        """Take the segments of a send WQE, and set its `operation`, `opcode`, `size`, `header` and `op`."""

    def read_receive(self, wqe: Wqe) -> None:
        """Take the segments of a receive WQE, a QP's or an SRQ's."""
        wqe.take_scatter_list()

    def occupancy(self, queue: WorkQueue) -> Occupancy:
        if isinstance(queue, FreeListQueue):
            return linked_occupancy(queue, queue.first_free, lambda slot: SRQNext.unpack(slot).next_index)
        slots = [request % queue.ring.slots for request in range(queue.tail, queue.head + 1)]
        return Occupancy([(slot, queue.wr_ids[slot]) for slot in slots[:-1]], slots[-1])

    def read_slot(self, ring: Ring, slot: int, wqe: Wqe) -> None:
        """Read the WQE that starts in `slot`. `wqe.data` holds the slots up to the next request's."""
        self._read(wqe)

    def owner(self, start: bytes) -> int | None:
        """The ownership bit in the first bytes of a send WQE, if the family has one."""
        return None

    def unpolled(self, cq: CompletionQueue) -> range:
        """The entries that wait in a CQ, by a count that never wraps. It starts at the next to be polled."""
        return range(0)

    # The rest is what the core calls.

    def decode_wqe(self, data: bytes, **context: Any) -> Wqe:
        """Read a WQE. `context` is what the bytes do not say: `queue`, `qp_type`, `variant` and `opcode`.

        Raises `FieldError` if the WQE is cut short.
        """
        wqe = Wqe(data, family=self.name, **context)
        self._read(wqe)
        if len(data) < wqe.size:
            raise FieldError(f"the WQE says that it has {wqe.size} bytes, and only {len(data)} are given")
        return wqe

    def _read(self, wqe: Wqe) -> None:
        if wqe.queue == "send":
            self.read_send(wqe)
        else:
            wqe.operation = "receive"
            self.read_receive(wqe)

    @cached_property
    def decode_cqe(self) -> Callable[[bytes], Cqe]:
        """Read a CQE, or a wider slot that holds one. Equal bytes give the same object."""
        return lru_cache(maxsize=1024)(self._decode_cqe)

    def _decode_cqe(self, data: bytes) -> Cqe:
        offsets = {self.cqe_size: 0, **self.wider_cq_slots}
        if len(data) not in offsets:
            raise FieldError(f"a CQE of {self.name} has {self.cqe_size} bytes, and {len(data)} are given")
        entry = data[offsets[len(data)] :][: self.cqe_size]
        cqe = self.read_cqe(entry)
        cqe.family, cqe.data = self.name, entry
        return cqe

    @cached_property
    def mark_tables(self) -> list[tuple[int, bytes]]:
        """`error_marks` as tables for `bytes.translate`, with a 1 for each possible value."""
        return [(at, bytes(value in values for value in range(256))) for at, values in self.error_marks.items()]

    def has_error_marks(self, data: bytes) -> bool:
        return bool(self.mark_tables) and all(table[data[at]] for at, table in self.mark_tables)


def declared_in(module: object) -> list[type[Segment]]:
    """The public segments that a module declares, for `Family.segments`."""
    return [
        value
        for name, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Segment)
        if value.__module__ == vars(module)["__name__"] and not name.startswith("_")
    ]


def linked_occupancy(queue: WorkQueue, first_free: int, next_free: Callable[[bytes], int]) -> Occupancy:
    """The occupancy of an SRQ whose free slots, one more than it has room for, are linked. It is in slot order."""
    ring, posted, slot = queue.ring, set(range(queue.capacity + 1)), first_free
    for _ in range(queue.capacity + 1 - (queue.head - queue.tail)):
        posted.discard(slot)
        slot = next_free(bytes(ring.view[slot * ring.stride : (slot + 1) * ring.stride]))
    return Occupancy([(slot, queue.wr_ids[slot]) for slot in sorted(posted)], first_free)


def waiting(ring: Ring, consumer: int, is_new: Callable[[bytes, int], bool]) -> range:
    """The unpolled entries of a CQ. `is_new(slot, lap)` is given the low bit of the consumer's lap."""
    for index in range(consumer, consumer + ring.slots):
        lap, slot = divmod(index, ring.slots)
        if not is_new(bytes(ring.view[slot * ring.stride : (slot + 1) * ring.stride]), lap & 1):
            return range(consumer, index)
    return range(consumer, consumer + ring.slots)
