"""The options that several commands share."""

from __future__ import annotations

import click

from hcaframe.config import Config, load_config
from hcaframe.errors import ConfigError
from hcaframe.options import split_settings


def _read_config(ctx: click.Context, param: click.Parameter, path: str | None) -> Config:
    return load_config(path or ctx.find_root().params.get("config"))


def _split_options(ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    try:
        return split_settings(pairs)
    except ConfigError as error:
        raise click.BadParameter(str(error)) from None


#: These give a command `config: Config`, `driver: str | None`, `options: dict[str, str]` and `as_json: bool`.
config_option = click.option(
    "--config", metavar="FILE", callback=_read_config, help="Read this file, and not the nearest one."
)
driver_option = click.option("--driver", metavar="NAME", help="A variant or a plugin; see `hcaframe drivers`.")
options_option = click.option(
    "-o", "--option", "options", metavar="NAME=VALUE", multiple=True, callback=_split_options, help="A driver option."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
