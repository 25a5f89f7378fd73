"""Completion queues and their event channels."""

from __future__ import annotations

import errno
from collections import deque
from typing import TYPE_CHECKING, Self

from hcaframe.abi.work import WC
from hcaframe.engine.cq import CQContext
from hcaframe.engine.layouts import CQLayout, CQSpec
from hcaframe.errors import VerbsError, invalid, require_range
from hcaframe.toolkit.queues import CompletionQueue
from hcaframe.verbs.handle import Handle

if TYPE_CHECKING:
    from hcaframe.verbs.device import Device

#: In virtual seconds. It outlasts eight transport timeouts of 4 s.
DEFAULT_TIMEOUT = 60.0
_EVERYTHING = 1 << 31
_WHY_NONE_COMES = "a send completes only if it is SIGNALED, and on RC it waits for the peer to post a receive"


class CompChannel:
    """Where armed CQs announce a completion."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.events: deque[CQ] = deque()
        self.cqs: set[CQ] = set()
        self._is_closed = False

    @property
    def closed(self) -> bool:
        return self._is_closed or self.device.closed

    def get_event(self, timeout: float = DEFAULT_TIMEOUT) -> CQ | None:
        """The CQ of the next event, waiting in virtual time; None if none comes. Events need no acknowledgement."""
        fabric = self.device.fabric
        with fabric.lock:
            if self.closed:
                raise invalid("the channel has been closed")
            if not fabric.run_until(lambda: self.events, timeout):
                return None
            cq = self.events.popleft()
            cq.queue.event_taken()
            return cq

    def close(self) -> None:
        if self.cqs:
            raise VerbsError(errno.EBUSY, f"the channel is still used by {len(self.cqs)} CQs; destroy those first")
        self._is_closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class CQ(Handle[CQContext]):
    """`queue` is the driver's side."""

    queue: CompletionQueue

    def __init__(self, device: Device, cqe: int, channel: CompChannel | None, number: int | None) -> None:
        def lay_out(spec: CQSpec) -> CQLayout:
            queue: CompletionQueue = device.hooks["alloc_cq"](spec)
            self.queue = queue
            return queue.layout

        if channel is not None and (channel.closed or channel.device is not device):
            raise invalid("the channel must be an open one of this device")
        with device.host.scope() as self._memory:
            super().__init__(device, device.context.create_cq(cqe, lay_out, number))
        self.channel = channel
        self._poll_cq = device.hooks["poll_cq"]
        self.context.on_destroy(self._release)
        if channel is not None:
            channel.cqs.add(self)
            self.context.on_event = lambda: channel.events.append(self)

    @property
    def cqe(self) -> int:
        """The granted number of entries."""
        return self.context.layout.cqe

    def poll(self, num_entries: int = 16) -> list[WC]:
        """Up to `num_entries` completions. If there are none, the fabric takes a step or fires its next timer."""
        context = self.context
        with self._lock:
            if context.is_destroyed or type(num_entries) is not int or num_entries < 0:
                self.device.context.require_usable(context, even_if_fatal=True)
                require_range("num_entries", num_entries, _EVERYTHING)
            completions: list[WC] = self._poll_cq(self.queue, num_entries)
            if not completions:
                self._found_nothing()
                if self.device.fabric.idle():
                    completions = self._poll_cq(self.queue, num_entries)
            if context.has_failures:
                self._explain(completions)
            return completions

    def wait(self, count: int = 1, timeout: float = DEFAULT_TIMEOUT) -> list[WC]:
        """Exactly `count` completions, waiting in virtual time. After an error, those that came stay queued."""
        fabric = self.device.fabric
        completions: list[WC] = []

        def has_enough() -> bool:
            completions.extend(self._poll_cq(self.queue, count - len(completions)))
            return len(completions) >= count

        with self._lock:
            self.device.context.require_usable(self.context, even_if_fatal=True)
            require_range("count", count, _EVERYTHING)
            try:
                if not fabric.run_until(has_enough, timeout):
                    self._found_nothing()
                    came = f"{len(completions)} of {count} completions came to {self.context}"
                    hint = "the fabric is paused" if fabric.schedule.is_paused else _WHY_NONE_COMES
                    raise VerbsError(errno.ETIMEDOUT, f"{came}; {hint}")
            except VerbsError:
                self.queue.kept[:0] = completions
                raise
            self._explain(completions)
            return completions

    def req_notify(self, solicited_only: bool = False) -> None:
        """Ask for one event on the channel, at the next completion; or the next solicited or failed one."""
        with self._lock:
            self.device.context.require_usable(self.context)
            self.queue.arm(bool(solicited_only))

    def resize(self, cqe: int) -> None:
        with self._lock:
            self.context.check_resize(cqe)
            kept = self.take_out()
            if cqe < len(kept):
                raise invalid(f"{self.context} holds {len(kept)} completions, more than the {cqe} asked for")
            with self.device.host.scope() as memory:
                queue = self.device.hooks["alloc_cq"](CQSpec(number=self.context.number, cqe=cqe))
                self.context.reopen(queue.layout)
            self._memory.close()
            self._memory = memory
            self.queue = queue
            queue.kept = kept

    def take_out(self, *, dropping: int | None = None) -> list[WC]:
        """For the core: empty the ring into `queue.kept`, less the completions of the QP number `dropping`."""
        kept = self.queue.kept
        fresh = self.queue.poll(self.queue.ring.slots)
        while fresh:
            self._explain(fresh)
            kept += fresh
            fresh = self.queue.poll(self.queue.ring.slots)
        kept[:] = [wc for wc in kept if wc.qp_num != dropping]
        return kept

    def _found_nothing(self) -> None:
        if self.context.is_overrun:
            raise VerbsError(
                errno.EOVERFLOW, f"{self.context} has overrun, and lost completions; see device.violations"
            )
        self.context.idle()

    def _explain(self, completions: list[WC]) -> None:
        for wc in completions:
            if wc.status and wc.reason is None:
                wc.reason = self.device.context.reason_for(wc.qp_num, wc.status)

    def _release(self) -> None:
        self._memory.close()
        if self.channel is not None:
            self.channel.cqs.remove(self)
            while self in self.channel.events:
                self.channel.events.remove(self)
