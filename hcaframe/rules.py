"""Rules, and the record of one being broken."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum
from typing import Any, overload

from attrs import frozen

from hcaframe.abi.enums import WCStatus

log = logging.getLogger("hcaframe")

#: How many violations of each rule a device keeps. Further ones are only counted.
KEPT_PER_RULE = 100


class Blame(Enum):
    """Whose mistake it is."""

    CALLER = "the program that calls verbs"
    DRIVER = "the code that writes the rings"
    PEER = "the remote program"
    #: A misfortune, such as a peer that went away. It explains an error completion, and is no violation.
    NOBODY = "nobody"


@frozen(kw_only=True)
class Rule:
    """Something that an adapter checks."""

    id: str
    #: What must hold, as a sentence without a capital or a full stop.
    summary: str
    blame: Blame
    fix: str
    source: str
    #: True when no document states the rule, and it is reasoned from the source.
    inferred: bool = False
    #: The status of the request that breaks it, where it fails one.
    status: WCStatus = WCStatus.LOC_QP_OP_ERR

    def broken(self, *, fix: str | None = None, **details: str) -> RuleBroken:
        """An exception to raise or report. Each keyword becomes a labelled line of the violation."""
        return RuleBroken(self, details, fix or self.fix)


class RuleBroken(Exception):  # noqa: N818
    """Carries a broken rule to the engine, which adds the place and the result. Programs never see it."""

    def __init__(self, rule: Rule, details: Mapping[str, str], fix: str) -> None:
        super().__init__(rule.id, details)
        self.rule = rule
        self.details = details
        self.fix = fix
        self.status = rule.status
        #: Set where the other end has already recorded it.
        self.recorded: Violation | None = None

    def violation(self, where: str, result: str) -> Violation:
        # Its frames hold views of the program's buffers, which could not be resized or unmapped until a collection.
        self.__traceback__ = None
        return Violation(self.rule, where, self.details, result, self.fix)


@frozen
class Violation:
    """A broken rule: where, with which values, what came of it, and the fix."""

    rule: Rule
    where: str
    details: Mapping[str, str]
    result: str
    fix: str

    @property
    def id(self) -> str:
        return self.rule.id

    def as_json(self) -> dict[str, Any]:
        return {
            "rule": self.rule.id,
            "summary": self.rule.summary,
            "blame": self.rule.blame.name.lower(),
            "where": self.where,
            "details": dict(self.details),
            "result": self.result,
            "fix": self.fix,
        }

    def __str__(self) -> str:
        lines = {"where": self.where, "who": self.rule.blame.value, **self.details}
        lines |= {"result": self.result, "fix": self.fix}
        width = max(map(len, lines))
        body = (f"  {label.replace('_', ' '):{width}}  {text}" for label, text in lines.items())
        return "\n".join([f"{self.rule.id}: {self.rule.summary}", *body])

    def __repr__(self) -> str:
        return f"<Violation {self.rule.id} at {self.where}>"


class Violations(Sequence[Violation]):
    """A device's violations, oldest first. `counts` has the totals by rule id, those not kept included."""

    def __init__(self) -> None:
        self._kept: list[Violation] = []
        self.counts: Counter[str] = Counter()
        #: Each is called with every violation that is kept. With none, a silent violation is logged.
        self.listeners: list[Callable[[Violation], None]] = []

    def record(self, violation: Violation, *, silent: bool) -> None:
        """Keep `violation`. It is `silent` when no completion or event tells the program of it."""
        if violation.rule.blame is Blame.NOBODY:
            return
        self.counts[violation.id] += 1
        if self.counts[violation.id] > KEPT_PER_RULE:
            return
        self._kept.append(violation)
        for listener in self.listeners:
            listener(violation)
        if silent and not self.listeners:
            log.warning("%s", violation)

    @property
    def ids(self) -> list[str]:
        return [violation.id for violation in self._kept]

    def clear(self) -> None:
        self._kept.clear()
        self.counts.clear()

    @overload
    def __getitem__(self, index: int) -> Violation: ...
    @overload
    def __getitem__(self, index: slice) -> list[Violation]: ...
    def __getitem__(self, index: int | slice) -> Violation | list[Violation]:
        return self._kept[index]

    def __len__(self) -> int:
        return len(self._kept)

    def __iter__(self) -> Iterator[Violation]:
        return iter(self._kept)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._kept == list(other)

    def __repr__(self) -> str:
        return "\n".join(map(str, self._kept)) or "no violations"
