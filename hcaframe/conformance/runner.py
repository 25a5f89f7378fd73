"""Runs the kit under pytest, apart from the configuration of the folder and the environment, and keeps the tally."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import pytest

SUITE = Path(__file__).parent / "suite"
# With the last two pytest compares failing buffers in full, which takes minutes.
_HIDDEN = {"PYTEST_ADDOPTS", "PYTEST_PLUGINS", "CI", "BUILD_NUMBER"}
OUTCOMES = ("passed", "failed", "skipped")


class Tally:
    """A pytest plugin that counts each test once. An expected failure counts as skipped, as in JUnit."""

    def __init__(self) -> None:
        #: The outcomes of each variant, by area.
        self.areas: defaultdict[str, defaultdict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
        #: For each reason, how many tests of each variant it skipped.
        self.skips: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._outcomes: dict[str, str] = {}

    def totals(self, variant: str) -> dict[str, int]:
        return {outcome: sum(area[outcome] for area in self.areas[variant].values()) for outcome in OUTCOMES}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        labels = labels_of(report)
        variant = labels["variant"]
        if report.skipped:
            self.skips[_reason(report)][variant] += 1
        if not report.passed:
            self._outcomes[report.nodeid] = report.outcome
        if report.when == "teardown":
            self.areas[variant][labels["area"]][self._outcomes.pop(report.nodeid, "passed")] += 1


def labels_of(report: pytest.TestReport) -> dict[str, str]:
    """The test's `variant`, `area` and `source`."""
    return {name: str(value) for name, value in report.user_properties}


def run_kit(arguments: Sequence[str], *plugins: object, with_installed_plugins: bool) -> int:
    """Run pytest on the suite with these further arguments, and give its exit code."""
    isolation = ["-c", str(SUITE / "pytest.ini"), "--rootdir", str(SUITE), "--confcutdir", str(SUITE)]
    with pytest.MonkeyPatch.context() as patch:
        for name in _HIDDEN:
            patch.delenv(name, raising=False)
        if not with_installed_plugins:
            patch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        return pytest.main([str(SUITE), *isolation, *arguments], plugins=plugins)


def _reason(report: pytest.TestReport) -> str:
    if hasattr(report, "wasxfail"):
        return f"is expected to fail: {report.wasxfail}"
    assert isinstance(report.longrepr, tuple)
    return report.longrepr[2].removeprefix("Skipped: ")
