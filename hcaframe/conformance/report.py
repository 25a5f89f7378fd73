"""What `hcaframe conform` shows: progress, then areas against variants, then why tests were skipped."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator, Iterator, Sequence

import pytest
import rich.progress
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hcaframe.conformance.runner import OUTCOMES, Tally, labels_of
from hcaframe.errors import printable

_AREA_WIDTH = 18


class Progress:
    """A pytest plugin that replaces its dots: with a bar on a terminal, and elsewhere a line as each variant starts."""

    def __init__(self, console: Console) -> None:
        columns = rich.progress.TextColumn("{task.description}", markup=False), rich.progress.BarColumn()
        self._console = console
        self._bar = rich.progress.Progress(
            *columns, console=console, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        self._task = self._bar.add_task("", total=None)
        self._started: set[str] = set()
        self._is_wanted = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        self._is_wanted = config.option.verbose <= 0
        config.option.verbose = config.option.verbose or -1

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._bar.update(self._task, total=len(session.items))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_report_teststatus(self) -> Generator[None, tuple[str, str, str], tuple[str, str, str]]:
        category, letter, word = yield
        return category, "" if self._is_wanted else letter, word

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not self._is_wanted or report.when != "teardown":
            return
        variant = printable(labels_of(report)["variant"])
        if self._console.is_terminal:
            self._bar.update(self._task, description=variant, advance=1)
            self._bar.start()
        elif variant not in self._started:
            self._started.add(variant)
            self._console.print(Text(f"testing {variant}"))

    def pytest_sessionfinish(self) -> None:
        self._bar.live.stop()

    # The debugger needs the terminal.
    pytest_enter_pdb = pytest_sessionfinish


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
