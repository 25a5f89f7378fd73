"""`hcaframe drivers`."""

from __future__ import annotations

import json
import textwrap
from typing import Any

import click
from attrs import asdict

from hcaframe.cli.common import config_option, driver_option, json_option, options_option
from hcaframe.config import Config, Selection
from hcaframe.errors import ConfigError, printable
from hcaframe.options import describe_options
from hcaframe.registry import Plugin, installed


@click.command("drivers")
@driver_option
@options_option
@config_option
@json_option
def command(driver: str | None, options: dict[str, str], config: Config, as_json: bool) -> None:
    """List plugins, variants, options and capabilities."""
    registry = installed()
    try:
        chosen = config.select(driver, options)
    except ConfigError:
        # The listing is what explains a default driver that failed to load.
        if driver or options or not registry.failures:
            raise
        chosen = None
    selected = chosen.variant.name if chosen else None
    plugins = [
        {
            "name": plugin.name,
            "distribution": plugin.distribution,
            "variants": [
                _describe(plugin, chosen if chosen and variant is chosen.variant else config.select(variant))
                for variant in plugin.variants
            ],
        }
        for plugin in registry.plugins.values()
    ]
    if as_json:
        failed = [asdict(failure) for failure in registry.failures]
        click.echo(json.dumps({"selected": selected, "plugins": plugins, "failed": failed}, indent=2))
        return
    for plugin in plugins:
        _print(plugin)
    for failure in registry.failures:
        click.secho(printable(str(failure)), fg="red")
    click.echo(f"selected: {selected or 'nothing that is loaded'}")


def _describe(plugin: Plugin, selection: Selection) -> dict[str, Any]:
    variant, profile = selection.variant, selection.profile
    return {
        "name": variant.name,
        "summary": variant.summary,
        "adapter": profile.hca_type,
        "firmware": profile.fw_ver,
        "is_default": variant is plugin.default,
        "capabilities": [capability.name for capability in profile.capabilities],
        "options": {
            name: {"value": getattr(selection.options, name), "takes": info.expected, "doc": info.doc}
            for name, info in describe_options(variant.options).items()
        },
    }


def _print(plugin: dict[str, Any]) -> None:
    click.secho(f"{plugin['name']} ({plugin['distribution']})", bold=True)
    documented: dict[str, Any] = {}
    for variant in plugin["variants"]:
        name = click.style(variant["name"], fg="cyan") + " (default)" * variant["is_default"]
        click.echo(f"  {name}: {variant['summary']}")
        _paragraph(4, "can:  " + " ".join(variant["capabilities"]))
        _paragraph(4, "with: " + " ".join(f"{key}={_show(info['value'])}" for key, info in variant["options"].items()))
        documented |= variant["options"]
    for name, info in documented.items():
        _paragraph(2, f"-o {name} ({info['takes']}): {info['doc']}")
    click.echo("" if plugin["variants"] else "  no variants: it only wraps hooks\n")


def _show(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _paragraph(indent: int, text: str) -> None:
    margin = " " * indent
    click.echo(textwrap.fill(printable(text), 80, initial_indent=margin, subsequent_indent=margin + " " * 6))
