"""Where the interpreter's work goes, counted in bytecodes: unlike time, that is the same on every run."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import hcaframe
from benchmarks import floor
from benchmarks.api import Workload, message_loop
from benchmarks.timing import Loop, print_table

_MESSAGES = 1024
#: By the folder of the code. The rest is generated: segment codecs, and the constructors of attrs.
_LAYERS = {
    "verbs": "verbs objects",
    "toolkit": "toolkit: checks, shared queues",
    "driver": "driver half",
    "adapter": "adapter half",
    "engine": "engine",
}
_REST = "segment codecs, constructors"


def main(variants: Sequence[str]) -> None:
    baseline = _count(floor.send_loop(), _MESSAGES).total() / _MESSAGES
    print_table(
        f"Bytecodes for a 64 B SEND: alone / in lists of 32. The floor has {baseline:.0f}",
        ["", *variants],
        _rows(variants),
    )


def _rows(variants: Sequence[str]) -> Iterator[list[str]]:
    profiles = [[_by_layer(variant, batch) for batch in (1, 32)] for variant in variants]
    for layer in (*_LAYERS.values(), _REST, "in all", "the largest function"):
        yield [layer, *(" / ".join(f"{counts[layer] / _MESSAGES:.0f}" for counts in pair) for pair in profiles)]


def _by_layer(variant: str, batch: int) -> Counter[str]:
    with hcaframe.open_device(variant, config=hcaframe.Config()) as device:
        counts = _count(message_loop(device, Workload(batch=batch)), _MESSAGES // batch)
    layers = Counter({"in all": counts.total(), "the largest function": max(counts.values())})
    for code, count in counts.items():
        layers[_LAYERS.get(Path(code.co_filename).parent.name, _REST)] += count
    return layers


def _count(loop: Loop, turns: int) -> Counter[CodeType]:
    counts: Counter[CodeType] = Counter()

    def trace(frame: FrameType, event: str, _: object) -> Any:
        frame.f_trace_opcodes = True
        counts[frame.f_code] += event == "opcode"
        return trace

    loop(turns)
    sys.settrace(trace)
    loop(turns)
    sys.settrace(None)
    return counts
