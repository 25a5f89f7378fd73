"""What every verbs object shares."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from hcaframe.engine.resource import Resource
from hcaframe.errors import invalid

if TYPE_CHECKING:
    from hcaframe.verbs.device import Device

R = TypeVar("R", bound=Resource)
T = TypeVar("T")


class Handle(Generic[R]):
    """`context` is the engine's side of the object."""

    def __init__(self, device: Device, context: R) -> None:
        self.device = device
        self.context = context
        self._lock = device.fabric.lock
        context.owner = self

    @property
    def closed(self) -> bool:
        return self.context.is_destroyed

    def close(self) -> None:
        """Destroy it. Refuses with EBUSY while another object uses it. Closing the device closes everything."""
        with self._lock:
            self.context.destroy()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        # An EBUSY here would hide the error that left the users behind.
        if kind is None or not self.context.users:
            self.close()

    def __repr__(self) -> str:
        return f"<{self.context} on {self.device.name}{', closed' * self.closed}>"


def expect(name: str, value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise invalid(f"{name} is a {type(value).__name__}, not a {kind.__name__}")
    return value


def as_list(one_or_several: Any) -> Sequence[Any]:
    """What has the wrong type is left in the list, to be refused by its index."""
    return list(one_or_several) if isinstance(one_or_several, Iterable) else [one_or_several]
