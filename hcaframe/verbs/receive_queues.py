"""Shared receive queues, and receive WQs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from hcaframe.abi.enums import WQState
from hcaframe.abi.work import RecvWR
from hcaframe.engine.layouts import RQLayout, RQSpec
from hcaframe.engine.shared_queues import SRQContext, WQContext
from hcaframe.toolkit.admission import refusal
from hcaframe.toolkit.queues import ReceiveQueue
from hcaframe.verbs.cq import CQ
from hcaframe.verbs.handle import Handle, as_list

if TYPE_CHECKING:
    from hcaframe.verbs.pd import PD

C = TypeVar("C", bound=SRQContext | WQContext)


class _Receives(Handle[C]):
    """`queue` is the driver's side. `max_wr` and `max_sge` are what was granted."""

    queue: ReceiveQueue

    def __init__(
        self, pd: PD, hook: str, table: dict[int, Any], create: Callable[[Callable[[RQSpec], RQLayout]], C]
    ) -> None:
        def lay_out(spec: RQSpec) -> RQLayout:
            queue: ReceiveQueue = pd.device.hooks[hook](spec)
            self.queue = queue
            return queue.layout

        with pd.device.host.scope() as memory:
            context: C = create(lay_out)
        super().__init__(pd.device, context)
        self.pd = pd
        self.max_wr, self.max_sge = self.queue.capacity, self.queue.max_sge
        self._post_recv = pd.device.hooks["post_recv"]
        table[context.number] = self.queue
        context.on_destroy(memory.close)
        context.on_destroy(lambda: table.pop(context.number))

    def post_recv(self, requests: RecvWR | Iterable[RecvWR]) -> None:
        """Post one receive or several. Raises `PostError` at the first that is refused."""
        with self._lock:
            if self.context.is_destroyed:
                raise refusal(f"{self.context} has been destroyed")
            self._post_recv(self.queue, (requests,) if type(requests) is RecvWR else as_list(requests))


class SRQ(_Receives[SRQContext]):
    def __init__(self, pd: PD, max_wr: int, max_sge: int, number: int | None) -> None:
        device = pd.device
        super().__init__(
            pd,
            "alloc_srq",
            device.driver.srqs,
            lambda lay_out: device.context.create_srq(pd.context, max_wr, max_sge, lay_out, number),
        )

    @property
    def srq_limit(self) -> int:
        """The armed limit. It returns to 0 when the event is raised."""
        return self.context.srq_limit

    def modify(self, *, srq_limit: int) -> None:
        """Ask for one SRQ_LIMIT_REACHED, when a message leaves fewer than `srq_limit` receives."""
        with self._lock:
            self.context.set_limit(srq_limit)


class WQ(_Receives[WQContext]):
    def __init__(self, pd: PD, cq: CQ, max_wr: int, max_sge: int, flags: int) -> None:
        device = pd.device
        super().__init__(
            pd,
            "alloc_wq",
            device.driver.wqs,
            lambda lay_out: device.context.create_wq(pd.context, cq.context, max_wr, max_sge, flags, lay_out),
        )
        self.cq = cq
        self.wq_num = self.context.number
        self.context.on_destroy(self._clean)

    @property
    def state(self) -> WQState:
        return self.context.state

    def modify(self, wq_state: WQState | None = None, *, flags: int = 0, flags_mask: int = 0) -> None:
        """Change the state. No flag can be changed, so naming one is refused with EOPNOTSUPP."""
        with self._lock:
            self.context.modify(wq_state, flags_mask | flags, self._reset)

    def post_recv(self, requests: RecvWR | Iterable[RecvWR]) -> None:
        with self._lock:
            try:
                super().post_recv(requests)
            finally:
                self.context.flush()

    def _reset(self) -> None:
        self._clean()
        self.queue.reset()

    def _clean(self) -> None:
        if not self.device.context.is_closed:
            self.cq.take_out(dropping=self.wq_num)
