"""Draws rings as maps. Every cell has its own characters, so a map reads the same without colour."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from rich.columns import Columns
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from hcaframe.buffers.ring import Ring
from hcaframe.inspect.entries import Cqe
from hcaframe.inspect.family import Family
from hcaframe.inspect.pictures.survey import Placed, Survey
from hcaframe.inspect.tables import describe

#: A cell stands for this many bytes, or for one slot where that is less.
CELL = 64
#: Longer maps and lists lose their middle.
MOST_ROWS = 40
_REQUEST_COLOURS = ("cyan", "green", "blue", "magenta")

_LEGEND = {
    "request": ("07", "request 7"),
    "more": ("==", "more of it"),
    "unused": ("--", "unused in its slot"),
    "unread": ("??", "cannot be read"),
    "padding": ("~~", "NOP padding"),
    "stamp": ("s1", "stamp, owner bit 1"),
    "owner": ("o1", "free, owner bit 1"),
    "old": ("::", "free, not zero"),
    "zero": ("..", "free, zero"),
    "success": ("ok", "completion"),
    "error": ("!!", "error"),
}


class Cell(NamedTuple):
    kind: str
    text: str
    style: str


def _cell(kind: str, style: str, text: str = "") -> Cell:
    return Cell(kind, text or _LEGEND[kind][0], style)


def _idle_cell(data: bytes) -> Cell:
    return _cell("old" if any(data) else "zero", "dim")


def work_cells(survey: Survey) -> list[Cell]:
    ring = survey.queue.ring
    size = min(CELL, ring.stride)
    memory, per_slot = bytes(ring.view[0 : ring.layout.size]), ring.stride // size
    cells = [_free_cell(survey, memory[at : at + size], at % ring.stride == 0) for at in range(0, len(memory), size)]
    for placed in survey.placed:
        for index in range(placed.slots * per_slot):
            cells[(placed.slot * per_slot + index) % len(cells)] = _taken_cell(placed, index * size)
    return cells


def _free_cell(survey: Survey, data: bytes, opens_slot: bool) -> Cell:
    owner = survey.family.owner(data) if survey.is_send else None
    if survey.is_send and data[:4] in survey.family.stamps:
        return _cell("stamp", "yellow", f"s{'s' if owner is None else owner}")
    return _cell("owner", "dim", f"o{owner}") if opens_slot and owner is not None else _idle_cell(data)


def _taken_cell(placed: Placed, offset: int) -> Cell:
    if placed.number is None:
        return _cell("padding", "black on yellow")
    colour = _REQUEST_COLOURS[placed.number % len(_REQUEST_COLOURS)]
    if offset == 0:
        return _cell("request", f"bold black on {colour}", f"{placed.number % 100:02}")
    if placed.flaw:
        return _cell("unread", colour)
    return _cell("more", f"black on {colour}") if offset < placed.wqe.size else _cell("unused", "black on white")


def completions(family: Family, ring: Ring, unpolled: range) -> Iterator[tuple[int, Cqe]]:
    """Each unpolled entry, with its slot."""
    for index in unpolled:
        slot = index % ring.slots
        yield slot, family.decode_cqe(bytes(ring.view[slot * ring.stride : (slot + 1) * ring.stride]))


def completion_cells(ring: Ring, entries: Iterable[tuple[int, Cqe]]) -> list[Cell]:
    memory = bytes(ring.view[0 : ring.layout.size])
    cells = [_idle_cell(memory[at : at + ring.stride]) for at in range(0, len(memory), ring.stride)]
    for slot, cqe in entries:
        cells[slot] = _cell("error", "bold white on red") if cqe.failed else _cell("success", "black on green")
    return cells


def columns_for(width: int) -> int:
    """How many cells of a map fit on a line."""
    return 16 if width >= 56 else 8


def draw_map(cells: Sequence[Cell], ring: Ring, tail: int, head: int, columns: int) -> RenderableType:
    """`columns` cells to a row, behind the number of the row's first slot. `tail` and `head` are slots."""
    per_slot = len(cells) // ring.slots
    marks = {tail * per_slot: "[", head * per_slot: "]"} if head != tail else {head * per_slot: "|"}
    rows = []
    for first in range(0, len(cells), columns):
        row = tuple((marks.get(index, " "), cells[index]) for index in range(first, min(first + columns, len(cells))))
        rows.append((f"{first // per_slot}" if first % per_slot == 0 else "", row))
    width = len(str(ring.slots - 1))
    lines = []
    for row, equal in groupby(rows, key=lambda labelled: labelled[1]):
        labels = [label for label, _ in equal]
        lines += [_draw_row(label.rjust(width), row) for label in (labels if len(labels) < 5 else labels[:1])]
        if len(labels) >= 5:
            lines.append(Text(f"{'':{width}}  and {len(labels) - 1} more rows like it", "dim"))
    return Group(*_shortened(lines, Text(f"{'':{width}}  {len(lines) - MOST_ROWS} rows left out", "dim")))


def _draw_row(label: str, row: Iterable[tuple[str, Cell]]) -> Text:
    text = Text.assemble((label, "dim"), " ", no_wrap=True)
    for mark, cell in row:
        joins = mark == " " and cell.kind in ("more", "unused")
        text.append(mark, cell.style if joins else "bold").append(cell.text, cell.style)
    return text


def _shortened(lines: list[Text], gap: Text) -> list[Text]:
    return lines if len(lines) <= MOST_ROWS else [*lines[: MOST_ROWS // 2], gap, *lines[-MOST_ROWS // 2 :]]


def draw_legend(cells: Iterable[Cell]) -> RenderableType:
    """What the kinds of cell among `cells` mean."""
    styles = {cell.kind: cell.style for cell in reversed(list(cells))}
    keys = [(sample, styles[kind], meaning) for kind, (sample, meaning) in _LEGEND.items() if kind in styles]
    keys += [("[]", "bold", "tail, head; | both")]
    return Columns(
        [Text.assemble((sample, style), (f" {text}", "dim")) for sample, style, text in keys], padding=(0, 3)
    )


def draw_list(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> RenderableType:
    """A table of numbers, with words in its last column."""
    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in headings[:-1]:
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column(headings[-1], overflow="fold")
    half = MOST_ROWS // 2
    gap = [None] * (len(headings) - 1) + [f"{len(rows) - MOST_ROWS} left out"]
    for row in rows if len(rows) <= MOST_ROWS else [*rows[:half], gap, *rows[-half:]]:
        table.add_row(*(Text("" if value is None else str(value)) for value in row))
    return table


def draw_requests(survey: Survey) -> RenderableType:
    owners = [survey.family.owner(placed.wqe.data) if survey.is_send else None for placed in survey.placed]
    headings = ["request", "wr_id", "slot", "bytes", "owner", ""]
    rows: list[list[object]] = [
        [placed.number, placed.wr_id, placed.slot, placed.wqe.size, owner, placed.flaw or describe(placed.wqe)]
        for placed, owner in zip(survey.placed, owners, strict=True)
    ]
    if all(owner is None for owner in owners):
        headings.remove("owner")
        rows = [[*row[:-2], row[-1]] for row in rows]
    return draw_list(headings, rows)
