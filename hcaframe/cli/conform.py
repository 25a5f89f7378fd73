"""`hcaframe conform`."""

from __future__ import annotations

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from hcaframe.cli.common import config_option, json_option, options_option
from hcaframe.config import Config
from hcaframe.errors import HcaError, printable
from hcaframe.registry import installed


@click.command("conform", context_settings={"ignore_unknown_options": True})
@click.option("--driver", "drivers", metavar="NAME", multiple=True, help="A variant to test; by default, every one.")
@options_option
@config_option
@json_option
@click.option("--junit-xml", "--junitxml", "--junit", "junit", metavar="FILE", help="Also write JUnit XML.")
@click.option("--first-failure", is_flag=True, help="Leave each variant at its first failure.")
@click.option("-k", "keywords", default="", metavar="EXPRESSION", help="Run only the tests that match, as in pytest.")
@click.argument("pytest_args", nargs=-1, type=click.UNPROCESSED)
def command(
    drivers: tuple[str, ...],
    options: dict[str, str],
    config: Config,
    as_json: bool,
    junit: str | None,
    first_failure: bool,
    keywords: str,
    pytest_args: tuple[str, ...],
) -> None:
    """Run the conformance kit, and exit 1 on a failure.

    Other arguments go to pytest, as does everything after `--`.
    """
    from pytest import ExitCode  # noqa: PT013
    from rich.console import Console

    from hcaframe.conformance.report import Progress, print_results
    from hcaframe.conformance.runner import Tally, run_kit

    registry = installed()
    variants = list(dict.fromkeys(config.select(name, options).variant.name for name in drivers or registry.variants))
    for failure in registry.failures:
        click.secho(printable(str(failure)), fg="red", err=True)
    arguments = [f"--kit-variant={name}" for name in variants]
    arguments += [f"--kit-option={name}={value}" for name, value in options.items()]
    arguments += [f"--kit-config={config.path}"] if config.path else []
    arguments += ["--kit-first-failure"] if first_failure else []
    if junit:
        _create(junit)
        arguments.append(f"--junit-xml={junit}")
    arguments += ["-k", keywords, *pytest_args]
    tally, progress = Tally(), Progress(Console(file=sys.stderr))
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        # Another project's pytest plugin may break the run, so it gets a chance only if an argument could be for it.
        status = run_kit(arguments, tally, progress, with_installed_plugins=bool(pytest_args))
    if status == ExitCode.NO_TESTS_COLLECTED:
        raise HcaError("no test matches the arguments")
    if status == ExitCode.USAGE_ERROR:
        sys.exit(2)
    if as_json:
        click.echo(json.dumps({name: tally.totals(name) for name in variants}, indent=2))
    elif tally.areas:
        print_results(Console(), tally)
    sys.exit(min(status, 1))


def _create(path: str) -> None:
    """Find out before the run, and not after it, that the file cannot be written."""
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).open("a").close()
    except OSError as error:
        raise HcaError(f"{path}: {error.strerror}") from None
