"""Reads bytes that stand alone, as a debugger or a hex dump tool prints them."""

import re

from hcaframe.errors import HcaError
from hcaframe.inspect.decode.log import plain

#: The most text that is taken as one entry.
LIMIT = 1 << 16

_DECORATION = re.compile(rb"^[\s>]*(?:```\w*)?|\|.*", re.MULTILINE)
_ROW = 16
_OFFSET = re.compile(rb"(?:0x)?([0-9a-f]+)(?: <\S+>)?:\s|\[ *([0-9a-f]+)\]\s|([0-9a-f]{8})  (?=[0-9a-f]{2} )")
_LAST_OFFSET = re.compile(rb"0000[0-9a-f]{4}")
_XXD_TEXT = re.compile(rb"^((?:[0-9a-f]{4} )+) .*")
_SEPARATORS = re.compile(rb"(?:[\s,:;{}\[\]\"'`]|\\x)+")
_TOKEN = re.compile(rb"0x([0-9a-f])|(?:0x)?((?:[0-9a-f]{2})+)")


class NotHexError(HcaError, ValueError):
    """Text that is not plain hex."""


def parse_hex(text: bytes) -> bytes:
    """The bytes in `text`, in the order written. Offsets that open the lines are checked, and dropped."""
    if len(text) > LIMIT:
        raise NotHexError(f"bare hex may take up to {LIMIT} bytes of text, and this has more")
    data, repeats = b"", False
    base: int | None = None
    for number, line in enumerate(plain(text).splitlines(), 1):
        line = _DECORATION.sub(b"", line).strip()
        if line == b"*":  # hexdump's mark for rows like the one before
            repeats = True
            continue
        if label := _OFFSET.match(line) or (_LAST_OFFSET.fullmatch(line) if base is not None else None):
            offset = int(label[label.lastindex or 0], 16)
            base = offset - len(data) if base is None else base
            if repeats:
                data, repeats = data + data[-_ROW:] * (min(offset - base - len(data), LIMIT) // _ROW), False
            if offset - base != len(data):
                raise NotHexError(
                    f"line {number}: its offset says that {offset - base} bytes came before, not {len(data)}"
                )
            line = _XXD_TEXT.sub(rb"\1", line[label.end() :])
        data += b"".join(_token_bytes(token, number) for token in _SEPARATORS.split(line) if token)
    if not data:
        raise NotHexError("the input holds no hex")
    return data


def _token_bytes(token: bytes, line: int) -> bytes:
    if not (digits := _TOKEN.fullmatch(token)):
        raise NotHexError(f"line {line}: {token[:40].decode()!r} is not a whole number of bytes in hex")
    return bytes.fromhex((digits[2] or b"0" + digits[1]).decode())
