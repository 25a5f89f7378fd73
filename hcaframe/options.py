"""Turns what users write for a variant's options into its options class."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any, Literal, get_args, get_origin, get_type_hints

from attrs import evolve, fields, frozen

from hcaframe.errors import ConfigError, unknown
from hcaframe.toolkit.variant import Options, Variant

_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_KINDS = {bool: "true or false", int: "an integer", float: "a number", str: "a string"}


@frozen
class OptionInfo:
    name: str
    #: Its type, or the union of them; `choices` narrows it.
    kinds: tuple[type, ...]
    choices: tuple[object, ...]
    doc: str

    @property
    def expected(self) -> str:
        kinds = (_KINDS.get(kind, kind.__name__) for kind in self.kinds if kind is not type(None))
        return " or ".join(map(str, self.choices or kinds))

    def convert(self, given: object) -> object:
        if isinstance(given, Enum) and self.kinds == (str,):
            given = given.name
        for kind in self.kinds:
            try:
                value = _as(kind, given)
            except (KeyError, ValueError):
                continue
            if not self.choices:
                return value
            for choice in self.choices:
                if normal_name(str(choice)) == normal_name(str(value)):
                    return choice
        raise ValueError(f"{given!r} is not {self.expected}")


def normal_name(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def split_settings(pairs: Iterable[str]) -> dict[str, str]:
    """Options as a command line gives them, each as NAME=VALUE."""
    settings = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise ConfigError(f"{pair!r} is not NAME=VALUE")
        settings[name.strip()] = value.strip()
    return settings


def describe_options(options: type[Options]) -> dict[str, OptionInfo]:
    hints = get_type_hints(options)
    described = {}
    for field in fields(options):
        hint = hints[field.name]
        choices = get_args(hint) if get_origin(hint) is Literal else ()
        kinds = tuple(dict.fromkeys(map(type, choices))) or get_args(hint) or (hint,)
        described[field.name] = OptionInfo(field.name, kinds, choices, field.metadata.get("doc", ""))
    return described


def build_options(variant: Variant, sources: Iterable[tuple[str, Mapping[str, object]]] = ()) -> Options:
    """Lay each (origin, settings) over the variant's defaults, weakest first. Errors name the origin and the key."""
    defaults: dict[str, Any] = dict(variant.defaults)
    options = variant.options(**defaults)
    for origin, settings in sources:
        known = describe_options(variant.options) if settings else {}
        for key, given in settings.items():
            info = known.get(normal_name(key))
            if info is None:
                raise ConfigError(origin + unknown(f"option of {variant.name}", key, known))
            try:
                change: dict[str, Any] = {info.name: info.convert(given)}
                options = evolve(options, **change)
                options.adjust(variant.profile)
            except (ValueError, TypeError) as error:
                raise ConfigError(f"{origin}option {key} of {variant.name}: {error.args[0]}") from None
    return options


def _as(kind: type, given: object) -> object:
    if type(given) is kind or (kind not in _KINDS and isinstance(given, kind)):
        return given
    if isinstance(given, str) and kind in (bool, int, float):
        return _TRUTH[normal_name(given)] if kind is bool else int(given, 0) if kind is int else float(given)
    if kind is float and type(given) is int:
        return float(given)
    raise ValueError(given)
