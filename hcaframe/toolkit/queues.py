"""The driver's side of each queue. A plugin subclasses these and supplies the bytes."""

from __future__ import annotations

import errno
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from hcaframe.abi.attributes import QPAttr, QPCap
from hcaframe.abi.enums import Opcode
from hcaframe.abi.opcodes import DATAGRAM_QP_TYPES
from hcaframe.abi.work import WC, RecvWR, SendWR
from hcaframe.buffers.ring import Ring, RingLayout
from hcaframe.engine.layouts import CQLayout, QPLayout, QPSpec, RQLayout
from hcaframe.errors import VerbsError


class WorkQueue:
    """A ring of requests. `head` and `tail` count requests and never wrap: mask them where they are used.

    The queue is full at `capacity` outstanding requests. The core advances `head`; polling advances `tail`.
    """

    def __init__(self, ring: Ring, capacity: int, max_sge: int) -> None:
        self.ring = ring
        self.capacity = capacity
        self.max_sge = max_sge
        self.head = 0
        self.tail = 0
        #: For the driver to keep each request's `wr_id` in, by whatever index it finds it again.
        self.wr_ids = [0] * ring.slots

    def reset(self) -> None:
        """The queue's owner has returned to RESET. Extend this to clear records and other counters."""
        self.head = self.tail = 0


class SendQueue(WorkQueue, ABC):
    @abstractmethod
    def write(self, wr: SendWR, flags: int, inline: bytes | None) -> None:
        """Write request number `head` to the ring.

        The core has checked room, opcode, entry count and the width of every field. `flags` is `wr.flags` as a plain
        integer. With INLINE, `inline` is the data, which fits; else None. To refuse, raise `PostError` before storing.
        """

    @abstractmethod
    def announce(self, count: int) -> None:
        """Tell the adapter of the `count` requests that one call wrote. `head` already counts them."""


class ReceiveQueue(WorkQueue, ABC):
    """A QP's receive ring, an SRQ or a WQ. For the last two, `extra` goes to the adapter with the layout."""

    extra: Mapping[str, int] = {}

    @abstractmethod
    def write(self, wr: RecvWR) -> None:
        """Write request number `head` to the ring. The core has checked room, entry count and widths."""

    @abstractmethod
    def announce(self, count: int) -> None:
        """Tell the adapter of the `count` requests that one call wrote. `head` already counts them."""

    @property
    def layout(self) -> RQLayout:
        return RQLayout(max_wr=self.capacity, max_sge=self.max_sge, ring=self.ring.layout, extra=self.extra)


class CompletionQueue(ABC):
    def __init__(self, ring: Ring, cqe: int, extra: Mapping[str, int] | None = None) -> None:
        self.ring = ring
        self.layout = CQLayout(cqe=cqe, ring=ring.layout, extra=extra or {})
        #: Completions that have left the ring, and come first in the next poll.
        self.kept: list[WC] = []

    @abstractmethod
    def poll(self, limit: int) -> list[WC]:
        """Take up to `limit` completions, advance their queues' `tail`, and hand the entries back to the adapter.

        At an entry that names no request, step over it and raise what `stray` gives.
        """

    @abstractmethod
    def arm(self, solicited_only: bool) -> None:
        """Ask the adapter for one event."""

    def stray(self, entry: object, before: list[WC]) -> VerbsError:
        """The error for an `entry` that names no request. The completions `before` it come with the next poll."""
        self.kept += before
        return VerbsError(errno.EIO, f"a CQE names no request of this device: {entry}")

    def event_taken(self) -> None:  # noqa: B027
        """The program has taken one of this CQ's events from its channel."""


class QueuePair:
    """What `alloc_qp` returns. `rq` is None with an SRQ. `cap` is what the driver grants."""

    def __init__(
        self,
        spec: QPSpec,
        cap: QPCap,
        sq: SendQueue,
        rq: ReceiveQueue | None,
        *,
        signal_all: bool = False,
        extra: Mapping[str, int] | None = None,
    ) -> None:
        self.spec = spec
        self.qp_num = spec.qp_num
        self.cap = cap
        self.sq = sq
        self.rq = rq
        self.is_datagram = spec.qp_type in DATAGRAM_QP_TYPES
        rq_layout = rq.ring.layout if rq else RingLayout()
        self.layout = QPLayout(cap=cap, sq=sq.ring.layout, rq=rq_layout, signal_all=signal_all, extra=extra or {})
        #: The core sets these two once `alloc_qp` has returned.
        self.srq: ReceiveQueue | None = None
        self.opcodes: frozenset[Opcode] = frozenset()
        #: What the driver wants to say about this QP. Programs read it as `qp.info`.
        self.info: dict[str, Any] = {}

    def modified(self, before: QPAttr, attr: QPAttr) -> None:
        """Runs after each successful modify. On a return to RESET, the queues have been reset already."""

    def __repr__(self) -> str:
        return f"<{self.spec.qp_type.name} QP {self.qp_num:#x}>"
