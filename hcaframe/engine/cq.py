"""A completion queue: room, arming and overrun. The adapter's writer supplies the bytes."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hcaframe.abi.enums import EventType, WCStatus
from hcaframe.abi.opcodes import SOLICITED
from hcaframe.abi.profile import Capability
from hcaframe.engine import checks
from hcaframe.engine.layouts import CQLayout, CQSpec
from hcaframe.engine.operation import Operation
from hcaframe.engine.resource import Resource
from hcaframe.errors import require_range
from hcaframe.rules import RuleBroken

if TYPE_CHECKING:
    from hcaframe.engine.context import Context
    from hcaframe.engine.qp import QPContext
    from hcaframe.engine.shared_queues import WQContext


class CQContext(Resource):
    kind = "CQ"
    limit = "max_cq"

    def __init__(self, context: Context, cqe: int, lay_out: Callable[[CQSpec], CQLayout], number: int | None) -> None:
        super().__init__(context)
        require_range("cqe", cqe, context.profile.max_cqe, 1)
        self.number = context.hca.cq_numbers.pick(number)
        self.spec = CQSpec(number=self.number, cqe=cqe)
        self.layout = lay_out(self.spec)
        #: Called for each completion event. None where the CQ has no channel.
        self.on_event: Callable[[], None] | None = None
        self.is_overrun = False
        self.has_failures = False
        #: The QPs and WQs that complete here.
        self.queues: dict[QPContext | WQContext, None] = {}
        self._unvisited: deque[QPContext | WQContext] = deque()
        self._room = 0
        #: None, or `solicited_only` of the request for an event.
        self._armed: bool | None = None
        self.writer = context.adapter.open_cq(self)
        self._enrol(context.cqs, context.hca.cq_numbers)

    def sent(self, qp: QPContext, op: Operation) -> None:
        if self._room or self._find_room():
            self._room -= 1
            self.writer.sent(qp, op)
            if self.on_event:
                self._written(False)

    def received(self, qp: QPContext | WQContext, token: Any, op: Operation, length: int) -> None:
        if self._room or self._find_room():
            self._room -= 1
            self.writer.received(qp, token, op, length)
            if self.on_event:
                self._written(bool(op.flags & SOLICITED))

    def failed(self, write: Callable[[Any, Any, WCStatus], None], queue: Any, work: Any, status: WCStatus) -> None:
        """Write an error entry with one of the writer's two methods for that."""
        if self._room or self._find_room():
            self._room -= 1
            self.has_failures = True
            write(queue, work, status)
            if self.on_event:
                self._written(True)

    def arm(self, solicited_only: bool) -> None:
        self._armed = solicited_only and self._armed is not False

    def notify(self, solicited: bool) -> None:
        """Raise the event if the CQ is armed for an entry of this kind."""
        if not self.context.sees_doorbells and (request := self.writer.take_arm_request()) is not None:
            self.arm(request)
        if self.on_event and self._armed is not None and (solicited or not self._armed):
            self._armed = None
            self.writer.notified()
            self.on_event()

    def check_resize(self, cqe: int) -> None:
        self.context.profile.require(Capability.CQ_RESIZE)
        self.context.require_usable(self)
        require_range("cqe", cqe, self.context.profile.max_cqe, 1)

    def resize(self, layout: CQLayout) -> None:
        """Move to a new ring by the adapter's own protocol, with entries still in the old one."""
        self.check_resize(layout.cqe)
        self.writer.resize(layout)
        self.layout = layout
        self._room = 0

    def reopen(self, layout: CQLayout) -> None:
        """Start afresh on a new ring. The old one must have been emptied."""
        self.layout = layout
        self.writer = self.context.adapter.open_cq(self)
        self._room = 0

    def idle(self) -> None:
        """A poll found nothing. Let one queue look for work that was never announced; the next poll, another."""
        self.writer.idle()
        if not self._unvisited:
            self._unvisited.extend(self.queues)
        if self._unvisited and (queue := self._unvisited.pop()) in self.queues:
            queue.idle()

    def _written(self, solicited: bool) -> None:
        if self.context.sees_doorbells:
            self.notify(solicited)
        else:
            unannounced = self.context.unannounced
            unannounced[self] = solicited or unannounced.get(self, False)

    def _find_room(self) -> bool:
        if self.is_overrun:
            return False
        try:
            self._room = max(self.writer.room(), 0)
            if not self._room:
                raise checks.CQ_OVERRUN.broken(queue=f"holds {self.layout.cqe} entries, and all are unpolled")
        except RuleBroken as broken:
            self.is_overrun = True
            result = "this completion and all later ones are lost, CQ_ERR is raised and the CQ's queues fail"
            cause = self.record(broken, "", result, silent=True)
            self.raise_event(EventType.CQ_ERR)
            for queue in list(self.queues):
                queue.abort(cause)
        return self._room > 0
