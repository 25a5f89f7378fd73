"""C structures of the kernel's user ABI, declared as annotated classes."""

import struct
from typing import Annotated, NamedTuple, Self, get_type_hints

u8 = Annotated[int, "B"]
u16 = Annotated[int, "H"]
u32 = Annotated[int, "I"]
s32 = Annotated[int, "i"]
u64 = Annotated[int, "Q"]
bytes8 = Annotated[bytes, "8s"]
bytes16 = Annotated[bytes, "16s"]


class _Layout(NamedTuple):
    codec: struct.Struct
    #: Each field's name, and its class if it is a structure.
    fields: "list[tuple[str, type[CStruct] | None]]"


_layouts: dict[type, _Layout] = {}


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
        return cls._layout().codec.size

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        """Read the start of ``data``. Fields past its end are zero, which is how the ABI grows."""
        self = cls.__new__(cls)
        self._load(data)
        return self

    def __bytes__(self) -> bytes:
        values = (bytes(value) if isinstance(value, CStruct) else value for value in vars(self).values())
        return self._layout().codec.pack(*values)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    def _load(self, data: bytes) -> None:
        codec, fields = self._layout()
        for (name, nested), value in zip(fields, codec.unpack_from(data.ljust(codec.size, b"\0")), strict=True):
            setattr(self, name, nested.unpack(value) if nested else value)

    @classmethod
    def _layout(cls) -> _Layout:
        """Compiled at first use, which keeps imports quick."""
        if cls not in _layouts:
            hints = get_type_hints(cls, include_extras=True)
            nested = {name: hint for name, hint in hints.items() if hasattr(hint, "sizeof")}
            codes = (f"{hint.sizeof()}s" if name in nested else hint.__metadata__[0] for name, hint in hints.items())
            _layouts[cls] = _Layout(struct.Struct("=" + "".join(codes)), [(name, nested.get(name)) for name in hints])
        return _layouts[cls]
