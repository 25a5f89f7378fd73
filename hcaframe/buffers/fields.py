"""The fields of a segment, declared as hardware manuals draw them."""

from __future__ import annotations

from enum import IntEnum
from typing import Generic, Literal, Self, TypeAlias, TypeVar, overload

from hcaframe.errors import FieldError

ByteOrder: TypeAlias = Literal["big", "little"]
T = TypeVar("T", int, bytes)


class Field(Generic[T]):
    """Bits `high` to `low` of the `word`-byte number at `offset`; or, if `is_raw`, its bytes as they are."""

    def __init__(
        self,
        offset: int,
        word: int,
        high: int,
        low: int,
        *,
        is_raw: bool = False,
        enum: type[IntEnum] | None = None,
        doc: str = "",
    ) -> None:
        if not 0 <= low <= high < 8 * word:
            raise TypeError(f"bits {high}:{low} do not lie in a word of {word} bytes")
        self.name = ""
        self.offset = offset
        self.word = word
        self.high = high
        self.low = low
        self.width = high - low + 1
        self.is_raw = is_raw
        self.enum = enum
        self.doc = doc

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> T: ...
    def __get__(self, instance: object, owner: type) -> Self | T:
        return self if instance is None else vars(instance)[self.name]

    def span(self, order: ByteOrder) -> tuple[int, int]:
        """The bytes that the field touches, as (start, stop)."""
        first, last = self.low // 8, self.high // 8
        if order == "big":
            first, last = self.word - 1 - last, self.word - 1 - first
        return self.offset + first, self.offset + last + 1

    def shift(self, start: int, stop: int, order: ByteOrder) -> int:
        """The place of the field's lowest bit in the number that bytes `start` to `stop` make."""
        return self.low + 8 * (stop - self.offset - self.word if order == "big" else self.offset - start)

    def check(self, segment: str, value: object) -> None:
        if self.is_raw:
            if not isinstance(value, bytes | bytearray) or len(value) != self.word:
                raise FieldError(f"{segment}.{self.name} takes {self.word} bytes, not {value!r}")
        elif not isinstance(value, int) or value >> self.width:
            raise FieldError(f"{segment}.{self.name} is {self.width} bits wide, and {value!r} does not fit")

    def show(self, value: int | bytes) -> str:
        if isinstance(value, bytes):
            return value.hex()
        names = {member.value: member.name for member in self.enum or ()}
        return names.get(value) or (str(value) if value < 10 else f"{value:#x}")


def bits(offset: int, high: int, low: int, *, enum: type[IntEnum] | None = None, doc: str = "") -> Field[int]:
    """Bits `high` to `low` of the 32-bit word at byte `offset`."""
    return Field(offset, 4, high, low, enum=enum, doc=doc)


def flag(offset: int, bit: int, *, doc: str = "") -> Field[int]:
    """One bit of the 32-bit word at byte `offset`."""
    return Field(offset, 4, bit, bit, doc=doc)


def uint(offset: int, size: int, *, enum: type[IntEnum] | None = None, doc: str = "") -> Field[int]:
    """A whole number of 1, 2, 4 or 8 bytes at byte `offset`."""
    return Field(offset, size, 8 * size - 1, 0, enum=enum, doc=doc)


def raw(offset: int, size: int, *, doc: str = "") -> Field[bytes]:
    """`size` bytes at `offset`, in memory order."""
    return Field(offset, size, 8 * size - 1, 0, is_raw=True, doc=doc)
