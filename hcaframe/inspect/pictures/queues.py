"""Draws the verbs objects that own rings."""

from __future__ import annotations

from rich.console import Group, RenderableType
from rich.text import Text

from hcaframe.inspect.families import UNDESCRIBED, family_of
from hcaframe.inspect.family import Family
from hcaframe.inspect.pictures import rings
from hcaframe.inspect.pictures.survey import Survey, survey
from hcaframe.inspect.tables import describe_cqe, draw_cqe
from hcaframe.verbs.cq import CQ
from hcaframe.verbs.device import Device
from hcaframe.verbs.qp import QP
from hcaframe.verbs.receive_queues import SRQ, WQ


def _family(device: Device) -> Family:
    return family_of(device.variant, device.registry)


def surveys(owner: QP | SRQ | WQ) -> dict[str, Survey]:
    """The owner's rings, by name."""
    device = owner.device
    device.context.require_usable(owner.context, even_if_fatal=True)
    family, variant = _family(device), device.variant.name
    with device.fabric.lock:
        if not isinstance(owner, QP):
            return {
                "ring": survey(family, owner.queue, queue="srq" if isinstance(owner, SRQ) else "recv", variant=variant)
            }
        queues = {"send ring": (owner.queues.sq, "send"), "receive ring": (owner.queues.rq, "recv")}
        return {
            name: survey(family, queue, queue=kind, qp_type=owner.qp_type, variant=variant)
            for name, (queue, kind) in queues.items()
            if queue and queue.ring.slots
        }


def draw_work_queue(name: str, survey: Survey, width: int) -> RenderableType:
    queue, ring = survey.queue, survey.queue.ring
    cells = rings.work_cells(survey)
    facts = f"{ring.slots} slots of {ring.stride} B, {len(survey.requests)} of {queue.capacity} requests outstanding"
    return Group(
        Text(name, "bold"),
        Text(facts + (f", in {survey.ring_bytes} B" if survey.placed else "")),
        rings.draw_map(cells, ring, survey.tail, survey.head, rings.columns_for(width)),
        rings.draw_legend(cells),
        *([rings.draw_requests(survey)] if survey.placed else []),
    )


def draw_cq(cq: CQ, width: int, *, fields: bool) -> RenderableType:
    cq.device.context.require_usable(cq.context, even_if_fatal=True)
    family, ring = _family(cq.device), cq.queue.ring
    with cq.device.fabric.lock:
        unpolled = family.unpolled(cq.queue)
        entries = list(rings.completions(family, ring, unpolled))
        cells = rings.completion_cells(ring, entries)
    waiting = "its plugin does not say which wait" if family is UNDESCRIBED else f"{len(entries)} not yet polled"
    pictures: list[RenderableType] = [
        Text(f"{cq.context} on {cq.device.variant.name}", "bold"),
        Text(f"{ring.slots} entries of {ring.stride} B, {waiting}"),
        rings.draw_map(cells, ring, unpolled.start % ring.slots, unpolled.stop % ring.slots, rings.columns_for(width)),
        rings.draw_legend(cells),
    ]
    if fields:
        for slot, cqe in entries[: rings.MOST_ROWS]:
            pictures += [Text(f"slot {slot}: {describe_cqe(cqe)}"), draw_cqe(cqe)]
    elif entries:
        pictures.append(rings.draw_list(["slot", ""], [[slot, describe_cqe(cqe)] for slot, cqe in entries]))
    return Group(*pictures)
