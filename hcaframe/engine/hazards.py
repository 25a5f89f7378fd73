"""Catches what changes between a doorbell and the adapter's read: the WQE itself, or the buffers that it names."""

from __future__ import annotations

from collections import deque
from itertools import islice
from typing import TYPE_CHECKING
from zlib import crc32

from attrs import frozen

from hcaframe.engine import checks
from hcaframe.engine.operation import Entry, Operation
from hcaframe.rules import RuleBroken

if TYPE_CHECKING:
    from hcaframe.engine.keys import Grant
    from hcaframe.engine.qp import QPContext

# A buffer that has waited through more adapter writes than this is given the benefit of the doubt.
_REMEMBERED_WRITES = 1 << 16


@frozen
class _Snapshot:
    image: bytes
    checksums: list[int | None]
    writes_before: int


class Hazards:
    """Watches the operations that cannot run at once. A change that an adapter itself made is no hazard."""

    def __init__(self) -> None:
        self.watched: dict[Operation, _Snapshot] = {}
        self._writes: deque[tuple[Grant, int, int]] = deque(maxlen=_REMEMBERED_WRITES)
        self._write_count = 0

    def watch(self, qp: QPContext, op: Operation) -> None:
        # Without doorbells the moment of the post is unknown, and reading the buffer costs a system call.
        entries = op.entries if qp.context.sees_doorbells else ()
        checksums = [_checksum(qp, entry) for entry in entries]
        self.watched[op] = _Snapshot(qp.sender.image(op.token), checksums, self._write_count)

    def note_write(self, grant: Grant, start: int, length: int) -> None:
        self._write_count += 1
        self._writes.append((grant, start, start + length))

    def forget(self, op: Operation) -> None:
        self.watched.pop(op, None)
        if not self.watched:
            self._writes.clear()

    def inspect(self, qp: QPContext, op: Operation) -> RuleBroken | None:
        """What has happened to `op` since it was watched. Each change is reported once."""
        snapshot = self.watched[op]
        broken = self._rewritten(qp, op, snapshot) or self._changed(qp, op, snapshot)
        if broken:
            self.watch(qp, op)
        return broken

    @staticmethod
    def _rewritten(qp: QPContext, op: Operation, snapshot: _Snapshot) -> RuleBroken | None:
        image = qp.sender.image(op.token)
        if image == snapshot.image:
            return None
        pairs = enumerate(zip(snapshot.image, image, strict=False))
        at = next((at for at, (old, new) in pairs if old != new), 0) & ~3
        return checks.WQE_REWRITTEN.broken(
            change=f"from byte {at}: {snapshot.image[at : at + 4].hex()} became {image[at : at + 4].hex()}"
        )

    def _changed(self, qp: QPContext, op: Operation, snapshot: _Snapshot) -> RuleBroken | None:
        for entry, checksum in zip(op.entries, snapshot.checksums, strict=False):
            now = _checksum(qp, entry)
            if None not in (now, checksum) and now != checksum and not self._adapter_wrote(qp, entry, snapshot):
                length, lkey, addr = entry
                return checks.BUFFER_CHANGED.broken(entry=f"{addr:#x}..{addr + length:#x}, lkey {lkey:#x}")
        return None

    def _adapter_wrote(self, qp: QPContext, entry: Entry, snapshot: _Snapshot) -> bool:
        length, lkey, addr = entry
        region = qp.pd.readable[lkey]
        start = addr - region.origin
        since = self._write_count - snapshot.writes_before
        return since > len(self._writes) or any(
            grant.storage is region.storage and (grant is not region or (low < start + length and start < high))
            for grant, low, high in islice(reversed(self._writes), since)
        )


def _checksum(qp: QPContext, entry: Entry) -> int | None:
    try:
        return crc32(qp.read(entry))
    except RuleBroken:
        return None
