"""Surveys a work queue's ring: what lies in each part of it, as the bytes and the driver's counters say."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from attrs import frozen

from hcaframe.buffers.ring import Ring, align
from hcaframe.errors import FieldError
from hcaframe.inspect.entries import Wqe
from hcaframe.inspect.family import Family
from hcaframe.toolkit.queues import WorkQueue


@frozen
class Placed:
    """A WQE in a ring. Padding has no `number`."""

    #: Requests are numbered from 0 as they are posted; in an SRQ, by their slot.
    number: int | None
    wr_id: int | None
    slot: int
    slots: int
    wqe: Wqe
    #: Why the WQE cannot be read to its end, if it cannot.
    flaw: str = ""


@frozen
class Survey:
    family: Family
    queue: WorkQueue
    #: The outstanding requests and the padding among them, oldest first.
    placed: list[Placed]
    tail: int
    head: int
    is_send: bool

    @property
    def requests(self) -> list[Placed]:
        return [placed for placed in self.placed if placed.number is not None]

    @property
    def wqe_bytes(self) -> int:
        """What the requests themselves need."""
        return sum(placed.wqe.size for placed in self.requests)

    @property
    def ring_bytes(self) -> int:
        """What they take of the ring, padding included."""
        return sum(placed.slots for placed in self.placed) * self.queue.ring.stride


def survey(family: Family, work_queue: WorkQueue, **context: Any) -> Survey:
    """`context` is that of `Family.decode_wqe`."""
    requests, head = family.occupancy(work_queue) if work_queue.ring.slots else ([], 0)
    placed = list(_walk(family, work_queue, requests, head, context))
    return Survey(family, work_queue, placed, requests[0][0] if requests else head, head, context["queue"] == "send")


def _walk(
    family: Family, queue: WorkQueue, requests: list[tuple[int, int]], head: int, context: dict[str, Any]
) -> Iterator[Placed]:
    ring = queue.ring
    stops = [slot for slot, _ in requests[1:]] + [head]
    for number, ((slot, wr_id), stop) in enumerate(zip(requests, stops, strict=False), queue.tail):
        room = (stop - slot - 1) % ring.slots + 1 if context["queue"] == "send" else 1
        wqe, flaw = _read(family, ring, slot, room, context)
        slots = room if flaw else min(align(wqe.size, ring.stride) // ring.stride or 1, room)
        yield Placed(slot if context["queue"] == "srq" else number, wr_id, slot, slots, wqe, flaw)
        if slots < room:
            slot = (slot + slots) % ring.slots
            yield Placed(None, None, slot, room - slots, *_read(family, ring, slot, room - slots, context))


def _read(family: Family, ring: Ring, slot: int, slots: int, context: dict[str, Any]) -> tuple[Wqe, str]:
    start, stop = slot * ring.stride, (slot + slots) * ring.stride
    size = ring.layout.size
    data = bytes(ring.view[start : min(stop, size)]) + bytes(ring.view[0 : max(stop - size, 0)])
    wqe = Wqe(data, family=family.name, **context)
    try:
        family.read_slot(ring, slot, wqe)
    except FieldError as error:
        return wqe, str(error)
    return wqe, ""
