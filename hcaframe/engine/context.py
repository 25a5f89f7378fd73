"""An open device, and the commands that the kernel and the firmware would carry out for it.

The Python verbs and the bridge for real programs both come here, so every limit and refusal is written once. Each
`create_` command checks its arguments, picks a number, and only then calls `lay_out` to learn where the rings lie.
"""

from __future__ import annotations

import errno
from collections.abc import Callable
from typing import TYPE_CHECKING

from attrs import evolve

from hcaframe.abi.attributes import AHAttr, QPCap
from hcaframe.abi.enums import EventType, QPCreateFlags, QPType, WCStatus
from hcaframe.abi.opcodes import SPECIAL_QP_TYPES
from hcaframe.abi.profile import QP_TYPE_NEEDS, Capability
from hcaframe.buffers.memory import Memory, Window
from hcaframe.buffers.ring import RingLayout
from hcaframe.engine.cq import CQContext
from hcaframe.engine.keys import PDContext, Region, check_region
from hcaframe.engine.layouts import CQLayout, CQSpec, QPLayout, QPSpec, RQLayout, RQSpec
from hcaframe.engine.port import Port
from hcaframe.engine.qp import QPContext
from hcaframe.engine.resource import Resource
from hcaframe.engine.shared_queues import SRQContext, WQContext
from hcaframe.errors import VerbsError, invalid, require_range, unsupported
from hcaframe.rules import RuleBroken, Violation

if TYPE_CHECKING:
    from hcaframe.engine.hca import Hca

_MODELLED_CREATE_FLAGS = int(QPCreateFlags.PCI_WRITE_END_PADDING | QPCreateFlags.BLOCK_SELF_MCAST_LB)


class AHContext(Resource):
    kind = "AH"
    limit = "max_ah"

    def __init__(self, pd: PDContext, attr: AHAttr) -> None:
        super().__init__(pd.context, pd)
        if not isinstance(attr, AHAttr):
            raise invalid(f"the address is a {type(attr).__name__}, not an AHAttr")
        self.context.hca.port(attr.port_num).check_source(attr)
        self.attr = attr
        self._enrol()


