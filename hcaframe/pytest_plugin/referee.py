"""Watches a test's fabric: injects the file's faults, judges the violations, and says how to repeat a failure.

This module becomes a pytest plugin when a test first asks for a fabric, so that other runs pay nothing for its hooks.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Generator, Iterator
from contextlib import contextmanager

import pytest

from hcaframe.api import Fabric, Violation, installed
from hcaframe.errors import unknown
from hcaframe.pytest_plugin import UnfiredFaultWarning
from hcaframe.pytest_plugin.plan import PLAN, flatten

_FABRIC = pytest.StashKey[Fabric]()
#: The violations that the test's own report has dealt with.
_JUDGED = pytest.StashKey[list[Violation]]()
_SHOWN = 5


@contextmanager
def watched_fabric(item: pytest.Item, seed: int | None) -> Iterator[Fabric]:
    manager = item.config.pluginmanager
    if not manager.has_plugin(__name__):
        manager.register(sys.modules[__name__], __name__)
    fabric = item.stash[_FABRIC] = Fabric(seed)
    with fabric:
        yield fabric
    judged = item.stash.get(_JUDGED, [])
    if late := [found for found in violations_on(fabric) if found not in judged and found.id not in _expected(item)]:
        pytest.fail(f"a fixture broke {late[0].id!r}\n\n{describe(late)}", pytrace=False)


def violations_on(fabric: Fabric) -> list[Violation]:
    return [violation for violations in fabric.violations.values() for violation in violations]


def describe(violations: list[Violation]) -> str:
    more = [f"and {len(violations) - _SHOWN} more"] if len(violations) > _SHOWN else []
    return "\n\n".join([*map(str, violations[:_SHOWN]), *more])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    if (fabric := item.stash.get(_FABRIC, None)) is None:
        return (yield)
    # Only now, so that they find the devices and QPs of the fixtures.
    for fault in item.stash[PLAN].config.faults():
        fabric.inject(fault)
    try:
        yield
        # Work that a schedule has put off may still break a rule.
        fabric.advance(0)
    except BaseException:
        item.add_report_section("call", "violations", describe(violations_on(fabric)))
        raise
    finally:
        item.stash[_JUDGED] = violations_on(fabric)
    if complaint := _judge(item.stash[_JUDGED], _expected(item)):
        pytest.fail(complaint, pytrace=False)
    path, line, _ = item.reportinfo()
    for fault in fabric.unfired_faults:
        warnings.warn_explicit(f"a fault never fired: {fault}", UnfiredFaultWarning, str(path), (line or 0) + 1)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if (fabric := item.stash.get(_FABRIC, None)) is None:
        return report
    if report.failed and fabric.seed is not None:
        arguments = f"--hca-driver={item.stash[PLAN].variant.name} --hca-seed={fabric.seed}"
        report.sections.append(("hcaframe", f"The schedule had the seed {fabric.seed}. Repeat it with {arguments}"))
    if call.when == "teardown":
        del item.stash[_FABRIC]
    return report


def _expected(item: pytest.Item) -> set[str]:
    return set(map(str, flatten(mark.args for mark in item.iter_markers("hca_violations"))))


def _judge(violations: list[Violation], expected: set[str]) -> str | None:
    if unexpected := [violation for violation in violations if violation.id not in expected]:
        ids = ", ".join(dict.fromkeys(repr(violation.id) for violation in unexpected))
        advice = f"If that is the test's purpose, mark it with hca_violations({ids})."
        return f"the test broke {ids}\n\n{describe(unexpected)}\n\n{advice}"
    for rule_id in sorted(expected - {violation.id for violation in violations}):
        if rule_id not in installed().rules:
            return unknown("rule", rule_id, installed().rules)
        return f"the test was expected to break {rule_id!r}, and did not"
    return None
