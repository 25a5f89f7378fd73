"""When the adapters do their work: at once, step by step, or in a seeded order."""

from __future__ import annotations

from collections import deque
from random import Random
from typing import Protocol

# How many steps a seeded schedule takes when the program makes a call. Often none, so that work piles up.
_STEPS_PER_CALL = (0, 0, 0, 1, 1, 2, 3, 8)


class Worker(Protocol):
    def has_work(self) -> bool: ...

    def step(self, shuffle: Random | None) -> None:
        """Finish one request; or, with `shuffle`, take any one step that the ordering rules allow."""


class Schedule:
    def __init__(self, seed: int | None) -> None:
        self.shuffle = None if seed is None else Random(seed)
        self.is_paused = False
        #: Work may run without passing through here.
        self.is_immediate = seed is None
        self.waiting: deque[Worker] = deque()
        self._enlisted: set[Worker] = set()
        self._is_stepping = False

    def set_paused(self, paused: bool) -> None:
        self.is_paused = paused
        self.is_immediate = self.shuffle is None and not paused
        self.tick()

    def enlist(self, worker: Worker) -> None:
        if worker not in self._enlisted and worker.has_work():
            self._enlisted.add(worker)
            self.waiting.append(worker)

    def tick(self) -> None:
        """Do as much as the adapters happen to do between two calls of the program."""
        if self.shuffle is None:
            self.settle()
        elif not self.is_paused:
            for _ in range(self.shuffle.choice(_STEPS_PER_CALL)):
                self.step()

    def settle(self) -> None:
        while not self.is_paused and self.step():
            pass

    def step(self) -> bool:
        """Take one step. False if there is nothing to do."""
        while self.waiting and not self._is_stepping:
            if self.shuffle:
                self.waiting.rotate(self.shuffle.randrange(len(self.waiting)))
            worker = self.waiting.popleft()
            self._enlisted.remove(worker)
            if worker.has_work():
                self._is_stepping = True
                try:
                    worker.step(self.shuffle)
                finally:
                    self._is_stepping = False
                self.enlist(worker)
                return True
        return False
