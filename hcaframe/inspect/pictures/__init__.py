"""Pictures of queues and their entries, for the terminal or as SVG."""

from __future__ import annotations

from collections.abc import Iterator
from io import StringIO
from os import PathLike
from typing import IO, TypeAlias
from weakref import WeakKeyDictionary

from rich.console import Console, RenderableType
from rich.text import Text

from hcaframe.errors import printable
from hcaframe.inspect.entries import Cqe, Wqe
from hcaframe.inspect.pictures.queues import draw_cq, draw_work_queue, surveys
from hcaframe.inspect.pictures.rings import MOST_ROWS
from hcaframe.inspect.pictures.survey import Survey
from hcaframe.inspect.pictures.svg import write_svg
from hcaframe.inspect.tables import describe, describe_cqe, draw_cqe, draw_wqe
from hcaframe.toolkit.queues import WorkQueue
from hcaframe.verbs.cq import CQ
from hcaframe.verbs.qp import QP
from hcaframe.verbs.receive_queues import SRQ, WQ

__all__ = ["Sheet", "as_text", "outstanding", "show"]

Subject: TypeAlias = QP | CQ | SRQ | WQ | Wqe | Cqe
_BLANK = Text()


class Sheet:
    """Prints pictures one below another, and keeps them for `save_svg`.

    With `fields`, a queue's map is followed by the fields of each request that this sheet has not shown before.
    """

    def __init__(self, *, fields: bool = True, file: IO[str] | None = None, width: int | None = None) -> None:
        self.console = Console(file=file, width=width, record=True, highlight=False, markup=False, emoji=False)
        self._fields = fields
        self._shown: WeakKeyDictionary[WorkQueue, set[tuple[int | None, int | None]]] = WeakKeyDictionary()

    def add(self, *subjects: Subject | None, title: str = "") -> None:
        if title:
            self.console.rule(Text(printable(title), "bold"), characters="=", style="dim", align="left")
        for subject in filter(None, subjects):
            for picture in self._draw(subject):
                self.console.print(picture)

    def save_svg(self, path: str | PathLike[str]) -> None:
        write_svg(self.console, path)

    def _draw(self, subject: Subject) -> Iterator[RenderableType]:
        if isinstance(subject, Wqe):
            yield from (Text(describe(subject), "bold"), draw_wqe(subject), _BLANK)
        elif isinstance(subject, Cqe):
            yield from (Text(describe_cqe(subject), "bold"), draw_cqe(subject), _BLANK)
        elif isinstance(subject, CQ):
            yield from (draw_cq(subject, self.console.width, fields=self._fields), _BLANK)
        else:
            for name, survey in surveys(subject).items():
                yield draw_work_queue(
                    f"{subject.context} on {subject.device.variant.name}, {name}", survey, self.console.width
                )
                yield from self._new_requests(survey) if self._fields else ()
                yield _BLANK

    def _new_requests(self, survey: Survey) -> Iterator[RenderableType]:
        shown = self._shown.get(survey.queue, set())
        self._shown[survey.queue] = {(placed.number, placed.wr_id) for placed in survey.requests}
        for placed in [p for p in survey.requests if (p.number, p.wr_id) not in shown][:MOST_ROWS]:
            yield from (Text(f"request {placed.number}: {describe(placed.wqe)}"), draw_wqe(placed.wqe))


def show(*subjects: Subject, fields: bool = False, svg: str | PathLike[str] | None = None) -> None:
    """Print queues as ring maps, and WQEs and CQEs field by field. `fields` opens every entry in the queues."""
    sheet = Sheet(fields=fields)
    sheet.add(*subjects)
    if svg is not None:
        sheet.save_svg(svg)


def as_text(*subjects: Subject, fields: bool = False, width: int = 80) -> str:
    """What `show` prints, without colour."""
    sheet = Sheet(fields=fields, file=StringIO(), width=width)
    sheet.add(*subjects)
    return "\n".join(line.rstrip() for line in sheet.console.export_text().rstrip().splitlines())


def outstanding(owner: QP | SRQ | WQ) -> list[Wqe]:
    """The requests that have been posted and not yet polled, read back from the ring: sends first."""
    return [placed.wqe for survey in surveys(owner).values() for placed in survey.requests]
