"""The supervisor's event loop: descriptors, timers, and waits as short as a few microseconds."""

import heapq
import itertools
import select
import time
from collections.abc import Callable

Callback = Callable[[], None]


class Loop:
    """Runs callbacks on one thread. asyncio would round each wait up to a millisecond."""

    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._watched: dict[int, Callable[[int], None]] = {}
        self._direct: dict[int, Callback] = {self._epoll.fileno(): self._dispatch}
        self._timers: list[tuple[float, int, Callback]] = []
        self._order = itertools.count()

    def watch(self, fd: int, callback: Callable[[int], None], events: int = select.EPOLLIN) -> None:
        """Call ``callback(events)`` while ``fd`` is ready or broken. Watching it again changes the events."""
        (self._epoll.modify if fd in self._watched else self._epoll.register)(fd, events)
        self._watched[fd] = callback

    def watch_directly(self, fd: int, callback: Callback) -> None:
        """Like :meth:`watch`, but past epoll, which hides the kernel's hint to wake us on the caller's core."""
        self._direct[fd] = callback

    def forget(self, fd: int) -> None:
        self._epoll.unregister(fd)
        del self._watched[fd]

    def call_later(self, seconds: float, callback: Callback) -> None:
        heapq.heappush(self._timers, (time.monotonic() + seconds, next(self._order), callback))

    def turn(self, timeout: float | None) -> None:
        """Wait at most ``timeout`` seconds, or without limit for ``None``, and run what is ready."""
        timers = self._timers
        if timers:
            due = max(timers[0][0] - time.monotonic(), 0.0)
            if timeout is None or due < timeout:
                timeout = due
        for fd in select.select(self._direct, (), (), timeout)[0]:
            self._direct[fd]()
        while timers and timers[0][0] <= time.monotonic():
            heapq.heappop(timers)[2]()

    def _dispatch(self) -> None:
        # One at a time: a callback may close a descriptor and open another with the same number.
        for fd, events in self._epoll.poll(0, 1):
            self._watched[fd](events)
