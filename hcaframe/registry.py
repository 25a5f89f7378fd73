"""Finds plugins, keeps the bad ones from harming the rest, and settles who answers a device's hooks."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import pluggy
from attrs import frozen

from hcaframe import hookspecs
from hcaframe.abi.profile import Profile
from hcaframe.engine import checks
from hcaframe.engine.adapter import Adapter
from hcaframe.errors import ConfigError, HcaError, printable, unknown
from hcaframe.rules import Rule, log
from hcaframe.toolkit.driver import Driver
from hcaframe.toolkit.variant import API_VERSION, Options, Variant

ENTRY_POINT_GROUP = "hcaframe"


@frozen
class Plugin:
    name: str
    distribution: str
    module: object
    variants: tuple[Variant, ...]

    @property
    def default(self) -> Variant | None:
        """The variant that the plugin's name selects."""
        return next((v for v in self.variants if v.is_default), self.variants[0] if self.variants else None)


@frozen
class FailedPlugin:
    name: str
    distribution: str
    reason: str

    def __str__(self) -> str:
        return f"plugin {self.name!r} of {self.distribution} was not loaded: {self.reason}"


class _Manager(pluggy.PluginManager):
    def __init__(self) -> None:
        super().__init__("hcaframe")
        self.add_hookspecs(hookspecs)

    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        # An override in a driver has no mark of its own, and must not silently stop being the hook.
        if isinstance(plugin, Driver) or (isinstance(plugin, type) and issubclass(plugin, Driver)):
            return {} if name in hookspecs.DEVICE_HOOKS else None
        return super().parse_hookimpl_opts(plugin, name)


