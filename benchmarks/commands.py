"""Whole commands, from start to exit."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import command_seconds, print_table

HCAFRAME = (sys.executable, "-m", "hcaframe")
_DUMP = Path(__file__).parents[1] / "tests" / "dumps" / "kernel-words-syslog.txt"
_NOISE = b"Jan  2 10:15:42 node17 app[4242]: step 1234 took 0.0317 s, loss 0.25, buffer 0x7f3a9c001000 ok\n"
_PEAK = "import resource,subprocess,sys;subprocess.run(sys.argv[1:],check=True,capture_output=True);print({})".format(
    "resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss"
)


def main() -> None:
    print_table("Commands", ["", "seconds"], _rows())


def _rows() -> Iterator[list[str]]:
    python = (sys.executable, "-c")
    for name, command, runs in (
        ("`python -c pass`", (*python, "pass"), 9),
        ("import, and open a device", (*python, "import hcaframe; hcaframe.open_device()"), 9),
        ("`hcaframe run -- true`", (*HCAFRAME, "run", "--", "true"), 9),
        ("`hcaframe decode`, one dump", (*HCAFRAME, "decode", str(_DUMP)), 5),
        ("`hcaframe conform`, all variants", (*HCAFRAME, "conform"), 1),
    ):
        yield [name, f"{command_seconds(*command, runs=runs):.2f}"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_nothing.py").write_text("def test_nothing(): pass")
        pytest = (sys.executable, "-m", "pytest", "-q", "--rootdir", folder, folder)
        on, off = (command_seconds(*pytest, *switch, runs=11) for switch in ((), ("-p", "no:hcaframe")))
        yield ["what the pytest plugin adds to an unrelated run", f"{on - off:.3f}"]
        log = Path(folder, "big.log")
        dump = _DUMP.read_bytes()
        text = (_NOISE * (1_000_000 // len(_NOISE)) + dump) * 100
        for name, data in (
            ("a 100 MB log", text),
            ("the same as one line", text.replace(b"\n", b" ")),
            ("100 MB of nothing but dumps", dump * (len(text) // len(dump))),
        ):
            log.write_bytes(data)
            decode = (*HCAFRAME, "decode", str(log))
            peak = int(subprocess.check_output([*python, _PEAK, *decode])) // 1024
            yield [f"`hcaframe decode`, {name}", f"{command_seconds(*decode, runs=1):.1f}, in {peak} MB"]
