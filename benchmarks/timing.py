"""How loops are timed, and how figures are printed."""

import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median

Loop = Callable[[int], None]
_ROUND_SECONDS = 0.02
_ROUNDS = 9


def race(loops: Mapping[str, Loop]) -> dict[str, float]:
    """Seconds for one turn of each loop: the best of several rounds, taken in turn so that all meet the same noise."""
    counts = {name: max(int(_ROUND_SECONDS / _each(loop, 64)), 3) for name, loop in loops.items()}
    rounds = [{name: _each(loop, counts[name]) for name, loop in loops.items()} for _ in range(_ROUNDS)]
    return {name: min(times[name] for times in rounds) for name in loops}


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def command_seconds(*command: str, runs: int = 5) -> float:
    """The median wall time of a command."""
    return median(seconds(lambda: subprocess.run(command, check=True, capture_output=True)) for _ in range(runs))


def print_table(title: str, heading: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print Markdown, a row as soon as it is measured."""
    print(f"\n### {title}\n\n| {' | '.join(heading)} |\n|{' --- |' * len(heading)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def _each(loop: Loop, count: int) -> float:
    return seconds(lambda: loop(count)) / count
