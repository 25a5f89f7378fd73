"""Makes a generated tree appear at absolute paths such as /sys/class/infiniband.

The filter cannot read a path, so it traps every call that takes one. For ours the supervisor makes the same call on
the generated tree and copies the result back; all others go on to the kernel.
"""

import ctypes
import errno
import os
import stat
import struct
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import attrs

from hcaframe.uverbs.linux.files import Node
from hcaframe.uverbs.linux.seccomp import Call
from hcaframe.uverbs.linux.syscalls import NATIVE, NUMBER, error, invoke

_STATX_SIZE, _STATX_MODE, _STATX_RDEV = 256, 28, 128
_NODE_MODE = stat.S_IFCHR | 0o666


@attrs.frozen
class Query:
    """Which arguments of a call that asks about a path hold what."""

    path: int
    result: int | None = None
    size: int | None = None
    """The argument that limits a result of varying size. Otherwise the result is a ``stat`` or a ``statx``."""


QUERIES = {
    "access": Query(0),
    "faccessat": Query(1),
    "faccessat2": Query(1),
    "stat": Query(0, 1),
    "lstat": Query(0, 1),
    "newfstatat": Query(1, 2),
    "statx": Query(1, 4),
    "readlink": Query(0, 1, 2),
    "readlinkat": Query(1, 2, 3),
}
OPENS = {"open": 0, "openat": 1}
ATTRIBUTE_CALLS = ("getxattr", "lgetxattr", "listxattr", "llistxattr")


@attrs.frozen
class Link:
    """A symbolic link in the tree, to another of its absolute paths."""

    target: str


Content = str | int | Link | None


class Overlay:
    """Files kept under ``root``, which programs see in place of the real ones below each claimed path."""

    def __init__(self, root: Path) -> None:
        self._root = os.fsencode(root.resolve())
        self._claimed: tuple[bytes, ...] = ()
        self._nodes: dict[bytes, Node] = {}
        #: Each is called before a path of ours is used, to bring its files up to date.
        self.refreshers: list[Callable[[], None]] = []
        root.chmod(0o755)

    def claim(self, *paths: str) -> None:
        self._claimed = tuple({*self._claimed, *(os.fsencode(path) + b"/" for path in paths)})

    def publish(self, directory: str, entries: Mapping[str, Content]) -> None:
        """Write one-line files, links and (for ``None``) empty folders below ``directory``, replacing older files."""
        mask = os.umask(0o022)
        try:
            for name, content in entries.items():
                self._create(self._root + os.fsencode(f"{directory}/{name}"), content)
        finally:
            os.umask(mask)

    def add_node(self, node: Node) -> None:
        directory, name = os.path.split(node.path)
        self.claim(directory)
        self.publish(directory, {name: ""})
        self._nodes[self._root + os.fsencode(node.path)] = node

    def locate(self, path: bytes) -> bytes | None:
        """Where ``path`` really is, or ``None`` if it is not ours."""
        if path.startswith((b"/sys/", b"/dev/", b"//")):
            plain = b"/" + b"/".join(part for part in path.split(b"/") if part not in (b"", b".")) + b"/"
            if plain.startswith(self._claimed):
                for refresh in self.refreshers:
                    refresh()
                # Resolving the folders here keeps ".." from leading out of the tree.
                folder, name = os.path.split(self._root + path)
                real = os.path.join(os.path.realpath(folder), name)
                return real if os.path.normpath(real).startswith(self._root + b"/") else None
        return None

    def node_at(self, real: bytes) -> Node | None:
        return self._nodes.get(real)

    def answer(self, call: Call, query: Query, real: bytes) -> int:
        """Make the caller's query about ``real`` instead."""
        args: list[object] = [*call.args]
        args[query.path] = real
        if query.result is None:
            return invoke("syscall", call.number, *args)
        args[query.result] = result = ctypes.create_string_buffer(4096)
        if query.size is None:
            invoke("syscall", call.number, *args)
            self._give_status(call, query.result, bytearray(result), self.node_at(real))
            return 0
        args[query.size] = min(call.args[query.size], len(result))
        size = invoke("syscall", call.number, *args)
        call.write(call.args[query.result], result.raw[:size])
        return size

    def answer_fstat(self, call: Call, result: int, node: Node) -> int:
        """Describe an open device as the node that it was opened from."""
        status = ctypes.create_string_buffer(_STATX_SIZE)
        real = self._root + os.fsencode(node.path)
        args: Sequence[object] = (0, call.args[3], status) if call.number == NUMBER["statx"] else (status, 0)
        invoke("syscall", NUMBER["statx" if call.number == NUMBER["statx"] else "newfstatat"], -1, real, *args)
        self._give_status(call, result, bytearray(status), node)
        return 0

    def open(self, real: bytes, flags: int) -> int:
        if flags & (os.O_ACCMODE | os.O_CREAT | os.O_TRUNC):
            raise error(errno.EACCES)
        return os.open(real, flags & ~os.O_PATH)  # The kernel cannot pass an O_PATH descriptor on.

    def _give_status(self, call: Call, result: int, status: bytearray, node: Node | None) -> None:
        extended = call.number == NUMBER["statx"]
        if node and extended:
            struct.pack_into("=H", status, _STATX_MODE, _NODE_MODE)
            struct.pack_into("=2I", status, _STATX_RDEV, node.major, node.minor)
        elif node:
            struct.pack_into("=I", status, NATIVE.stat_mode, _NODE_MODE)
            struct.pack_into("=Q", status, NATIVE.stat_rdev, os.makedev(node.major, node.minor))
        call.write(call.args[result], bytes(status[: _STATX_SIZE if extended else NATIVE.stat_size]))

    def _create(self, real: bytes, content: Content) -> None:
        folder = real if content is None else os.path.dirname(real)
        if not os.path.isdir(folder):
            os.makedirs(folder)
        if isinstance(content, Link):
            os.symlink(os.path.relpath(self._root + os.fsencode(content.target), folder), real)
        elif content is not None:
            with open(real, "wb", buffering=0) as file:
                file.write(f"{content}\n".encode())
