"""Which variants, options and schedules a test runs with: from the command line, its markers and the file."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

import pytest
from attrs import frozen

from hcaframe.api import Capability, Config, ConfigError, Device, Fabric, Variant, installed, load_config, open_device
from hcaframe.errors import printable, unknown
from hcaframe.options import normal_name, split_settings


@frozen
class Plan:
    config: Config
    variant: Variant
    options: Mapping[str, Any]
    #: The variant's name, unless the choice was left to the configuration.
    named_driver: str | None

    def opener(self, fabric: Fabric) -> Callable[..., Device]:
        def open_one(driver: str | Variant | None = None, **options: Any) -> Device:
            options = {**self.options, **options} if driver is None else options
            return open_device(driver or self.variant, fabric=fabric, config=self.config, **options)

        return open_one


PLAN = pytest.StashKey[Plan]()


def check_arguments(config: pytest.Config) -> None:
    """Stop at a mistake on the command line, before it fails every test."""
    try:
        options = _command_line_options(config)
        file = _load_config(config, config.invocation_params.dir)
        for name in _variant_names(config.option.hca_driver):
            file.select(name, options)
        if config.option.hca_schedules is not None:
            _schedule_count(config.option.hca_schedules)
    except ConfigError as error:
        raise pytest.UsageError(printable(str(error))) from None


def parametrize(metafunc: pytest.Metafunc) -> None:
    option, node = metafunc.config.option, metafunc.definition
    with _failing_plainly():
        names = _variant_names(option.hca_driver)
        if mark := node.get_closest_marker("hca_drivers"):
            names = [name for name in _variant_names(mark.args) if name in names or not names]
            skip = pytest.mark.skip(reason="its hca_drivers marker names none of the variants asked for")
            cases: Sequence[object] = names or [pytest.param(None, id="none", marks=skip)]
            metafunc.parametrize("hca_variant", cases, indirect=True)
        elif names:
            metafunc.parametrize("hca_variant", names, indirect=True)
        mark = node.get_closest_marker("hca_schedules")
        count = option.hca_schedules or (mark and _schedule_count(*mark.args, **mark.kwargs))
    if count and "hca_seed" in metafunc.fixturenames:
        seeds = range(1, count + 1) if option.hca_seed is None else [option.hca_seed]
        metafunc.parametrize("hca_seed", seeds, indirect=True, ids="seed{}".format)


def plan_test(request: pytest.FixtureRequest) -> Plan:
    """Settle a test's plan and stash it on the test. Skips one whose needs the variant does not meet."""
    node, driver = request.node, getattr(request, "param", None)
    with _failing_plainly():
        # A fixture that is asked for while the test runs cannot be parametrised.
        driver = driver or next(iter(_variant_names(request.config.option.hca_driver)), None)
        config, options = _load_config(request.config, node.path.parent), _command_line_options(request.config)
        wanted = flatten(mark.args for mark in node.iter_markers("hca_requires"))
        needs = reduce(or_, map(_capability, wanted), Capability(0))
        variant = config.select(driver, options).variant
        # Before the markers' options, which may ask for the Ethernet ports that it lacks.
        _skip_unless(needs & Capability.ROCE, variant, variant.profile.capabilities)
        for mark in reversed(list(node.iter_markers("hca_options"))):
            options |= mark.kwargs
        _skip_unless(needs, variant, config.select(variant, options).profile.capabilities)
    plan = node.stash[PLAN] = Plan(config, variant, options, driver)
    return plan


def flatten(given: Iterable[object]) -> Iterator[object]:
    """A marker takes its names one by one, or in a list."""
    for each in given:
        yield from flatten(each) if isinstance(each, list | tuple) else [each]


def _skip_unless(needs: Capability, variant: Variant, claimed: Capability) -> None:
    if missing := needs & ~claimed:
        pytest.skip(f"{variant.name} lacks {missing.name}")


@contextmanager
def _failing_plainly() -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise pytest.fail.Exception(printable(str(error)), pytrace=False) from None


def _load_config(config: pytest.Config, folder: Path) -> Config:
    path = config.option.hca_config
    return load_config(path and config.invocation_params.dir / path, start=folder)


def _variant_names(given: Iterable[object]) -> list[str]:
    registry, names = installed(), list[str]()
    for name in (name.strip() for names in flatten(given) for name in str(names).split(",")):
        names += registry.variants if name.lower() == "all" else [registry.variant(name).name.lower()]
    return list(dict.fromkeys(names))


def _command_line_options(config: pytest.Config) -> dict[str, Any]:
    try:
        return split_settings(config.option.hca_option)
    except ConfigError as error:
        raise ConfigError(f"--hca-option {error}") from None


def _capability(name: object) -> Capability:
    if isinstance(name, Capability):
        return name
    if (key := normal_name(str(name)).upper()) not in Capability.__members__:
        raise ConfigError(unknown("capability", str(name), Capability.__members__))
    return Capability[key]


def _schedule_count(count: object = None) -> int:
    if type(count) is not int or count < 1:
        raise ConfigError(f"the number of schedules is {count!r}, and must be an integer from 1")
    return count
