"""Copies to and from another process, with process_vm_readv(2) and process_vm_writev(2)."""

import ctypes
import errno
import struct
from array import array
from collections.abc import Sequence

from hcaframe.buffers.memory import Bytes
from hcaframe.uverbs.linux.syscalls import error, libc

_IOVEC = struct.Struct("=2Q")
_buffer_at = ctypes.c_char.from_buffer
_NO_FLAGS, _ONE = ctypes.c_ulong(0), ctypes.c_ulong(1)


def read(pid: int, address: int, size: int) -> bytearray:
    """Up to ``size`` bytes: fewer if the rest is unmapped. Raises ``OSError`` if the process cannot be read at all."""
    data = bytearray(size)
    if size:
        local = _IOVEC.pack(ctypes.addressof(_buffer_at(data)), size)
        done = libc.process_vm_readv(pid, local, _ONE, _IOVEC.pack(address % (1 << 64), size), _ONE, _NO_FLAGS)
        if done < size:
            if done < 0 and ctypes.get_errno() != errno.EFAULT:
                raise error(ctypes.get_errno())
            del data[max(done, 0) :]
    return data


def write(pid: int, data: Bytes, spans: Sequence[int]) -> int:
    """Scatter ``data`` in order over ``spans`` (address, length, address, ...), and return how much went."""
    if not data:
        return 0
    source = data if type(data) is bytearray or not memoryview(data).readonly else bytearray(data)
    local = _IOVEC.pack(ctypes.addressof(_buffer_at(source)), len(source))
    count = ctypes.c_ulong(len(spans) // 2)
    done: int = libc.process_vm_writev(pid, local, _ONE, array("Q", spans).tobytes(), count, _NO_FLAGS)
    return done
