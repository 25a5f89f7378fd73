"""A message's way across the fabric when somebody is listening or interfering."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING, TypeAlias

from hcaframe.abi.enums import Opcode, QPType, WCStatus
from hcaframe.abi.opcodes import SENDS
from hcaframe.engine import checks
from hcaframe.engine.faults import FaultKind
from hcaframe.engine.operation import Operation
from hcaframe.engine.replies import Answer, Reply, silence

if TYPE_CHECKING:
    from hcaframe.engine.fabric import Fabric

#: Called with (message, None) as each message leaves, retries included, and with (message, reply) for each RC reply.
Tap: TypeAlias = Callable[[Operation, Reply | None], None]
_CONSUME_A_RECEIVE = SENDS | {Opcode.RDMA_WRITE_WITH_IMM}


class Wire:
    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric

    def carry(self, op: Operation, is_retry: bool) -> Reply:
        faults = self._fabric.faults
        route = op.route
        sender = (route.source.hca, route.source_qpn)
        if not is_retry:
            state = route.sender.state
            faults.trigger_events(*sender)
            if route.sender.state is not state:
                killed = checks.INJECTED.broken(fault="it struck the sender as this request left")
                killed.status = WCStatus.WR_FLUSH_ERR
                raise killed
            if fault := faults.take(FaultKind.FAIL, sender):
                raise fault.broken()
        if route.source.is_active:
            self._tap(op, None)
        if fault := faults.take(FaultKind.DROP, sender):
            return silence(fault.broken())
        if fault := faults.take(FaultKind.DELAY, sender):
            self._delay(op, fault.seconds or 0.0)
            return silence(fault.broken())
        reply = self._arrive(op)
        if faults.take(FaultKind.DUPLICATE, sender):
            self._tap(op, None)
            second = self._arrive(op)
            reply = second if reply.answer in (Answer.RNR, Answer.SILENCE) else reply
        return reply

    def _arrive(self, op: Operation) -> Reply:
        route, faults = op.route, self._fabric.faults
        if route.sender.qp_type is not QPType.RC:
            return route.deliver(op)
        sender = (route.source.hca, route.source_qpn)
        receiver = route.receiver()
        fault = None
        if receiver is not None and op.opcode in _CONSUME_A_RECEIVE:
            fault = faults.take(FaultKind.RNR, sender, (receiver.context.hca, route.dest_qpn))
        if fault and receiver:
            reply = Reply(Answer.RNR, fault.broken(), rnr_timer=receiver.attr.min_rnr_timer, is_lasting=fault.is_steady)
        else:
            reply = route.deliver(op)
        if reply.answer is not Answer.SILENCE:
            self._tap(op, reply)
        if reply.answer is Answer.ACK and (fault := faults.take(FaultKind.DROP_ACK, sender)):
            return silence(fault.broken())
        return reply

    def _delay(self, op: Operation, seconds: float) -> None:
        requester = op.route.sender.requester
        late = copy(op)
        late.payload = bytes(op.payload)
        self._fabric.clock.call_later(seconds, lambda: requester.answered_late(op, self._arrive(late)))

    def _tap(self, op: Operation, reply: Reply | None) -> None:
        for tap in self._fabric.taps:
            tap(op, reply)
