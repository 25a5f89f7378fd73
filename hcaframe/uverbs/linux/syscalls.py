"""System call numbers by architecture, and the C library for the calls that Python does not wrap."""

import ctypes
import os
from typing import Any

import attrs

# Sources: Linux, asm/unistd_64.h and asm-generic/unistd.h. Only x86-64 has been tested.
_NUMBERS: dict[str, tuple[int, int | None]] = {
    # name: (x86-64, aarch64)
    "access": (21, None),
    "execve": (59, 221),
    "execveat": (322, 281),
    "faccessat": (269, 48),
    "faccessat2": (439, 439),
    "fstat": (5, 80),
    "getxattr": (191, 8),
    "ioctl": (16, 29),
    "lgetxattr": (192, 9),
    "listxattr": (194, 11),
    "llistxattr": (195, 12),
    "lstat": (6, None),
    "newfstatat": (262, 79),
    "open": (2, None),
    "openat": (257, 56),
    "ptrace": (101, 117),
    "readlink": (89, None),
    "readlinkat": (267, 78),
    "rt_sigaction": (13, 134),
    "sched_setattr": (314, 274),
    "seccomp": (317, 277),
    "socket": (41, 198),
    "stat": (4, None),
    "statx": (332, 291),
    "write": (1, 64),
}


@attrs.frozen
class Architecture:
    """What differs between the machines that the supervisor runs on."""

    audit: int
    column: int
    stat_size: int
    stat_mode: int
    stat_rdev: int
    shows_interrupted_calls: bool
    """Whether a tracer can see, when a signal is delivered, which call it interrupted."""

    @property
    def numbers(self) -> dict[str, int]:
        return {name: number for name, row in _NUMBERS.items() if (number := row[self.column]) is not None}


ARCHITECTURES = {
    "x86_64": Architecture(0xC000003E, 0, stat_size=144, stat_mode=24, stat_rdev=40, shows_interrupted_calls=True),
    "aarch64": Architecture(0xC00000B7, 1, stat_size=128, stat_mode=16, stat_rdev=32, shows_interrupted_calls=False),
}
NATIVE = ARCHITECTURES[os.uname().machine]
NUMBER = NATIVE.numbers

AT_FDCWD = -100
ERESTARTSYS = 512
ERESTARTNOINTR = 513

# PyDLL keeps the interpreter lock, which saves time on calls that never block.
libc = ctypes.PyDLL(None, use_errno=True)


def error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def invoke(function: str, *args: Any) -> int:
    """Call the C library with integers widened to a register, and raise ``OSError`` if it fails."""
    result: int = getattr(libc, function)(*(ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args))
    if result == -1:
        raise error(ctypes.get_errno())
    return result


def signed(argument: int) -> int:
    """The C ``int`` in a register."""
    return ctypes.c_int(argument).value
