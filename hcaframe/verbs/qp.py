"""Queue pairs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from hcaframe.abi.attributes import QPAttr, QPCap
from hcaframe.abi.enums import QPState, QPType
from hcaframe.abi.work import RecvWR, SendWR
from hcaframe.engine.layouts import QPLayout, QPSpec
from hcaframe.engine.qp import QPContext
from hcaframe.errors import PostError
from hcaframe.toolkit.admission import refusal
from hcaframe.toolkit.queues import QueuePair
from hcaframe.verbs.cq import CQ
from hcaframe.verbs.handle import Handle, as_list
from hcaframe.verbs.receive_queues import SRQ
from hcaframe.verbs.steering import FieldMatch, Flow

if TYPE_CHECKING:
    from hcaframe.verbs.device import Device
    from hcaframe.verbs.pd import PD

_RESET, _RTS, _ERR = QPState.RESET, QPState.RTS, QPState.ERR


class QPHandle(Handle[QPContext]):
    """What a QP can do whoever writes its rings."""

    def __init__(self, device: Device, context: QPContext) -> None:
        super().__init__(device, context)
        self.qp_type = context.qp_type
        self.qp_num = context.spec.qp_num

    @property
    def state(self) -> QPState:
        return self.context.state

    def modify(self, qp_state: QPState | None = None, **attributes: Any) -> None:
        """Set the state and the attributes of `QPAttr` that are named; the mask follows from the names."""
        with self._lock:
            self.context.modify(attributes if qp_state is None else {**attributes, "qp_state": qp_state}, self._prepare)

    def query(self) -> QPAttr:
        with self._lock:
            return self.context.query()

    def attach_mcast(self, gid: bytes, lid: int = 0) -> None:
        with self._lock:
            self.context.attach_mcast(gid, lid)

    def detach_mcast(self, gid: bytes, lid: int = 0) -> None:
        with self._lock:
            self.context.detach_mcast(gid)

    def _prepare(self, before: QPAttr, attr: QPAttr) -> None:
        """Runs in a modify that will succeed, before the adapter sees it."""

    def __repr__(self) -> str:
        state = "closed" if self.closed else self.state.name
        return f"<{self.qp_type.name} QP {self.qp_num:#08x} on {self.device.name}, {state}>"


class QP(QPHandle):
    """`cap` is what was granted, and `queues` is the driver's side."""

    queues: QueuePair

    def __init__(
        self, pd: PD, qp_type: QPType, send_cq: CQ, recv_cq: CQ, srq: SRQ | None, cap: QPCap, **settings: Any
    ) -> None:
        device = pd.device

        def lay_out(spec: QPSpec) -> QPLayout:
            queues: QueuePair = device.hooks["alloc_qp"](spec)
            self.queues = queues
            return queues.layout

        with device.host.scope() as memory:
            context = device.context.create_qp(
                pd.context,
                qp_type,
                send_cq.context,
                recv_cq.context,
                cap,
                lay_out,
                srq=srq.context if srq else None,
                **settings,
            )
        super().__init__(device, context)
        self.pd, self.send_cq, self.recv_cq, self.srq = pd, send_cq, recv_cq, srq
        self.cap = self.queues.cap
        self.queues.srq = srq.queue if srq else None
        self.queues.opcodes = device.profile.opcodes(self.qp_type)
        self._post_send, self._post_recv = device.hooks["post_send"], device.hooks["post_recv"]
        device.driver.qps[context.number] = self.queues
        context.on_destroy(memory.close)
        context.on_destroy(lambda: device.driver.qps.pop(context.number))
        context.on_destroy(self._clean_cqs)

    @property
    def info(self) -> Mapping[str, Any]:
        """What the driver has to say about this QP, such as how it sized the ring and why."""
        return self.queues.info

    def post_send(self, requests: SendWR | Iterable[SendWR]) -> None:
        """Post one request or several. Raises `PostError` at the first that is refused; earlier ones stay posted."""
        with self._lock:
            if self.context.state < _RTS:
                raise self._not_ready("send", _RTS)
            self._post_send(self.queues, (requests,) if type(requests) is SendWR else as_list(requests))

    def post_recv(self, requests: RecvWR | Iterable[RecvWR]) -> None:
        """As `post_send`."""
        context = self.context
        with self._lock:
            if context.state is _RESET:
                raise self._not_ready("receive", QPState.INIT)
            if self.srq is not None or self.queues.rq is None:
                raise refusal(f"{context} has no receive queue of its own" + "; post to its SRQ" * bool(self.srq))
            try:
                self._post_recv(self.queues.rq, (requests,) if type(requests) is RecvWR else as_list(requests))
            finally:
                if context.state is _ERR:
                    context.flush()

    def create_flow(self, *, priority: int = 0, port_num: int = 1, **match: FieldMatch) -> Flow:
        """Steer frames to this raw packet QP. Each keyword is a field with a value or a (value, mask).

        The fields are `dst_mac`, `src_mac`, `ether_type`, `vlan_tag`, `ip_protocol`, and `src_` or `dst_` before
        `ipv4`, `ipv6`, `port_tcp` or `port_udp`. With none, every frame matches. The lowest `priority` wins.
        """
        return Flow(self, match, priority, port_num)

    def _prepare(self, before: QPAttr, attr: QPAttr) -> None:
        if attr.qp_state is _RESET:
            self._clean_cqs()
            self.queues.sq.reset()
            if self.queues.rq:
                self.queues.rq.reset()
        self.queues.modified(before, attr)

    def _clean_cqs(self) -> None:
        if not self.device.context.is_closed:
            for cq in dict.fromkeys((self.send_cq, self.recv_cq)):
                cq.take_out(dropping=self.qp_num)

    def _not_ready(self, kind: str, needed: QPState) -> PostError:
        if self.closed:
            return refusal(f"{self.context} has been destroyed")
        return refusal(f"{self.context} is in {self.state.name}, and a {kind} needs {needed.name}; connect it first")
