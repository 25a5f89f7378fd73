"""`hcaframe rules`."""

from __future__ import annotations

import json
from typing import Any

import click

from hcaframe.cli.common import json_option
from hcaframe.engine import checks
from hcaframe.errors import ConfigError, unknown
from hcaframe.registry import installed
from hcaframe.rules import Rule


@click.command("rules")
@click.argument("rule_id", metavar="[ID]", required=False)
@json_option
def command(rule_id: str | None, as_json: bool) -> None:
    """Say what the adapter checks, and why. ID is a rule, or the start of several, such as `mr`."""
    rules = installed().rules
    wanted = (rule_id or "").strip().lower().rstrip(":.")
    chosen = [rule for name, rule in sorted(rules.items()) if not wanted or f"{name}.".startswith(f"{wanted}.")]
    if not chosen:
        raise ConfigError(unknown("rule", wanted, rules))
    if as_json:
        click.echo(json.dumps([{"id": rule.id, "summary": rule.summary, **_facts(rule)} for rule in chosen], indent=2))
        return
    for rule in chosen:
        click.echo(
            f"{click.style(rule.id, bold=True)}: {rule.summary}" + " [inferred]" * (rule.inferred and not wanted)
        )
        for label, text in _facts(rule).items() if wanted else ():
            click.echo(f"  {label:8}  {text}")


def _facts(rule: Rule) -> dict[str, Any]:
    variants = [variant.name for variant in installed().variants.values() if rule in variant.rules]
    return {
        "who": rule.blame.value,
        "fix": rule.fix,
        "basis": "inferred" if rule.inferred else "documented",
        "source": rule.source,
        "variants": "all" if rule in checks.ALL else ", ".join(variants),
    }
