"""Names the field in which two versions of some bytes differ, from the segment declarations."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeAlias

from attrs import frozen

from hcaframe.abi.enums import Opcode
from hcaframe.buffers.ring import Ring
from hcaframe.buffers.segment import Segment
from hcaframe.errors import FieldError
from hcaframe.inspect.entries import Part, Wqe
from hcaframe.inspect.family import Family
from hcaframe.inspect.pictures.survey import survey
from hcaframe.inspect.replay.claim import Stage
from hcaframe.toolkit.segments import DataSegment

#: `read(offset, length)` gives (recorded, produced).
Reader: TypeAlias = Callable[[int, int], tuple[bytes, bytes]]
_QUEUE_KINDS = {"sq": "send", "rq": "recv", "srq": "srq"}
_WORD = 4
_STAMPED_EVERY = 64


@frozen
class Difference:
    #: The key of the case and the place under it, such as "sq, offset 0x44".
    place: str
    field: str
    recorded: str
    produced: str


def in_bytes(place: str, parts: Iterable[Part], offset: int, read: Reader) -> Difference:
    """The difference at `offset` in something made of `parts`."""
    part = next((part for part in reversed(list(parts)) if 0 <= offset - part.offset < len(part.data)), None)
    name = part.name if part else ""
    if part and part.layout:
        recorded, produced = map(part.layout.unpack, read(part.offset, part.layout.size))
        for field in sorted(part.layout.fields.values(), key=lambda field: field.span(recorded.byteorder)):
            values = getattr(recorded, field.name), getattr(produced, field.name)
            if values[0] != values[1] and field.span(recorded.byteorder)[0] <= offset - part.offset:
                return Difference(place, f"{name}.{field.name}", *map(field.show, values))
        name = f"reserved bits of {name}"
    return Difference(place, name, *(word.hex() for word in read(offset - offset % _WORD, _WORD)))


def stamp_at(family: Family, offset: int, read: Reader) -> list[Part]:
    """A stamp, if either version has one at `offset` in a send ring."""
    start = offset - offset % _STAMPED_EVERY
    return [Part("stamp", start, word) for word in read(start, _WORD) if word in family.stamps]


def as_part(layout: type[Segment] | None, offset: int = 0) -> list[Part]:
    return [Part(layout.__name__, offset, bytes(layout.size), layout)] if layout else []


def locate(family: Family, stage: Stage, name: str, offset: int) -> tuple[str, int, list[Part]]:
    """What lies at `offset` in a ring: its description, the offset at which it starts, and its parts."""
    ring = stage.rings.get(name)
    if ring is None:
        return "", 0, []
    if offset >= ring.layout.size:
        return "past the end of the ring", 0, []
    slot = offset // ring.stride
    start = slot * ring.stride
    if not family.cqe_size:
        return f"slot {slot}", start, []
    if name == "cq":
        at = (offset - start) // family.cqe_size * family.cqe_size
        entry = bytes(ring.view[start + at : start + at + family.cqe_size])
        return f"slot {slot}", start, as_part(family.decode_cqe(entry).layout, at)
    context: dict[str, Any] = {"queue": _QUEUE_KINDS[name], "qp_type": stage.qp.qp_type}
    context |= {"variant": stage.device.variant.name, "opcode": Opcode.SEND}
    for placed in survey(family, stage.queues[name], **context).placed:
        if (slot - placed.slot) % ring.slots < placed.slots:
            what = "padding" if placed.wr_id is None else f"wr_id {placed.wr_id}"
            return f"{what} in slot {placed.slot}", placed.slot * ring.stride, _parts(family, placed.wqe)
    return f"free slot {slot}", start, _parts(family, _read_free_slot(family, ring, slot, context))


def _read_free_slot(family: Family, ring: Ring, slot: int, context: dict[str, Any]) -> Wqe:
    wqe = Wqe(bytes(ring.view[slot * ring.stride : (slot + 1) * ring.stride]), **context)
    with suppress(FieldError):
        family.read_slot(ring, slot, wqe)
    return wqe


def _parts(family: Family, wqe: Wqe) -> list[Part]:
    """A WQE's parts, and what the rest of its slots holds. Where they overlap, the later one counts."""
    data = wqe.data
    if not wqe.parts:
        # Nothing in the ring describes this slot any more, so read it as a plain send or receive.
        with suppress(FieldError):
            (family.read_send if wqe.queue == "send" else family.read_receive)(wqe)
    if wqe.queue != "send":
        spare = range(wqe.at, len(data) - DataSegment.size + 1, DataSegment.size)
        return wqe.parts + [part for at in spare for part in as_part(DataSegment, at)]
    return [Part("unused bytes", 0, data), *wqe.parts]
