"""Runs each test on each variant, and fails one that leaves a violation. `hcaframe conform` gives the options."""

from __future__ import annotations

import gc
from collections.abc import Generator, Iterator

import pytest

pytest.register_assert_rewrite(*(f"hcaframe.conformance.{name}" for name in ("bench", "side", "workload")))

from hcaframe.api import Capability, Config, Device, Fabric, QPType, installed, load_config  # noqa: E402
from hcaframe.conformance.bench import Bench, Subject  # noqa: E402
from hcaframe.conformance.side import Side  # noqa: E402
from hcaframe.options import split_settings  # noqa: E402
from hcaframe.pytest_plugin.referee import describe  # noqa: E402

_SUBJECTS = pytest.StashKey[list[Subject]]()
_TEST_NAMES = pytest.StashKey[set[str]]()
_FAILED = pytest.StashKey[set[Subject]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--kit-variant", action="append", default=[], help="a variant to test")
    parser.addoption("--kit-option", action="append", default=[], help="NAME=VALUE, for each variant")
    parser.addoption("--kit-config", help="the file that holds more options")
    parser.addoption("--kit-first-failure", action="store_true", help="leave a variant at its first failure")


def pytest_configure(config: pytest.Config) -> None:
    path, registry = config.option.kit_config, installed()
    file = load_config(path) if path else Config()
    options = split_settings(config.option.kit_option)
    names = config.option.kit_variant or registry.variants
    config.stash[_SUBJECTS] = [Subject(registry.variant(name), file, options) for name in names]
    config.stash[_FAILED] = set()
    # Thousands of test items live to the end, and collections at the usual rate would walk them again and again.
    gc.set_threshold(50_000)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    subjects = metafunc.config.stash[_SUBJECTS]
    metafunc.parametrize("subject", subjects, ids=[subject.variant.name for subject in subjects])


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Function]) -> None:
    config.stash[_TEST_NAMES] = {name for item in items for name in _names_of(item)}
    items.sort(key=lambda item: config.stash[_SUBJECTS].index(_subject_of(item)))
    for item in items:
        subject = _subject_of(item)
        area = item.path.stem.removeprefix("test_").replace("_", " ")
        item.user_properties += [("variant", subject.variant.name), ("area", area), ("source", item.function.__doc__)]
        if reason := _reason_to_skip(item, subject.profile.capabilities):
            item.add_marker(pytest.mark.skip(reason=reason))
        expected_failures = subject.selection.expected_failures
        for name in _names_of(item) & expected_failures.keys():
            item.add_marker(pytest.mark.xfail(reason=expected_failures[name], strict=True))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Function) -> None:
    if item.config.option.kit_first_failure and _subject_of(item) in item.config.stash[_FAILED]:
        pytest.skip("comes after the first failure")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Function) -> Generator[None]:
    bench = item.funcargs["bench"]
    assert isinstance(bench, Bench)
    try:
        yield
        bench.fabric.advance(0)
    finally:
        item.add_report_section("call", "violations", describe(bench.violations))
    if bench.violations:
        pytest.fail(f"the adapter reported {bench.violations[0].id}", pytrace=False)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Function) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed:
        item.config.stash[_FAILED].add(_subject_of(item))
        if str(report.longrepr).startswith("[XPASS(strict)]"):
            report.longrepr = f"{item.originalname} passes now: take it out of the variant's expected_failures"
    return report


@pytest.fixture
def qp_type() -> QPType:
    return QPType.RC


@pytest.fixture
def seed() -> int | None:
    """The seed of the schedule."""
    return None


@pytest.fixture(autouse=True)
def bench(request: pytest.FixtureRequest, subject: Subject, qp_type: QPType, seed: int | None) -> Iterator[Bench]:
    if mark := request.node.get_closest_marker("link_layer"):
        subject = subject.on(*mark.args)
        # What a variant claims may depend on its link layer.
        if reason := _reason_to_skip(request.node, subject.profile.capabilities):
            pytest.skip(reason)
    bench = Bench(subject, qp_type, seed)
    with bench.fabric:
        yield bench


@pytest.fixture
def fabric(bench: Bench) -> Fabric:
    return bench.fabric


@pytest.fixture
def device(bench: Bench) -> Device:
    return bench.open()


@pytest.fixture
def a(request: pytest.FixtureRequest, bench: Bench) -> Side:
    """The requester, connected to `b` on another device."""
    marks = reversed(list(request.node.iter_markers("linked")))
    return bench.link(**{name: value for mark in marks for name, value in mark.kwargs.items()})[0]


@pytest.fixture
def b(a: Side) -> Side:
    return a.peer


@pytest.fixture
def test_names(pytestconfig: pytest.Config) -> set[str]:
    return pytestconfig.stash[_TEST_NAMES]


def _subject_of(item: pytest.Function) -> Subject:
    subject = item.callspec.params["subject"]
    assert isinstance(subject, Subject)
    return subject


def _names_of(item: pytest.Function) -> set[str]:
    """The name of the test, and that of this case of it on any variant."""
    case = item.callspec.id.removeprefix(_subject_of(item).variant.name).removeprefix("-")
    return {item.originalname, f"{item.originalname}[{case}]"} if case else {item.originalname}


def _reason_to_skip(item: pytest.Item, claimed: Capability) -> str | None:
    for mark in item.iter_markers():
        if mark.name == "needs" and (missing := mark.args[0] & ~claimed):
            return f"needs {missing.name}"
        if mark.name == "lacks" and mark.args[0] & claimed:
            return "checks the refusal of a capability that the variant has"
    return None
