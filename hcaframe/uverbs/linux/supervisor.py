"""Serves the trapped calls of a process tree: paths from the overlay, and commands from its device nodes."""

import errno
import os
import resource
import socket
import stat
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path

from hcaframe.uverbs.linux import procfs, vm
from hcaframe.uverbs.linux.files import CloseWatch, Node, OpenFile
from hcaframe.uverbs.linux.launch import Family
from hcaframe.uverbs.linux.loop import Loop
from hcaframe.uverbs.linux.overlay import ATTRIBUTE_CALLS, OPENS, QUERIES, Overlay, Query
from hcaframe.uverbs.linux.restart import Handler, Restarter
from hcaframe.uverbs.linux.seccomp import Call, Listener, Trap, compile_filter
from hcaframe.uverbs.linux.syscalls import AT_FDCWD, ERESTARTSYS, NUMBER, error, signed

_LARGEST_WRITE = 1 << 18
_MOST_WARNINGS = 20
_SIGNAL_CHECK = 0.02
_OPEN_PATHS = {NUMBER[name]: position for name, position in OPENS.items() if name in NUMBER}


def _only(value: int) -> range:
    return range(value, value + 1)


class Supervisor:
    """Runs one command, with the device nodes added to it.

    :param ioctl: the one ioctl request that goes to :meth:`OpenFile.ioctl`.
    :param hidden_netlink: a netlink protocol to refuse, because it would show the host's devices.
    """

    def __init__(self, root: Path, warn: Callable[[str], None], *, ioctl: int, hidden_netlink: int) -> None:
        self.loop = Loop()
        self.overlay = Overlay(root)
        self.closes = CloseWatch(self.loop)
        #: Entered for each write, ioctl and close of a device file, and left before the program goes on.
        self.around_command: Callable[[], AbstractContextManager[None]] = nullcontext
        #: Told of each call that a handler refuses with an errno.
        self.on_refusal: Callable[[Call, Exception], None] = lambda call, refusal: None
        #: Told of each thread that is about to call exec.
        self.on_exec: Callable[[int], None] = lambda tid: None
        self._warn = warn
        self._restarter = Restarter(self._must_restart)
        self.family = Family(self.loop, self._restarter.on_stop, warn)
        self._files: dict[tuple[int, int], tuple[Node | None, OpenFile]] = {}
        self._held: dict[Call, int] = {}
        self._interrupted: set[int] = set()
        self._warned: set[str] = set()
        # Devices open at high numbers, so that the filter leaves all other writes alone. select() ends at 1024.
        limit = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], 1024)
        self._reserved = range(limit - limit // 4, limit)
        traps = [*self._traps(ioctl), *self._restarter.traps()]
        self._handlers = {NUMBER[trap.name]: handler for trap, handler in traps}
        netlink = Trap("socket", {0: _only(socket.AF_NETLINK), 2: _only(hidden_netlink)}, errno.EPROTONOSUPPORT)
        self._program = compile_filter([netlink, *(trap for trap, _ in traps)])

    def start(self, command: Sequence[str], environment: Mapping[bytes, bytes]) -> None:
        """Start the command. Turn ``loop`` for as long as ``family`` is alive."""
        self._listener = Listener(self.family.start(command, environment, self._program))
        self.loop.watch_directly(self._listener.fd, self._serve)
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def file_at(self, tid: int, fd: int) -> OpenFile | None:
        """The device file that a thread holds as ``fd``, if it is one."""
        found = self._find(tid, fd)
        return found[1] if found else None

    def hand_over(self, call: Call, file: OpenFile) -> int:
        """Give the caller a file that has no node, and return its descriptor there."""
        return call.install(self._track(None, file))

    def report_bug(self) -> None:
        """Show the exception that is being handled, unless the same one has been shown."""
        self._warn_once(f"internal error; the run carries on\n{traceback.format_exc()}")

    def _warn_once(self, message: str) -> None:
        if message not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(message)
            self._warn(message)

    def _track(self, node: Node | None, file: OpenFile) -> int:
        status = os.fstat(file.backing.fd)
        key = status.st_dev, status.st_ino
        self._files[key] = node, file
        file.backing.on_close = lambda: self._command(self._files.pop(key)[1].close)
        return file.backing.program_end()

    def _traps(self, ioctl: int) -> Iterator[tuple[Trap, Handler]]:
        yield Trap("write", {0: self._reserved}), self._on_write
        yield Trap("ioctl", {1: _only(ioctl)}), self._on_ioctl
        yield Trap("fstat"), partial(self._on_fstat, 1)
        yield from ((Trap(name), self._on_exec) for name in ("execve", "execveat"))
        by_path: dict[str, Handler] = {
            **{name: partial(self._on_open, position) for name, position in OPENS.items()},
            **{name: partial(self._on_query, query) for name, query in QUERIES.items()},
            **dict.fromkeys(ATTRIBUTE_CALLS, self._on_attribute),
        }
        yield from ((Trap(name), handler) for name, handler in by_path.items() if name in NUMBER)

    def _serve(self) -> None:
        call = self._listener.receive()
        if call is None:
            return
        try:
            self._handlers[call.number](call)
        except Exception as failure:
            number = getattr(failure, "errno", None)
            if number:
                self.on_refusal(call, failure)
            else:
                self.report_bug()
            call.fail(number or errno.EIO)

    def _find(self, tid: int, fd: int) -> tuple[Node | None, OpenFile] | None:
        if self._files:
            with suppress(OSError):
                status = os.stat(f"/proc/{tid}/fd/{signed(fd)}")
                return self._files.get((status.st_dev, status.st_ino))
        return None

    def _path(self, call: Call, position: int) -> bytes:
        try:
            return call.read_path(call.args[position])
        except PermissionError:
            self._warn_once(
                f"cannot read the memory of {procfs.describe(call.tid)}, so it sees no device. It has changed user or"
                " is not dumpable: start hcaframe as that user, or give hcaframe CAP_SYS_PTRACE"
            )
        except OSError:
            pass
        return b""

    def _on_open(self, position: int, call: Call) -> None:
        real = self.overlay.locate(self._path(call, position))
        if real is None:
            call.proceed()
            return
        flags = signed(call.args[position + 1])
        cloexec = bool(flags & os.O_CLOEXEC)
        if node := self.overlay.node_at(real):
            call.reply(self._open_node(call, node, flags))
        else:
            call.reply(call.install(self.overlay.open(real, flags), cloexec=cloexec))

    def _open_node(self, call: Call, node: Node, flags: int) -> int:
        number = next((n for n in reversed(self._reserved) if not os.path.lexists(f"/proc/{call.tid}/fd/{n}")), None)
        if number is None or number >= procfs.descriptor_limit(call.tid):
            self._warn_once(
                f"{procfs.describe(call.tid)} cannot open {node.path}, which needs a free descriptor from"
                f" {self._reserved[0]} to {self._reserved[-1]}. Open it before the process has that many files, and"
                " lower `ulimit -n` only outside the run"
            )
            raise error(errno.EMFILE)
        fd = self._track(node, node.open(call))
        os.set_blocking(fd, not flags & os.O_NONBLOCK)
        return call.install(fd, number=number, cloexec=bool(flags & os.O_CLOEXEC))

    def _on_query(self, query: Query, call: Call) -> None:
        path = self._path(call, query.path)
        if real := self.overlay.locate(path):
            call.reply(self.overlay.answer(call, query, real))
        elif not path and query.path and query.result and not query.size:  # The C library's fstat: AT_EMPTY_PATH.
            self._on_fstat(query.result, call)
        else:
            call.proceed()

    def _on_fstat(self, result: int, call: Call) -> None:
        node, _ = self._find(call.tid, call.args[0]) or (None, None)
        if node:
            call.reply(self.overlay.answer_fstat(call, result, node))
        else:
            call.proceed()

    def _on_attribute(self, call: Call) -> None:
        if self.overlay.locate(self._path(call, 0)):
            call.fail(errno.EOPNOTSUPP)
        else:
            call.proceed()

    def _on_exec(self, call: Call) -> None:
        with suppress(OSError):  # It may have been killed since.
            self.on_exec(call.tid)
        call.proceed()

    def _on_write(self, call: Call) -> None:
        fd, address, size = call.args[:3]
        file = self.file_at(call.tid, fd)
        if file is None:
            call.proceed()
        elif size > _LARGEST_WRITE:
            call.fail(errno.EINVAL)
        elif (result := self._command(partial(file.write, call, call.read(address, size)))) is not None:
            call.reply(result)
        elif not call.answered:
            if not self._held:
                self.loop.call_later(_SIGNAL_CHECK, self._interrupt_held_calls)
            self._held[call] = 0

    def _on_ioctl(self, call: Call) -> None:
        if file := self.file_at(call.tid, call.args[0]):
            call.reply(self._command(partial(file.ioctl, call, call.args[2])) or 0)
        else:
            call.proceed()

    def _command(self, action: Callable[[], int | None]) -> int | None:
        with self.around_command():
            return action()

    def _interrupt_held_calls(self) -> None:
        """End the waits that a signal would end in a real driver. The kernel tells us of none, so we look."""
        claimed: dict[str, int] = {}
        held, self._held = self._held, {}
        for call in sorted(held, key=lambda call: call.tid):
            with suppress(OSError):
                if call.answered or not call.waiting:
                    continue
                status = procfs.fields(call.tid)
                own, shared, blocked = (int(status[name], 16) for name in ("SigPnd", "ShdPnd", "SigBlk"))
                # A signal for the process that nobody took between two looks was given to a thread that we hold.
                stuck = shared & held[call] & ~blocked & ~claimed.get(status["Tgid"], 0)
                if own & ~blocked or stuck:
                    claimed[status["Tgid"]] = claimed.get(status["Tgid"], 0) | stuck
                    self._interrupted.add(call.tid)
                    call.fail(ERESTARTSYS)
                else:
                    self._held[call] = shared
        if self._held:
            self.loop.call_later(_SIGNAL_CHECK, self._interrupt_held_calls)

    def _must_restart(self, tid: int, number: int, args: Sequence[int]) -> bool:
        """Whether an interrupted call would not have been, but for the filter."""
        if number in (NUMBER["write"], NUMBER["ioctl"]):
            on_purpose = tid in self._interrupted
            self._interrupted.discard(tid)
            return not on_purpose and self._find(tid, args[0]) is not None
        if (position := _OPEN_PATHS.get(number)) is not None:
            return not _is_fifo(tid, signed(args[0]) if position else AT_FDCWD, args[position])
        return number in self._handlers


def _is_fifo(tid: int, directory: int, address: int) -> bool:
    """Whether a thread is opening a FIFO, which waits for its other end and may rightly be interrupted."""
    try:
        path = bytes(vm.read(tid, address, 4096).partition(b"\0")[0])
        start = b"cwd" if directory == AT_FDCWD else b"fd/%d" % directory
        return stat.S_ISFIFO(os.stat(os.path.join(b"/proc/%d/%s" % (tid, start), path)).st_mode)
    except OSError:
        return False