class Registry:
    """A set of plugins. `installed()` gives the usual one."""

    def __init__(self) -> None:
        self.manager = _Manager()
        self.hook = self.manager.hook
        self.plugins: dict[str, Plugin] = {}
        self.failures: list[FailedPlugin] = []
        self.variants: dict[str, Variant] = {}
        self._failed_hooks: set[tuple[str, str]] = set()

    @classmethod
    def discover(cls) -> Registry:
        """Load what is installed. This project's own distribution goes first, so that its names cannot be taken."""
        registry = cls()
        points = importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)
        names = {dist: dist.name for dist in {point.dist for point in points} if dist}
        found = [(names[point.dist] if point.dist else "an unknown distribution", point) for point in points]
        for distribution, point in sorted(found, key=lambda pair: (pair[0] != "hcaframe", pair[0])):
            try:
                registry.register(point.load(), point.name, distribution)
            except (Exception, SystemExit) as error:
                reason = str(error) if isinstance(error, ConfigError) else f"{type(error).__name__}: {error}"
                registry.failures.append(FailedPlugin(point.name, distribution, reason))
        return registry

    def register(self, module: object, name: str, distribution: str = "this program") -> None:
        """Add a plugin, wholly or not at all. Raises `ConfigError` with the reason."""
        if (version := getattr(module, "HCAFRAME_API", API_VERSION)) != API_VERSION:
            raise ConfigError(f"it targets plugin API version {version}, and this hcaframe has version {API_VERSION}")
        offered = _trial(module, name).hook.offer_variants()
        variants = tuple(variant for variants in offered for variant in variants)
        for variant in variants:
            _vet(variant)
        for driver in {variant.driver for variant in variants}:
            _trial(driver, name)
        names = [variant.name.lower() for variant in variants]
        for wanted in (name.lower(), *names):
            if holder := self._holder(wanted):
                raise ConfigError(f"the name {wanted!r} is taken by plugin {holder.name!r} of {holder.distribution}")
            if names.count(wanted) > 1:
                raise ConfigError(f"it offers two variants named {wanted!r}")
        self.manager.register(module, name)
        self.plugins[name.lower()] = Plugin(name, distribution, module, variants)
        self.variants.update(zip(names, variants, strict=True))

    def variant(self, name: str) -> Variant:
        """The variant of that name, or the default of the plugin of that name. Else raises `ConfigError`."""
        key = name.strip().lower()
        plugin = self.plugins.get(key)
        if variant := self.variants.get(key) or (plugin and plugin.default):
            return variant
        known = {*self.variants, *(plugin.name for plugin in self.plugins.values() if plugin.variants)}
        raise ConfigError(" ".join([unknown("driver", name, known), *(f"Also, {bad}." for bad in self.failures)]))

    def ask(self, plugin: Plugin, hook: str, **arguments: object) -> Any:
        """One plugin's answer to a hook. If its code fails, it is named in the log once, and has no answer."""
        others = [other for other in self.manager.get_plugins() if other is not plugin.module]
        try:
            return self.manager.subset_hook_caller(hook, others)(**arguments)
        except HcaError:
            raise
        except Exception as error:
            if (plugin.name, hook) not in self._failed_hooks:
                self._failed_hooks.add((plugin.name, hook))
                failure = f"plugin {plugin.name!r} of {plugin.distribution} failed in {hook}: {error!r}"
                log.warning(printable(failure))
            return None

    def first_answer(self, hook: str, **arguments: object) -> Any:
        """`ask` each plugin in turn, the last to be loaded first, as pluggy does."""
        answers = (self.ask(plugin, hook, **arguments) for plugin in reversed(self.plugins.values()))
        return next((answer for answer in answers if answer is not None), None)

    def plugin_of(self, variant: Variant) -> Plugin | None:
        return next((plugin for plugin in self.plugins.values() if variant in plugin.variants), None)

    @property
    def rules(self) -> dict[str, Rule]:
        offered = (rule for variant in self.variants.values() for rule in variant.rules)
        return {rule.id: rule for rule in (*checks.ALL, *offered)}

    def bind(self, driver: Driver, extra_plugins: Iterable[object] = ()) -> dict[str, Callable[..., Any]]:
        """The device hooks for one driver, as functions that take their arguments in order.

        A hook that nothing else implements or wraps is the driver's own method, which spares the cost of a hook call.
        """
        callers = [getattr(self.hook, name) for name in hookspecs.DEVICE_HOOKS]
        involved = {id(impl.plugin) for caller in callers for impl in caller.get_hookimpls()}
        others = [*(plugin.module for plugin in self.plugins.values() if id(plugin.module) in involved), *extra_plugins]
        hooks = {name: getattr(driver, name) for name in hookspecs.DEVICE_HOOKS}
        if others:
            manager = _Manager()
            for plugin in (driver, *others):
                manager.register(plugin, str(id(plugin)))
            for name in hooks:
                if len((caller := getattr(manager.hook, name)).get_hookimpls()) > 1:
                    hooks[name] = _positional(caller)
        return hooks

    def _holder(self, name: str) -> Plugin | None:
        variant = self.variants.get(name)
        return self.plugin_of(variant) if variant else self.plugins.get(name)


@cache
def installed() -> Registry:
    """The installed plugins, loaded once."""
    return Registry.discover()


def _vet(variant: object) -> None:
    if not isinstance(variant, Variant):
        raise ConfigError(f"offer_variants gave a {type(variant).__name__}, not a Variant")
    for name, base in (("driver", Driver), ("adapter", Adapter), ("options", Options)):
        if not isinstance(kind := getattr(variant, name), type) or not issubclass(kind, base):
            raise ConfigError(f"the {name} of {variant.name} is {kind!r}, not a subclass of {base.__name__}")
    for value, wanted in ((variant.profile, Profile), *((rule, Rule) for rule in variant.rules)):
        if not isinstance(value, wanted):
            raise ConfigError(f"{variant.name} has {value!r} in place of a {wanted.__name__}")
    defaults: dict[str, Any] = dict(variant.defaults)
    variant.options(**defaults)


def _trial(plugin: object, name: str) -> _Manager:
    """Register `plugin` alone, so that a wrong signature or an unknown hook shows before it can do harm."""
    manager = _Manager()
    try:
        manager.register(plugin, name)
        manager.check_pending()
    except pluggy.PluginValidationError as error:
        raise ConfigError(" ".join(str(error).split())) from None
    return manager


def _positional(caller: pluggy.HookCaller) -> Callable[..., Any]:
    assert caller.spec is not None
    names = caller.spec.argnames
    return lambda *arguments: caller(**dict(zip(names, arguments, strict=True)))
