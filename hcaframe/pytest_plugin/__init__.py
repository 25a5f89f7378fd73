"""The pytest plugin: options, markers and fixtures. docs/testing.md is its manual.

Every pytest run on the machine loads this module, so the rest of hcaframe is imported where it is first needed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from hcaframe.api import Device, Fabric, Variant
    from hcaframe.pytest_plugin.pair import Pair
    from hcaframe.pytest_plugin.plan import Plan
    from hcaframe.pytest_plugin.run import Runner

_MARKERS = {
    "hca_drivers": "(*names): run once on each of these variants, or on 'all'",
    "hca_requires": "(*capabilities): skip on variants that lack one of these",
    "hca_options": "(**options): open the devices with these driver options",
    "hca_schedules": "(count): run once under each of this many seeded schedules",
    "hca_violations": "(*rule_ids): the test must break these rules, and no others",
}


class UnfiredFaultWarning(UserWarning):
    """A fault was injected and never struck, so the test did not try what it meant to."""


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("hcaframe").addoption
    add("--hca-driver", action="append", default=[], metavar="NAMES", help="run on these variants, or on 'all'")
    add("--hca-option", action="append", default=[], metavar="NAME=VALUE", help="a driver option")
    add("--hca-config", metavar="FILE", help="read this file, and not the one nearest to each test")
    add("--hca-seed", type=int, metavar="SEED", help="run under this schedule alone")
    add("--hca-schedules", type=int, metavar="COUNT", help="run each test under this many seeded schedules")


def pytest_configure(config: pytest.Config) -> None:
    for name, doc in _MARKERS.items():
        config.addinivalue_line("markers", name + doc)
    option = config.option
    if option.hca_driver or option.hca_option or option.hca_config or option.hca_schedules is not None:
        from hcaframe.pytest_plugin.plan import check_arguments

        check_arguments(config)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "hca_variant" in metafunc.fixturenames:
        from hcaframe.pytest_plugin.plan import parametrize

        parametrize(metafunc)
    elif idle := [mark.name for mark in metafunc.definition.own_markers if mark.name in _MARKERS]:
        name = metafunc.definition.name
        pytest.fail(f"{idle[0]} has no effect on {name} unless it takes a fixture, such as hca_device", pytrace=False)


@pytest.fixture
def hca_variant(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Variant:
    """The variant that the test runs on. A plain `open_device()` in the test picks it too."""
    from hcaframe.pytest_plugin.plan import plan_test

    variant = plan_test(request).variant
    monkeypatch.setenv("HCAFRAME_DRIVER", variant.name)
    return variant


@pytest.fixture
def hca_seed(request: pytest.FixtureRequest, hca_variant: Variant) -> int | None:
    """The seed of the schedule; None where a doorbell runs the adapter at once."""
    seed: int | None = getattr(request, "param", request.config.option.hca_seed)
    return _plan(request).config.seed if seed is None else seed


@pytest.fixture
def hca_fabric(request: pytest.FixtureRequest, hca_seed: int | None) -> Iterator[Fabric]:
    """The test's fabric. A violation on any of its devices fails the test."""
    from hcaframe.pytest_plugin.referee import watched_fabric

    with watched_fabric(request.node, hca_seed) as fabric:
        yield fabric


@pytest.fixture
def hca_open(request: pytest.FixtureRequest, hca_fabric: Fabric) -> Callable[..., Device]:
    """`hca_open(driver=None, **options)` opens one more device on the fabric."""
    return _plan(request).opener(hca_fabric)


@pytest.fixture
def hca_device(hca_open: Callable[..., Device]) -> Device:
    """A device on the fabric."""
    return hca_open()


@pytest.fixture
def hca_pair(hca_device: Device, hca_open: Callable[..., Device]) -> Pair:
    """Two connected RC QPs: `a` on `hca_device`, and `b` on another. Each has its own `pd`, `send_cq` and `recv_cq`."""
    from hcaframe.pytest_plugin.pair import connected_pair

    return connected_pair(hca_device, hca_open())


@pytest.fixture
def hca_run(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory, hca_variant: Variant
) -> Iterator[Runner]:
    """Runs a real libibverbs program under `hcaframe run`."""
    from hcaframe.pytest_plugin.run import Runner

    with closing(Runner(tmp_path_factory, _plan(request).named_driver)) as runner:
        yield runner


def _plan(request: pytest.FixtureRequest) -> Plan:
    from hcaframe.pytest_plugin.plan import PLAN

    plan: Plan = request.node.stash[PLAN]
    return plan
