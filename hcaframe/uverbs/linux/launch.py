"""Starts the command under the filter, passes signals on to it, and leaves no process behind."""

import ctypes
import errno
import os
import signal
import socket
import struct
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from hcaframe.uverbs.linux import procfs, seccomp
from hcaframe.uverbs.linux.loop import Loop
from hcaframe.uverbs.linux.syscalls import invoke

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_WALL = 0x40000000
_SI_KERNEL = 0x80
_SIGINFO = struct.Struct("=I4xiI112x")
_PASSED_ON = {
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2),
    *(signal.SIGALRM, signal.SIGWINCH, signal.SIGABRT, *range(signal.SIGRTMIN, signal.SIGRTMAX + 1)),
}
# What outlives the command has this long to finish, and as long again between SIGTERM and SIGKILL.
_GRACE = 1.0


class FilterRefusedError(OSError):
    """The kernel would not install the filter."""


class Family:
    """The command and everything that it starts. Orphans become our children, so they stay readable and in sight."""

    def __init__(self, loop: Loop, on_stop: Callable[[int, int], None], warn: Callable[[str], None]) -> None:
        self._loop = loop
        self._on_stop = on_stop
        self._warn = warn
        self.pid = 0
        self.returncode: int | None = None
        """As in ``subprocess``: negative if a signal ended the command."""
        self.alive = False

    def start(self, command: Sequence[str], environment: Mapping[bytes, bytes], program: bytes) -> int:
        """Start ``command`` under the filter ``program``, and return the listener."""
        invoke("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        handled = _PASSED_ON | {signal.SIGCHLD}
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, handled)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # Ignored, it would discard the exit status.
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                self.pid = os.fork()
                if not self.pid:
                    _become(command, environment, program, theirs, mask)
            refusal, listeners, _, _ = socket.recv_fds(ours, 16, 1)
        if not listeners:
            os.waitpid(self.pid, 0)
            number = int(refusal or errno.EPERM)  # A stricter filter may have killed the child for asking.
            raise FilterRefusedError(number, os.strerror(number))
        self.alive = True
        self._signals = invoke("signalfd", -1, struct.pack("Q120x", sum(1 << n - 1 for n in handled)), os.O_CLOEXEC)
        self._loop.watch(self._signals, self._take_signal)
        return listeners[0]

    def kill(self, number: int = signal.SIGKILL) -> None:
        for pid in procfs.descendants(os.getpid()):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)

    def _take_signal(self, _events: int) -> None:
        number, code, sender = _SIGINFO.unpack(os.read(self._signals, _SIGINFO.size))
        if number == signal.SIGCHLD:
            self._reap()
        elif self.returncode is None and not self._reached_command(number, code, sender):
            with suppress(PermissionError):
                os.kill(self.pid, number)

    def _reached_command(self, number: int, code: int, sender: int) -> bool:
        """Whether a signal went to our whole process group, as Ctrl-C and a script's ``kill 0`` do."""
        if code == _SI_KERNEL:
            # A hang-up goes to the session's leader alone, and an alarm set before we started to us alone.
            return number != signal.SIGALRM and (number != signal.SIGHUP or os.getsid(0) != os.getpid())
        return sender in procfs.descendants(os.getpid())

    def _reap(self) -> None:
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG | _WALL)
            except ChildProcessError:
                self.alive = False
                return
            if not pid:
                return
            self._on_stop(pid, status)
            if pid == self.pid and self.returncode is None and not os.WIFSTOPPED(status):
                self.returncode = os.waitstatus_to_exitcode(status)
                self._loop.call_later(_GRACE, self._end_the_rest)

    def _end_the_rest(self) -> None:
        if rest := procfs.descendants(os.getpid()):
            self._warn(f"the command has exited; ending what it left running: {', '.join(map(procfs.describe, rest))}")
        self.kill(signal.SIGTERM)
        self._loop.call_later(_GRACE, self._insist)

    def _insist(self) -> None:
        self.kill()
        self._loop.call_later(0.01, self._insist)  # One of them may have been forking.


def _become(
    command: Sequence[str], environment: Mapping[bytes, bytes], program: bytes, parent: socket.socket, mask: set[int]
) -> NoReturn:
    status = 125
    try:
        # Without the supervisor every open would fail, so the command must not outlive it.
        invoke("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these two.
            signal.signal(number, signal.SIG_DFL)
        if callable(signal.getsignal(signal.SIGINT)):
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        try:
            listener = seccomp.install_filter(program)
        except OSError as refusal:
            parent.send(b"%d" % (refusal.errno or 0))
            raise SystemExit from None
        socket.send_fds(parent, [b"0"], [listener])
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        arguments = [os.fsencode(argument) for argument in command]
        invoke("execvpe", arguments[0], _strings(arguments), _strings([b"=".join(v) for v in environment.items()]))
    except OSError as failure:
        status = 127 if failure.errno == errno.ENOENT else 126
        print(f"hcaframe: cannot run {command[0]!r}: {failure.strerror}", file=sys.stderr, flush=True)
    finally:
        os._exit(status)


def _strings(items: Sequence[bytes]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * (len(items) + 1))(*items, None)
