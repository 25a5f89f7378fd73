"""Segment layouts. One declaration serves the driver, the adapter, the decoder and the reference tables."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar, Self

from hcaframe.buffers.codegen import Compiler
from hcaframe.buffers.fields import ByteOrder, Field
from hcaframe.buffers.memory import Bytes, Window
from hcaframe.errors import FieldError, unknown


class Segment:
    """A fixed-size layout, declared as a subclass. Bits left undeclared are reserved::

        class Control(Segment, size=8):
            index = bits(0x00, 23, 8)
            opcode = bits(0x00, 7, 0, enum=WireOpcode)
            imm = uint(0x04, 4)

    For each message, call functions that `reader`, `writer` and `packer` made at import. Elsewhere, `pack` and
    `unpack` take and give fields by name. All of them refuse a value that does not fit, with `FieldError`.
    `checked=False` leaves those tests out, for values that the core has checked or that are masked where they are made.
    """

    size: ClassVar[int]
    byteorder: ClassVar[ByteOrder] = "big"
    fields: ClassVar[dict[str, Field[Any]]] = {}
    _declared_bits: ClassVar[int]

    def __init_subclass__(cls, *, size: int | None = None, byteorder: ByteOrder | None = None) -> None:
        cls.size = size or cls.size
        cls.byteorder = byteorder or cls.byteorder
        own = {name: field for name, field in vars(cls).items() if isinstance(field, Field)}
        cls.fields = cls.fields | own
        cls._declared_bits = 0
        for name, field in cls.fields.items():
            if hasattr(Segment, name) or name == "size":
                raise TypeError(f"{cls.__name__}.{name}: that name is taken by Segment")
            if field.span(cls.byteorder)[1] > cls.size:
                raise TypeError(f"{cls.__name__}.{name} lies outside the segment's {cls.size} bytes")
            mask = (1 << field.width) - 1 << field.shift(0, cls.size, cls.byteorder)
            if mask & cls._declared_bits:
                raise TypeError(f"{cls.__name__}.{name} overlaps another field")
            cls._declared_bits |= mask

    def __init__(self, **values: int | bytes) -> None:
        self._select(*values)
        for name, field in self.fields.items():
            value = values.get(name, bytes(field.word) if field.is_raw else 0)
            field.check(type(self).__name__, value)
            setattr(self, name, value)

    @classmethod
    @cache
    def reader(cls, *names: str) -> Callable[..., tuple[Any, ...]]:
        """Make `read(buffer, offset=0)`, which gives those fields as a tuple. It needs real bytes, not a `Window`.

        Whole numbers named in the order of their offsets are read by `struct` alone, which is quickest.
        """
        return cls._compiler(names).reader()

    @classmethod
    @cache
    def writer(cls, *names: str, whole: bool = False, checked: bool = True) -> Callable[..., None]:
        """Make `write(window, offset, *values)`.

        It stores only the bytes that those fields touch, one store for each unbroken run of them, lowest first. Other
        bits in those bytes become zero. With `whole`, one store writes the entire segment, zero elsewhere.
        """
        compiler = cls._compiler(names, checked)
        return compiler.whole_writer(cls.size) if whole else compiler.writer()

    @classmethod
    @cache
    def packer(cls, *names: str, checked: bool = True) -> Callable[..., bytes]:
        """Make `pack(*values)`, which gives the entire segment, zero outside those fields."""
        return cls._compiler(names, checked).packer(cls.size)

    @classmethod
    def pack(cls, **values: int | bytes) -> bytes:
        return cls.packer(*values)(*values.values()) if values else bytes(cls.size)

    @classmethod
    def pack_into(cls, window: Window, at: int, /, **values: int | bytes) -> None:
        window[at : at + cls.size] = cls.pack(**values)

    @classmethod
    def unpack(cls, buffer: Bytes, at: int = 0) -> Self:
        if len(buffer) - at < cls.size:
            raise FieldError(f"{cls.__name__} takes {cls.size} bytes, and only {max(len(buffer) - at, 0)} are left")
        segment = cls.__new__(cls)
        vars(segment).update(zip(cls.fields, cls.reader()(buffer, at), strict=True))
        return segment

    @classmethod
    def reserved_bits(cls, buffer: Bytes, at: int = 0) -> bytes:
        """The segment at `at`, with every declared bit cleared."""
        value = int.from_bytes(buffer[at : at + cls.size], cls.byteorder)
        return (value & ~cls._declared_bits).to_bytes(cls.size, cls.byteorder)

    @classmethod
    def _select(cls, *names: str) -> list[Field[Any]]:
        for name in names:
            if name not in cls.fields:
                raise FieldError(unknown(f"field of {cls.__name__}", name, cls.fields))
        return [cls.fields[name] for name in names or cls.fields]

    @classmethod
    def _compiler(cls, names: tuple[str, ...], checked: bool = True) -> Compiler:
        return Compiler(cls.__name__, cls._select(*names), cls.byteorder, checked)

    def __bytes__(self) -> bytes:
        return self.pack(**vars(self))

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __repr__(self) -> str:
        shown = (f"{name}={field.show(getattr(self, name))}" for name, field in self.fields.items())
        return f"{type(self).__name__}({', '.join(shown)})"
