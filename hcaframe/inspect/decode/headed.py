"""Reads the dump below a heading, which tells the family and the kind."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from attrs import define

from hcaframe.errors import FieldError
from hcaframe.inspect.decode import hexes
from hcaframe.inspect.decode.hexes import Piece
from hcaframe.inspect.entries import Cqe, Wqe
from hcaframe.inspect.family import Family
from hcaframe.inspect.phrases import Phrase


class Reading(NamedTuple):
    """An entry, and where in the text its dump lies."""

    start: int
    end: int
    printer: str
    entry: Cqe | Wqe


class Failure(NamedTuple):
    start: int
    end: int
    kind: Literal["cut", "ambiguous"]
    reason: str


@define
class Section:
    """A heading at `start`, and the `text` below it, from `end` on. `claim` is what the heading itself says."""

    start: int
    end: int
    text: bytes
    family: Family
    phrase: Phrase
    claim: Cqe | None

    def read(self) -> Reading | Failure:
        rows = hexes.offset_rows(self.text)
        before_rows = self.text[: rows[0].start] if rows else self.text
        for text in hexes.respellings(before_rows):
            if reading := self._read_words(text):
                return reading
        if not rows:
            return self._explain(hexes.mended_rows(self.text, hexes.word_runs(self.text)))
        block = next(hexes.blocks(rows))
        if self.phrase.heads == "wqe":
            return self._wqe(block)
        data = hexes.sound_bytes(block, self.family.cqe_size)
        if self._is_cqe(data, is_intact=len(block[-1].data) == hexes.ROW):
            return self._cqe(data, block)
        return self._explain(block)

    def _read_words(self, text: bytes) -> Reading | Failure | None:
        if not (runs := hexes.word_runs(text)):
            return None
        if self.phrase.heads == "wqe":
            rows = hexes.whole_rows(runs)
            return self._wqe(rows) if rows else None
        size = self.family.cqe_size
        rows = hexes.whole_rows(runs)
        if self._is_cqe(data := hexes.joined(rows), is_intact=len(data) == size and len(rows) == len(runs)):
            return self._cqe(data[:size], hexes.leading(rows, size))
        rows = hexes.mended_rows(text, runs)
        if self._is_cqe(data := hexes.joined(rows), is_intact=False):
            return self._cqe(data[:size], hexes.leading(rows, size))
        return None

    def _is_cqe(self, data: bytes, *, is_intact: bool) -> bool:
        """A dump that had to be mended must also hold known codes. An intact one may have a new syndrome."""
        data = data[: self.family.cqe_size]
        if len(data) < self.family.cqe_size:
            return False
        return self.family.has_error_marks(data) or (is_intact and self.family.decode_cqe(data).failed)

    def _cqe(self, data: bytes, rows: list[Piece]) -> Reading | Failure:
        cqe, end = self.family.decode_cqe(data), self.end + rows[-1].end
        if self.claim and not self.claim.agrees_with(cqe):
            return Failure(self.start, end, "ambiguous", "its bytes contradict its heading")
        return Reading(self.start, end, self.phrase.printer, cqe)

    def _wqe(self, rows: list[Piece]) -> Reading | Failure:
        end = self.end + rows[-1].end if rows else self.end
        try:
            wqe = self.family.decode_wqe(hexes.sound_bytes(rows), qp_type=self.phrase.qp_type)
        except FieldError as error:
            return Failure(self.start, end, "cut", str(error))
        return Reading(self.start, end, self.phrase.printer, wqe)

    def _explain(self, rows: list[Piece]) -> Reading | Failure:
        if self.claim and (self.phrase.bytes_optional or not rows):
            return Reading(self.start, self.end, self.phrase.printer, self.claim)
        end = self.end + rows[-1].end if rows else self.end
        what, size = f"{self.family.name} {(self.phrase.heads or '').upper()}", self.family.cqe_size
        if self.phrase.heads == "wqe":
            return Failure(self.start, end, "cut", f"the heading of an {what} has no bytes below it")
        count = len(hexes.joined(rows))
        if count < size:
            return Failure(self.start, end, "cut", f"an {what} has {size} bytes, and only {count} can be read")
        reason = f"the {count} bytes below the heading do not read as one failed {what} of {size}"
        return Failure(self.start, end, "ambiguous", reason)


def untangle(sections: Sequence[Section]) -> tuple[int, list[Reading | Failure]] | None:
    """Read dumps that several processes printed at once, if that is why the first section cannot be read.

    Such a run ends with as many rows as its headings call for. Returns how many sections it took, and their entries.
    """
    first = sections[0]
    by_speaker: dict[bytes, list[Piece]] = defaultdict(list)
    owed = 0
    for count, section in enumerate(sections, 1):
        if section.phrase is not first.phrase or section.phrase.heads != "cqe":
            break
        owed += first.family.cqe_size
        for row in hexes.offset_rows(section.text) or hexes.whole_rows(hexes.word_runs(section.text)):
            by_speaker[hexes.speaker_at(section.text, row.start)].append(row)
            owed -= len(row.data)
        if owed == 0 and count > 1:
            end = section.end + len(section.text)
            return count, [entry for rows in by_speaker.values() for entry in _one_speaker(first, rows, end)]
    return None


def _one_speaker(first: Section, rows: list[Piece], end: int) -> Iterator[Reading | Failure]:
    family = first.family
    while rows:
        dump = hexes.leading(rows, family.cqe_size)
        data = hexes.sound_bytes(dump)
        if len(data) != family.cqe_size or not family.has_error_marks(data):
            yield Failure(
                first.start, end, "ambiguous", "several dumps are mixed, and no prefix tells their rows apart"
            )
            return
        yield Reading(first.start, end, first.phrase.printer, family.decode_cqe(data))
        rows = rows[len(dump) :]
