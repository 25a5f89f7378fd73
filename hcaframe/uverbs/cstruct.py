"""C structures of the kernel's user ABI, declared as annotated classes."""

import struct
from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any, Self, get_type_hints

u8 = Annotated[int, "B"]
u16 = Annotated[int, "H"]
u32 = Annotated[int, "I"]
s32 = Annotated[int, "i"]
u64 = Annotated[int, "Q"]
bytes8 = Annotated[bytes, "8s"]
bytes16 = Annotated[bytes, "16s"]


class CStruct:
    """A structure in host byte order, with no implicit padding: declare the reserved fields, as the kernel does.

    A field is one of the integer types above, ``Annotated[bytes, "6s"]``, or another ``CStruct``. A subclass
    appends to its parent's fields. Fields that the constructor is not given are zero.
    """

    def __init__(self, **values: "int | bytes | CStruct") -> None:
        self._load(b"")
        if unknown := values.keys() - vars(self).keys():
            raise TypeError(f"{type(self).__name__} has no field {', '.join(sorted(unknown))}")
        vars(self).update(values)

    @classmethod
    def sizeof(cls) -> int:
        return _layout(cls)[0].size

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        """Read the start of ``data``. Fields past its end are zero, which is how the ABI grows."""
        self = cls.__new__(cls)
        self._load(data)
        return self

    def __bytes__(self) -> bytes:
        values = (bytes(value) if isinstance(value, CStruct) else value for value in vars(self).values())
        return _layout(type(self))[0].pack(*values)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    def _load(self, data: bytes) -> None:
        codec, fields = _layout(type(self))
        for (name, nested), value in zip(fields, codec.unpack_from(data.ljust(codec.size, b"\0")), strict=True):
            setattr(self, name, nested.unpack(value) if nested else value)


@cache
def _layout(cls: type[CStruct]) -> tuple[struct.Struct, list[tuple[str, type[CStruct] | None]]]:
    hints: dict[str, Any] = get_type_hints(cls, include_extras=True)
    fields = [(name, hint if isinstance(hint, type) else None) for name, hint in hints.items()]

    def codes() -> Iterator[str]:
        for name, nested in fields:
            yield f"{nested.sizeof()}s" if nested else hints[name].__metadata__[0]

    return struct.Struct("=" + "".join(codes())), fields
