"""The `hcaframe` command. Each subcommand is the `command` of its own module, imported only when it is asked for."""

from importlib import import_module

import click

from hcaframe.errors import HcaError, printable

_COMMANDS = ("drivers", "conform", "run", "fault", "decode", "check", "replay", "compare", "rules")


class UserError(click.ClickException):
    """Exit status 1 is a verdict, such as a failed test, so a mistake in the input is 2."""

    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"hcaframe.cli.{cmd_name}").command if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except HcaError as error:
            raise UserError(printable(str(error))) from None


@click.group("hcaframe", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="hcaframe", prog_name="hcaframe")
@click.option("--config", metavar="FILE", help="Read this file, and not the nearest hcaframe.toml or pyproject.toml.")
def main(config: str | None) -> None:
    """InfiniBand adapters and their drivers in software, exact to the byte."""
