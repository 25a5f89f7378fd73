"""Finds the rows of a hex dump by their shape, in text that `log.plain` has cleaned.

Printers write either 32-bit words, four to a row, or rows with offsets. No prefix is known here. Where a row
has been broken, the dump itself shows what its prefix is: the words that keep standing before its other pieces.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

ROW = 16

_DIGIT = rb"[0-9a-f]"
_WORD, _BYTE, _OFFSET = _DIGIT * 8, _DIGIT * 2, rb"0000[0-9a-f]{3}0:"
_REST_OF_ROW = (b" " + _WORD) * 3
# Each of the next two tries clean rows first, spelled out, which is several times quicker than its general form.
# Where line breaks were lost, two words touch, or a byte touches the next offset. A colon marks an offset.
WORD_RUN = re.compile(
    rb"([0-9a-f](?<![0-9a-z].)%s(?:%s(?:%s)?(?=\n)|(?: +%s(?:%s)?){0,256}(?![0-9a-f:])))"
    % (_DIGIT * 7, _REST_OF_ROW, (b"\n" + _WORD + _REST_OF_ROW) * 3, _WORD, _WORD)
)
_BYTE_ROW = re.compile(
    rb"(%s)(?=\s)(%s(?=\n)|(?: +%s(?:(?![0-9a-f:.])|(?=%s))){0,32})" % (_OFFSET, (b" " + _BYTE) * ROW, _BYTE, _OFFSET)
)
_BYTE_RUN = re.compile(rb"(?<![^\s>|:\]])(?<!\d:)[0-9a-f]{2}(?: +[0-9a-f]{2})*(?![0-9a-z:.,\]/-])")
_NUMBERED_WORD = re.compile(
    rb"(?<![0-9a-z.,])(?<!\d:)([0-9a-f]?[048c])\](?=(?:\s+| *\n[^\n]{0,160}?\b)(%s)(?![0-9a-f]| +%s))" % (_WORD, _WORD)
)
_LINE_BREAK = re.compile(rb" *\n\s*+([^\n]*)")
_REPEATED = re.compile(rb"repeated (\d) times: \[ *\Z")  # rsyslog folds equal rows
_NAME = re.compile(rb"[a-z]*[g-z][a-z]*")
_CLOCK = re.compile(rb"\d+(?:[:.]\d+){2,}|\d+\.\d+|\s")
_FIRST_COLUMN = re.compile(rb"(?m)^([^\n]{0,160}?)\b%s\b" % _WORD)
_DATE = re.compile(rb"(?<=[a-z]{3}) +\d\d +(?=\d\d:\d\d)")  # a day of the month looks like a byte
_LONGEST_PREFIX = 200


class Piece(NamedTuple):
    """Hex that stands together in the text. `offset` is what the printer put before it, if anything."""

    start: int
    end: int
    data: bytes
    offset: int | None = None


_data_of = attrgetter("data")


def joined(pieces: Iterable[Piece]) -> bytes:
    return b"".join(map(_data_of, pieces))


def prefix_at(text: bytes, position: int) -> bytes:
    """What stands before `position` on its line."""
    return text[max(position - _LONGEST_PREFIX, 0) : position].rpartition(b"\n")[2]


def speaker_at(text: bytes, position: int) -> bytes:
    """The prefix without its clock, which leaves the rank or host that printed the line."""
    return _CLOCK.sub(b"", prefix_at(text, position))


def _names(text: bytes) -> set[bytes]:
    return set(_NAME.findall(text))


def _recurring_names(texts: Iterable[bytes]) -> set[bytes]:
    counts = Counter(name for text in texts for name in _names(text))
    return {name for name, count in counts.items() if count > 1}


def word_runs(text: bytes) -> list[Piece]:
    """Every run of words, the dump's or not."""
    runs = [Piece(run.start(), run.end(), bytes.fromhex(run[0].decode())) for run in WORD_RUN.finditer(text)]
    if b" times: [" not in text:
        return runs
    repeats = (_REPEATED.search(prefix_at(text, run.start)) for run in runs)
    return [run._replace(data=run.data * int(n[1])) if n else run for run, n in zip(runs, repeats, strict=True)]


def whole_rows(runs: list[Piece]) -> list[Piece]:
    """The rows among `runs` up to the first that is broken. Lone words are passed over."""
    rows = []
    for run in runs:
        if (size := len(run.data)) % ROW == 0:
            rows.append(run)
        elif size > 4:
            break
    return rows


def mended_rows(text: bytes, runs: list[Piece]) -> list[Piece]:
    """`runs` without the lone words that belong to other messages, such as an address."""
    starts = [0, *(run.end for run in runs)]
    gaps = [text[start : run.start] for start, run in zip(starts, runs, strict=False)] + [text[starts[-1] :]]
    certain = [len(run.data) > 4 or not any(run.data) for run in runs]
    samples = [gap[-_LONGEST_PREFIX:] for gap, sure in zip(gaps, certain, strict=False) if sure]
    prefix = _recurring_names([*samples, gaps[-1][:_LONGEST_PREFIX]])
    kept, size = [], 0
    for index, run in enumerate(runs):
        opens_line = _names(gaps[index].rpartition(b"\n")[2]) <= prefix
        if certain[index] or size % ROW:
            belongs = certain[index] or opens_line
        else:  # it would start a row, whose rest must then follow on the next line
            rest = len(runs[index + 1].data) if index + 1 < len(runs) else 0
            line_break = _LINE_BREAK.fullmatch(gaps[index + 1])
            belongs = line_break is not None and _names(line_break[1]) <= prefix and (opens_line or rest % ROW > 0)
        if belongs:
            kept.append(run)
            size += len(run.data)
    return kept


