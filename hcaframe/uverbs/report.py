"""Tells the user of violations as they happen, and sums a run up."""

from collections import Counter
from contextlib import suppress
from typing import Any

import click
from attrs import frozen

from hcaframe.engine.fabric import Fabric
from hcaframe.rules import Violation

_SHOWN_PER_RULE = 5


def say(message: str) -> None:
    with suppress(OSError):  # The run goes on if nobody is listening.
        click.echo(f"hcaframe: {message}", err=True)


@frozen
class Outcome:
    #: As in `subprocess`: negative if a signal ended the command.
    returncode: int
    messages: int
    #: Those that the devices kept, oldest first. `counts` has the totals by rule.
    violations: list[Violation]
    counts: Counter[str]
    unfired_faults: list[str]

    def as_json(self) -> dict[str, Any]:
        return {
            "returncode": self.returncode,
            "messages": self.messages,
            "violations": [violation.as_json() for violation in self.violations],
            "counts": self.counts,
            "unfired_faults": self.unfired_faults,
        }


class Reporter:
    """Listens to every device of a fabric."""

    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._violations: list[Violation] = []
        self._heard: Counter[str] = Counter()
        for hca in fabric.hcas:
            hca.violations.listeners.append(self._on_violation)

    def conclude(self, returncode: int) -> Outcome:
        fabric = self._fabric
        counts = sum((hca.violations.counts for hca in fabric.hcas), Counter[str]())
        if counts.total() > 1:
            say(f"{counts.total()} violations: " + ", ".join(f"{rule} ({count})" for rule, count in counts.items()))
        unfired = [str(fault) for fault in fabric.unfired_faults]
        for fault in unfired:
            say(f"a fault never fired: {fault}")
        return Outcome(returncode, fabric.messages, self._violations, counts, unfired)

    def _on_violation(self, violation: Violation) -> None:
        self._violations.append(violation)
        self._heard[violation.id] += 1
        if self._heard[violation.id] <= _SHOWN_PER_RULE:
            say(str(violation))
