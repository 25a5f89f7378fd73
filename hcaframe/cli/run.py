"""`hcaframe run`."""

from __future__ import annotations

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

import click

from hcaframe.cli.common import config_option, driver_option, options_option
from hcaframe.config import Config
from hcaframe.errors import printable
from hcaframe.uverbs.report import say
from hcaframe.uverbs.requirements import CannotRun, check_system

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("run", context_settings={"allow_interspersed_args": False})
@driver_option
@options_option
@config_option
@click.option("--strict", is_flag=True, help="Fail if any rule was broken.")
@click.option("--require-traffic", is_flag=True, help="Fail if no message crossed the model.")
@click.option("--json", "report", type=_FILE, help="Write the violations and a summary to this file.")
@click.option("--pcap", type=_FILE, help="Write the fabric's packets to this file.")
@click.option("-v", "--verbose", is_flag=True, help="Say why each refused verb was refused.")
@click.argument("program", metavar="[--] COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(
    driver: str | None,
    options: dict[str, str],
    config: Config,
    strict: bool,
    require_traffic: bool,
    report: Path | None,
    pcap: Path | None,
    verbose: bool,
    program: tuple[str, ...],
) -> None:
    """Run an unmodified libibverbs program, and all its children, on the model.

    The exit status is the command's. It is 1 if the command succeeded and --strict or --require-traffic failed, 125 if
    hcaframe cannot work here, 126 if the command cannot be run and 127 if it was not found.
    """
    try:
        check_system()
        from hcaframe.uverbs.session import run  # Only Linux can import this.

        devices = config.select_devices(driver, options)
        outcome = run(program, config, devices, report=report, pcap=pcap, verbose=verbose)
    except CannotRun as obstacle:
        _fail(obstacle.status, printable(str(obstacle)))
    if outcome.returncode < 0:
        _die_of(-outcome.returncode)
    if not outcome.returncode and strict and outcome.violations:
        _fail(1, "the run fails because a rule was broken")
    if not outcome.returncode and require_traffic and not outcome.messages:
        _fail(1, "the run fails because no message crossed the model; did the program fall back to another transport?")
    sys.exit(outcome.returncode)


def _fail(status: int, reason: str) -> NoReturn:
    say(reason)
    sys.exit(status)


def _die_of(number: int) -> NoReturn:
    """End as the command did, so that a shell sees a Ctrl-C or a crash for what it was."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number in signal.valid_signals() - {signal.SIGKILL}:
        signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os.kill(os.getpid(), number)
    sys.exit(128 + number)