def row_readings(text: bytes) -> Iterator[list[Piece]]:
    """The rows as they stand, and then as they would be if they had been wrapped."""
    runs = word_runs(text)
    yield whole_rows(runs)
    yield mended_rows(text, runs)


def is_set_apart(text: bytes, before: Piece, pieces: list[Piece]) -> bool:
    """Whether other messages stand between `before` and the dump that `pieces` make."""
    gap = text[before.end : pieces[0].start]
    return gap.count(b"\n") > 1 or not _names(gap) <= _recurring_names(prefix_at(text, p.start) for p in pieces)


def respellings(text: bytes) -> Iterator[bytes]:
    """`text`, then `text` without what may be a date or a container's id in its prefix. Positions do not move."""
    yield text
    if (first := WORD_RUN.search(text)) and first[0][:8].strip(b"0"):
        yield text.replace(first[0][:8], b"." * 8)
        yield _FIRST_COLUMN.sub(rb"\1........", text)


def offset_rows(text: bytes) -> list[Piece]:
    """The rows that have offsets, put together again if they were wrapped. A damaged one is short or long."""
    rows = _byte_rows(text) if b"0:" in text else []
    return sorted([*rows, *_numbered_rows(text)]) if b"c]" in text else rows


def _numbered_rows(text: bytes) -> Iterator[Piece]:
    """Some printers give each word its offset in brackets. Unlike a rank, it counts up."""
    words: dict[tuple[int, int], dict[int, int]] = {}  # for each word, where each number that may be its own stands
    for label in _NUMBERED_WORD.finditer(text):
        words.setdefault(label.span(2), {})[int(label[1], 16)] = label.start()
    spans = sorted(words)
    for row in zip(spans, spans[1:], spans[2:], spans[3:], strict=False):
        for offset, start in words[row[0]].items():
            if offset % ROW == 0 and all(_has_offset(words[span], offset + 4 * n) for n, span in enumerate(row)):
                yield Piece(start, row[-1][1], bytes.fromhex(b"".join(text[a:b] for a, b in row).decode()), offset)


def _has_offset(labels: dict[int, int], offset: int) -> bool:
    """Not if the next offset stands nearer to the word: this one's own word is then missing."""
    return labels.get(offset, -1) > labels.get(offset + 4, -1)


def _byte_rows(text: bytes) -> list[Piece]:
    rows = [
        Piece(row.start(), row.end(), bytes.fromhex(row[2].decode()), int(row[1][:-1], 16))
        for row in _BYTE_ROW.finditer(text)
    ]
    for index, row in enumerate(rows):
        if len(row.data) < ROW:
            stop = rows[index + 1].start if index + 1 < len(rows) else len(text)
            prefixes = [prefix_at(text, near.start) for near in rows[max(index - 3, 0) : index + 4]]
            rows[index] = row = _continued(text[row.end : min(stop, row.end + ROW * _LONGEST_PREFIX)], row, prefixes)
        if len(row.data) > ROW and len(set(row.data)) == 1:  # whichever byte is the extra one, the row is the same
            rows[index] = row._replace(data=row.data[:ROW])
    return rows


def _continued(rest: bytes, row: Piece, prefixes: list[bytes]) -> Piece:
    """`row` with the bytes that were wrapped onto the lines in `rest`."""
    names, data = _recurring_names(prefixes), row.data
    for line in rest.split(b"\n")[1:]:
        if len(data) >= ROW:
            break
        line = _DATE.sub(b" ", line)
        runs = [run[0] for run in _BYTE_RUN.finditer(line) if _names(line[: run.start()]) <= names]
        data += bytes.fromhex(max(runs, key=len, default=b"").decode())
    return row._replace(data=data)


def blocks(rows: list[Piece]) -> Iterator[list[Piece]]:
    """Split rows with offsets into dumps: a new one starts where the offset fails to rise."""
    block: list[Piece] = []
    for row in rows:
        if block and (row.offset or 0) <= (block[-1].offset or 0):
            yield block
            block = []
        block.append(row)
    if block:
        yield block


def leading(pieces: list[Piece], size: int) -> list[Piece]:
    """As many of the first pieces as it takes to have `size` bytes."""
    for count, piece in enumerate(pieces, 1):
        size -= len(piece.data)
        if size <= 0:
            return pieces[:count]
    return pieces


def sound_bytes(rows: list[Piece], size: int | None = None) -> bytes:
    """The bytes of `rows` up to the first row that is missing or damaged, and at most `size`.

    What seems to be a surplus in the last of `size` bytes' rows is the text that follows the dump.
    """
    data = b""
    for row in rows:
        is_overlong = row.offset is not None and len(row.data) > ROW and len(data) + ROW != size
        if row.offset not in (None, len(data)) or is_overlong:
            break
        data += row.data
    return data[:size]
