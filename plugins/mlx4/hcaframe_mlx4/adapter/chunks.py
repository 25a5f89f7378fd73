"""A send ring as the prefetcher sees it: 64-byte chunks, each judged by its first word."""

import struct

from hcaframe.toolkit import Bytes, RuleBroken, Window
from hcaframe_mlx4 import rules
from hcaframe_mlx4.segments import CHUNK, PREFETCH, STAMPS, UNIT, Control

_FIRST_WORDS = struct.Struct(f"4s{CHUNK - 4}x")
_read_opening = Control.reader("owner", "units")


class Chunks:
    """A position counts bytes from the start of the first lap, and never wraps."""

    def __init__(self, ring: Window, stride: int) -> None:
        self.ring = ring
        self.size = len(ring)
        self.stride = stride
        self.reach = min(PREFETCH, self.size)
        #: Set once a WQE has spanned blocks. From then on any block may lie inside a WQE, and needs a stamp.
        self.shrinks = False

    def read(self, position: int, length: int) -> Bytes:
        """`length` bytes, or fewer if the ring ends first."""
        at = position % self.size
        return self.ring[at : min(at + length, self.size)]

    def is_stamped(self, position: int) -> bool:
        return self.read(position, 4) in STAMPS

    def is_valid(self, position: int) -> bool:
        """Whether the owner bit there is that of the position's lap."""
        return self.read(position, 1)[0] >> 7 == position // self.size & 1

    def wqe_end(self, position: int) -> int:
        """Where the block after the WQE at `position` begins."""
        _, units = _read_opening(self.read(position, UNIT))
        return position + max(-(-units * UNIT // self.stride), 1) * self.stride

    def first_flaw(self, start: int, stop: int) -> tuple[int, RuleBroken] | None:
        """The first chunk from `start` to `stop` that would pass for part of a request, with its position."""
        while start < stop:
            lap, at = divmod(start, self.size)
            for (word,) in _FIRST_WORDS.iter_unpack(self.ring[at : min(at + stop - start, self.size)]):
                if start % self.stride:
                    is_safe = word in STAMPS
                else:
                    is_safe = word[0] >> 7 != lap & 1 and (not self.shrinks or word in STAMPS)
                if not is_safe:
                    rule = rules.STAMP_OWNER if word in STAMPS else rules.STAMP_MISSING
                    return start, rule.broken(chunk=self.describe(start))
                start += CHUNK
        return None

    def describe(self, position: int) -> str:
        lap, at = divmod(position, self.size)
        word = bytes(self.read(position, 4)).hex()
        return f"at offset {at:#x} (block {at // self.stride}, for lap {lap}) begins with 0x{word}"
