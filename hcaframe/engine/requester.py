"""A send queue's progress: which WQE runs next, what waits, and the order in which they complete."""

from __future__ import annotations

import math
from collections import deque
from functools import partial
from random import Random
from typing import TYPE_CHECKING

from hcaframe.abi.enums import EventType, QPState, QPType, WCStatus
from hcaframe.abi.opcodes import FENCE, INBOUND, SIGNALED
from hcaframe.engine import checks
from hcaframe.engine.clock import Timer
from hcaframe.engine.operation import Operation
from hcaframe.engine.replies import ACK, Answer, Reply
from hcaframe.engine.retries import ENDLESS_RNR, Retries
from hcaframe.engine.transport import Transport
from hcaframe.rules import RuleBroken, Violation

if TYPE_CHECKING:
    from hcaframe.engine.qp import QPContext

_RTS = QPState.RTS
_FLUSHING_STATES = (QPState.SQE, QPState.ERR)


class Requester:
    """A WQE is fetched, issued and retired. Those that cannot pass straight through wait between the stages.

    While a message is unanswered, none after it is issued: to the program that is the same as going back to it.
    """

    def __init__(self, qp: QPContext) -> None:
        self._qp = qp
        self._reader = qp.sender
        self._cq = qp.send_cq
        self.transport = Transport(qp)
        fabric = qp.context.hca.fabric
        self._schedule, self._clock, self._hazards = fabric.schedule, fabric.clock, fabric.hazards
        self._always = SIGNALED if qp.layout.signal_all else 0
        self._is_reliable = qp.qp_type is QPType.RC
        self._slots = qp.layout.sq.slots
        self._fetched: deque[Operation] = deque()
        self._issued: deque[Operation] = deque()
        self._retired_count = 0
        #: Set while the first fetched operation has been sent and not accepted.
        self._retries: Retries | None = None
        self._timer: Timer | None = None
        self._is_parked = False
        self._is_busy = False
        self._is_readable = True

    def wake(self) -> None:
        """Look at the ring, and do what the state and the schedule allow."""
        qp = self._qp
        if self._is_busy:
            return
        self._is_busy = True
        try:
            if self._schedule.is_immediate and not (self._fetched or self._issued):
                fetch = self._reader.fetch
                # The bound keeps a ring that never ends, or a program that never rests, from holding the adapter.
                turns = self._slots
                while turns and qp.state is _RTS:
                    if (op := fetch()) is None:
                        return
                    if not self._issue(op):
                        self._hold(op)
                        break
                    self._retire(op)
                    turns -= 1
            self._fetch_ahead()
        except RuleBroken as broken:
            self._is_readable = False
            qp.abort(qp.record(broken, "send ring", "the QP fails, and QP_FATAL is raised", silent=True))
        finally:
            self._is_busy = False
        self._proceed()
        self._schedule.tick()

    def close(self) -> None:
        """Forget everything: the QP is reset or destroyed."""
        self._unpark()
        self._issued.clear()
        while self._fetched:
            self._hazards.forget(self._fetched.pop())

    @property
    def is_drained(self) -> bool:
        return not self._issued and self._retries is None

    def has_work(self) -> bool:
        return bool(self._issued) or self._may_issue()

    def step(self, shuffle: Random | None) -> None:
        self._is_busy = True
        if self._may_issue() and not (self._issued and (shuffle is None or shuffle.getrandbits(1))):
            op = self._fetched[0]
            if broken := self._hazards.inspect(self._qp, op):
                self._qp.record(broken, self._place(op), "hardware would use the changed bytes", silent=True)
            if self._issue(op):
                self._pass_on()
            if shuffle is None and self._issued:
                self._retire(self._issued.popleft())
        else:
            self._retire(self._issued.popleft())
        self._is_busy = False
        self._proceed()

    def answered_late(self, op: Operation, reply: Reply) -> None:
        """The reply to a message that was delayed."""
        if self._is_parked and self._fetched[0] is op and reply.answer is not Answer.SILENCE:
            self._unpark()
            if self._judge(op, reply):
                self._pass_on()
            self._proceed()
            self._schedule.tick()

    def _issue(self, op: Operation) -> bool:
        """Send `op`. True if it is ready to retire, well or badly; False if it is parked."""
        if op.flaw is None:
            try:
                reply = self.transport.send(op, self._retries is not None)
            except RuleBroken as broken:
                op.flaw = broken
                return True
            if reply is not ACK:
                return self._judge(op, reply)
            self.transport.psn = op.next_psn
        return True

    def _judge(self, op: Operation, reply: Reply) -> bool:
        if reply.answer is Answer.ACK or not self._is_reliable:
            if isinstance(reply.reason, RuleBroken):
                self._qp.record(reply.reason, self._place(op), "the message is dropped unseen", silent=True)
            op.payload = reply.data
            self.transport.psn = op.next_psn
            return True
        if reply.answer is Answer.NAK:
            self._blame(op, reply, reply.status)
            return True
        self._retries = self._retries or Retries(self._qp.attr)
        wait, again = self._retries.after(reply)
        self._is_parked = True
        if not wait:
            self._time_is_up(op, reply, again)
        elif wait < math.inf:
            patient = reply.is_lasting and self._qp.attr.rnr_retry == ENDLESS_RNR
            self._timer = self._clock.call_later(wait, partial(self._fire, op, reply, again), patient=patient)
        elif isinstance(reply.reason, RuleBroken):
            self._qp.record(reply.reason, self._place(op), "with timeout 0, the request waits for ever", silent=True)
        return False

    def _fire(self, op: Operation, reply: Reply, again: bool) -> None:
        self._time_is_up(op, reply, again)
        self._proceed()
        self._schedule.tick()

    def _time_is_up(self, op: Operation, reply: Reply, again: bool) -> None:
        self._unpark()
        if not again:
            is_rnr = reply.answer is Answer.RNR
            self._blame(op, reply, WCStatus.RNR_RETRY_EXC_ERR if is_rnr else WCStatus.RETRY_EXC_ERR)

    def _blame(self, op: Operation, reply: Reply, status: WCStatus) -> None:
        reason = reply.reason
        assert reason is not None
        op.flaw = RuleBroken(reason.rule, reason.details, reason.fix)
        op.flaw.status = status
        op.flaw.recorded = reason if isinstance(reason, Violation) else None

    def _retire(self, op: Operation) -> None:
        op.flags |= self._always
        if op.opcode in INBOUND and op.flaw is None:
            try:
                self.transport.land(op)
            except RuleBroken as broken:
                op.flaw = broken
        if op.flaw is not None:
            self._fail(op, op.flaw)
        elif op.flags & SIGNALED:
            self._cq.sent(self._qp, op)
        self._retired_count += 1

    def _fail(self, op: Operation, broken: RuleBroken) -> None:
        qp, status = self._qp, broken.status
        state = QPState.ERR if self._is_reliable else QPState.SQE
        result = f"the request completes with {status.name} and the QP moves to {state.name}"
        reason = qp.reasons[status] = broken.recorded or qp.record(broken, self._place(), result)
        self._cq.failed(self._cq.writer.send_failed, qp, op, status)
        # Those behind it may have been sent, but their completions are flushes all the same.
        self._fetched.extendleft(reversed(self._issued))
        self._issued.clear()
        qp.enter_error(reason, state)

    def _may_issue(self) -> bool:
        if not self._fetched or self._is_parked or (self._issued and self._issued[-1].flaw):
            return False
        if self._fetched[0].flags & FENCE and any(op.opcode in INBOUND for op in self._issued):
            return False
        return self._qp.state is _RTS or (self._qp.state is QPState.SQD and self._retries is not None)

    def _hold(self, op: Operation) -> None:
        self._fetched.append(op)
        self._hazards.watch(self._qp, op)

    def _pass_on(self) -> None:
        op = self._fetched.popleft()
        self._hazards.forget(op)
        self._issued.append(op)
        self._retries = None

    def _fetch_ahead(self) -> None:
        qp = self._qp
        while self._is_readable and qp.state is not QPState.RESET and (op := self._reader.fetch()) is not None:
            if len(self._fetched) >= self._slots:
                raise checks.SQ_OVERRUN.broken(ring=f"has {self._slots} slots, and more WQEs are waiting")
            self._hold(op)
            if qp.state in (QPState.INIT, QPState.RTR):
                qp.report(checks.QP_STATE.broken(state=qp.state.name), "the request does not start")

    def _proceed(self) -> None:
        """Flush, or queue up for the schedule."""
        qp = self._qp
        if qp.state in _FLUSHING_STATES:
            self._flush()
        elif qp.state is QPState.SQD and qp.wants_drain_event and self.is_drained:
            qp.wants_drain_event = False
            qp.raise_event(EventType.SQ_DRAINED)
        self._schedule.enlist(self)

    def _flush(self) -> None:
        self._is_busy = True
        self._unpark()
        self._retries = None
        while self._issued:
            self._retire(self._issued.popleft())
        while self._fetched:
            op = self._fetched.popleft()
            self._hazards.forget(op)
            self._cq.failed(self._cq.writer.send_failed, self._qp, op, WCStatus.WR_FLUSH_ERR)
            self._retired_count += 1
        self._is_busy = False

    def _unpark(self) -> None:
        self._is_parked = False
        if self._timer:
            self._timer.cancel()

    def _place(self, op: Operation | None = None) -> str:
        """Name the WQE that is retiring, or `op`, which is being issued."""
        return f"send WQE {self._retired_count + (len(self._issued) if op else 0)}"
