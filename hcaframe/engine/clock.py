"""Virtual time."""

from __future__ import annotations

import heapq
from collections.abc import Callable
from itertools import count

#: In seconds. Much beyond it, a float can no longer tell the shortest timer from none.
LONGEST_WAIT = 10**9


class Timer:
    """A call that is due later. A `patient` one only repeats itself for as long as nothing else happens."""

    def __init__(self, action: Callable[[], None], patient: bool) -> None:
        self.action: Callable[[], None] | None = action
        self.patient = patient

    def cancel(self) -> None:
        self.action = None


class Clock:
    def __init__(self) -> None:
        self.now = 0.0
        self._timers: list[tuple[float, int, Timer]] = []
        self._order = count()

    def call_later(self, seconds: float, action: Callable[[], None], *, patient: bool = False) -> Timer:
        self._drop_cancelled()
        timer = Timer(action, patient)
        heapq.heappush(self._timers, (self.now + seconds, next(self._order), timer))
        return timer

    @property
    def next_due(self) -> float | None:
        self._drop_cancelled()
        return self._timers[0][0] if self._timers else None

    def fire_next(self) -> bool:
        """Move on to the next timer and run it. False if there is none."""
        if self.next_due is None:
            return False
        due, _, timer = heapq.heappop(self._timers)
        self.now = max(self.now, due)
        assert timer.action is not None
        timer.action()
        return True

    def advance(self, seconds: float, settle: Callable[[], object]) -> None:
        """Run what is due in the next `seconds`, calling `settle` after each timer.

        A patient timer runs once between other events, so an hour of endless RNR retries costs no more than one.
        """
        end = self.now + seconds
        resting: list[tuple[float, int, Timer]] = []
        fresh = next(self._order)
        while (due := self.next_due) is not None and due <= end:
            _, order, timer = self._timers[0]
            if timer.patient and order > fresh:
                resting.append(heapq.heappop(self._timers))
                continue
            self.fire_next()
            settle()
            if not timer.patient:
                fresh = next(self._order)
                self._restore(resting)
        self._restore(resting)
        self.now = end

    def _drop_cancelled(self) -> None:
        while self._timers and self._timers[0][2].action is None:
            heapq.heappop(self._timers)

    def _restore(self, resting: list[tuple[float, int, Timer]]) -> None:
        while resting:
            heapq.heappush(self._timers, resting.pop())
