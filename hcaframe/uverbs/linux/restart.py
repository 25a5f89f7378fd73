"""Keeps signals from surfacing as EINTR in calls that only the filter made interruptible.

Between the trap and the supervisor's receipt of it, a call sleeps interruptibly. A handler installed without
SA_RESTART, such as a shell's for SIGCHLD, would make an ordinary ``stat`` fail. seccomp has no cure, but ptrace has:
at a signal's delivery a tracer can ask for the call to be restarted. So a process is traced from the moment that it
installs such a handler until it execs or a debugger asks for it. Most programs never are.
"""

import ctypes
import os
import signal
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from hcaframe.uverbs.linux import procfs
from hcaframe.uverbs.linux.seccomp import Call, Trap
from hcaframe.uverbs.linux.syscalls import ERESTARTNOINTR, ERESTARTSYS, NATIVE, invoke

_TRACEME, _POKEUSER, _CONT, _GETREGS, _ATTACH, _DETACH = 0, 6, 7, 12, 16, 17
_SEIZE, _INTERRUPT, _LISTEN = 0x4206, 0x4207, 0x4208
_FOLLOW_FORK_VFORK_CLONE_EXEC = 0x1E
_EVENT_EXEC, _EVENT_STOP = 4, 128
_SA_RESTART = 0x10000000
_SIG_IGN = 1
# These come from the thread's own instructions, never in the middle of a call.
_SYNCHRONOUS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP, signal.SIGABRT}
# Positions in x86-64's user_regs_struct.
_REGISTERS, _RESULT, _CALL_NUMBER, _ARGUMENTS = 27, 10, 15, (14, 13, 12, 7, 9, 8)

Handler = Callable[[Call], None]


class Restarter:
    """Traces the threads that a signal could hurt. ``must_restart(tid, number, args)`` picks the calls to protect."""

    def __init__(self, must_restart: Callable[[int, int, Sequence[int]], bool]) -> None:
        self._must_restart = must_restart
        self._leaving: dict[int, Call | None] = {}

    def traps(self) -> Iterator[tuple[Trap, Handler]]:
        if NATIVE.shows_interrupted_calls:
            yield Trap("rt_sigaction", {1: range(1, 0xFFFFFFFF)}), self._on_sigaction
            for request in (_TRACEME, _ATTACH, _SEIZE):
                yield Trap("ptrace", {0: range(request, request + 1)}), self._on_ptrace

    def on_stop(self, tid: int, status: int) -> None:
        """Take what ``waitpid`` reported, and let a stopped thread go on."""
        leaving = tid in self._leaving
        debugger = self._leaving.pop(tid, None)
        if os.WIFSTOPPED(status):
            event, number = status >> 16, os.WSTOPSIG(status)
            with suppress(OSError):  # It may have been killed since.
                if not event:
                    self._restart_interrupted_call(tid)
                if leaving or event == _EVENT_EXEC:
                    request = _DETACH
                else:
                    request = _LISTEN if event == _EVENT_STOP and number != signal.SIGTRAP else _CONT
                invoke("ptrace", request, tid, 0, 0 if event else number)
        if debugger:
            debugger.proceed()

    def _on_sigaction(self, call: Call) -> None:
        with suppress(OSError):  # Unreadable, gone or under a debugger: it runs unprotected.
            handler, flags = struct.unpack("=2Q", call.read(call.args[1], 16))
            if handler > _SIG_IGN and not flags & _SA_RESTART and call.args[0] not in _SYNCHRONOUS:
                invoke("ptrace", _SEIZE, call.tid, 0, _FOLLOW_FORK_VFORK_CLONE_EXEC)
                for tid in set(procfs.threads(call.tid)) - {call.tid}:
                    invoke("ptrace", _SEIZE, tid, 0, _FOLLOW_FORK_VFORK_CLONE_EXEC)
        call.proceed()

    def _on_ptrace(self, call: Call) -> None:
        """Give a thread up to gdb, strace or a leak checker. It has to stop before we can."""
        itself = call.args[0] == _TRACEME
        target = call.tid if itself else call.args[1]
        try:
            invoke("ptrace", _INTERRUPT, target, 0, 0)
        except OSError:
            call.proceed()
            return
        self._leaving[target] = None if itself else call
        if itself:
            call.fail(ERESTARTNOINTR)

    def _restart_interrupted_call(self, tid: int) -> None:
        registers = (ctypes.c_int64 * _REGISTERS)()
        invoke("ptrace", _GETREGS, tid, 0, registers)
        args = [registers[position] for position in _ARGUMENTS]
        if registers[_RESULT] == -ERESTARTSYS and self._must_restart(tid, registers[_CALL_NUMBER], args):
            invoke("ptrace", _POKEUSER, tid, 8 * _RESULT, -ERESTARTNOINTR)
