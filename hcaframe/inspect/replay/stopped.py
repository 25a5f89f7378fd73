"""An adapter that hears doorbells but runs nothing, and completes requests when it is told to."""

from __future__ import annotations

from collections import deque
from functools import partial
from typing import Any

from hcaframe.abi.attributes import AHAttr
from hcaframe.abi.enums import Opcode
from hcaframe.engine.operation import Destination, Operation
from hcaframe.engine.routes import Route
from hcaframe.inspect.replay.claim import CaseError, Json, Stage
from hcaframe.rules import RuleBroken


class StoppedAdapter:
    """The adapter half still finds each WQE in the ring, and writes each CQE, so no family needs code for this."""

    def __init__(self, stage: Stage) -> None:
        self._qp = stage.qp.context
        self._cq = stage.cq.context
        self._poll = partial(stage.device.hooks["poll_cq"], stage.cq.queue)
        #: The accepted requests that the adapter has yet to fetch, by ring.
        self.posted: dict[str, deque[Json]] = {"sq": deque(), "rq": deque(), "srq": deque()}
        #: The (wr_id, token) of the receives that were fetched and have not finished.
        self._taken: list[tuple[int, Any]] = []
        self.doorbells: list[Json] = []
        self._qp.wake = lambda: None
        stage.device.host.doorbell = self._hear
        # A case's keys and addresses name nothing, so what the adapter thinks of them is of no interest.
        stage.device.violations.listeners.append(lambda violation: None)

    def complete(self, ring: str, count: int, wr_ids: list[int] | None, *, signal_all: bool) -> list[int]:
        """Finish the `count` oldest requests, or the receives that `wr_ids` names. Returns what polling gave."""
        polled = []
        for wr_id in [None] * count if wr_ids is None else wr_ids:
            try:
                if ring == "sq":
                    self._finish_send(signal_all)
                else:
                    self._finish_receive(ring, wr_id)
            except RuleBroken as broken:
                raise CaseError(f"the adapter cannot follow the {ring}: {broken.rule.id}") from None
            polled += [wc.wr_id for wc in self._poll(1)]
        self.doorbells.clear()
        return polled

    def _hear(self, offset: int, data: bytes) -> None:
        self.doorbells.append({"offset": offset, "data": data.hex()})
        self._qp.context.doorbell(offset, data)

    def _finish_send(self, signal_all: bool) -> None:
        if not self.posted["sq"] or (op := self._qp.sender.fetch()) is None:
            raise CaseError("it completes more sends than are outstanding")
        request = self.posted["sq"].popleft()
        if signal_all or self._qp.spec.sq_sig_all or "SIGNALED" in request.get("flags", ()):
            self._cq.sent(self._qp, _emptied(op))

    def _finish_receive(self, ring: str, wr_id: int | None) -> None:
        while self.posted[ring] and (fetched := self._qp.receiver.fetch()):
            self._taken.append((self.posted[ring].popleft()["wr_id"], fetched[0]))
        place = next((place for place, taken in enumerate(self._taken) if wr_id in (None, taken[0])), None)
        if place is None:
            wanted = "more receives than are" if wr_id is None else f"wr_id {wr_id}, which is not"
            raise CaseError(f"it completes {wanted} outstanding")
        op = _emptied(Operation(None, Opcode.SEND, 0, ()))
        op.route = Route(self._qp, Destination(AHAttr(), self._qp.number, 0))
        self._cq.received(self._qp, self._taken.pop(place)[1], op, 0)


def _emptied(op: Operation) -> Operation:
    op.payload, op.length = b"", 0
    return op
