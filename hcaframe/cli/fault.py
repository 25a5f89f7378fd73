"""`hcaframe fault`."""

from __future__ import annotations

import json
from typing import Any

import click

from hcaframe.cli.common import json_option
from hcaframe.engine.faults import FaultKind
from hcaframe.errors import HcaError
from hcaframe.uverbs.control import RUN_VARIABLE, Client
from hcaframe.uverbs.requirements import check_system


def qp_number(text: str) -> int:
    """Programs print QP numbers in hex."""
    try:
        return int(text, 16 if text.strip().lower().startswith("0x") else 10)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a number such as 72 or 0x48") from None


@click.command("fault", epilog=f"KIND is one of: {', '.join(FaultKind)}.")
@click.argument("kind", metavar="KIND | end | list")
@click.argument("numbers", metavar="[NUMBER]...", type=int, nargs=-1)
@click.option("--device", metavar="NAME", help="Only this device, by the name that ibv_devinfo gives.")
@click.option("--port", type=int, help="Only this port.")
@click.option("--pid", type=int, help="Only the QPs that this process has now.")
@click.option("--qp", type=qp_number, metavar="QPN", multiple=True, help="Only this QP. May be repeated.")
@click.option("--nth", type=int, help="Start at this matching message, counted from 1.")
@click.option("--count", type=int, help="How many messages it hits; 0 is all.")
@click.option("--probability", type=float, help="The chance that it hits a message.")
@click.option("--seconds", type=float, help="How long it lasts; for `delay`, the delay.")
@click.option("--at", type=float, help="Start this many seconds from now.")
@click.option("--status", metavar="NAME", help="For `fail`, the completion status.")
@click.option("--run", type=int, envvar=RUN_VARIABLE, metavar="PID", help="From outside: the pid of `hcaframe run`.")
@json_option
def command(kind: str, numbers: tuple[int, ...], run: int | None, as_json: bool, **settings: Any) -> None:
    """Inside a `hcaframe run`, cause or end a fault now.

    Starting a fault prints its number. `end` ends the faults with those numbers, or all. `list` shows how often each
    has fired.
    """
    check_system()
    if run is None:
        raise HcaError("this is not inside a `hcaframe run`; from outside, name one with --run PID")
    settings = {name: value for name, value in settings.items() if value not in (None, ())}
    if kind in ("end", "list") and settings:
        raise click.UsageError(f"`{kind}` does not take --{next(iter(settings))}")
    if kind != "end" and numbers:
        raise click.UsageError("only `end` takes the numbers of faults")
    client = Client(run)
    if kind == "end":
        client.end_faults(*numbers)
    elif kind != "list":
        click.echo(client.fault(kind, **settings))
    elif as_json:
        click.echo(json.dumps(client.faults()))
    else:
        for fault in client.faults():
            click.echo("{number}  {fault}  (fired: {fired})".format(**fault))
