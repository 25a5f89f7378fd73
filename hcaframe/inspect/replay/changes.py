"""Memory as cases record it: lists of [offset, hex] changes to what starts as zeros."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any, TypeAlias

from hcaframe.buffers.memory import Bytes

Changes: TypeAlias = list[list[Any]]
_WORD = 4
_PAGE = 512
_BLANK = bytes(_PAGE)
_STRETCH = 64 * _PAGE


class Image:
    """Sparse memory that knows which pages were written since it was last asked. `ignored` bytes stay zero."""

    def __init__(self, ignored: Collection[int] = ()) -> None:
        self._pages: dict[int, bytes] = {}
        self._before: dict[int, bytes] = {}
        self._ignored: defaultdict[int, list[int]] = defaultdict(list)
        for offset in ignored:
            self._ignored[offset // _PAGE].append(offset % _PAGE)

    def read(self, offset: int, length: int) -> bytes:
        first, start = divmod(offset, _PAGE)
        numbers = range(first, (offset + length - 1) // _PAGE + 1)
        return b"".join(self._pages.get(number, _BLANK) for number in numbers)[start : start + length]

    def write(self, offset: int, data: Bytes) -> None:
        done = 0
        while done < len(data):
            number, start = divmod(offset + done, _PAGE)
            piece = data[done : done + _PAGE - start]
            page = bytearray(self._pages.get(number, _BLANK))
            self._before.setdefault(number, bytes(page))
            page[start : start + len(piece)] = piece
            for at in self._ignored.get(number, ()):
                page[at] = 0
            self._pages[number] = bytes(page)
            done += len(piece)

    def apply(self, changes: Changes) -> None:
        for offset, data in changes:
            self.write(offset, bytes.fromhex(data))

    def take_changes(self) -> Changes:
        """What differs since the last call, in whole words. One unchanged word does not split a change."""
        spans: list[list[int]] = []
        for number, before in sorted(self._before.items()):
            for offset in _differences(before, self._pages[number], _WORD, number * _PAGE):
                if spans and offset - spans[-1][1] <= _WORD:
                    spans[-1][1] = offset + _WORD
                else:
                    spans.append([offset, offset + _WORD])
        self._before.clear()
        return [[start, self.read(start, stop - start).hex()] for start, stop in spans]

    def first_difference(self, other: Image) -> int | None:
        """The lowest offset at which two images differ, given that they were equal when last compared."""
        numbers = sorted({*self._before, *other._before})
        self._before.clear()
        other._before.clear()
        pairs = ((self._pages.get(n, _BLANK), other._pages.get(n, _BLANK), n * _PAGE) for n in numbers)
        return next((offset for ours, theirs, base in pairs for offset in _differences(ours, theirs, 1, base)), None)


class Watcher:
    """Finds what changed in a live buffer."""

    def __init__(self, buffer: Bytes, ignored: Collection[int] = ()) -> None:
        self._buffer = buffer
        self._seen = bytearray(len(buffer))
        self._image = Image(ignored)

    def take_changes(self, earlier_state: Bytes | None = None) -> Changes:
        """The changes up to now, or up to an `earlier_state` of the buffer."""
        buffer = self._buffer if earlier_state is None else earlier_state
        for start in range(0, len(buffer), _STRETCH):
            stretch = bytes(buffer[start : start + _STRETCH])
            for offset in list(_differences(stretch, self._seen[start : start + _STRETCH], _PAGE, 0)):
                page = stretch[offset : offset + _PAGE]
                self._seen[start + offset : start + offset + len(page)] = page
                self._image.write(start + offset, page)
        return self._image.take_changes()


def offsets_in(ranges: Iterable[list[int]]) -> set[int]:
    return {offset for start, length in ranges for offset in range(start, start + length)}


def _differences(one: Bytes, other: Bytes, size: int, base: int) -> Iterator[int]:
    """Where the pieces of `size` bytes differ."""
    if one != other:
        yield from (base + at for at in range(0, len(one), size) if one[at : at + size] != other[at : at + size])
