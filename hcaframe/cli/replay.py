"""`hcaframe replay`."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable

import click

from hcaframe.errors import printable, unknown
from hcaframe.inspect.replay.cases import read_cases
from hcaframe.inspect.replay.claim import CaseError, Json, Stage
from hcaframe.inspect.replay.player import naming_errors, record_case
from hcaframe.inspect.replay.verdict import Outcome, replay_case


@click.command("replay")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--record", is_flag=True, help="Print each case, one a line, with its results filled in.")
@click.option("--case", "names", metavar="NAME", multiple=True, help="Run only this case.")
@click.option("--strict", is_flag=True, help="Fail also where the driver departs from the real one on purpose.")
@click.option("--show", is_flag=True, help="Draw the rings after each step.")
def command(files: tuple[str, ...], record: bool, names: tuple[str, ...], strict: bool, show: bool) -> None:
    """Run recorded cases through a driver, and show the first field of each that differs.

    FILE holds cases as JSON Lines; `-` is standard input. The exit status is 1 if a case differs.
    """
    if record and (show or strict):
        raise click.UsageError("--record compares and draws nothing, so it takes neither --show nor --strict")
    totals: Counter[Outcome] = Counter()
    for path, cases in _choose({path: read_cases(path) for path in files}, names).items():
        with naming_errors(path):
            if record:
                for case in cases:
                    click.echo(json.dumps(record_case(case), separators=(",", ":")))
            else:
                totals += _replay_file(path, cases, show)
    if totals[Outcome.DIFFERS] or (strict and totals[Outcome.DEPARTS]):
        raise SystemExit(1)


def _choose(files: dict[str, list[Json]], names: tuple[str, ...]) -> dict[str, list[Json]]:
    known = {case["name"] for cases in files.values() for case in cases}
    for name in names:
        if name not in known:
            raise CaseError(unknown("case", name, known))
    chosen = {path: [case for case in cases if case["name"] in (names or known)] for path, cases in files.items()}
    return {path: cases for path, cases in chosen.items() if cases}


def _replay_file(path: str, cases: list[Json], show: bool) -> Counter[Outcome]:
    counts: Counter[Outcome] = Counter()
    for case in cases:
        verdict = replay_case(case, after_step=_painter(case["name"]) if show else None)
        counts[verdict.outcome] += 1
        if verdict.difference:
            click.echo(printable(f"{path}: {verdict}"))
    summary = f"{counts[Outcome.MATCHES]} of {len(cases)} cases match"
    for outcome, words in ((Outcome.DEPARTS, "departing on purpose"), (Outcome.DIFFERS, "differing")):
        summary += f", {counts[outcome]} {words}" * bool(counts[outcome])
    click.secho(printable(f"{path}: {summary}"), fg="red" if counts[Outcome.DIFFERS] else "green")
    return counts


def _painter(name: str) -> Callable[[Stage, int, Json], None]:
    from hcaframe.inspect.pictures import Sheet

    sheet = Sheet()

    def paint(stage: Stage, index: int, step: Json) -> None:
        sheet.add(stage.qp, stage.srq, stage.cq, title=f"{name}, step {index}: {step['op']}")

    return paint
