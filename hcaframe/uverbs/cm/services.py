"""Port spaces: who holds each port number, and who listens on it. Source: Linux, core/cma.c."""

from __future__ import annotations

import errno
import itertools
from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Generic, TypeVar

from attrs import define, evolve

from hcaframe.errors import VerbsError
from hcaframe.uverbs.cm.addresses import Endpoint

Listener = TypeVar("Listener")
_EPHEMERAL = range(32768, 61000)


class PortSpace(IntEnum):
    IPOIB = 0x0002
    TCP = 0x0106
    UDP = 0x0111
    IB = 0x013F


@define(eq=False)
class Binding:
    """One identifier's claim on an address."""

    space: PortSpace
    endpoint: Endpoint
    #: Whether it shares the address with others that say so, until one of them listens.
    reuses: bool
    #: Whether a wildcard stands for its own address family alone.
    one_family: bool

    def covers(self, endpoint: Endpoint) -> bool:
        own = self.endpoint.ip
        if own.is_unspecified:
            return not self.one_family or own.version == endpoint.ip.version
        return own == endpoint.ip

    def refuse_overlap(self, other: Binding) -> None:
        ours, theirs = self.endpoint.ip, other.endpoint.ip
        if (self.reuses and other.reuses) or (self.one_family and other.one_family and ours.version != theirs.version):
            return
        if ours.is_unspecified or theirs.is_unspecified:
            raise VerbsError(errno.EADDRNOTAVAIL, f"{self} overlaps {other}")
        if ours == theirs:
            raise VerbsError(errno.EADDRINUSE, f"{self} is already bound")

    def __str__(self) -> str:
        return f"{self.space.name.lower()} {self.endpoint.ip} {self.endpoint.service}"


class Services(Generic[Listener]):
    """The bindings of one run. They have nothing to do with the host's TCP and UDP ports."""

    def __init__(self, on_change: Callable[[Iterable[Binding]], None]) -> None:
        self._bound: dict[tuple[PortSpace, int], list[Binding]] = {}
        self._listeners: dict[Binding, Listener] = {}
        self._ephemeral = itertools.cycle(_EPHEMERAL)
        self._on_change = on_change

    def bind(self, binding: Binding) -> None:
        """Claim the address, and choose its port number if that is 0."""
        if not binding.endpoint.service:
            binding.endpoint = evolve(binding.endpoint, service=self._free_service(binding.space))
        self._refuse_overlaps(binding)
        self._bound.setdefault(_key(binding), []).append(binding)

    def listen(self, binding: Binding, listener: Listener) -> None:
        self._refuse_overlaps(binding, evolve(binding, reuses=False))
        binding.reuses = False
        self._listeners[binding] = listener
        self._on_change(self._listeners)

    def release(self, binding: Binding) -> None:
        sharers = self._bound[_key(binding)]
        sharers.remove(binding)
        if not sharers:
            del self._bound[_key(binding)]
        if self._listeners.pop(binding, None):
            self._on_change(self._listeners)

    def listener_at(self, space: PortSpace, endpoint: Endpoint) -> Listener | None:
        bindings = self._bound.get((space, endpoint.service), ())
        return next((self._listeners[b] for b in bindings if b in self._listeners and b.covers(endpoint)), None)

    def _refuse_overlaps(self, binding: Binding, claim: Binding | None = None) -> None:
        for other in self._bound.get(_key(binding), ()):
            if other is not binding:
                (claim or binding).refuse_overlap(other)

    def _free_service(self, space: PortSpace) -> int:
        for service in itertools.islice(self._ephemeral, len(_EPHEMERAL)):
            if (space, service) not in self._bound:
                return service
        raise VerbsError(errno.EADDRNOTAVAIL, f"all {len(_EPHEMERAL)} ephemeral ports are taken")


def _key(binding: Binding) -> tuple[PortSpace, int]:
    return binding.space, binding.endpoint.service
