"""Small checkers for JSON values. Each takes a value and its path, and raises `CaseError` if it has the wrong shape."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

from hcaframe.errors import unknown
from hcaframe.inspect.replay.claim import CaseError

Shape: TypeAlias = Callable[[Any, str], None]
_HEX = re.compile("[0-9a-fA-F]*")


def satisfying(test: Callable[[Any], object], expected: str) -> Shape:
    def check(value: Any, path: str) -> None:
        if not test(value):
            raise CaseError(f"{path or 'the case'} is {reprlib.repr(value)}, and must be {expected}")

    return check


text = satisfying(lambda value: isinstance(value, str), "a string")
boolean = satisfying(lambda value: isinstance(value, bool), "true or false")
integer = satisfying(lambda value: type(value) is int, "an integer")
_list = satisfying(lambda value: isinstance(value, list), "a list")
_object = satisfying(lambda value: isinstance(value, dict), "an object")


def up_to(highest: int) -> Shape:
    return satisfying(lambda value: type(value) is int and 0 <= value <= highest, f"an integer from 0 to {highest}")


def unsigned(bits: int) -> Shape:
    return up_to((1 << bits) - 1)


def hex_bytes(length: int | None = None) -> Shape:
    def is_good(value: Any) -> bool:
        is_hex = isinstance(value, str) and _HEX.fullmatch(value) and not len(value) % 2
        return bool(is_hex) and length in (None, len(value) // 2)

    return satisfying(is_good, f"{length or 'whole'} bytes in hex")


def one_of(kind: str, names: Collection[str]) -> Shape:
    def check(value: Any, path: str) -> None:
        text(value, path)
        if value not in names:
            raise CaseError(f"{path}: {unknown(kind, value, names)}")

    return check


def list_of(item: Shape) -> Shape:
    def check(value: Any, path: str) -> None:
        _list(value, path)
        for index, member in enumerate(value):
            item(member, f"{path}[{index}]")

    return check


def row(**columns: Shape) -> Shape:
    """A list with one value for each column."""
    outline = satisfying(
        lambda value: isinstance(value, list) and len(value) == len(columns), f"[{', '.join(columns)}]"
    )

    def check(value: Any, path: str) -> None:
        outline(value, path)
        for index, column in enumerate(columns.values()):
            column(value[index], f"{path}[{index}]")

    return check


def record(required: Mapping[str, Shape], optional: Mapping[str, Shape] = {}, *, is_open: bool = False) -> Shape:
    """An object. One that `is_open` may have further keys, which are a plugin's."""
    known = {**required, **optional}

    def check(value: Any, path: str) -> None:
        _object(value, path)
        for key, member in value.items():
            if key in known:
                known[key](member, f"{path}.{key}".lstrip("."))
            elif not is_open:
                raise CaseError(f"{path}: {unknown('key', key, known)}")
        for key in required:
            if key not in value:
                raise CaseError(f"{path or 'the case'} has no {key!r}")

    return check
