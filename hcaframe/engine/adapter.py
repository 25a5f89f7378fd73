"""The adapter half of a plugin: it reads doorbells and rings, and writes CQEs. It sees nothing but bytes.

Each class is given the engine's object for its queue. Their documented attributes are:

- all: `number`, `layout`, `spec`, `context`, and `report(broken)`, which records a violation that fails nothing;
- a QP: `qp_type`, `attr`, `state`, `port`, `srq`, `send_cq`, `recv_cq`, `wake()` and `read(entry)`;
- a CQ: `arm(solicited_only)`;
- a context: `memory`, `profile`, `options`, `sees_doorbells`, `hca.fabric.now`, `report(broken)`,
  `watch(ring_layout, on_store)`, and the dictionaries `qps`, `cqs`, `srqs` and `wqs`, by number.

An owner of receives (a QP, an SRQ or a WQ) also has `receiver`, its `ReceiveReader`; a QP has `sender`, a CQ `writer`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hcaframe.abi.enums import WCStatus
from hcaframe.buffers.ring import RingLayout
from hcaframe.engine import checks
from hcaframe.engine.layouts import CQLayout
from hcaframe.engine.operation import Entry, Operation
from hcaframe.errors import unsupported

if TYPE_CHECKING:
    from hcaframe.engine.context import Context
    from hcaframe.engine.cq import CQContext
    from hcaframe.engine.qp import QPContext
    from hcaframe.engine.shared_queues import SRQContext, WQContext


class _RingUser:
    """Holds a ring's `ring` and `record` windows, and its `slots` and `stride`."""

    def _open(self, context: Context, layout: RingLayout) -> None:
        self.ring = layout.open(context.memory)
        self.record = layout.open_record(context.memory)
        self.slots = layout.slots
        self.stride = layout.stride


class SendReader(_RingUser, ABC):
    """Reads one send ring. A new one is made each time the QP returns to RESET."""

    def __init__(self, qp: QPContext) -> None:
        self.qp = qp
        #: A signalled read or atomic of at most this many bytes is not scattered: the CQE carries `op.payload`.
        self.cqe_room = 0
        self._open(qp.context, qp.layout.sq)

    @abstractmethod
    def fetch(self) -> Operation | None:
        """Read the next WQE that is ready, and move past it. Skip what needs no completion, such as padding.

        Runs after each `qp.wake()` until it returns None. Where `context.sees_doorbells` is false, `wake` comes at
        any time and no doorbell ever does: follow the records and the ownership bits.

        Return `Operation.malformed` for a WQE that breaks a rule. Raise `RuleBroken` if there is no WQE to blame: the
        QP then fails, and its ring is not read again.
        """

    def image(self, token: Any) -> bytes:
        """The bytes of a fetched WQE that must not change before it runs. Asked only for work that has to wait."""
        return b""

    def idle(self) -> None:
        """Runs now and then when a poll of the send CQ finds nothing: a chance to report work that nobody rang for."""


class ReceiveReader(_RingUser, ABC):
    """Reads one receive ring: a QP's, an SRQ's or a WQ's. A new one is made at each return to RESET."""

    def __init__(self, owner: QPContext | SRQContext | WQContext, layout: RingLayout) -> None:
        self.owner = owner
        #: A connected message of at most this many bytes is not scattered: the CQE carries `op.payload`.
        self.cqe_room = 0
        #: For end padding, one cache line of the fill. The engine pads up to the line, and never past the entry.
        self.padding = b""
        self._open(owner.context, layout)

    @abstractmethod
    def fetch(self) -> tuple[Any, Sequence[Entry]] | None:
        """Take the next posted receive, as (token, entries); None if there is none.

        Raise `RuleBroken` if the ring cannot be followed: its owner then fails.
        """

    @abstractmethod
    def pending(self) -> int:
        """How many receives are posted and not yet taken."""

    def vet(self, token: Any, entries: Sequence[Entry], length: int) -> None:
        """Runs before a message of `length` bytes is scattered, unless it simply fits a first entry whose key is
        good. Raise `RuleBroken` to fail the receive with a better reason than the engine would give.
        """


class CompletionWriter(_RingUser, ABC):
    """Writes one CQ's entries. The engine has made sure of room for each. Store the owner byte last."""

    def __init__(self, cq: CQContext) -> None:
        self.cq = cq
        self._open(cq.context, cq.layout.ring)

    @abstractmethod
    def room(self) -> int:
        """How many entries can be written now. Asked again when they are used up. May raise `RuleBroken`."""

    @abstractmethod
    def sent(self, qp: QPContext, op: Operation) -> None:
        """A signalled send succeeded."""

    @abstractmethod
    def received(self, qp: QPContext | WQContext, token: Any, op: Operation, length: int) -> None:
        """A receive took `op`. `length` is the byte count to report, and `op.route` says where it came from."""

    @abstractmethod
    def send_failed(self, qp: QPContext, op: Operation, status: WCStatus) -> None:
        """A send failed or was flushed. Only the fields that the adapter gave `op` are sure to be set."""

    @abstractmethod
    def receive_failed(self, qp: QPContext | WQContext, token: Any, status: WCStatus) -> None:
        """A receive failed or was flushed."""

    def take_arm_request(self) -> bool | None:
        """Where doorbells are not seen: `solicited_only` of the request in the arm record, if it has not yet earned
        its event; else None. Runs after new entries are visible. `notified` runs when the event is raised.
        """
        return None

    def idle(self) -> None:
        """Runs when a poll finds nothing: a chance to report a record that is wrong."""

    def notified(self) -> None:
        """The CQ has raised an event, and is no longer armed."""

    def resize(self, layout: CQLayout) -> None:
        """Move to a new ring in the way that the real provider expects. `cq.layout` is still the old one."""
        raise unsupported("this adapter cannot resize a CQ")


class Adapter(ABC):
    """One for each open device. The `open_` methods may refuse with `VerbsError`."""

    def __init__(self, context: Context) -> None:
        self.context = context

    @abstractmethod
    def doorbell(self, offset: int, data: bytes) -> None:
        """Take a write to the doorbell page: call `self.qp(n).wake()`, or `self.cq(n).arm(...)`.

        A `RuleBroken` raised here is recorded, and the write has no other effect.
        """

    @abstractmethod
    def open_send_queue(self, qp: QPContext) -> SendReader: ...

    @abstractmethod
    def open_receive_queue(self, qp: QPContext) -> ReceiveReader: ...

    @abstractmethod
    def open_cq(self, cq: CQContext) -> CompletionWriter: ...

    def open_srq(self, srq: SRQContext) -> ReceiveReader:
        raise unsupported("this adapter has no SRQs")

    def attach_srq(self, qp: QPContext, srq: SRQContext) -> ReceiveReader:
        """The reader through which one QP takes from an SRQ. Override it where padding or the like is the QP's."""
        return srq.receiver

    def open_wq(self, wq: WQContext) -> ReceiveReader:
        raise unsupported("this adapter has no WQs")

    def qp(self, number: int) -> QPContext:
        """The QP that a doorbell names."""
        try:
            return self.context.qps[number]
        except KeyError:
            raise checks.DOORBELL_QUEUE.broken(doorbell=f"names QP {number:#x}, which does not exist") from None

    def cq(self, number: int) -> CQContext:
        """The CQ that a doorbell names."""
        try:
            return self.context.cqs[number]
        except KeyError:
            raise checks.DOORBELL_QUEUE.broken(doorbell=f"names CQ {number:#x}, which does not exist") from None
