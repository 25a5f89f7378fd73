"""Memory as an adapter sees it, and this process's memory as one kind of it."""

from __future__ import annotations

import errno
from bisect import bisect_right
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol, TypeAlias

from attrs import frozen

from hcaframe.errors import VerbsError, invalid

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

PAGE = 4096
Bytes: TypeAlias = bytes | bytearray | memoryview


class Window(Protocol):
    """A range of memory that is reached by slices alone, with explicit bounds and no step.

    A memoryview is one. Another may stand for a different process, so read once and parse the result. Stores become
    visible in order, and within a store the last byte comes last. What a read returns may be a live view.
    """

    def __len__(self) -> int: ...
    def __getitem__(self, span: slice, /) -> Bytes: ...
    def __setitem__(self, span: slice, data: Bytes, /) -> None: ...


class Memory(Protocol):
    """An address space."""

    def window(self, addr: int, length: int) -> Window:
        """Open `length` bytes at `addr`, without touching them. Raises `VerbsError` (EFAULT) if that cannot be."""


class WatchedWindow:
    """A window that calls `on_store(start, stop)` after each store, so that the order of stores can be judged."""

    def __init__(self, window: Window, on_store: Callable[[int, int], None]) -> None:
        self._window = window
        self._on_store = on_store

    def __len__(self) -> int:
        return len(self._window)

    def __getitem__(self, span: slice, /) -> Bytes:
        return self._window[span]

    def __setitem__(self, span: slice, data: Bytes, /) -> None:
        self._window[span] = data
        self._on_store(span.start, span.stop)


@frozen(eq=False)
class Block:
    """A buffer, and the address at which an adapter finds it."""

    addr: int
    view: memoryview


class HostMemory:
    """Gives Python buffers page-aligned addresses that are the same on every run and are never reused."""

    def __init__(self, base: int = 0x10000) -> None:
        self._next = base
        self._starts: list[int] = []
        self._blocks: dict[int, Block] = {}
        self._abandoned: list[Block] = []

    def map(self, buffer: ReadableBuffer, addr: int | None = None) -> Block:
        """Give `buffer` an address, or the one asked for, without copying it."""
        try:
            view = memoryview(buffer)
        except (TypeError, ValueError) as error:
            raise invalid(f"the buffer must be an open bytearray, mmap, array or the like ({error})") from None
        if not view.c_contiguous:
            raise invalid("the buffer is not contiguous")
        view = view.cast("B") if view.nbytes else memoryview(bytearray())
        while self._abandoned:
            self.unmap(self._abandoned.pop())
        if addr is None:
            addr = self._next
        place = bisect_right(self._starts, addr)
        self._refuse_overlap(place, addr, len(view))
        # The unmapped page between two blocks keeps an overrun of one from reaching the next.
        self._next = max(self._next, (addr + len(view)) // PAGE * PAGE + 2 * PAGE)
        self._starts.insert(place, addr)
        block = self._blocks[addr] = Block(addr, view)
        return block

    def unmap(self, block: Block) -> None:
        del self._blocks[block.addr]
        del self._starts[bisect_right(self._starts, block.addr) - 1]

    def abandon(self, addr: int) -> None:
        """`unmap` for a finaliser, which may interrupt anything: let the buffer go now, and its address later."""
        if addr in self._blocks:
            empty = self._blocks[addr] = Block(addr, memoryview(b""))
            self._abandoned.append(empty)

    def clear(self) -> None:
        self._abandoned.clear()
        self._starts.clear()
        self._blocks.clear()

    def window(self, addr: int, length: int) -> memoryview:
        place = bisect_right(self._starts, addr)
        if place:
            block = self._blocks[self._starts[place - 1]]
            start = addr - block.addr
            if start + length <= len(block.view):
                return block.view[start : start + length]
        raise VerbsError(errno.EFAULT, f"no buffer holds the {length} bytes at {addr:#x}")

    def _refuse_overlap(self, place: int, addr: int, length: int) -> None:
        for start in self._starts[max(place - 1, 0) : place + 1]:
            if start == addr or (start < addr + length and addr < start + len(self._blocks[start].view)):
                raise invalid(f"the {length} bytes at {addr:#x} overlap the buffer at {start:#x}")
