"""Reads a ring as people save it: binary, plain hex, a C array, or the output of xxd, hexdump -C, od or gdb."""

from __future__ import annotations

import codecs
import re
from typing import Literal, NamedTuple

from hcaframe.inspect.check.saved import RingError

MAX_FILE_SIZE = 32 << 20
MAX_RING_SIZE = 8 << 20
WordOrder = Literal["big", "little"] | None

_COMMENT = re.compile(r"^\s*(?:#|//|```|\$ |\(gdb\)).*|\s(?:#|//) .*")
_C_SYNTAX = re.compile(r"^[\w ]{1,200}\[\w*\] *= *\{|^[\w ]{1,200}_len = \d+;|\};?\s*$")
#: What stands before the offset is a log's prefix.
_OFFSET = re.compile(r"(?:.{0,200}?[^\w:.])??(?:0x)?([0-9a-f]{4,16})(?: <[^>]{0,200}>)?:\s")
#: hexdump and od put no colon after it.
_BARE_OFFSET = re.compile(r"\s*([0-9a-f]{6,8})(?= +[0-9a-f]{2,4}(?: |$))")
_TEXT_COLUMN = re.compile(r"  [|>].*|(?<=[0-9a-f]{4})  .*|(?<=(?: [0-9a-f]{2}){16})  .*")
_DIGITS = re.compile("[0-9a-f]+")
_GROUP = re.compile(r"(0x|\\x)?([0-9a-f]+)")
_SEPARATORS = re.compile(r"[\s,\"']+|(?=\\x)")
_OD_OFFSET_DIGITS = 7


class _Row(NamedTuple):
    offset: int | None
    data: bytes


def parse_ring(saved: bytes, word_order: WordOrder = None) -> bytes:
    """The ring's bytes. `word_order` is that of groups of several bytes, where the dump does not show it."""
    try:
        text = saved.decode("utf-16" if saved.startswith(codecs.BOM_UTF16_LE) else "utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    ring = saved if "\0" in text else _parse_hex(text.lower(), word_order)
    _require_small(len(ring))
    return ring


def _parse_hex(text: str, word_order: WordOrder) -> bytes:
    ring, last = bytearray(), b""
    origin: int | None = None
    bare_digits, is_folded = 0, False
    for number, line in enumerate(text.splitlines(), 1):
        line = _C_SYNTAX.sub("", _COMMENT.sub("", line)).strip()
        if line in ("", "*"):
            is_folded |= line == "*"
            continue
        try:
            # hexdump and od end with the length alone.
            is_length = len(line) == bare_digits and _DIGITS.fullmatch(line)
            row = _Row(_bare_offset(line), b"") if is_length else _read_row(line, word_order)
            if bare := _BARE_OFFSET.match(line):
                bare_digits = len(bare[1])
            if row.offset is not None:
                origin = row.offset - len(ring) if origin is None else origin
                ring += _repeats(last if is_folded else b"", len(ring), row.offset - origin)
            elif is_folded:
                raise RingError("it follows a '*', and has no offset to say how many rows that stands for")
        except RingError as error:
            raise RingError(f"line {number}: {error}") from None
        ring += row.data
        last, is_folded = row.data, False
    if is_folded:
        raise RingError("it ends with a '*', and does not say how many rows that stands for")
    return bytes(ring)


def _read_row(line: str, word_order: WordOrder) -> _Row:
    offset = None
    if match := _OFFSET.match(line):
        offset, line = int(match[1], 16), _TEXT_COLUMN.sub("", " " + line[match.end() :].lstrip())
    elif match := _BARE_OFFSET.match(line):
        offset, line = _bare_offset(match[1]), _TEXT_COLUMN.sub("", line[match.end() :])
        if any(len(group) > 2 for group in line.split()):
            raise RingError("plain hexdump and od -x swap bytes; save the ring with hexdump -C or xxd")
    return _Row(offset, b"".join(_read_group(group, word_order) for group in _SEPARATORS.split(line) if group))


def _bare_offset(digits: str) -> int:
    is_octal = len(digits) == _OD_OFFSET_DIGITS and set(digits) <= set("01234567")
    return int(digits, 8 if is_octal else 16)


def _read_group(group: str, word_order: WordOrder) -> bytes:
    if not (match := _GROUP.fullmatch(group)):
        raise RingError(f"{group[:40]!r} is not hex; start a line that is not part of the ring with '#'")
    prefix, digits = match.groups()
    if prefix:
        digits = digits.zfill(2)
    if len(digits) % 2:
        raise RingError(f"{group[:40]!r} has an odd number of digits")
    data = bytes.fromhex(digits)
    if prefix and len(data) > 1 and word_order is None:
        raise RingError(
            f"{group[:40]} is a number, whose byte order is not known; give --words little for gdb on x86 or Arm, "
            "or --words big"
        )
    return data[::-1] if word_order == "little" else data


def _repeats(row: bytes, start: int, stop: int) -> bytes:
    """Copies of `row` to fill the bytes from `start` to `stop`."""
    _require_small(stop)
    count = (stop - start) // len(row) if row else 0
    if count < 0 or start + count * len(row) != stop:
        raise RingError(f"its offset is {stop:#x}, and {start:#x} bytes came before; a row is missing or damaged")
    return row * count


def _require_small(size: int) -> None:
    if size > MAX_RING_SIZE:
        raise RingError(f"the ring is larger than the limit of {MAX_RING_SIZE >> 20} MiB")
