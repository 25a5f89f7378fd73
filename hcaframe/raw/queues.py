"""Queues without a driver. The variant's driver only lays out their memory, and is never asked to post or poll."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Self

from attrs import evolve

from hcaframe.abi.attributes import QPCap
from hcaframe.abi.enums import QPType
from hcaframe.buffers.memory import Block, Bytes
from hcaframe.buffers.ring import Ring
from hcaframe.engine.cq import CQContext
from hcaframe.engine.layouts import CQLayout, CQSpec, QPLayout, QPSpec, RQLayout, RQSpec
from hcaframe.engine.shared_queues import SRQContext
from hcaframe.errors import invalid, require_range, unknown
from hcaframe.toolkit.host import Host
from hcaframe.verbs.device import Device
from hcaframe.verbs.handle import Handle, expect
from hcaframe.verbs.pd import PD
from hcaframe.verbs.qp import QPHandle

MAX_RING_SIZE = 1 << 28
_LEAST_STRIDE = 16


class RawCQ(Handle[CQContext]):
    """The adapter writes CQEs to `ring`, and nothing reads them for you.

    `prepare(cq)` runs when the ring exists and the adapter has not yet been told of it.
    """

    ring: Ring

    def __init__(
        self, device: Device, cqe: int, *, number: int | None = None, prepare: Callable[[Self], object] | None = None
    ) -> None:
        def lay_out(spec: CQSpec) -> CQLayout:
            queue = device.driver.alloc_cq(spec)
            self.ring = queue.ring
            if prepare:
                prepare(self)
            return queue.layout

        with expect("device", device, Device).fabric.lock, device.host.scope() as memory:
            super().__init__(device, device.context.create_cq(cqe, lay_out, number))
        self.number = self.context.number
        #: How many completion events the adapter has raised.
        self.events = 0
        self.context.on_event = self._count_event
        self.context.on_destroy(memory.close)

    def idle(self) -> bool:
        """Say that a poll found nothing. The adapter looks for work that no doorbell announced and for a wrong
        record, and the fabric takes a step or fires its next timer. False if nothing more can happen.
        """
        with self._lock:
            self.device.context.require_usable(self.context, even_if_fatal=True)
            for _ in range(len(self.context.queues) or 1):
                self.context.idle()
            return self.device.fabric.idle()

    def _count_event(self) -> None:
        self.events += 1


class RawSRQ(Handle[SRQContext]):
    ring: Ring

    def __init__(
        self,
        pd: PD,
        max_wr: int,
        max_sge: int = 1,
        *,
        number: int | None = None,
        prepare: Callable[[Self], object] | None = None,
    ) -> None:
        device = expect("pd", pd, PD).device

        def lay_out(spec: RQSpec) -> RQLayout:
            self._queue = device.driver.alloc_srq(spec)
            self.ring = self._queue.ring
            if prepare:
                prepare(self)
            return self._queue.layout

        with device.fabric.lock, device.host.scope() as memory:
            super().__init__(device, device.context.create_srq(pd.context, max_wr, max_sge, lay_out, number))
        self.number = self.context.number
        # A driver may look for the SRQ when it lays out a QP.
        device.driver.srqs[self.number] = self._queue
        self.context.on_destroy(memory.close)
        self.context.on_destroy(lambda: device.driver.srqs.pop(self.number))


class RawQP(QPHandle):
    """A QP in RESET whose rings, `sq` and `rq`, are yours to write. `hcaframe.connect` takes it like any other.

    The rings are sized for `cap` and start as the variant's driver leaves them. One given as (slots, stride)
    starts as zeros instead. `firmware` amends the named values that the adapter is told besides.
    `prepare(qp)` runs when the rings exist and the adapter has not yet been told of them. After a return to RESET the
    adapter starts from slot 0 again, and clearing the rings and records is up to you.
    """

    sq: Ring
    #: With an SRQ, or with no room for receives, it has no slots.
    rq: Ring

    def __init__(
        self,
        pd: PD,
        qp_type: QPType,
        send_cq: RawCQ,
        recv_cq: RawCQ | None = None,
        cap: QPCap | None = None,
        *,
        sq: tuple[int, int] | None = None,
        rq: tuple[int, int] | None = None,
        srq: RawSRQ | None = None,
        number: int | None = None,
        sq_sig_all: bool = False,
        create_flags: int = 0,
        port_num: int = 1,
        firmware: Mapping[str, int] | None = None,
        prepare: Callable[[Self], object] | None = None,
    ) -> None:
        device = expect("pd", pd, PD).device

        def lay_out(spec: QPSpec) -> QPLayout:
            queues = device.driver.alloc_qp(spec)
            self.sq = _shaped(device.host, "sq", queues.sq.ring, sq)
            self.rq = _shaped(device.host, "rq", queues.rq.ring if queues.rq else _no_ring(), rq)
            if prepare:
                prepare(self)
            extra = _amended(queues.layout.extra, firmware or {})
            return evolve(queues.layout, sq=self.sq.layout, rq=self.rq.layout, extra=extra)

        with device.fabric.lock, device.host.scope() as memory:
            context = device.context.create_qp(
                pd.context,
                qp_type,
                expect("send_cq", send_cq, RawCQ).context,
                expect("recv_cq", recv_cq or send_cq, RawCQ).context,
                expect("cap", cap or QPCap(), QPCap),
                lay_out,
                srq=None if srq is None else expect("srq", srq, RawSRQ).context,
                sq_sig_all=sq_sig_all,
                create_flags=create_flags,
                port_num=port_num,
                number=number,
            )
        super().__init__(device, context)
        self.pd = pd
        self.firmware = context.layout.extra
        context.on_destroy(memory.close)

    def doorbell(self, offset: int, data: Bytes) -> None:
        """Write to the device's doorbell page. It serves the CQs and SRQs too."""
        with self._lock:
            self.device.context.require_usable(self.context, even_if_fatal=True)
            self.device.host.doorbell(offset, bytes(memoryview(data)))


def _amended(usual: Mapping[str, int], changes: Mapping[str, int]) -> dict[str, int]:
    for name, value in changes.items():
        if name not in usual:
            raise invalid(unknown("firmware value", name, usual))
        require_range(f"the firmware value {name}", value, (1 << 64) - 1)
    return {**usual, **changes}


def _no_ring() -> Ring:
    return Ring(Block(0, memoryview(bytearray())), 0, 0)


def _shaped(host: Host, name: str, ring: Ring, shape: tuple[int, int] | None) -> Ring:
    """`ring`, or a new one of that shape with the same doorbell record."""
    if shape is None:
        return ring
    if not isinstance(shape, Sequence) or len(shape) != 2:
        raise invalid(f"{name} is {shape!r}, and must be (slots, stride)")
    slots, stride = shape
    require_range(f"the stride of {name}", stride, MAX_RING_SIZE, _LEAST_STRIDE)
    require_range(f"the number of slots of {name}", slots, MAX_RING_SIZE // stride, 1)
    if stride % _LEAST_STRIDE:
        raise invalid(f"the stride of {name} is {stride}, and must be a multiple of {_LEAST_STRIDE}")
    records = None if ring.layout.record is None else Block(ring.layout.record, ring.record)
    ring = Ring(host.allocate(slots * stride), slots, stride, records=records)
    host.watch(ring)
    return ring
