"""How the supervisor asks for a core. The programs' own priorities and affinities are left alone."""

import os
import struct
from contextlib import suppress

from hcaframe.uverbs.linux.syscalls import NUMBER, invoke

_PR_SET_TIMERSLACK = 29
_SHORTEST_SLICE_NS = 100_000
# Against a program that polls on the same core, this wins some 96% of it and not half.
_PRIORITY_STEPS = 15
_SCHED_ATTR = struct.Struct("=IIQiIQQQ")


def favour_short_naps() -> None:
    """Wake on time, and take the core from a program that is only polling its CQ.

    Since Linux 6.12 a thread that asks for a shorter time slice preempts those with longer ones, and needs no
    privilege for that. Older kernels ignore the request. A higher priority does need privilege.
    """
    with suppress(PermissionError):
        os.nice(-_PRIORITY_STEPS)
    invoke("prctl", _PR_SET_TIMERSLACK, 1, 0, 0, 0)
    nice = os.getpriority(os.PRIO_PROCESS, 0)
    attributes = _SCHED_ATTR.pack(_SCHED_ATTR.size, os.sched_getscheduler(0), 0, nice, 0, _SHORTEST_SLICE_NS, 0, 0)
    with suppress(OSError):
        invoke("syscall", NUMBER["sched_setattr"], 0, attributes, 0)
