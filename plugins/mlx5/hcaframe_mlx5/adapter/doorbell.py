"""How a send ring learns of new work: from every doorbell, or from its record where doorbells may be lost."""

from __future__ import annotations

import math
from time import monotonic

from hcaframe.toolkit import QPContext, RuleBroken, checks
from hcaframe_mlx5 import rules
from hcaframe_mlx5.adapter.records import count_in, describe
from hcaframe_mlx5.adapter.send import Mlx5SendReader
from hcaframe_mlx5.segments import BLOCK, RECEIVE_COUNTER, SEND_COUNTER, UNIT, SendDoorbell

read_doorbell = SendDoorbell.reader("index", "qpn", "ds")
#: How long a program may take to get from its record to its doorbell, in seconds.
_PATIENCE = 1.0


class RungSendReader(Mlx5SendReader):
    """Sees every doorbell, so each must agree with the record exactly."""

    _unrung = 0

    def check_doorbell(self, data: bytes, count: int) -> None:
        index, _, ds = read_doorbell(data)
        blocks = (ds + 3) >> 2
        if (index + blocks - count) & 0xFFFF or blocks > self.slots:
            self._explain(data, count)
        elif len(data) > SendDoorbell.size:
            wqe = self.read_blocks(index, index + blocks)[: ds * UNIT]
            if len(data) % BLOCK or not data.startswith(wqe):
                self.qp.report(rules.BLUEFLAME_COPY.broken(written=data.hex(), ring=wqe.hex()))

    def idle(self) -> None:
        count = count_in(self.record)
        if (count - self.position) & 0xFFFF and count != self._unrung:
            self._unrung = count
            self.qp.report(_no_doorbell(count, self.position))

    def _explain(self, data: bytes, count: int) -> None:
        """The doorbell's WQE does not end where the record says."""
        position = self.position
        producer = position + ((count - position) & 0xFFFF)
        ends = {}
        while position < producer:
            start = self.read_blocks(position, position + 1)[: SendDoorbell.size]
            if not any(start):
                return  # Fetching blames the record for this.
            position = ends[start] = position + max((read_doorbell(start)[2] + 3) >> 2, 1)
        end = ends.get(data[: SendDoorbell.size])
        doorbell = SendDoorbell.unpack(data)
        if end is None and (not ends or (doorbell.index - count) & 0xFFFF < self.slots):
            self.qp.report(_record_lags(self.qp, doorbell, count))
        elif end is None or end < producer:
            self.qp.report(rules.DOORBELL_LAST.broken(doorbell=repr(doorbell), record=describe(count)))
        # Otherwise it is the last WQE, whose own fields are wrong. That fails it in its turn.


class PolledSendReader(Mlx5SendReader):
    """Follows the record, and checks it against those doorbells that happen to be seen."""

    _suspect, _suspect_since = -1, math.inf

    def check_doorbell(self, data: bytes, count: int) -> None:
        """The record was stored first, so it may be ahead of the doorbell but not behind."""
        index, _, ds = read_doorbell(data)
        # After a refused request libmlx5 rings with old bytes from the ring, whose index is a lap behind.
        if (index - count) & 0xFFFF < self.slots and ds and self.read_blocks(index, index + 1).startswith(data):
            self.qp.report(_record_lags(self.qp, SendDoorbell.unpack(data), count))

    def idle(self) -> None:
        """Any doorbell of the device leads to a look at every ring, so a record that stays ahead has had none."""
        count = count_in(self.record)
        if not (count - self.position) & 0xFFFF:
            self._suspect = -1
        elif count != self._suspect:
            self._suspect, self._suspect_since = count, monotonic()
        elif monotonic() - self._suspect_since > _PATIENCE:
            self._suspect_since = math.inf
            self.qp.report(_no_doorbell(count, self.position))


def _no_doorbell(count: int, producer: int) -> RuleBroken:
    return rules.DOORBELL_MISSING.broken(record=describe(count), doorbells=f"have announced {producer} blocks")


def _record_lags(qp: QPContext, doorbell: SendDoorbell, count: int) -> RuleBroken:
    expected = (doorbell.index + ((doorbell.ds + 3) >> 2)) & 0xFFFF
    doorbell_says = f"announces blocks up to {expected}"
    if (record := qp.layout.sq.record) is not None:
        other = count_in(qp.context.memory.window(record - SEND_COUNTER + RECEIVE_COUNTER, 4))
        if other == expected and not count & ~0xFFFF:
            return rules.SEND_COUNTER_WORD.broken(
                doorbell=doorbell_says, word_0=describe(other), word_1=describe(count)
            )
    return checks.DOORBELL_RECORD.broken(
        doorbell=doorbell_says,
        record=describe(count),
        fix=f"store htobe32({expected}) in dbrec[MLX5_SND_DBR] before the doorbell",
    )
