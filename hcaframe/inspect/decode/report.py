"""Explains what a log held: real errors first, each kind once."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence

from attrs import Factory, define
from rich.console import Group, RenderableType
from rich.text import Text

from hcaframe.abi.enums import WCStatus
from hcaframe.inspect.decode.advice import advice_for
from hcaframe.inspect.decode.findings import Finding
from hcaframe.inspect.entries import Cqe, Wqe
from hcaframe.inspect.family import Family, VendorNote
from hcaframe.inspect.tables import describe, describe_cqe, draw_cqe, draw_wqe, labelled

#: Further kinds of error are counted, and `--json` lists them.
MOST_KINDS = 50
_MOST_QPS = 6


@define
class _Kind:
    """Findings that differ only in their queue and their place in it."""

    first: Finding
    last_line: int = 0
    count: int = 0
    qpns: dict[int, None] = Factory(dict)
    #: The WQE that was dumped with the first.
    wqe: Wqe | None = None

    @property
    def is_flush(self) -> bool:
        return isinstance(self.first.entry, Cqe) and self.first.entry.status == WCStatus.WR_FLUSH_ERR


def _key(entry: Cqe | Wqe) -> Hashable:
    if isinstance(entry, Wqe):
        return entry.family, entry.data
    if entry.status == WCStatus.WR_FLUSH_ERR:
        return entry.status
    codes = entry.status, entry.syndrome, entry.vendor_syndrome, entry.extra.get("hw_syndrome")
    return entry.family, entry.side, entry.wqe_opcode, codes


def _belongs(wqe: Wqe, cqe: Cqe | Wqe) -> bool:
    return isinstance(cqe, Cqe) and (wqe.header.get("qpn"), wqe.header.get("wqe_index")) == (cqe.qpn, cqe.wqe_counter)


def explain(findings: Iterable[Finding], families: Sequence[Family]) -> Iterator[RenderableType]:
    """One block for each kind of error, in the order of first appearance, with the flushes last."""
    kinds: dict[Hashable, _Kind] = {}
    left_out = 0
    previous = None
    for finding in findings:
        entry = finding.entry
        if isinstance(entry, Wqe) and previous and _belongs(entry, previous.entry):
            if (kind := kinds.get(_key(previous.entry))) and kind.first is previous:
                kind.wqe = entry
            continue
        previous, key = finding, _key(entry)
        if key not in kinds and len(kinds) >= MOST_KINDS:
            left_out += 1
            continue
        kind = kinds.get(key) or kinds.setdefault(key, _Kind(finding))
        kind.count += 1
        kind.last_line = finding.line
        if isinstance(entry, Cqe) and entry.qpn is not None and len(kind.qpns) <= _MOST_QPS:
            kind.qpns[entry.qpn] = None
    for kind in sorted(kinds.values(), key=lambda kind: kind.is_flush):
        yield Group(*_block(kind, families))
    if left_out:
        yield Text(f"{left_out} more, of other kinds, are left out. --json lists them all.")


def _block(kind: _Kind, families: Sequence[Family]) -> Iterator[RenderableType]:
    entry = kind.first.entry
    seen = [("seen", _seen(kind))] if kind.first.line else []
    if isinstance(entry, Wqe):
        yield from _wqe_block(entry, seen)
        return
    colour = "green" if not entry.failed else "yellow" if kind.is_flush else "red"
    status, colon, subject = describe_cqe(entry).partition(": ")
    yield Text.assemble((status, f"bold {colour}"), colon, subject)
    yield labelled([*seen, *(_explanation(entry, families) if entry.failed else ())])
    yield draw_cqe(entry)
    if kind.wqe:
        yield from _wqe_block(kind.wqe, [])


def _wqe_block(wqe: Wqe, seen: list[tuple[str, str]]) -> Iterator[RenderableType]:
    yield Text.assemble((f"{wqe.family} WQE", "bold"), f": {describe(wqe)}")
    if seen:
        yield labelled(seen)
    yield draw_wqe(wqe)


def _seen(kind: _Kind) -> str:
    first = kind.first
    text = f"line {first.line}, " + (f"from {first.printer}" if first.printer else "with no heading")
    if kind.count > 1:
        text += f"; {kind.count} times in all, up to line {kind.last_line}"
    if len(kind.qpns) > 1:
        shown = [f"{qpn:#x}" for qpn in kind.qpns][:_MOST_QPS]
        text += f", on QPs {', '.join(shown)}" + (" and more" if len(kind.qpns) > _MOST_QPS else "")
    return text


def _explanation(cqe: Cqe, families: Sequence[Family]) -> Iterator[tuple[str, str]]:
    advice = advice_for(cqe)
    yield "meaning", advice.meaning
    yield "at fault", advice.fault
    yield "check", advice.check
    if cqe.vendor_syndrome is None:
        return
    notes = [
        f"{_conditions(cqe, family, note)}{note.text} ({note.source})"
        for family in families
        if cqe.family in (None, family.name)
        for note in family.notes
        if note.may_apply_to(cqe)
    ]
    number = f"{cqe.vendor_syndrome:#04x} ({cqe.vendor_syndrome})."
    yield "vendor", " ".join([number, *(notes or ["No meaning is known for it with these codes."])])


def _conditions(cqe: Cqe, family: Family, note: VendorNote) -> str:
    """What a note assumes, and a one-line summary leaves open."""
    unknowns = [] if cqe.family else [f"the adapter is an {family.name}"]
    if note.hw_syndrome is not None and "hw_syndrome" not in cqe.extra:
        unknowns.append(f"the hardware syndrome is {note.hw_syndrome:#04x}")
    return f"If {' and '.join(unknowns)}: " if unknowns else ""
