"""Reads bytes that stand alone, as a debugger or a hex dump tool prints them."""

import re

from hcaframe.errors import HcaError
from hcaframe.inspect.decode.log import plain

#: The most text that is taken as one entry.
LIMIT = 1 << 16

_DECORATION = re.compile(rb"^[\s>]*(?:```\w*)?|\|.*", re.MULTILINE)
_OFFSET = re.compile(rb"^(?:(?:0x)?([0-9a-f]+)(?: <\S+>)?:|\[ *([0-9a-f]+)\])\s")
_SEPARATORS = re.compile(rb"(?:[\s,:;{}\[\]\"'`]|\\x)+")
_TOKEN = re.compile(rb"0x([0-9a-f])|(?:0x)?((?:[0-9a-f]{2})+)")


class NotHexError(HcaError, ValueError):
    """Text that is not plain hex."""


def parse_hex(text: bytes) -> bytes:
    """The bytes in `text`, in the order written. Offsets that open the lines are checked, and dropped."""
    if len(text) > LIMIT:
        raise NotHexError(f"bare hex may take up to {LIMIT} bytes of text, and this has more")
    data, base = b"", None
    for number, line in enumerate(plain(text).splitlines(), 1):
        line = _DECORATION.sub(b"", line)
        if label := _OFFSET.match(line):
            offset = int(label[1] or label[2], 16)
            base = offset - len(data) if base is None else base
            if offset - base != len(data):
                raise NotHexError(
                    f"line {number}: its offset says that {offset - base} bytes came before, not {len(data)}"
                )
            line = line[label.end() :]
            if b"  " in line.strip() and len(line.split()[0]) == 4:
                line = line.strip().partition(b"  ")[0]  # xxd's column of characters
        for token in filter(None, _SEPARATORS.split(line)):
            if not (digits := _TOKEN.fullmatch(token)):
                raise NotHexError(f"line {number}: {token[:40].decode()!r} is not a whole number of bytes in hex")
            data += bytes.fromhex((digits[2] or b"0" + digits[1]).decode())
    if not data:
        raise NotHexError("the input holds no hex")
    return data
