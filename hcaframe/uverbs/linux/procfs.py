"""What /proc tells about the supervised processes."""

import os
from pathlib import Path


def fields(tid: int, file: str = "status") -> dict[str, str]:
    """The ``name: value`` lines of one of a thread's files."""
    lines = Path(f"/proc/{tid}/{file}").read_text(errors="replace").splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def threads(tid: int) -> list[int]:
    """All threads of the process that ``tid`` belongs to, or none if it has gone."""
    try:
        return [int(name) for name in os.listdir(f"/proc/{tid}/task")]
    except OSError:
        return []


def descendants(pid: int) -> list[int]:
    """Every process below ``pid``, parents first."""
    found = []
    for tid in threads(pid):
        try:
            children = Path(f"/proc/{pid}/task/{tid}/children").read_text().split()
        except OSError:
            continue
        for child in map(int, children):
            found += [child, *descendants(child)]
    return found


def describe(tid: int) -> str:
    """A process as a message names it."""
    try:
        status = fields(tid)
    except OSError:
        return f"process {tid}"
    return f"process {status['Tgid']} ({ascii(status['Name'])[1:-1]})"


def descriptor_limit(tid: int) -> int:
    """The soft limit on open files. ``prlimit`` would need the same user or a capability."""
    return int(Path(f"/proc/{tid}/limits").read_text().partition("Max open files")[2].split()[0])


def mapping_modes(tid: int, start: int, end: int) -> set[bytes]:
    """The modes of the mappings that hold a range, such as ``rw-p``. A hole has ``----``."""
    modes = set()
    with open(f"/proc/{tid}/maps", "rb") as maps:
        for line in maps:
            span, mode, _ = line.split(b" ", 2)
            low, high = (int(edge, 16) for edge in span.split(b"-"))
            if low > start:
                break
            if high > start:
                modes.add(mode)
                if (start := high) >= end:
                    return modes
    return {*modes, b"----"}
