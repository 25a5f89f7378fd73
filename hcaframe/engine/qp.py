"""A queue pair's context: its attributes and state, which its requester and responder follow."""

from __future__ import annotations

import errno
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from attrs import evolve

from hcaframe.abi.attributes import QPAttr
from hcaframe.abi.enums import EventType, QPState, QPType, WCStatus
from hcaframe.abi.opcodes import DATAGRAM_QP_TYPES, SPECIAL_QP_TYPES
from hcaframe.buffers.memory import Bytes
from hcaframe.engine.adapter import ReceiveReader, SendReader
from hcaframe.engine.cq import CQContext
from hcaframe.engine.ethernet import RawResponder
from hcaframe.engine.keys import PDContext
from hcaframe.engine.layouts import QPLayout, QPSpec
from hcaframe.engine.operation import Entry
from hcaframe.engine.requester import Requester
from hcaframe.engine.resource import Resource
from hcaframe.engine.responder import ConnectedResponder, DatagramResponder, Responder
from hcaframe.engine.shared_queues import SRQContext
from hcaframe.engine.states import next_attr
from hcaframe.errors import VerbsError
from hcaframe.rules import Violation

if TYPE_CHECKING:
    from hcaframe.engine.windows import MemoryWindow

_RESPONDERS: dict[QPType, Callable[[QPContext], Responder]] = {
    **dict.fromkeys(DATAGRAM_QP_TYPES, DatagramResponder),
    QPType.RC: ConnectedResponder,
    QPType.UC: ConnectedResponder,
    QPType.RAW_PACKET: RawResponder,
}


class QPContext(Resource):
    kind = "QP"
    limit = "max_qp"
    pd: PDContext
    sender: SendReader
    receiver: ReceiveReader
    responder: Responder

    def __init__(
        self,
        spec: QPSpec,
        lay_out: Callable[[QPSpec], QPLayout],
        pd: PDContext,
        send_cq: CQContext,
        recv_cq: CQContext,
        srq: SRQContext | None,
    ) -> None:
        super().__init__(pd.context, pd, send_cq, recv_cq, srq)
        hca = self.context.hca
        self.spec = spec
        self.number = spec.number
        self.qp_type = spec.qp_type
        self.pd, self.send_cq, self.recv_cq, self.srq = pd, send_cq, recv_cq, srq
        self.layout = lay_out(spec)
        self.attr = QPAttr(port_num=spec.port_num)
        self.state = QPState.RESET
        self.port = hca.port(spec.port_num)
        self.has_been_ready = False
        self.wants_drain_event = False
        #: The multicast GIDs that it is attached to, and the type 2 windows that were bound through it.
        self.groups: set[bytes] = set()
        self.windows: set[MemoryWindow] = set()
        self._start()
        self._enrol(hca.qps, hca.fabric.qp_numbers)
        self.context.qps[self.number] = self
        send_cq.queues[self] = recv_cq.queues[self] = None
        if self.qp_type in SPECIAL_QP_TYPES:
            self.port.special_qps[spec.qp_num] = self

    def _start(self) -> None:
        adapter = self.context.adapter
        #: Why a completion has this status. A flush's entry is why the QP failed.
        self.reasons: dict[WCStatus, Violation] = {}
        self.sender = adapter.open_send_queue(self)
        self.receiver = adapter.attach_srq(self, self.srq) if self.srq else adapter.open_receive_queue(self)
        self.requester = Requester(self)
        self.responder = _RESPONDERS[self.qp_type](self)
        #: `wake()`: look at the send ring now.
        self.wake = self.requester.wake

    def read(self, entry: Entry) -> Bytes:
        """The registered bytes that a (length, lkey, address) names. Raises `RuleBroken`."""
        return self.pd.read(*entry)

    def modify(self, changes: Mapping[str, Any], prepare: Callable[[QPAttr, QPAttr], None] | None = None) -> None:
        """Set attributes, by their names in `ibv_qp_attr`. `prepare` runs once they are known to be good."""
        self.context.require_usable(self, even_if_fatal=changes.get("qp_state") in (QPState.ERR, QPState.RESET))
        before, attr = self.attr, next_attr(self, changes)
        if attr.qp_state is QPState.RESET:
            self._stop()
        if prepare:
            prepare(before, attr)
        if attr.qp_state is QPState.ERR:
            self.enter_error(None)
            return
        self.attr, self.state = attr, attr.qp_state
        self.port = self.context.hca.port(attr.port_num)
        if self.state is QPState.RESET:
            self._start()
            return
        self.has_been_ready |= self.state is QPState.RTR
        self.wants_drain_event |= bool(changes.get("en_sqd_async_notify"))
        if "sq_psn" in changes:
            self.requester.transport.psn = attr.sq_psn
        if "rq_psn" in changes and isinstance(self.responder, ConnectedResponder):
            self.responder.psn = attr.rq_psn
        self.responder.reconsider()
        if self.state in (QPState.RTS, QPState.SQD):
            self.requester.transport.reconsider()
            self.wake()

    def query(self) -> QPAttr:
        """The attributes, with the PSNs as they now stand."""
        self.context.require_usable(self, even_if_fatal=True)
        responder = self.responder
        return evolve(
            self.attr,
            sq_psn=self.requester.transport.psn,
            rq_psn=responder.psn if isinstance(responder, ConnectedResponder) else 0,
            sq_draining=self.state is QPState.SQD and not self.requester.is_drained,
        )

    def enter_error(self, cause: Violation | None, state: QPState = QPState.ERR) -> None:
        """Move to ERR, or SQE, and flush."""
        if self.state in (QPState.ERR, QPState.RESET):
            return
        if cause:
            self.reasons[WCStatus.WR_FLUSH_ERR] = cause
        self.state = state
        self.attr = evolve(self.attr, qp_state=state)
        self.responder.reconsider()
        self.flush()
        if self.srq and state is QPState.ERR:
            self.raise_event(EventType.QP_LAST_WQE_REACHED)

    def abort(self, cause: Violation) -> None:
        """Fail for a reason that no completion of this QP can carry."""
        if self.state not in (QPState.ERR, QPState.RESET):
            self.raise_event(EventType.QP_FATAL)
            self.enter_error(cause)

    def flush(self) -> None:
        """Look at both rings. Receives have no doorbell, so those posted in ERR are flushed by calling this."""
        self.wake()
        if self.state is QPState.ERR:
            self.responder.inbox.flush()

    def idle(self) -> None:
        if self.state is QPState.RTS:
            self.sender.idle()

    def attach_mcast(self, gid: bytes, lid: int) -> None:
        self.context.require_usable(self)
        self.context.hca.fabric.multicast.attach(self, gid, lid)

    def detach_mcast(self, gid: bytes) -> None:
        self.context.hca.fabric.multicast.detach(self, gid)

    def destroy(self) -> None:
        if self.groups:
            raise VerbsError(errno.EBUSY, f"{self} is still attached to a multicast group; detach it first")
        super().destroy()

    def _stop(self) -> None:
        self.requester.close()
        self.responder.reconsider()
        self.responder.inbox.close()
        self.wants_drain_event = False

    def _release(self) -> None:
        self._stop()
        self.state = QPState.RESET
        for window in list(self.windows):
            window.detach()
        del self.context.qps[self.number]
        self.send_cq.queues.pop(self, None)
        self.recv_cq.queues.pop(self, None)
        if self.qp_type in SPECIAL_QP_TYPES:
            del self.port.special_qps[self.spec.qp_num]
