"""`hcaframe decode`."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, BinaryIO

import click

from hcaframe.abi.enums import Opcode, QPType
from hcaframe.cli.common import json_option
from hcaframe.inspect.decode import Cqe, Finding, Problem, Wqe, decode_cqe, decode_wqe, family_named
from hcaframe.inspect.decode.bare import LIMIT, NotHexError, parse_hex
from hcaframe.inspect.decode.headless import identify
from hcaframe.inspect.decode.scan import scan
from hcaframe.inspect.families import all_families
from hcaframe.inspect.family import Family

_MOST_PROBLEMS = 20
_NOTHING = (
    "No dump found. decode reads the error CQE dumps of the installed drivers and the completion errors of NCCL, UCX, "
    "perftest and Open MPI. For bare hex, give --driver and --kind."
)


@click.command("decode", short_help="Explain the error dumps in a log.")
@click.argument("log", metavar="[FILE]", type=click.File("rb"), default="-")
@json_option
@click.option("--driver", "--variant", metavar="NAME", help="The variant or plugin that wrote the bytes.")
@click.option(
    "--kind",
    type=click.Choice(["cqe", "wqe", "recv", "srq"], case_sensitive=False),
    help="Read bare hex as a CQE, a send WQE, a receive WQE or an SRQ's WQE.",
)
@click.option("--qp-type", type=click.Choice(QPType, case_sensitive=False), default="RC", help="A send WQE's QP. [rc]")
@click.option(
    "--opcode",
    type=click.Choice(Opcode, case_sensitive=False),
    metavar="NAME",
    help="For a send WQE that does not hold its own.",
)
def command(log: BinaryIO, as_json: bool, driver: str | None, kind: str | None, **wqe_context: Any) -> None:
    """Explain the dumps in FILE, or in standard input: a whole log, or a fragment as it was pasted.

    The exit status is 1 if nothing could be decoded.
    """
    families = all_families() if driver is None else [family_named(driver)]
    if kind is None:
        items = _read_log(log, families)
    elif driver is None:
        raise click.UsageError("--kind needs --driver, since bare hex does not say whose it is")
    else:
        items = iter([Finding(0, "", _read_bare(log.read(LIMIT + 1), driver, kind, wqe_context))])
    tally = _Tally()
    findings = tally.sift(items)
    if as_json:
        _print_json(findings)
    else:
        _print_report(findings, families)
    tally.conclude()


def _read_bare(text: bytes, driver: str, kind: Any, wqe_context: dict[str, Any]) -> Cqe | Wqe:
    data = parse_hex(text)
    if kind == "cqe":
        return decode_cqe(driver, data)
    return decode_wqe(driver, data, queue="send" if kind == "wqe" else kind, **wqe_context)


def _read_log(log: BinaryIO, families: Sequence[Family]) -> Iterator[Finding | Problem]:
    start = log.read(LIMIT + 1)
    with suppress(NotHexError):  # an error CQE alone can be told in any spelling
        data = parse_hex(start)
        if len(fitting := identify(data, families)) == 1:
            return iter([Finding(1, "", fitting[0].decode_cqe(data))])
    return scan(log, families, start)


class _Tally:
    """Counts the findings as they pass, and keeps the problems for the end."""

    def __init__(self) -> None:
        self._findings = self._problems = 0
        self._first_problems: list[Problem] = []

    def sift(self, items: Iterable[Finding | Problem]) -> Iterator[Finding]:
        for item in items:
            if isinstance(item, Finding):
                self._findings += 1
                yield item
                continue
            self._problems += 1
            if self._problems <= _MOST_PROBLEMS:
                self._first_problems.append(item)

    def conclude(self) -> None:
        for problem in self._first_problems:
            click.echo(str(problem), err=True)
        if self._problems > _MOST_PROBLEMS:
            click.echo(f"and {self._problems - _MOST_PROBLEMS} more dumps that are cut or ambiguous", err=True)
        if not self._findings:
            click.echo("No whole dump found." if self._problems else _NOTHING, err=True)
            raise SystemExit(1)


def _print_json(findings: Iterable[Finding]) -> None:
    """One record to a line, as they come, so that memory does not grow with the log."""
    separator = "["
    for finding in findings:
        sys.stdout.write(f"{separator}\n{json.dumps(finding.entry.record())}")
        separator = ","
    click.echo("[]" if separator == "[" else "\n]")


def _print_report(findings: Iterable[Finding], families: Sequence[Family]) -> None:
    from rich.console import Console

    from hcaframe.inspect.decode.report import explain

    console = Console(highlight=False)
    for index, block in enumerate(explain(findings, families)):
        console.line(index > 0)
        console.print(block)
