"""What reading a log yields."""

from typing import Literal

from attrs import define

from hcaframe.inspect.entries import Cqe, Wqe


@define
class Finding:
    """A dump, or a line about a completion, that was read."""

    line: int
    #: The program that printed it; empty where the heading is lost.
    printer: str
    entry: Cqe | Wqe


@define
class Problem:
    """A dump that cannot be read without guessing."""

    line: int
    kind: Literal["cut", "ambiguous"]
    reason: str

    def __str__(self) -> str:
        return f"line {self.line}: {self.kind} dump: {self.reason}"
