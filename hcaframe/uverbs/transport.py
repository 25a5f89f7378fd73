"""The two ways in which a command reaches the kernel: a ``write``, and the RDMA_VERBS ioctl."""

import errno
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from attrs import define, frozen

from hcaframe.errors import invalid, unsupported
from hcaframe.uverbs import wire
from hcaframe.uverbs.cstruct import CStruct
from hcaframe.uverbs.linux.seccomp import Call
from hcaframe.uverbs.linux.syscalls import error

Spec = TypeVar("Spec")
Layout = TypeVar("Layout")

EXTENDED = 0x80000000
_ADDRESS = 8
_CORE_IN, _CORE_OUT, _WRITE_CMD, _VENDOR_IN, _VENDOR_OUT = 0, 1, 2, 0x1000, 0x1001
_VALID_OUTPUT = 2
_LONGEST_IOCTL = 4096


class Room(NamedTuple):
    """Where the program wants a response."""

    address: int = 0
    size: int = 0


@frozen
class Command:
    """A command's structures, and `handler(device, command, request)`, which returns the response."""

    takes: type[CStruct]
    gives: type[CStruct] | None
    handler: Callable[[Any, Any, "Request"], CStruct | None]


@define
class Request:
    """A command as the program sent it. The handler sets `vendor_response`."""

    call: Call
    code: int
    command: Command
    core: bytes
    vendor: bytes
    core_room: Room
    vendor_room: Room
    vendor_response: bytes = b""

    def check_sizes(self) -> None:
        if len(self.core) < self.command.takes.sizeof() or self.core_room.size < _size(self.command.gives):
            raise error(errno.ENOSPC)  # libibverbs provokes this to learn whether it may use ioctls.

    def asking(self, provider: Callable[[Spec, bytes], tuple[Layout, bytes]]) -> Callable[[Spec], Layout]:
        """The engine's `lay_out`, from one of a provider's `create_` methods."""

        def lay_out(spec: Spec) -> Layout:
            layout, self.vendor_response = provider(spec, self.vendor)
            return layout

        return lay_out

    def run(self, device: object) -> None:
        command = self.command
        # A bad address is found before anything is made.
        self._respond(b"", b"")
        response = command.handler(device, command.takes.unpack(self.core), self)
        if response:
            if hasattr(response, "response_length"):
                response.response_length = response.sizeof()
            self._respond(bytes(response), self.vendor_response)

    def _respond(self, core: bytes, vendor: bytes) -> None:
        for (address, size), data in ((self.core_room, core), (self.vendor_room, vendor)):
            self.call.write(address, data[:size].ljust(size, b"\0"))


def _size(struct: type[CStruct] | None) -> int:
    return struct.sizeof() if struct else 0


def _look_up(commands: Mapping[int, Command], code: int) -> Command:
    if code & ~(EXTENDED | 0xFF):
        raise invalid(f"{code:#x} is not a command")
    if code not in commands:
        raise unsupported(f"command {code:#x} is not modelled")
    return commands[code]


def parse_write(commands: Mapping[int, Command], call: Call, data: bytes) -> Request:
    if len(data) < wire.WriteHeader.sizeof():
        raise invalid("a command is shorter than its header")
    header = wire.ExtendedWriteHeader.unpack(data)
    command = _look_up(commands, header.command)
    if header.command & EXTENDED:
        start = header.sizeof()
        split = start + 8 * header.in_words
        length = split + 8 * header.provider_in_words
        core_size, vendor_size = 8 * header.out_words, 8 * header.provider_out_words
    else:
        start = wire.WriteHeader.sizeof() + (_ADDRESS if command.gives else 0)
        split = start + command.takes.sizeof()
        length = 4 * header.in_words
        room = 4 * header.out_words if command.gives else 0
        core_size = min(room, _size(command.gives))
        vendor_size = room - core_size
    if length != len(data):
        raise invalid(f"a command of {len(data)} bytes says that it has {length}")
    rooms = Room(header.response, core_size), Room(header.response + core_size, vendor_size)
    return Request(call, header.command, command, data[start:split], data[split:], *rooms)


class Ioctl:
    """One RDMA_VERBS ioctl. It is the `Method` that a provider is given."""

    def __init__(self, call: Call, address: int) -> None:
        self.call = call
        header = wire.IoctlHeader.unpack(call.read(address, wire.IoctlHeader.sizeof()))
        self.object_id, self.method_id = header.object_id, header.method_id
        step = wire.IoctlAttribute.sizeof()
        if header.length > _LONGEST_IOCTL or header.length != header.sizeof() + step * header.num_attrs:
            raise invalid("an ioctl's length disagrees with its number of attributes")
        first = address + header.sizeof()
        table = call.read(first, step * header.num_attrs)
        attributes = {
            first + at: wire.IoctlAttribute.unpack(table[at : at + step]) for at in range(0, len(table), step)
        }
        self._attributes = {attribute.attr_id: attribute for attribute in attributes.values()}
        self._places = {attribute.attr_id: place for place, attribute in attributes.items()}

    def number(self, attribute: int) -> int:
        if attribute not in self._attributes:
            raise invalid(f"attribute {attribute:#x} is missing")
        return self._attributes[attribute].data

    def read(self, attribute: int) -> bytes:
        data, size = self.room(attribute)
        return data.to_bytes(8, "little")[:size] if size <= 8 else self.call.read(data, size)

    def room(self, attribute: int) -> Room:
        found = self._attributes.get(attribute)
        return Room(found.data, found.length) if found else Room()

    def write(self, attribute: int, data: bytes) -> None:
        if found := self._attributes.get(attribute):
            self.call.write(found.data, data[: found.length].ljust(found.length, b"\0"))
            self.give_number(attribute, found.data)

    def give_number(self, attribute: int, value: int) -> None:
        """Return a new handle or descriptor, which goes in the attribute itself."""
        self.number(attribute)
        found = self._attributes[attribute]
        found.data = value
        found.flags |= _VALID_OUTPUT
        self.call.write(self._places[attribute], bytes(found))

    def wrapped_command(self, commands: Mapping[int, Command]) -> Request:
        """The command that an INVOKE_WRITE method carries."""
        code = self.number(_WRITE_CMD)
        command = _look_up(commands, code)
        core = self.read(_CORE_IN)[_ADDRESS if command.gives and not code & EXTENDED else 0 :]
        return Request(
            self.call, code, command, core, self.read(_VENDOR_IN), self.room(_CORE_OUT), self.room(_VENDOR_OUT)
        )
