"""Has a variant's adapter read a saved ring, and gathers the rules that it breaks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from attrs import frozen

from hcaframe.abi.attributes import QPCap
from hcaframe.abi.enums import Access
from hcaframe.buffers.memory import Bytes
from hcaframe.engine.operation import Entry, Operation
from hcaframe.engine.qp import QPContext
from hcaframe.inspect.check.saved import Extent, RingError, SavedRing
from hcaframe.raw import RawCQ, RawQP
from hcaframe.registry import Registry, installed
from hcaframe.rules import RuleBroken, Violation
from hcaframe.verbs.connection import bring_up
from hcaframe.verbs.device import Device

_STOPS = "the QP fails, and the rest of the ring is not read"


class Region(NamedTuple):
    """Memory that the saved WQEs may name."""

    addr: int
    length: int
    lkey: int


@frozen
class Judgement:
    extent: Extent
    #: How many WQEs the adapter read.
    wqes: int
    violations: Sequence[Violation]


def judge_ring(
    device: Device, data: bytes, regions: Sequence[Region] = (), registry: Registry | None = None, **given: Any
) -> Judgement:
    """Judge `data` on a fresh device. `given` are the fields of `SavedRing`. Keys are checked only with `regions`."""
    kind = (registry or installed()).first_answer("open_saved_ring", variant=device.variant)
    if kind is None:
        raise RingError(f"the plugin of {device.variant.name} has no open_saved_ring hook; use raw queues instead")
    if not data.strip(b"\0"):
        raise RingError("it holds only zeros" if data else "it holds no bytes")
    saved: SavedRing = kind(data=data, **given)
    extent = saved.survey()
    if extent.count > (slots := len(extent.data) // extent.stride):
        raise RingError(f"the ring has {slots} slots of {extent.stride} bytes, so {extent.count} cannot be posted")
    device.violations.listeners.append(lambda violation: None)
    qp = _make_qp(device, saved, extent)
    for region in regions:
        keys = (region.lkey, region.lkey)
        device.context.reg_mr(
            qp.pd.context, region.addr, region.length, Access.LOCAL_WRITE, window=_Unread(), keys=keys
        )
    saved.announce(qp, extent)
    read = _read_sends if saved.queue == "send" else _read_receives
    wqes = 0
    try:
        for _, entries in zip(range(slots), read(qp.context), strict=False):
            for index, entry in enumerate(entries if regions else ()):
                _check_key(qp.context, entry, f"WQE {wqes}, entry {index}")
            wqes += 1
    except RuleBroken as broken:
        qp.context.record(broken, f"WQE {wqes}", _STOPS)
    if not wqes and not device.violations:
        raise RingError(f"it holds no WQE that {device.variant.name} would take as posted")
    return Judgement(extent, wqes, list(device.violations))


def _make_qp(device: Device, saved: SavedRing, extent: Extent) -> RawQP:
    shape = (len(extent.data) // extent.stride, extent.stride)
    is_send = saved.queue == "send"

    def fill(qp: RawQP) -> None:
        (qp.sq if is_send else qp.rq).view[:] = extent.data

    qp = RawQP(
        device.alloc_pd(),
        saved.qp_type,
        RawCQ(device, 1),
        cap=QPCap(max_send_wr=1, max_recv_wr=1),
        sq=shape if is_send else None,
        rq=None if is_send else shape,
        number=extent.qpn,
        firmware=extent.firmware,
        prepare=fill,
    )
    # The WQEs are read and not run: the memory and the peer that they name are gone.
    qp.context.wake = lambda: None
    bring_up(qp)
    return qp


def _read_sends(qp: QPContext) -> Iterator[Sequence[Entry]]:
    for number, op in enumerate(iter(qp.sender.fetch, None)):
        if flaw := op.flaw or _misfit(qp, op):
            qp.record(flaw, f"WQE {number}", f"the request completes with {flaw.status.name}")
        yield op.entries


def _misfit(qp: QPContext, op: Operation) -> RuleBroken | None:
    try:
        qp.requester.transport.measure(op)
    except RuleBroken as broken:
        return broken
    return None


def _read_receives(qp: QPContext) -> Iterator[Sequence[Entry]]:
    for number, (token, entries) in enumerate(iter(qp.receiver.fetch, None)):
        try:
            qp.receiver.vet(token, entries, sum(entry[0] for entry in entries) + 1)
        except RuleBroken as broken:
            qp.record(broken, f"WQE {number}", "a message that is too long for the entries would meet this")
        yield entries


def _check_key(qp: QPContext, entry: Entry, place: str) -> None:
    try:
        qp.read(entry)
    except RuleBroken as broken:
        qp.record(broken, place, f"the request completes with {broken.status.name}")


class _Unread:
    """A window for a region that has bounds and keys, but no bytes."""

    def __len__(self) -> int:
        return 0

    def __getitem__(self, span: slice, /) -> Bytes:
        return b""

    def __setitem__(self, span: slice, data: Bytes, /) -> None:
        pass
