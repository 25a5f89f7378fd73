"""Finds failed completions whose heading is lost, by the codes that every one of them holds."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate

from hcaframe.errors import FieldError
from hcaframe.inspect.decode import hexes
from hcaframe.inspect.decode.headed import Failure, Reading
from hcaframe.inspect.decode.hexes import Piece
from hcaframe.inspect.decode.log import REACH
from hcaframe.inspect.entries import Cqe, Wqe
from hcaframe.inspect.family import Family

_WORD = 4
#: A dump is looked for among this many runs of words, which allows for one to a line and strays between them.
_MOST_RUNS = 40


def read_headless(
    text: bytes, families: Sequence[Family], before: Reading | Failure | None
) -> Iterator[Reading | Failure]:
    """The dumps in `text`, which holds no heading. `before` is what was read last."""
    if b"00000000" not in text and b" 00 00" not in text:
        return
    found = list(_from_offset_rows(text, families, before.entry if isinstance(before, Reading) else None))
    ends = {item.end for item in found}  # words with offsets look like plain words too
    yield from found
    yield from (item for item in _from_words(text, families) if item.end not in ends)


def identify(data: bytes, families: Sequence[Family]) -> list[Family]:
    """The families of which `data` can be a failed completion. Most of one is reserved, unlike a hash or a key."""
    if data.count(0) < len(data) // 4:
        return []
    return [family for family in families if len(data) == family.cqe_size and family.has_error_marks(data)]


def _ends(data: bytes, family: Family, step: int) -> Iterator[int]:
    """Each multiple of `step` at which one of the family's failed completions may end, even one whose start is cut.

    Logs hold megabytes of other hex, so all places are tested at once, as one large number for each mark.
    """
    count = len(data) // step
    padded = bytes(family.cqe_size - step) + data
    hits = -1 if family.error_marks else 0
    for offset, table in family.mark_tables:
        hits &= int.from_bytes(padded[offset::step][:count].translate(table))
    flags, index = hits.to_bytes(count), -1
    while (index := flags.find(1, index + 1)) >= 0:
        end = (index + 1) * step
        entry = data[max(end - family.cqe_size, 0) : end]
        if entry.count(0) >= len(entry) // 4:
            yield end


def _from_words(text: bytes, families: Sequence[Family]) -> Iterator[Reading | Failure]:
    stretches = hexes.WORD_RUN.split(text)
    data = bytes.fromhex(b"".join(stretches[1::2]).decode())
    candidates = sorted({end for family in families for end in _ends(data, family, _WORD)})
    if not candidates:
        return
    sizes = list(accumulate(len(run.translate(None, b" \n")) // 2 for run in stretches[1::2]))
    ends = list(accumulate(map(len, stretches)))[1::2]
    start = 0
    for candidate in candidates:
        index = bisect_left(sizes, candidate)
        if sizes[index] != candidate:
            continue
        earliest = ends[index - _MOST_RUNS] if index >= _MOST_RUNS else 0
        start, end = max(start, earliest, ends[index] - REACH), ends[index]
        if found := _last_dump(text[start:end], families):
            yield found._replace(start=start + found.start, end=end)
        start = end


def _last_dump(text: bytes, families: Sequence[Family]) -> Reading | Failure | None:
    """Read the dump with which `text` ends."""
    failure = None
    for spelling in hexes.respellings(text):
        for rows in hexes.row_readings(spelling):
            if rows and rows[-1].end == len(spelling):
                found = _judge(spelling, rows, families)
                if isinstance(found, Reading):
                    return found
                failure = failure or found
    return failure


def _judge(text: bytes, rows: list[Piece], families: Sequence[Family]) -> Reading | Failure | None:
    data = hexes.joined(rows)
    fitting = [f for f in families if identify(data[-f.cqe_size :].rjust(f.cqe_size, b"\0"), [f])]
    if not fitting:
        return None
    family = fitting[0]
    dump = hexes.leading(rows[::-1], family.cqe_size)[::-1]
    start, end, size = dump[0].start, dump[-1].end, len(hexes.joined(dump))
    if len(fitting) > 1:
        return Failure(start, end, "ambiguous", f"it could be from {' or '.join(f.name for f in fitting)}")
    if size < family.cqe_size:
        return _cut(start, end, family, size)
    if size > family.cqe_size or (len(rows) > len(dump) and not hexes.is_set_apart(text, rows[-len(dump) - 1], dump)):
        if len(data) >= 2 * family.cqe_size:
            return None  # a dump of other memory
        return Failure(start, end, "ambiguous", f"it ends like an {family.name} CQE, and has too many rows for one")
    return Reading(start, end, "", family.decode_cqe(data[-size:]))


def _cut(start: int, end: int, family: Family, count: int) -> Failure:
    reason = f"it ends like an {family.name} CQE, which has {family.cqe_size} bytes, and only {count} can be read"
    return Failure(start, end, "cut", reason)


def _from_offset_rows(text: bytes, families: Sequence[Family], before: Cqe | Wqe | None) -> Iterator[Reading | Failure]:
    if not (rows := hexes.offset_rows(text)):
        return
    data = b"".join([row.data[: hexes.ROW].ljust(hexes.ROW, b"\0") for row in rows])
    last_rows = {rows[end // hexes.ROW - 1].start for family in families for end in _ends(data, family, hexes.ROW)}
    for block in hexes.blocks(rows) if last_rows or before else ():
        if before and (wqe := _blamed_wqe(block, families, before)):
            yield wqe
            continue
        before = None
        for index in [index for index, row in enumerate(block) if row.start in last_rows]:
            for found in filter(None, (_entry_ending_at(block, index, family) for family in families)):
                before = found.entry if isinstance(found, Reading) else None
                yield found


def _entry_ending_at(block: list[Piece], index: int, family: Family) -> Reading | Failure | None:
    """`block` is the dump of one entry, or of a whole CQ."""
    last, size = block[index], family.cqe_size
    base = (last.offset or 0) + hexes.ROW - size
    if base % size or base < 0:
        return None
    near = block[max(index + 1 - size // hexes.ROW, 0) : index + 1]
    rows = [row._replace(offset=(row.offset or 0) - base) for row in near if (row.offset or 0) >= base]
    data = hexes.sound_bytes(rows, size)
    if identify(data, [family]):
        return Reading(rows[0].start, last.end, "", family.decode_cqe(data))
    if len(data) < size and identify(last.data[: hexes.ROW].rjust(size, b"\0"), [family]):
        return _cut(rows[0].start, last.end, family, len(hexes.joined(rows)))
    return None


def _blamed_wqe(block: list[Piece], families: Sequence[Family], cqe: Cqe | Wqe) -> Reading | None:
    """`block` as a WQE, if it names the queue and the index that `cqe` blames."""
    if not isinstance(cqe, Cqe):
        return None
    printers = [
        (f, phrase.qp_type) for f in families if f.name == cqe.family for phrase in f.phrases if phrase.heads == "wqe"
    ]
    for family, qp_type in printers:
        with suppress(FieldError):
            wqe = family.decode_wqe(hexes.sound_bytes(block), qp_type=qp_type)
            if (wqe.header.get("qpn"), wqe.header.get("wqe_index")) == (cqe.qpn, cqe.wqe_counter):
                return Reading(block[0].start, block[-1].end, "", wqe)
    return None
