"""What all of a context's objects share: a limit on their number, and a refusal to go while in use."""

from __future__ import annotations

import errno
from collections.abc import Callable, Container
from typing import TYPE_CHECKING, Any, ClassVar

from hcaframe.abi.enums import EventType
from hcaframe.errors import VerbsError, invalid, require_range
from hcaframe.rules import RuleBroken, Violation

if TYPE_CHECKING:
    from hcaframe.engine.context import Context

_MAX_NUMBER = 0xFFFFFF


class Numbers:
    """Hands out 24-bit numbers in order, so that a stale one stays invalid for as long as it can."""

    def __init__(self, first: int) -> None:
        self._first = self._next = first
        self.live: set[int] = set()

    def pick(self, forced: int | None = None, avoid: Container[int] = ()) -> int:
        """A free number. It counts as taken once it is added to `live`."""
        if forced is not None:
            require_range("the number", forced, _MAX_NUMBER)
            return forced
        while True:
            number = self._next
            self._next = number + 1 if number < _MAX_NUMBER - 1 else self._first
            if number not in self.live and number not in avoid:
                return number

    def was_released(self, number: int) -> bool:
        return self._first <= number < self._next and number not in self.live


class Resource:
    """A subclass sets itself up, and calls `_enrol` once nothing more can fail."""

    kind: ClassVar[str]
    #: The field of the profile that limits how many a device has.
    limit: ClassVar[str]
    number = 0

    def __init__(self, context: Context, *needs: Resource | None) -> None:
        self.context = context
        self.users = 0
        self.is_destroyed = False
        #: Free for whoever made the object: it comes back with events.
        self.owner: Any = None
        self._needs = [need for need in dict.fromkeys(needs) if need is not None]
        self._cleanups: list[Callable[[], object]] = []
        context.require_usable(*self._needs)
        if context.hca.counts[self.limit] >= (most := getattr(context.profile, self.limit)):
            raise VerbsError(errno.ENOMEM, f"the device has reached its {self.limit} of {most}")

    def _enrol(self, table: dict[int, Any] | None = None, numbers: Numbers | None = None) -> None:
        if table is not None:
            if self.number in table:
                raise invalid(f"{self} already exists")
            table[self.number] = self
            self._cleanups.append(lambda: table.pop(self.number))
        if numbers is not None:
            numbers.live.add(self.number)
            self._cleanups.append(lambda: numbers.live.discard(self.number))
        for need in self._needs:
            need.users += 1
        self.context.hca.counts[self.limit] += 1
        self.context.resources[self] = None

    def destroy(self) -> None:
        """Refuses with EBUSY while another object needs this one. A second call does nothing."""
        if self.is_destroyed:
            return
        if self.users:
            raise VerbsError(errno.EBUSY, f"{self} is still used by {self.users} other objects; destroy those first")
        self.is_destroyed = True
        self._release()
        while self._cleanups:
            self._cleanups.pop()()
        for need in self._needs:
            need.users -= 1
        self.context.hca.counts[self.limit] -= 1
        del self.context.resources[self]

    def on_destroy(self, action: Callable[[], object]) -> None:
        """Run `action` once the object has stopped working, however that comes about. The last one added runs first."""
        self._cleanups.append(action)

    def _release(self) -> None:
        """Undo what is particular to the subclass."""

    def report(self, broken: RuleBroken, result: str = "the adapter carries on, and shows no sign") -> None:
        """Record a violation that no completion or event reveals."""
        self.record(broken, "", result, silent=True)

    def record(self, broken: RuleBroken, place: str, result: str, *, silent: bool = False) -> Violation:
        hca = self.context.hca
        violation = broken.violation(", ".join(filter(None, (hca.name, str(self), place))), result)
        hca.violations.record(violation, silent=silent)
        return violation

    def raise_event(self, event: EventType) -> None:
        self.context.on_event(event, self)

    def __str__(self) -> str:
        return f"{self.kind} {self.number:#08x}"
