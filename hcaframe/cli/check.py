"""`hcaframe check`."""

from __future__ import annotations

import json
from typing import Any

import click

from hcaframe.abi.enums import QPType
from hcaframe.cli.common import config_option, driver_option, json_option, options_option
from hcaframe.config import Config
from hcaframe.errors import HcaError, printable
from hcaframe.inspect.check.judge import Judgement, Region, judge_ring
from hcaframe.inspect.check.ringfile import MAX_FILE_SIZE, WordOrder, parse_ring
from hcaframe.inspect.files import read_input
from hcaframe.verbs.device import open_device

_MOST_SHOWN = 10


class _Number(click.IntRange):
    """Takes hex with 0x too."""

    name = "N"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return super().convert(int(value, 16 if "x" in value.lower() else 10), param, ctx)
        except ValueError:
            self.fail(f"{value!r} is not a number; write hex with 0x", param, ctx)


def _unsigned(bits: int) -> _Number:
    return _Number(0, (1 << bits) - 1)


@click.command("check", short_help="Judge a ring that other code wrote.")
@click.argument("file")
@driver_option
@options_option
@config_option
@click.option("--queue", type=click.Choice(["send", "recv"], case_sensitive=False), default="send", help="[send]")
@click.option("--qp-type", type=click.Choice(QPType, case_sensitive=False), default="RC", help="[rc]")
@click.option("--qpn", type=_unsigned(24), help="The QP's number.")
@click.option("--stride", type=click.Choice([1 << shift for shift in range(4, 13)]), metavar="N", help="Bytes a slot.")
@click.option("--first", type=_unsigned(32), help="The slot counter of the oldest WQE to judge.")
@click.option("--count", type=_Number(1), help="How many slots are posted from there on.")
@click.option(
    "--region",
    "regions",
    type=(_unsigned(64), _unsigned(64), _unsigned(32)),
    multiple=True,
    metavar="ADDR LENGTH LKEY",
    help="A registered region. With one or more, keys and bounds are checked.",
)
@click.option("--words", type=click.Choice(["big", "little"]), help="The byte order of groups such as 0x0a000000.")
@json_option
def command(
    file: str,
    driver: str | None,
    options: dict[str, Any],
    config: Config,
    regions: tuple[tuple[int, int, int], ...],
    words: WordOrder,
    as_json: bool,
    **given: Any,
) -> None:
    """Have an adapter read the ring in FILE, binary or hex, and name the rules that it breaks.

    What is not given is worked out from the bytes. `-` is standard input. The exit status is 1 if a rule is broken.
    """
    saved = read_input(file, MAX_FILE_SIZE)
    with open_device(driver, config=config, **options) as device:
        try:
            judgement = judge_ring(device, parse_ring(saved, words), [Region(*region) for region in regions], **given)
        except HcaError as error:
            raise HcaError(f"{file}: {error}") from None
    facts = {"variant": device.variant.name, "queue": given["queue"], **_facts(judgement)}
    if as_json:
        violations = [violation.as_json() for violation in judgement.violations]
        click.echo(json.dumps(facts | {"keys_checked": bool(regions), "violations": violations}, indent=2))
    else:
        _print_report(file, facts, judgement, bool(regions))
    if judgement.violations:
        raise SystemExit(1)


def _facts(judgement: Judgement) -> dict[str, int]:
    extent = judgement.extent
    return {
        "slots": len(extent.data) // extent.stride,
        "stride": extent.stride,
        "first": extent.first,
        "count": extent.count,
        "wqes": judgement.wqes,
    }


def _print_report(file: str, facts: dict[str, Any], judgement: Judgement, keys_checked: bool) -> None:
    for violation in judgement.violations[:_MOST_SHOWN]:
        click.echo(f"{violation}\n")
    if (more := len(judgement.violations) - _MOST_SHOWN) > 0:
        click.echo(f"{more} more are not shown; --json lists them.\n")
    reading = "{variant} {queue} ring of {slots} x {stride} bytes; WQEs read: {wqes}, from slot counter {first}"
    click.echo(printable(f"{file}: {reading.format_map(facts)}"))
    if broken := dict.fromkeys(violation.id for violation in judgement.violations):
        click.secho(f"It breaks {', '.join(broken)}.", fg="red")
    else:
        click.secho("It breaks no rule." + " Keys were not checked: give --region." * (not keys_checked), fg="green")
