"""A seccomp filter that hands chosen system calls to the supervisor, and the calls as it receives them.

Source: Linux, linux/seccomp.h and seccomp_unotify(2).
"""

import ctypes
import errno
import fcntl
import os
import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress

import attrs

from hcaframe.uverbs.linux import vm
from hcaframe.uverbs.linux.syscalls import NATIVE, NUMBER, error, invoke

_PR_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER = 1
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE_RECV = 1 << 2, 1 << 3, 1 << 5
_ALLOW, _USER_NOTIF, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000
_LOAD, _JUMP_EQUAL, _JUMP_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06

_RECV, _SEND, _ID_VALID, _ADDFD, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103, 0x40082104
_CONTINUE = _SYNC_WAKE_UP = _ADDFD_SETFD = 1
_NOTIFICATION = struct.Struct("=QI4xi12x6Q")
_RESPONSE = struct.Struct("=QqiI")
_BLANK = bytes(_NOTIFICATION.size)
_PATH_MAX = 4096


@attrs.frozen
class Trap:
    """Picks out a system call whose arguments, by position, have their low 32 bits in the given ranges."""

    name: str
    where: dict[int, range] = attrs.Factory(dict)
    refuse: int = 0
    """An errno for the kernel to answer with, without asking the supervisor."""


def compile_filter(traps: Iterable[Trap]) -> bytes:
    """Classic BPF for ``traps``. Calls of another architecture, such as a 32-bit child's, all pass."""
    program = [(_LOAD, 0, 0, 4), (_JUMP_EQUAL, 1, 0, NATIVE.audit), (_RETURN, 0, 0, _ALLOW)]
    for trap in traps:
        block = [(_RETURN, 0, 0, _ERRNO | trap.refuse if trap.refuse else _USER_NOTIF)]
        for position, allowed in trap.where.items():
            block[:0] = [
                (_LOAD, 0, 0, 16 + 8 * position),
                (_JUMP_AT_LEAST, 0, len(block) + 1, allowed.start),
                (_JUMP_AT_LEAST, len(block), 0, allowed.stop),
            ]
        program += [(_LOAD, 0, 0, 0), (_JUMP_EQUAL, 0, len(block), NUMBER[trap.name]), *block]
    program.append((_RETURN, 0, 0, _ALLOW))
    return b"".join(struct.pack("=HBBI", *instruction) for instruction in program)


def install_filter(program: bytes) -> int:
    """Filter this process and all that it starts, and return the listener."""
    code = ctypes.create_string_buffer(program)
    invoke("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    # Once received, a call waits for its answer through any signal but a fatal one, so a command never runs twice.
    flags = _NEW_LISTENER | _WAIT_KILLABLE_RECV | _SPEC_ALLOW
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    return invoke("syscall", NUMBER["seccomp"], _SET_MODE_FILTER, flags, header)


class Call:
    """A system call, whose thread waits until one of ``reply``, ``fail`` and ``proceed`` is called."""

    __slots__ = ("_id", "_listener", "answered", "args", "number", "tid")

    def __init__(self, listener: int, notification: bytes) -> None:
        self._listener = listener
        self.answered = False
        fields = _NOTIFICATION.unpack(notification)
        self._id: int = fields[0]
        self.tid: int = fields[1]
        self.number: int = fields[2]
        self.args: Sequence[int] = fields[3:]

    @property
    def waiting(self) -> bool:
        """False once the call has been answered or its thread killed."""
        try:
            fcntl.ioctl(self._listener, _ID_VALID, struct.pack("=Q", self._id))
        except FileNotFoundError:
            return False
        return True

    def read(self, address: int, size: int) -> bytes:
        """Copy from the caller's memory, or raise EFAULT."""
        data = vm.read(self.tid, address, size)
        if len(data) < size:
            raise error(errno.EFAULT)
        return bytes(data)

    def read_path(self, address: int) -> bytes:
        """The string at ``address``, cut short if it is too long for a path or runs into unmapped memory."""
        path, end, _ = vm.read(self.tid, address, 256).partition(b"\0")
        return bytes(path if end else vm.read(self.tid, address, _PATH_MAX).partition(b"\0")[0])

    def write(self, address: int, data: bytes) -> None:
        """Copy to the caller's memory, or raise EFAULT."""
        if vm.write(self.tid, data, [address, len(data)]) < len(data):
            raise error(errno.EFAULT)

    def install(self, fd: int, *, number: int | None = None, cloexec: bool = True) -> int:
        """Move the descriptor ``fd`` to the caller, at ``number`` or the lowest free one, and return where it went."""
        flags = 0 if number is None else _ADDFD_SETFD
        request = struct.pack("=Q4I", self._id, flags, fd, number or 0, os.O_CLOEXEC if cloexec else 0)
        try:
            return int(fcntl.ioctl(self._listener, _ADDFD, bytearray(request)))
        finally:
            os.close(fd)

    def reply(self, value: int) -> None:
        self._answer(value, 0, 0)

    def fail(self, number: int) -> None:
        self._answer(0, -number, 0)

    def proceed(self) -> None:
        """Let the kernel run the call as if it had not been trapped."""
        self._answer(0, 0, _CONTINUE)

    def _answer(self, value: int, failure: int, flags: int) -> None:
        self.answered = True
        with suppress(FileNotFoundError):  # The caller was killed meanwhile.
            fcntl.ioctl(self._listener, _SEND, _RESPONSE.pack(self._id, value, failure, flags))


class Listener:
    """The supervisor's end of the filter."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        with suppress(OSError):  # Since Linux 6.6, caller and supervisor can hand one core back and forth.
            fcntl.ioctl(fd, _SET_FLAGS, _SYNC_WAKE_UP)

    def receive(self) -> Call | None:
        """The next call, or ``None`` if a signal has withdrawn it."""
        try:
            return Call(self.fd, fcntl.ioctl(self.fd, _RECV, _BLANK))
        except FileNotFoundError:
            return None
