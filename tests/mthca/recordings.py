"""The cases that the real drivers recorded."""

from functools import cache
from pathlib import Path

from hcaframe.inspect.replay.cases import read_cases

VECTORS = Path(__file__).parent.parent / "vectors"


@cache
def cases(file):
    return {case["name"]: case for case in read_cases(VECTORS / f"{file}.jsonl")}


def recorded(steps, name, size):
    """The bytes that the real driver left in a ring."""
    ring = bytearray(size)
    for offset, data in (change for step in steps for change in step[name]):
        ring[offset : offset + len(data) // 2] = bytes.fromhex(data)
    return ring
