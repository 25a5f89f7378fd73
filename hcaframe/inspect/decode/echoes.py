"""Drops each line that only repeats a dump nearby: a library dumps the CQE, and then its caller complains too."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator

from hcaframe.inspect.decode.findings import Finding, Problem
from hcaframe.inspect.entries import Cqe

#: How far back a line's dump may be, in dumps and in lines.
_MOST_DUMPS, _MOST_LINES = 64, 500


class _RecentDumps:
    def __init__(self) -> None:
        #: Newest first: the line, the completion, and the printers that have already spoken of it.
        self._dumps: deque[tuple[int, Cqe, set[str]]] = deque(maxlen=_MOST_DUMPS)

    def add(self, line: int, cqe: Cqe, *printers: str) -> None:
        self._dumps.appendleft((line, cqe, set(printers)))

    def absorb(self, finding: Finding, cqe: Cqe) -> bool:
        """Whether a dump accounts for the line. Each accounts for one line of each printer."""
        for line, dumped, printers in self._dumps:
            if finding.line - line > _MOST_LINES:
                break
            if cqe.status == dumped.status and finding.printer not in printers and cqe.agrees_with(dumped):
                printers.add(finding.printer)
                return True
        return False


def without_echoes(items: Iterable[Finding | Problem], drivers: Collection[str]) -> Iterator[Finding | Problem]:
    """A line from one of the printers `drivers` counts as a dump, even with no bytes."""
    recent = _RecentDumps()
    held: tuple[Finding, Cqe] | None = None  # a line may also come just before its dump
    for item in items:
        line = None
        if isinstance(item, Finding) and isinstance(cqe := item.entry, Cqe):
            if cqe.data is not None:
                recent.add(item.line, cqe)
                if held and item.line - held[0].line <= _MOST_LINES and recent.absorb(*held):
                    held = None
            elif recent.absorb(item, cqe):
                continue
            else:
                line = item, cqe
                if item.printer in drivers:
                    recent.add(item.line, cqe, item.printer)
        if held:
            yield held[0]
        if (held := line) is None:
            yield item
    if held:
        yield held[0]
