"""The configuration file, and the choice of a driver and its options."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attrs import Factory, frozen

from hcaframe.abi.profile import Profile
from hcaframe.engine.faults import Fault
from hcaframe.errors import ConfigError, unknown
from hcaframe.options import build_options, normal_name
from hcaframe.registry import Registry, installed
from hcaframe.toolkit.variant import Options, Variant

DEFAULT_DRIVER = "mlx5"
DRIVER_VARIABLE = "HCAFRAME_DRIVER"
MAX_FILE_SIZE = 1 << 20
_FILE_KEYS = {"driver": str, "options": dict, "seed": int, "devices": list, "faults": list}
_DEVICE_KEYS = {"driver": str, "options": dict}
_TYPE_NAMES = {str: "a string", dict: "a table", int: "an integer", list: "a list of tables"}


@frozen
class Selection:
    variant: Variant
    options: Options

    @property
    def profile(self) -> Profile:
        return self.options.adjust(self.variant.profile)

    @property
    def expected_failures(self) -> Mapping[str, str]:
        failures = self.variant.expected_failures
        return failures(self.options) if callable(failures) else failures


@frozen(kw_only=True)
class Config:
    """What a file says. `Config()` is no file at all."""

    path: Path | None = None
    driver: str | None = None
    #: The plain keys of `[options]`, and its tables by the name of their driver.
    options: Mapping[str, Any] = Factory(dict)
    driver_options: Mapping[str, Mapping[str, Any]] = Factory(dict)
    #: The seed of the schedule.
    seed: int | None = None
    devices: tuple[Mapping[str, Any], ...] = ()
    fault_tables: tuple[Mapping[str, Any], ...] = ()

    def faults(self) -> list[Fault]:
        """New faults, ready to inject."""
        faults = []
        for index, table in enumerate(self.fault_tables):
            try:
                faults.append(Fault.parse(table))
            except ConfigError as error:
                raise ConfigError(f"{self.path}: faults[{index}]: {error}") from None
        return faults

    def select(
        self,
        driver: str | Variant | None = None,
        options: Mapping[str, object] | None = None,
        registry: Registry | None = None,
    ) -> Selection:
        """Choose by the argument, else the environment, else the file. `options` are laid over the file's."""
        registry = registry or installed()
        if isinstance(driver, Variant):
            return self._select(driver, registry, ("", options or {}))
        if not isinstance(driver, str | None):
            raise ConfigError(f"the driver is {driver!r}, and must be a name or a Variant")
        sources = {
            "": driver,
            f"{DRIVER_VARIABLE}: ": os.environ.get(DRIVER_VARIABLE, "").strip() or None,
            f"{self.path}: driver: ": self.driver,
        }
        origin, name = next(
            ((origin, name) for origin, name in sources.items() if name is not None), ("", DEFAULT_DRIVER)
        )
        return self._select(_resolve(registry, name, origin), registry, ("", options or {}))

    def select_devices(
        self, driver: str | None = None, options: Mapping[str, object] | None = None, registry: Registry | None = None
    ) -> list[Selection]:
        """One selection for each of `[[devices]]`; or the usual one, if there are none or `driver` is given."""
        if driver is not None or not self.devices:
            return [self.select(driver, options, registry)]
        registry = registry or installed()
        selections = []
        for index, device in enumerate(self.devices):
            origin = f"{self.path}: devices[{index}]: "
            name = device.get("driver")
            variant = _resolve(registry, name, origin) if name else self.select(None, None, registry).variant
            selections.append(self._select(variant, registry, (origin, device.get("options", {})), ("", options or {})))
        return selections

    def _select(self, variant: Variant, registry: Registry, *stronger: tuple[str, Mapping[str, object]]) -> Selection:
        sources: list[tuple[str, Mapping[str, object]]] = []
        if self.options and _resolve(registry, self.driver or DEFAULT_DRIVER, f"{self.path}: driver: ") is variant:
            sources.append((f"{self.path}: [options]: ", self.options))
        for name, settings in self.driver_options.items():
            origin = f"{self.path}: [options.{name}]: "
            if _resolve(registry, name, origin) is variant:
                sources.append((origin, settings))
        return Selection(variant, build_options(variant, [*sources, *stronger]))


def load_config(path: str | os.PathLike[str] | None = None, start: Path | None = None) -> Config:
    """Read `path`; or else the nearest file from `start`, the current folder, up to the root of its project."""
    if not isinstance(path, str | os.PathLike | None):
        raise ConfigError(f"the configuration is {path!r}, and must be a Config or the name of a file")
    if path is not None:
        return _read(Path(path)) or Config(path=Path(path))
    start = start or Path.cwd()
    for folder in (start, *start.parents):
        for name in ("hcaframe.toml", "pyproject.toml"):
            # Unlike pathlib, os.path passes over a folder that this user may not search.
            if os.path.isfile(folder / name):
                return _read(folder / name) or Config()
        if os.path.exists(folder / ".git"):
            break
    return Config()


def _resolve(registry: Registry, name: str, origin: str) -> Variant:
    try:
        return registry.variant(name)
    except ConfigError as error:
        raise ConfigError(f"{origin}{error}") from None


def _read(path: Path) -> Config | None:
    document = _parse(path)
    if path.name == "pyproject.toml" or "tool" in document:
        tools = document.get("tool")
        document = tools.get("hcaframe", {}) if isinstance(tools, dict) else {}
    table = _table(document, f"{path}: ", _FILE_KEYS)
    if not table:
        return None
    options = table.get("options", {})
    devices, faults = (enumerate(table.get(key, ())) for key in ("devices", "faults"))
    config = Config(
        path=path,
        driver=table.get("driver"),
        options={key: value for key, value in options.items() if not isinstance(value, dict)},
        driver_options={key: value for key, value in options.items() if isinstance(value, dict)},
        seed=table.get("seed"),
        devices=tuple(_table(device, f"{path}: devices[{index}]: ", _DEVICE_KEYS) for index, device in devices),
        fault_tables=tuple(_table(fault, f"{path}: faults[{index}]: ") for index, fault in faults),
    )
    config.faults()
    return config


def _parse(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_SIZE + 1)
        if len(data) > MAX_FILE_SIZE:
            raise ConfigError(f"it is larger than {MAX_FILE_SIZE} bytes")
        return tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: it is not UTF-8 text, which TOML must be; save it as UTF-8") from None
    except RecursionError:
        raise ConfigError(f"{path}: its values are nested too deeply") from None
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from None


def _table(given: object, origin: str, types: Mapping[str, type] | None = None) -> dict[str, Any]:
    """`given` with its keys in their usual spelling, and checked against `types`."""
    if not isinstance(given, dict):
        raise ConfigError(f"{origin}expected a table, and found {given!r}")
    table: dict[str, Any] = {}
    for key, value in given.items():
        name = normal_name(key)
        if name in table:
            raise ConfigError(f"{origin}{name} is set twice, in different spellings")
        if types is not None and name not in types:
            raise ConfigError(origin + unknown("key", key, types))
        if types is not None and type(value) is not types[name]:
            raise ConfigError(f"{origin}{key} is {value!r}, and must be {_TYPE_NAMES[types[name]]}")
        table[name] = value
    return table
