"""Device nodes, the files that programs open on them, and the real descriptors that stand for those files."""

import ctypes
import errno
import fcntl
import mmap
import os
import select
import struct
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import attrs

from hcaframe.uverbs.linux.loop import Callback, Loop
from hcaframe.uverbs.linux.seccomp import Call
from hcaframe.uverbs.linux.syscalls import error, invoke

_IN_CLOSE_WRITE = 8
_INOTIFY_EVENT = struct.Struct("=iI8x")


class Backing(ABC):
    """A real file that the program holds. Its last close, by whichever process, calls ``on_close``."""

    fd: int
    on_close: Callable[[], object] | None = None

    @abstractmethod
    def program_end(self) -> int:
        """A new descriptor to pass to :meth:`Call.install`."""


class OpenFile(ABC):
    """One ``open`` of a device node. A handler refuses a call by raising an error that has ``errno``."""

    backing: Backing

    @abstractmethod
    def write(self, call: Call, data: bytes) -> int | None:
        """Serve a ``write``, and return its result.

        To make the caller wait, return ``None``, keep ``call`` and answer it later if it is still ``waiting``:
        the supervisor ends the wait for a signal, as a driver's interruptible sleep would.
        """

    def ioctl(self, call: Call, argument: int) -> int:
        """Serve the one ioctl that the supervisor traps."""
        raise error(errno.ENOTTY)

    @abstractmethod
    def close(self) -> None:
        """No process holds the file any more, through a descriptor or a mapping."""


@attrs.frozen
class Node:
    """A character device."""

    path: str
    major: int
    minor: int
    open: Callable[[Call], OpenFile]


def _reopen(fd: int, flags: int) -> int:
    """A second open file of the same inode: unlike a ``dup``, it is closed apart from ours."""
    return os.open(f"/proc/self/fd/{fd}", flags)


class EventPipe(Backing):
    """Records for the program to ``read``, or to wait for with poll, select or epoll."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._reader, self.fd = os.pipe()
        self._backlog: deque[bytes] = deque()
        os.set_blocking(self.fd, False)
        loop.watch(self.fd, self._on_ready, 0)

    def program_end(self) -> int:
        return self._reader

    def put(self, record: bytes) -> None:
        self._backlog.append(record)
        if len(self._backlog) == 1:
            self._send_backlog()

    def take_back(self) -> bytes:
        """Empty the pipe, and return what the program had not read."""
        unread = []
        if self.fd >= 0:
            with open(_reopen(self.fd, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as reader:
                unread.append(reader.readall() or b"")
        unread += self._backlog
        self._backlog.clear()
        return b"".join(unread)

    def close(self) -> None:
        if self.fd >= 0:
            self._loop.forget(self.fd)
            os.close(self.fd)
            self.fd = -1

    def _send_backlog(self) -> None:
        try:
            while self._backlog and self.fd >= 0:
                os.write(self.fd, self._backlog[0])
                self._backlog.popleft()
        except BlockingIOError:
            self._loop.watch(self.fd, self._on_ready, select.EPOLLOUT)
        except BrokenPipeError:
            self._backlog.clear()

    def _on_ready(self, events: int) -> None:
        if events & select.EPOLLERR:
            self.close()
            if self.on_close:
                self.on_close()
        else:
            self._loop.watch(self.fd, self._on_ready, 0)
            self._send_backlog()


class CloseWatch:
    """Reports the last close of regular files, which comes only after their last mapping has gone too."""

    def __init__(self, loop: Loop) -> None:
        self._fd = invoke("inotify_init1", os.O_CLOEXEC | os.O_NONBLOCK)
        self._callbacks: dict[int, Callback] = {}
        loop.watch(self._fd, self._on_ready)

    def add(self, fd: int, callback: Callback) -> None:
        path = ctypes.c_char_p(b"/proc/self/fd/%d" % fd)
        self._callbacks[invoke("inotify_add_watch", self._fd, path, _IN_CLOSE_WRITE)] = callback

    def _on_ready(self, _events: int) -> None:
        for watch, _ in _INOTIFY_EVENT.iter_unpack(os.read(self._fd, 256 * _INOTIFY_EVENT.size)):
            if callback := self._callbacks.pop(watch, None):
                with suppress(OSError):
                    invoke("inotify_rm_watch", self._fd, watch)
                callback()


class SharedPages(Backing):
    """A sparse file for the program to ``mmap``. We see the same bytes in ``pages``."""

    def __init__(self, closes: CloseWatch, name: str, size: int) -> None:
        self.fd = os.memfd_create(name, os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        os.ftruncate(self.fd, size)
        # Were the program to shrink the file, our next look at it would raise SIGBUS.
        fcntl.fcntl(self.fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL)
        self.pages = mmap.mmap(self.fd, size)
        closes.add(self.fd, self._on_last_close)

    def program_end(self) -> int:
        fd = _reopen(self.fd, os.O_RDWR)
        os.lseek(fd, 0, os.SEEK_END)  # A write that the filter misses, through a dup, then fails instead of landing.
        return fd

    def _on_last_close(self) -> None:
        if self.on_close:
            self.on_close()
        self.pages.close()
        os.close(self.fd)
