"""What `hcaframe conform` shows: progress, then areas against variants, then why tests were skipped."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Table
from rich.text import Text

from hcaframe.conformance.runner import OUTCOMES, Tally
from hcaframe.errors import printable

_AREA_WIDTH = 18


@contextmanager
def progress(console: Console) -> Iterator[Callable[[str, int, int], None]]:
    """A bar on a terminal; elsewhere, a line as each variant starts."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False, redirect_stderr=False)
    task = bar.add_task("")
    started: set[str] = set()

    def advance(variant: str, done: int, total: int) -> None:
        if console.is_terminal:
            bar.update(task, description=printable(variant), completed=done, total=total or None)
            # It must be gone before pytest prints the failures.
            bar.stop() if done == total else bar.start()
        elif variant not in started:
            started.add(variant)
            console.print(Text(f"testing {printable(variant)}"))

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()


def print_results(console: Console, tally: Tally) -> None:
    for variants in _groups_that_fit(list(tally.areas), console.width):
        console.print(_table(tally, variants))
    console.print("Each cell counts the tests that passed, of those that ran.", highlight=False)
    if tally.skips:
        console.print("\nSkipped, because the test")
    for reason, counts in sorted(tally.skips.items()):
        where = ", ".join(f"{variant} {number}" for variant, number in counts.items())
        console.print(Text.assemble(f"  {printable(reason)}: ", (printable(where), "dim")))


def _groups_that_fit(variants: Sequence[str], width: int) -> Iterator[list[str]]:
    group: list[str] = []
    for variant in variants:
        if group and _AREA_WIDTH + sum(max(len(name), 5) + 2 for name in (*group, variant)) > width:
            yield group
            group = []
        group.append(variant)
    yield group


def _table(tally: Tally, variants: Sequence[str]) -> Table:
    table = Table("area", box=box.HORIZONTALS, show_edge=False, pad_edge=False, collapse_padding=True)
    for variant in variants:
        table.add_column(Text(printable(variant)), justify="right")
    for area in sorted({area for variant in variants for area in tally.areas[variant]}):
        table.add_row(area, *(_cell(tally.areas[variant][area]) for variant in variants))
    table.add_section()
    for outcome in OUTCOMES:
        table.add_row(outcome, *(str(tally.totals(variant)[outcome]) for variant in variants), style="bold")
    return table


def _cell(outcomes: Counter[str]) -> Text:
    passed, failed = outcomes["passed"], outcomes["failed"]
    if failed:
        return Text(f"!{passed}/{passed + failed}", "bold red")
    return Text(f"{passed}/{passed}", "green") if passed else Text("-", "dim")
