"""Runs the kit under pytest, apart from the configuration of the folder and the environment, and keeps the tally."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pytest

SUITE = Path(__file__).parent / "suite"
OUTCOMES = ("passed", "failed", "skipped")


class Tally:
    """A pytest plugin that counts each test once. An expected failure counts as skipped, as in JUnit."""

    def __init__(self, on_progress: Callable[[str, int, int], None]) -> None:
        #: The outcomes of each variant, by area.
        self.areas: defaultdict[str, defaultdict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
        #: How many tests of each variant were skipped, by reason.
        self.skips: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._on_progress = on_progress
        self._outcomes: dict[str, str] = {}
        self._collected = 0
        self._is_quiet = False

    def totals(self, variant: str) -> dict[str, int]:
        return {outcome: sum(area[outcome] for area in self.areas[variant].values()) for outcome in OUTCOMES}

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        self._is_quiet = config.option.verbose <= 0
        config.option.verbose = config.option.verbose or -1

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._collected = len(session.items)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_report_teststatus(self) -> Any:
        category, letter, word = yield
        return (category, "", word) if self._is_quiet else (category, letter, word)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        labels = {name: str(value) for name, value in report.user_properties}
        variant = labels["variant"]
        if report.skipped:
            self.skips[_reason(report)][variant] += 1
        if not report.passed:
            self._outcomes[report.nodeid] = report.outcome
        if report.when == "teardown":
            self.areas[variant][labels["area"]][self._outcomes.setdefault(report.nodeid, "passed")] += 1
            if self._is_quiet:
                self._on_progress(variant, len(self._outcomes), self._collected)


def run_kit(arguments: Sequence[str], tally: Tally) -> int:
    """Run pytest on the suite with these further arguments, and give its exit code."""
    isolation = ["-c", str(SUITE / "pytest.ini"), "--rootdir", str(SUITE), "--confcutdir", str(SUITE)]
    with patch.dict(os.environ, PYTEST_ADDOPTS="", PYTEST_PLUGINS=""):
        return pytest.main([str(SUITE), *isolation, *arguments], plugins=[tally])


def _reason(report: pytest.TestReport) -> str:
    if hasattr(report, "wasxfail"):
        return f"is expected to fail: {report.wasxfail}"
    assert isinstance(report.longrepr, tuple)
    return report.longrepr[2].removeprefix("Skipped: ")
