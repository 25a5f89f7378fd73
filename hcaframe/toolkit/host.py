"""What the operating system gives a driver."""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from hcaframe.abi.enums import Access
from hcaframe.buffers.memory import Block, HostMemory, WatchedWindow
from hcaframe.buffers.ring import Ring
from hcaframe.engine.context import Context
from hcaframe.engine.port import Port

# From this size a ring is mapped, so that only the pages in use cost time and memory.
_LAZY = 1 << 20


class Host:
    """Memory, port tables and the doorbell page: a driver's only ways to the adapter.

    What a driver allocates while it makes a queue or an address handle is freed with that object.
    """

    def __init__(self, context: Context, memory: HostMemory) -> None:
        self._context = context
        self._scope = self._lifetime = ExitStack()
        self.memory = memory
        self.profile = context.profile
        self.options: Any = context.options
        self.address_handles: set[object] = set()
        #: `doorbell(offset, data)` writes to the doorbell page. Look it up at each use: it may be tapped.
        self.doorbell: Callable[[int, bytes], None] = context.doorbell

    def allocate(self, size: int) -> Block:
        """Zeroed, page-aligned memory."""
        block = self.memory.map(bytearray(size) if size < _LAZY else mmap.mmap(-1, size, access=mmap.ACCESS_COPY))
        self._scope.callback(self.memory.unmap, block)
        return block

    def register(self, block: Block, pd_num: int) -> int:
        """Let the QPs of a protection domain read `block`, and return its lkey."""
        pd = self._context.pds[pd_num]
        region = self._context.reg_mr(pd, block.addr, len(block.view), Access(0))
        self._scope.callback(region.destroy)
        return region.lkey

    def on_release(self, action: Callable[[], object]) -> None:
        """Run `action` when the object that is being made is destroyed, or turns out not to be made."""
        self._scope.callback(action)

    def watch(self, ring: Ring) -> None:
        """From now on, let the adapter look at the ring after each store through `ring.window`."""
        ring.window = WatchedWindow(ring.view, partial(self._context.stored, ring.layout.addr))
        self._scope.callback(self._context.unwatch, ring.layout.addr)

    def port(self, number: int) -> Port:
        """A port, for its `gids`, `pkeys`, `lid` and `link_layer`."""
        return self._context.hca.port(number)

    @contextmanager
    def scope(self) -> Iterator[ExitStack]:
        """For the core: collects what is allocated inside, and frees it at once on an error."""
        with ExitStack() as self._scope:
            kept = ExitStack()
            try:
                yield kept
                kept.push(self._scope.pop_all())
            finally:
                self._scope = self._lifetime