class Context:
    """Windows, flows, indirection tables and their QPs are made by calling their classes."""

    def __init__(self, hca: Hca, memory: Memory, sees_doorbells: bool) -> None:
        self.hca = hca
        self.memory = memory
        self.profile = hca.profile
        self.options = hca.options
        #: False where writes to the doorbell page cannot be trapped. Whoever opened the context then wakes its QPs.
        self.sees_doorbells = sees_doorbells
        self.is_closed = False
        #: Called with each asynchronous event, and the queue or port that it is about.
        self.on_event: Callable[[EventType, Resource | Port | None], None] = lambda event, subject: None
        self.resources: dict[Resource, None] = {}
        self.pds: dict[int, PDContext] = {}
        self.cqs: dict[int, CQContext] = {}
        self.qps: dict[int, QPContext] = {}
        self.srqs: dict[int, SRQContext] = {}
        self.wqs: dict[int, WQContext] = {}
        #: CQs with entries that `notify_cqs` has yet to consider, and whether one of them is solicited.
        self.unannounced: dict[CQContext, bool] = {}
        self._watchers: dict[int, Callable[[int, int], None]] = {}
        self.adapter = hca.adapter_class(self)

    def doorbell(self, offset: int, data: bytes) -> None:
        try:
            self.adapter.doorbell(offset, data)
        except RuleBroken as broken:
            self.report(broken, f"the write of {data[:8].hex()} at {offset:#x} has no effect")

    def notify_cqs(self) -> None:
        """Where doorbells are not seen: raise the completion events that are due. Call it once the CQEs are visible."""
        while self.unannounced:
            cq, solicited = self.unannounced.popitem()
            if not cq.is_destroyed:
                cq.notify(solicited)

    def watch(self, ring: RingLayout, on_store: Callable[[int, int], None]) -> None:
        """Have `on_store(start, stop)` called after each store to a ring, if its driver allows that."""
        self._watchers[ring.addr] = on_store

    def unwatch(self, ring_addr: int) -> None:
        self._watchers.pop(ring_addr, None)

    def stored(self, ring_addr: int, start: int, stop: int) -> None:
        if on_store := self._watchers.get(ring_addr):
            on_store(start, stop)

    def report(self, broken: RuleBroken, result: str = "the adapter carries on, and shows no sign") -> None:
        self.hca.violations.record(broken.violation(self.hca.name, result), silent=True)

    def reason_for(self, qp_num: int, status: WCStatus) -> Violation | None:
        """Why a completion of that QP or WQ has `status`."""
        special = [port.special_qps[qp_num] for port in self.hca.ports if qp_num in port.special_qps]
        queues = [*special, self.qps.get(qp_num), self.wqs.get(qp_num)]
        return next((queue.reasons[status] for queue in queues if queue and status in queue.reasons), None)

    def require_usable(self, *resources: Resource, even_if_fatal: bool = False) -> None:
        if self.is_closed:
            raise VerbsError(errno.EBADF, f"{self.hca.name} has been closed")
        if self.hca.is_fatal and not even_if_fatal:
            raise VerbsError(errno.EIO, f"{self.hca.name} has had a fatal error; close it and open it again")
        for resource in resources:
            if resource.is_destroyed:
                raise invalid(f"{resource} has been destroyed")
            if resource.context is not self:
                raise invalid(f"{resource} belongs to another open device")

    def alloc_pd(self, number: int | None = None) -> PDContext:
        return PDContext(self, number)

    def reg_mr(
        self,
        pd: PDContext,
        addr: int,
        length: int,
        access: int,
        *,
        iova: int | None = None,
        window: Window | None = None,
        keys: tuple[int, int] | None = None,
    ) -> Region:
        """Register `length` bytes at `addr`, or those of `window`. `keys` forces the (lkey, rkey)."""
        self.require_usable(pd)
        iova = addr if iova is None else iova
        check_region(iova, length, access)
        region = Region(pd, keys)
        region.open(self.memory.window(addr, length) if window is None else window, iova, length, access)
        return region

    def create_ah(self, pd: PDContext, attr: AHAttr) -> AHContext:
        return AHContext(pd, attr)

    def create_cq(self, cqe: int, lay_out: Callable[[CQSpec], CQLayout], number: int | None = None) -> CQContext:
        return CQContext(self, cqe, lay_out, number)

    def create_srq(
        self, pd: PDContext, max_wr: int, max_sge: int, lay_out: Callable[[RQSpec], RQLayout], number: int | None = None
    ) -> SRQContext:
        return SRQContext(pd, max_wr, max_sge, lay_out, number)

    def create_wq(
        self, pd: PDContext, cq: CQContext, max_wr: int, max_sge: int, flags: int, lay_out: Callable[[RQSpec], RQLayout]
    ) -> WQContext:
        return WQContext(pd, cq, max_wr, max_sge, flags, lay_out)

    def create_qp(
        self,
        pd: PDContext,
        qp_type: int,
        send_cq: CQContext,
        recv_cq: CQContext,
        cap: QPCap,
        lay_out: Callable[[QPSpec], QPLayout],
        *,
        srq: SRQContext | None = None,
        sq_sig_all: bool = False,
        create_flags: int = 0,
        port_num: int = 1,
        number: int | None = None,
    ) -> QPContext:
        """`port_num` matters only to QP0 and QP1, which belong to a port from the start."""
        require_range("qp_type", qp_type, 0xFF)
        if qp_type not in QP_TYPE_NEEDS:
            raise unsupported(f"the QP type {qp_type!r} is not modelled; use one of QPType")
        kind = QPType(qp_type)
        self.profile.require(QP_TYPE_NEEDS[kind])
        self._check_create_flags(create_flags)
        cap = evolve(cap, max_recv_wr=0, max_recv_sge=0) if srq else cap
        self._check_cap(cap)
        if kind in SPECIAL_QP_TYPES:
            port = self.hca.port(port_num)
            if kind in port.special_qps:
                raise VerbsError(errno.EBUSY, f"{port} already has its QP{kind:d}")
            qp_num, number = int(kind), self.profile.special_qpn_base + 2 * kind + port_num - 1
        else:
            qp_num = number = self.hca.pick_qp_number(number)
        spec = QPSpec(
            number=number,
            qp_num=qp_num,
            qp_type=kind,
            pd_num=pd.number,
            cap=cap,
            sq_sig_all=bool(sq_sig_all),
            create_flags=int(create_flags),
            srq_num=srq.number if srq else None,
            port_num=port_num,
        )
        return QPContext(spec, lay_out, pd, send_cq, recv_cq, srq)

    def close(self) -> None:
        """Destroy whatever is left, as the kernel does for a process that exits."""
        if self.is_closed:
            return
        self.is_closed = True
        for qp in self.qps.values():
            for gid in list(qp.groups):
                qp.detach_mcast(gid)
        while self.resources:
            for resource in reversed(list(self.resources)):
                if not resource.users:
                    resource.destroy()
        self.hca.contexts.remove(self)

    def _check_create_flags(self, flags: int) -> None:
        require_range("create_flags", flags, 0xFFFFFFFF)
        if stray := int(flags) & ~sum(QPCreateFlags):
            raise invalid(f"create_flags has the unknown bits {stray:#x}")
        if others := int(flags) & ~_MODELLED_CREATE_FLAGS:
            raise unsupported(f"the create flags {QPCreateFlags(others).name} are not supported")
        if flags & QPCreateFlags.PCI_WRITE_END_PADDING:
            self.profile.require(Capability.END_PADDING)

    def _check_cap(self, cap: QPCap) -> None:
        profile = self.profile
        require_range("max_send_wr", cap.max_send_wr, profile.max_qp_wr)
        require_range("max_recv_wr", cap.max_recv_wr, profile.max_qp_wr)
        require_range("max_send_sge", cap.max_send_sge, profile.max_send_sge or profile.max_sge)
        require_range("max_recv_sge", cap.max_recv_sge, profile.max_sge)
        require_range("max_inline_data", cap.max_inline_data, 0xFFFF)
