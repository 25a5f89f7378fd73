"""How a send ring learns of new work: from every doorbell, or from its record where doorbells may be lost."""

from __future__ import annotations

import math
from time import monotonic

from hcaframe.toolkit import QPContext, RuleBroken, checks
from hcaframe_mlx5 import rules
from hcaframe_mlx5.adapter.records import count_in, describe, read_counter
from hcaframe_mlx5.adapter.send import Mlx5SendReader
from hcaframe_mlx5.segments import BLOCK, RECEIVE_COUNTER, SEND_COUNTER, UNIT, SendDoorbell

read_doorbell = SendDoorbell.reader("index", "qpn", "ds")
#: How long a program may take to get from its record to its doorbell, in seconds.
_PATIENCE = 1.0


class RungSendReader(Mlx5SendReader):
    """Reads the record at each doorbell, and holds the two against each other."""

    _unrung = 0

    def rang(self, index: int, ds: int, data: bytes) -> None:
        count = read_counter(self.record[0:4])[0]
        before, blocks = self.producer, (ds + 3) >> 2
        producer = self.producer = before + ((count - before) & 0xFFFF)
        if (index + blocks - count) & 0xFFFF or not self.slots:
            self._explain(before, count, data)
        elif len(data) > SendDoorbell.size and data != self.read_blocks(producer - blocks, producer):
            self._compare_copy(producer - blocks, ds, data)

    def idle(self) -> None:
        count = count_in(self.record)
        if (count - self.producer) & 0xFFFF and count != self._unrung:
            self._unrung = count
            self.qp.report(_no_doorbell(count, self.producer))

    def _explain(self, position: int, count: int, data: bytes) -> None:
        """The doorbell's WQE does not end where the record says."""
        if self.producer - position > self.slots:
            return  # Fetching fails the QP for this.
        starts = {}
        while position < self.producer:
            start = bytes(self.read_blocks(position, position + 1)[: SendDoorbell.size])
            if not any(start):
                return  # Fetching blames the record for this.
            position += max((SendDoorbell.unpack(start).ds + 3) >> 2, 1)
            starts[start] = position
        end = starts.get(data[: SendDoorbell.size])
        doorbell = SendDoorbell.unpack(data)
        if end is None and (not starts or (doorbell.index - count) & 0xFFFF < self.slots):
            self.qp.report(_record_lags(self.qp, doorbell, count))
        elif end is None or end < self.producer:
            self.qp.report(rules.DOORBELL_LAST.broken(doorbell=repr(doorbell), record=describe(count)))
        # Otherwise it is the last WQE, whose own fields are wrong. That fails it in its turn.

    def _compare_copy(self, first: int, ds: int, data: bytes) -> None:
        blocks = min((ds + 3) >> 2, self.slots)
        wqe = self.read_blocks(first, first + blocks)[: ds * UNIT]
        if len(data) % BLOCK or data[: len(wqe)] != wqe:
            self.qp.report(rules.BLUEFLAME_COPY.broken(written=data.hex(), ring=wqe.hex()))


class PolledSendReader(Mlx5SendReader):
    """Follows the record, and checks it against those doorbells that happen to be seen."""

    #: The latest doorbell seen for this QP. The program stored the record before it.
    heard = b""
    _suspect, _suspect_since = -1, math.inf

    def look(self) -> bool:
        count = read_counter(self.record[0:4])[0]
        fresh: int = (count - self.producer) & 0xFFFF
        if self.heard:
            self._check_heard(count)
        self.producer += fresh
        return fresh != 0

    def idle(self) -> None:
        """Any doorbell of the device leads to a look at every ring, so a record that stays ahead has had none."""
        count = count_in(self.record)
        if not (count - self.producer) & 0xFFFF:
            self._suspect = -1
        elif count != self._suspect:
            self._suspect, self._suspect_since = count, monotonic()
        elif monotonic() - self._suspect_since > _PATIENCE:
            self._suspect_since = math.inf
            self.qp.report(_no_doorbell(count, self.producer))

    def _check_heard(self, count: int) -> None:
        data, self.heard = self.heard, b""
        index, _, ds = read_doorbell(data)
        # After a refused request libmlx5 rings with old bytes from the ring, whose index is a lap behind.
        if ds and (index - count) & 0xFFFF < self.slots and self.read_blocks(index, index + 1)[: len(data)] == data:
            self.qp.report(_record_lags(self.qp, SendDoorbell.unpack(data), count))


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
