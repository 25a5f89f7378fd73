"""Puts messages into posted receives, and completes them. Every kind of responder ends here."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from copy import copy
from random import Random
from typing import TYPE_CHECKING, Any, TypeAlias

from hcaframe.abi.enums import WCStatus
from hcaframe.buffers.memory import Bytes
from hcaframe.engine import checks
from hcaframe.engine.operation import Entry, Operation
from hcaframe.rules import RuleBroken, Violation

if TYPE_CHECKING:
    from hcaframe.engine.cq import CQContext
    from hcaframe.engine.qp import QPContext
    from hcaframe.engine.shared_queues import SRQContext, WQContext

Receive: TypeAlias = tuple[Any, Sequence[Entry]]
_NO_ENTRY = (-1, 0, 0)


class Inbox:
    """The receives of `queue`, which come from its own ring or from `srq`."""

    def __init__(self, queue: QPContext | WQContext, cq: CQContext, srq: SRQContext | None = None) -> None:
        self._queue = queue
        self._cq = cq
        self._srq = srq
        self._source = srq or queue
        self._reader = queue.receiver
        self._pd = self._source.pd
        self._schedule = queue.context.hca.fabric.schedule
        #: A receive that was taken for a message which was then dropped.
        self.spare: Receive | None = None
        self._is_readable = True
        self._uncompleted: deque[tuple[Any, Operation, int]] = deque()

    def take(self) -> Receive | None:
        if self.spare:
            receive, self.spare = self.spare, None
            return receive
        try:
            posted = self._reader.fetch() if self._is_readable else None
        except RuleBroken as broken:
            self._is_readable = False
            self._source.abort(self._source.record(broken, "receive ring", "the queue fails", silent=True))
            return None
        if self._srq and self._srq.srq_limit:
            self._srq.check_limit()
        return posted

    def fill(self, receive: Receive, data: Bytes, skip: int = 0, may_use_cqe: bool = False) -> None:
        """Scatter `data` after the first `skip` bytes. Raises `RuleBroken` if it cannot be done."""
        token, entries = receive
        reader, length = self._reader, len(data)
        stored = None if may_use_cqe and length <= reader.cqe_room else data
        room, lkey, addr = entries[0] if entries else _NO_ENTRY
        try:
            if skip + length <= room and not reader.padding:
                self._pd.write(length, lkey, addr + skip, stored)
                return
        except RuleBroken:
            pass  # The adapter may know a better reason, and the general way asks it.
        reader.vet(token, entries, skip + length)
        if skip + length > (room := sum(entry[0] for entry in entries)):
            raise checks.RECV_LENGTH.broken(message=f"{skip + length} bytes", receive=f"{room} bytes")
        rest = self._pd.scatter(entries, length, stored, skip)
        if reader.padding:
            self._pd.pad(rest, reader.padding)

    def complete(self, token: Any, op: Operation, length: int) -> None:
        if self._schedule.shuffle is None:
            self._cq.received(self._queue, token, op, length)
            return
        # The sender may hear of success before this completion shows, and then reuse its buffer.
        late = copy(op)
        late.payload = bytes(op.payload[: self._reader.cqe_room])
        self._uncompleted.append((token, late, length))
        self._schedule.enlist(self)

    def reject(self, token: Any, broken: RuleBroken, status: WCStatus) -> Violation:
        """Fail a receive, and with it the queue."""
        result = f"the receive completes with {status.name} and the queue moves to ERR"
        violation = self._queue.reasons[status] = self._queue.record(broken, "receive", result)
        self._fail(token, status)
        self._queue.enter_error(violation)
        return violation

    def flush(self) -> None:
        self._catch_up()
        if self._srq is None:
            for _ in range(self._reader.slots + 1):
                if (receive := self.take()) is None:
                    break
                self._fail(receive[0], WCStatus.WR_FLUSH_ERR)
        elif self.spare:
            (token, _), self.spare = self.spare, None
            self._fail(token, WCStatus.WR_FLUSH_ERR)

    def close(self) -> None:
        """The queue is reset or destroyed. What it took from an SRQ still completes, or those slots would be lost."""
        if self._srq:
            self.flush()
        self._uncompleted.clear()

    def has_work(self) -> bool:
        return bool(self._uncompleted)

    def step(self, shuffle: Random | None) -> None:
        self._cq.received(self._queue, *self._uncompleted.popleft())

    def _catch_up(self) -> None:
        while self._uncompleted:
            self.step(None)

    def _fail(self, token: Any, status: WCStatus) -> None:
        self._catch_up()
        self._cq.failed(self._cq.writer.receive_failed, self._queue, token, status)
