"""Real programs under `hcaframe run`, beside Soft-RoCE."""

import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from statistics import median

from attrs import evolve, frozen

from benchmarks.commands import HCAFRAME
from benchmarks.timing import command_seconds, print_table

_RUNS = 3
_AS_IN_DOCKER = ["setpriv", "--bounding-set=-sys_nice"] * (os.geteuid() == 0)
_END = "end-of-run"
_BOTH = (
    'both() { "$@" >/dev/null 2>&1 & until ss -ltn | grep -q :18515; do sleep 0.01; done; "$@" 127.0.0.1; wait; '
    f"echo {_END}; }}"
)
_ROUND_TRIP = r"([\d.]+) usec/iter"
# perftest's row is bytes, iterations, and then the figures.
_BANDWIDTH = r"(?m)^ *\d+ +\d+ +[\d.]+ +([\d.]+)"
_RATE = r"(?m)^ *\d+ +\d+ +[\d.]+ +[\d.]+\s+([\d.]+)"


@frozen
class Program:
    name: str
    command: str
    figure: str
    #: Goes before `hcaframe run`.
    prefix: Sequence[str] = ()

    def script(self, on_roce: bool, runs: int = _RUNS) -> str:
        gid = (" -g 1" if self.command.startswith("ibv_") else " -x 1") * on_roce
        return "; ".join([_BOTH, *[f"both {self.command}{gid}"] * runs])

    def read(self, output: str) -> float:
        found = [re.search(self.figure, part) for part in output.split(_END)[:-1]]
        if not found or not all(found):
            raise RuntimeError(f"{self.command} printed no figure:\n{output}")
        return median(float(match[1]) for match in found if match)


PINGPONG = Program("`ibv_rc_pingpong`, 64 B, µs a round trip", "ibv_rc_pingpong -m 2048 -n 5000 -s 64", _ROUND_TRIP)
SMALL_WRITES = Program("`ib_write_bw`, 64 B, Mpps", "ib_write_bw -F -N -s 64 -n 50000", _RATE)
PROGRAMS = [
    Program("`ib_write_bw`, 1 MiB, MB/s", "ib_write_bw -F -N -s 1048576 -n 300", _BANDWIDTH),
    Program("`ib_write_bw`, 16 MiB, MB/s", "ib_write_bw -F -N -s 16777216 -n 20 -t 16", _BANDWIDTH),
    Program("`ib_read_bw`, 64 KiB, MB/s", "ib_read_bw -F -N -s 65536 -n 2000", _BANDWIDTH),
    SMALL_WRITES,
    Program("`ib_send_bw`, 64 B, Mpps", "ib_send_bw -F -N -s 64 -n 20000", _RATE),
    Program("`ib_atomic_bw`, Mpps", "ib_atomic_bw -F -N -n 20000", _RATE),
    PINGPONG,
    evolve(PINGPONG, name="the same, with no right to raise the supervisor's priority", prefix=_AS_IN_DOCKER),
    Program("`ibv_ud_pingpong`, 64 B, µs a round trip", "ibv_ud_pingpong -n 5000 -s 64", _ROUND_TRIP),
    Program("`ibv_srq_pingpong`, 64 B, µs a round trip", "ibv_srq_pingpong -q 1 -n 5000 -s 64", _ROUND_TRIP),
]
FIRST = Program("command to first finished pingpong, s", "ibv_rc_pingpong -n 1", _ROUND_TRIP)
_IDLE_QPS = """
import sys
from pyverbs.cq import CQ
from pyverbs.device import Context, get_device_list
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
context = Context(name=get_device_list()[0].name.decode())
pd, cq, attr = PD(context), CQ(context, 16), QPAttr()
qps = [QP(pd, QPInitAttr(qp_type=4, scq=cq, rcq=cq, cap=QPCap()), attr) for _ in range(1000)]
import subprocess
sys.exit(subprocess.call(["bash", "-c", sys.argv[1]]))
"""


def main(variants: Sequence[str], soft_roce: str | None) -> None:
    runnable = [
        name for name in variants if subprocess.run(_under_run(name, "true"), capture_output=True).returncode == 0
    ]
    print_table("Real programs", ["", *["Soft-RoCE"] * bool(soft_roce), *runnable], _rows(runnable, soft_roce))
    print_table("With 1,000 idle QPs, times the cost with none", ["", *runnable], _crowded(runnable))


def _under_run(variant: str, script: str) -> list[str]:
    return [*HCAFRAME, "run", "--driver", variant, "--", "bash", "-c", script]


def _in_guest(soft_roce: str, script: str) -> list[str]:
    return ["env", "SOFT_ROCE_CPUS=2", soft_roce, script]


def _measure(program: Program, command: list[str]) -> float:
    return program.read(subprocess.run(command, capture_output=True, text=True, timeout=600).stdout)


def _rows(variants: Sequence[str], soft_roce: str | None) -> Iterator[list[str]]:
    for program in (*PROGRAMS, FIRST):
        runs = 1 if program is FIRST else _RUNS
        commands = [_in_guest(soft_roce, program.script(True, runs))] if soft_roce else []
        commands += [[*program.prefix, *_under_run(variant, program.script(False, runs))] for variant in variants]
        figures = [command_seconds(*c, runs=_RUNS) if program is FIRST else _measure(program, c) for c in commands]
        cells = [f"{figure:.4g}" for figure in figures]
        if soft_roce:
            cells[1:] = [f"{figure:.4g} ({figure / figures[0]:.2g}x)" for figure in figures[1:]]
        yield [program.name, *cells]


def _crowded(variants: Sequence[str]) -> Iterator[list[str]]:
    for program, power in ((PINGPONG, 1), (SMALL_WRITES, -1)):
        alone = program.script(False)
        crowded = shlex.join(["/usr/bin/python3", "-c", _IDLE_QPS, alone])
        pairs = (
            [_measure(program, _under_run(variant, script)) for script in (crowded, alone)] for variant in variants
        )
        yield [program.name.rpartition(",")[0], *(f"{(among / without) ** power:.2f}" for among, without in pairs)]
