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


def is_mapped(pid: int, start: int, end: int, *, writable: bool) -> bool:
    """Whether the whole range is mapped and may be read, or written. No page is touched."""
    with open(f"/proc/{pid}/maps", "rb") as maps:
        for line in maps:
            span, permissions, _ = line.split(b" ", 2)
            low, high = (int(edge, 16) for edge in span.split(b"-"))
            if high <= start:
                continue
            if low > start or not permissions.startswith(b"rw" if writable else b"r"):
                return False
            if high >= end:
                return True
            start = high
    return False
