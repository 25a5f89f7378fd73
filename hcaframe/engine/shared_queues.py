"""Receive queues that are not a QP's own: SRQs and WQs."""

from __future__ import annotations

from collections.abc import Callable

from hcaframe.abi.enums import EventType, WCStatus, WQFlags, WQState
from hcaframe.abi.profile import Capability
from hcaframe.engine.adapter import ReceiveReader
from hcaframe.engine.cq import CQContext
from hcaframe.engine.inbox import Inbox
from hcaframe.engine.keys import PDContext
from hcaframe.engine.layouts import RQLayout, RQSpec
from hcaframe.engine.resource import Resource
from hcaframe.errors import invalid, require_range, unsupported
from hcaframe.rules import Violation

_WQ_TRANSITIONS = {
    WQState.RESET: {WQState.RESET, WQState.RDY},
    WQState.RDY: set(WQState),
    WQState.ERR: {WQState.RESET, WQState.ERR},
}


class SRQContext(Resource):
    kind = "SRQ"
    limit = "max_srq"
    pd: PDContext
    receiver: ReceiveReader

    def __init__(
        self, pd: PDContext, max_wr: int, max_sge: int, lay_out: Callable[[RQSpec], RQLayout], number: int | None
    ) -> None:
        super().__init__(pd.context, pd)
        context = self.context
        context.profile.require(Capability.SRQ)
        require_range("max_wr", max_wr, context.profile.max_srq_wr, 1)
        require_range("max_sge", max_sge, context.profile.max_srq_sge)
        self.pd = pd
        self.number = context.hca.srq_numbers.pick(number)
        self.spec = RQSpec(number=self.number, pd_num=pd.number, max_wr=max_wr, max_sge=max_sge)
        self.layout = lay_out(self.spec)
        self.srq_limit = 0
        self.receiver = context.adapter.open_srq(self)
        self._enrol(context.srqs, context.hca.srq_numbers)

    def set_limit(self, srq_limit: int) -> None:
        """Ask for one SRQ_LIMIT_REACHED, when a message leaves fewer receives than this."""
        self.context.require_usable(self)
        require_range("srq_limit", srq_limit, self.layout.max_wr)
        self.srq_limit = srq_limit

    def check_limit(self) -> None:
        if self.receiver.pending() < self.srq_limit:
            self.srq_limit = 0
            self.raise_event(EventType.SRQ_LIMIT_REACHED)

    def abort(self, cause: Violation) -> None:
        self.raise_event(EventType.SRQ_ERR)
        for qp in list(self.context.qps.values()):
            if qp.srq is self:
                qp.abort(cause)


class WQContext(Resource):
    kind = "WQ"
    limit = "max_qp"
    pd: PDContext
    receiver: ReceiveReader

    def __init__(
        self, pd: PDContext, cq: CQContext, max_wr: int, max_sge: int, flags: int, lay_out: Callable[[RQSpec], RQLayout]
    ) -> None:
        super().__init__(pd.context, pd, cq)
        context = self.context
        context.profile.require(Capability.WQ)
        require_range("max_wr", max_wr, context.profile.max_qp_wr, 1)
        require_range("max_sge", max_sge, context.profile.max_sge)
        require_range("flags", flags, 0xFFFFFFFF)
        if others := int(flags) & ~int(WQFlags.PCI_WRITE_END_PADDING):
            raise unsupported(f"the WQ flags {others:#x} are not supported")
        if flags:
            context.profile.require(Capability.END_PADDING)
        self.pd = pd
        self.recv_cq = cq
        self.number = context.hca.pick_qp_number()
        self.spec = RQSpec(number=self.number, pd_num=pd.number, max_wr=max_wr, max_sge=max_sge, flags=int(flags))
        self.layout = lay_out(self.spec)
        self.state = WQState.RESET
        self._start()
        self._enrol(context.wqs, context.hca.fabric.qp_numbers)
        cq.queues[self] = None

    def _start(self) -> None:
        self.reasons: dict[WCStatus, Violation] = {}
        self.receiver = self.context.adapter.open_wq(self)
        self.inbox = Inbox(self, self.recv_cq)

    def modify(self, state: int | None, flags_mask: int = 0, on_reset: Callable[[], None] | None = None) -> None:
        self.context.require_usable(self)
        if flags_mask:
            raise unsupported(f"the WQ flags {flags_mask:#x} cannot be changed once the WQ exists")
        if state is None:
            return
        require_range("the WQ state", state, WQState.ERR)
        if state not in _WQ_TRANSITIONS[self.state]:
            raise invalid(f"a WQ cannot go from {self.state.name} to {WQState(state).name}")
        self.state = WQState(state)
        if self.state is WQState.RESET:
            self.inbox.close()
            if on_reset:
                on_reset()
            self._start()
        self.flush()

    def enter_error(self, cause: Violation) -> None:
        self.reasons[WCStatus.WR_FLUSH_ERR] = cause
        self.state = WQState.ERR
        self.flush()

    def abort(self, cause: Violation) -> None:
        if self.state is WQState.RDY:
            self.raise_event(EventType.WQ_FATAL)
            self.enter_error(cause)

    def flush(self) -> None:
        if self.state is WQState.ERR:
            self.inbox.flush()

    def idle(self) -> None:
        """A WQ has no doorbell to miss."""

    def _release(self) -> None:
        self.inbox.close()
        del self.recv_cq.queues[self]
