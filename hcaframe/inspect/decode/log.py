"""Reads a log of any size, in any line length, as overlapping pages of plain lower-case text."""

import re
from collections.abc import Iterator
from typing import BinaryIO

import attrs

PAGE = 1 << 20
REACH = 1 << 14
"""A dump, with its heading and whatever lines interrupt it, is looked for within this many bytes."""

# Dumps are ASCII. All else (byte order marks, typographic spaces) can only separate, and UTF-16 is ASCII with NULs.
_PLAIN = bytes(byte if 0x20 <= byte < 0x7F or byte in b"\n\r\x1b" else 0x20 for byte in range(256)).lower()
_COLOUR = re.compile(rb"\x1b\[[0-9;]*[a-z]")
# How terminals, JSON, syslog, HTML and mail spell white space. A "\r" is a line break that the file does not count.
_SPELLINGS = {
    b"\r\n": b"\n",
    b"\\r": b"",
    b"\\n": b"\r",
    b"\\t": b" ",
    b"#012": b"\r",
    b"<br>": b"\r",
    b"&nbsp;": b" ",
    b"&gt;": b">",
    b"=c2=a0": b" ",
}


@attrs.define
class Page:
    """A stretch of the log. Whatever starts in `own` is this page's to report; the rest is context."""

    text: bytes
    own: range
    _counted: bytes
    _line: int
    _position: int = 0

    def line_at(self, position: int) -> int:
        """The file's line number there. Asking in rising order takes one pass over the page."""
        if position >= self._position:
            self._line += self._counted.count(b"\n", self._position, position)
        else:
            self._line -= self._counted.count(b"\n", position, self._position)
        self._position = position
        return self._line


def plain(raw: bytes) -> bytes:
    """`raw` in lower case, with nothing but printable ASCII and line breaks left."""
    text = _COLOUR.sub(b"", raw.translate(_PLAIN, delete=b"\0"))
    for spelling, meaning in _SPELLINGS.items():
        if spelling[:1] in text:  # one byte is found far faster than several
            text = text.replace(spelling, meaning)
    return text


def unfolded(text: bytes) -> bytes:
    """Undo a terminal's folding of long lines, which may split a word. Each joined line keeps its place."""
    lines = text.split(b"\n")
    width = max(map(len, lines))
    joined, folds = bytearray(), 0
    for line in lines:
        joined += line if len(line) == width else line + b" " * folds + b"\n"
        folds = folds + 1 if len(line) == width else 0
    return bytes(joined)


def pages(log: BinaryIO, head: bytes) -> Iterator[Page]:
    """Each position of the log is owned by one page, which also holds twice `REACH` on either side of it.

    `head` is what has already been read of the log.
    """
    margin = 2 * REACH
    text, start, line = plain(head + log.readline(REACH)), 0, 1
    while raw := log.read(PAGE):
        if len(text) > PAGE // 2:
            stop = len(text) - margin
            yield Page(text.replace(b"\r", b"\n"), range(start, stop), text, line)
            line += text.count(b"\n", 0, stop - margin)
            text, start = text[stop - margin :], margin
        text += plain(raw + log.readline(REACH))
    yield Page(text.replace(b"\r", b"\n"), range(start, len(text)), text, line)
