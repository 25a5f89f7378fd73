"""Reads a whole log: headings with their dumps, dumps without headings, and the lines that sum them up."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import BinaryIO

from hcaframe.inspect.decode.echoes import without_echoes
from hcaframe.inspect.decode.findings import Finding, Problem
from hcaframe.inspect.decode.headed import Failure, Reading, Section, untangle
from hcaframe.inspect.decode.headless import read_headless
from hcaframe.inspect.decode.log import REACH, Page, pages, unfolded
from hcaframe.inspect.decode.summaries import SUMMARIES
from hcaframe.inspect.family import Family

#: Text up to this size may have been copied from a terminal.
_LONGEST_PASTE = 1 << 16
#: How many processes may print their dumps through one another.
_MOST_TANGLED = 16


def scan(log: BinaryIO, families: Sequence[Family], start: bytes = b"") -> Iterator[Finding | Problem]:
    """Everything in `log`, in its order; `start` is what has been read of it. Memory does not grow with the log."""
    heading_printers = {phrase.printer for family in families for phrase in family.phrases if phrase.heads}
    return without_echoes(_scan(pages(log, start), families), heading_printers)


def _scan(log: Iterable[Page], families: Sequence[Family]) -> Iterator[Finding | Problem]:
    for page in log:
        found = _read(page.text, families)
        if len(page.text) <= _LONGEST_PASTE:
            found = max(found, _read(unfolded(page.text), families), key=_dumps_read)
        for item in sorted(found, key=attrgetter("start")):
            if item.start not in page.own:
                continue
            line = page.line_at(item.start)
            if isinstance(item, Reading):
                yield Finding(line, item.printer, item.entry)
            else:
                yield Problem(line, item.kind, item.reason)


def _read(text: bytes, families: Sequence[Family]) -> list[Reading | Failure]:
    return [*_dumps(text, families), *_summaries(text, families)]


def _dumps_read(found: list[Reading | Failure]) -> int:
    return sum(isinstance(item, Reading) and item.entry.data is not None for item in found)


def _summaries(text: bytes, families: Sequence[Family]) -> Iterator[Reading]:
    for phrase in (*SUMMARIES, *(phrase for family in families for phrase in family.phrases if not phrase.heads)):
        for match in phrase.find(text):
            if (claim := phrase.claim(match)) and claim.failed:
                yield Reading(match.start(), match.end(), phrase.printer, claim)


def _sections(text: bytes, families: Sequence[Family]) -> list[Section]:
    headings = [
        (match, family, phrase)
        for family in families
        for phrase in family.phrases
        if phrase.heads
        for match in phrase.find(text)
    ]
    headings.sort(key=lambda heading: heading[0].start())
    stops = [match.start() for match, _, _ in headings[1:]] + [len(text)]
    sections = []
    for (match, family, phrase), stop in zip(headings, stops, strict=False):
        start, end = match.span()
        sections.append(Section(start, end, text[end : min(stop, end + REACH)], family, phrase, phrase.claim(match)))
    return sections


def _dumps(text: bytes, families: Sequence[Family]) -> Iterator[Reading | Failure]:
    sections = _sections(text, families)
    position = index = 0
    last = None
    while True:
        stop = sections[index].start if index < len(sections) else len(text)
        for found in read_headless(text[position:stop], families, last):
            yield found._replace(start=position + found.start)
        if index == len(sections):
            return
        last = sections[index].read()
        count, entries = 1, [last]
        if isinstance(last, Failure) or last.end == sections[index].end:
            count, entries = untangle(sections[index : index + _MOST_TANGLED]) or (count, entries)
        yield from entries
        position = entries[-1].end
        index += count
