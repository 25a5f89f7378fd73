"""Sentences that programs print about a failed completion, and how to find one that has been wrapped and quoted."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal

from hcaframe.abi.enums import QPType
from hcaframe.inspect.entries import Cqe

# A line break may bring any prefix with it, and that may be wrapped in turn.
_GAP = r"(?:[\s>|]++| *+\n(?:[^\n]{0,160}+\n){0,3}?[^\n]{0,160}?(?<![0-9a-z]))"
_PLACEHOLDER = re.compile(r"\{(\w+)([:=])(\w+)\}")
_NUMBERS: dict[str, tuple[str, Callable[[bytes], int]]] = {
    "d": (r"(?>0x[0-9a-f]{1,16}|(?!0x)\d{1,10})", lambda text: int(text, 16 if b"x" in text else 10)),
    "x": (r"[0-9a-f]{1,16}+", partial(int, base=16)),
    "b": (r"[0-9a-f]{2}", partial(int, base=16)),
}
#: `[host:pid`, as UCX and Open MPI open their lines.
_PROCESS = re.compile(rb"\[[a-z][\w.-]*:\d+(?=[ :\]])")
_LONGEST_LEAD = 400


def _is_one_process(text: bytes, start: int, end: int) -> bool:
    lead = text[max(start - _LONGEST_LEAD, 0) : start].rpartition(b"\n")[2]
    speaker, later = _PROCESS.findall(lead), _PROCESS.findall(text, start, end)
    return not speaker or not later or later[-1] == speaker[-1]


class Phrase:
    """One line of a printer's, as a lower-case regular expression that starts with a plain word.

    In `pattern`, a space stands for any break between words, and `...` for a short stretch of other text. `{qpn:x}`,
    `{qpn:d}` and `{code:b}` read a number in hex, in decimal unless it has 0x, or as two hex digits, and
    `{side=requester}` sets a value where the match passes through it. Other groups must not capture. `read` turns the
    values into what the line claims; by default they are the fields of `Cqe`.

    `heads` names what is dumped below the line, and `qp_type` the kind of QP that a dumped WQE comes from. With
    `bytes_optional`, the printer sometimes dumps nothing.
    """

    def __init__(
        self,
        printer: str,
        pattern: str,
        *,
        heads: Literal["cqe", "wqe"] | None = None,
        qp_type: QPType = QPType.RC,
        bytes_optional: bool = False,
        read: Callable[..., Cqe] = Cqe,
    ) -> None:
        self.printer = printer
        self.heads = heads
        self.qp_type = qp_type
        self.bytes_optional = bytes_optional
        self._read = read
        self._values: list[tuple[str, Callable[[bytes], Any]]] = []
        # Other text never runs on into a dump, or into the next line of this kind.
        other_text = rf"(?s:(?!0{{8}}|{pattern.split()[0]}\b).){{0,240}}?"
        pattern = _PLACEHOLDER.sub(self._capture, pattern.replace("...", other_text))
        self._regex = re.compile(pattern.replace(" ", _GAP).encode())

    def _capture(self, placeholder: re.Match[str]) -> str:
        name, sign, text = placeholder.groups()
        if sign == "=":
            constant = int(text) if text.isdigit() else text
            self._values.append((name, lambda _: constant))
            return "()"
        digits, convert = _NUMBERS[text]
        self._values.append((name, convert))
        return f"({digits})"

    def find(self, text: bytes) -> Iterator[re.Match[bytes]]:
        """A line is cut short where what seems to continue it was printed by another process."""
        for match in self._regex.finditer(text):
            start, end = match.span()
            if (line_end := text.find(b"\n", start, end)) < 0 or _is_one_process(text, start, end):
                yield match
            elif first_line := self._regex.match(text, start, line_end):
                yield first_line

    def claim(self, match: re.Match[bytes]) -> Cqe | None:
        """What the line says of the completion; None if it is a bare heading."""
        if not self._values:
            return None
        found = zip(self._values, match.groups(), strict=True)
        return self._read(**{name: convert(text) for (name, convert), text in found if text is not None})
