"""Protection domains, which make most other objects, and address handles."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hcaframe.abi.attributes import AHAttr, QPCap
from hcaframe.abi.enums import Access, MWType, QPType
from hcaframe.engine.context import AHContext
from hcaframe.engine.keys import PDContext
from hcaframe.verbs.cq import CQ
from hcaframe.verbs.handle import Handle, expect
from hcaframe.verbs.memory import MR, MW
from hcaframe.verbs.qp import QP
from hcaframe.verbs.receive_queues import SRQ, WQ
from hcaframe.verbs.steering import DEFAULT_HASH_KEY, RssQP, RwqIndTable

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class AH(Handle[AHContext]):
    def __init__(self, pd: PD, attr: AHAttr) -> None:
        device = pd.device
        with device.host.scope() as memory:
            context = device.context.create_ah(pd.context, attr)
            try:
                self.vector = device.driver.alloc_ah(pd.context.number, attr)
            except BaseException:
                context.destroy()
                raise
        super().__init__(device, context)
        self.attr = attr
        device.host.address_handles.add(self)
        context.on_destroy(memory.close)
        context.on_destroy(lambda: device.host.address_handles.remove(self))


class PD(Handle[PDContext]):
    """Where a method takes `number` or `keys`, that forces what would otherwise be handed out in order."""

    def reg_mr(
        self,
        buffer: ReadableBuffer,
        access: int = Access.LOCAL_WRITE,
        *,
        iova: int | None = None,
        keys: tuple[int, int] | None = None,
    ) -> MR:
        """Register any contiguous buffer object, without copying or touching it. `keys` is (lkey, rkey)."""
        with self._lock:
            return MR(self, buffer, access, iova, keys)

    def alloc_mw(self, mw_type: MWType) -> MW:
        with self._lock:
            return MW(self, mw_type)

    def create_ah(self, attr: AHAttr) -> AH:
        with self._lock:
            return AH(self, attr)

    def create_qp(
        self,
        qp_type: QPType,
        send_cq: CQ,
        recv_cq: CQ | None = None,
        cap: QPCap | None = None,
        *,
        srq: SRQ | None = None,
        sq_sig_all: bool = False,
        create_flags: int = 0,
        port_num: int = 1,
        number: int | None = None,
    ) -> QP:
        """Make a QP in RESET. `recv_cq` defaults to `send_cq`. `port_num` is for QP0 and QP1 only."""
        with self._lock:
            return QP(
                self,
                qp_type,
                expect("send_cq", send_cq, CQ),
                expect("recv_cq", send_cq if recv_cq is None else recv_cq, CQ),
                None if srq is None else expect("srq", srq, SRQ),
                QPCap() if cap is None else expect("cap", cap, QPCap),
                sq_sig_all=sq_sig_all,
                create_flags=create_flags,
                port_num=port_num,
                number=number,
            )

    def create_srq(self, max_wr: int, max_sge: int = 1, *, number: int | None = None) -> SRQ:
        with self._lock:
            return SRQ(self, max_wr, max_sge, number)

    def create_wq(self, cq: CQ, max_wr: int, max_sge: int = 1, *, create_flags: int = 0) -> WQ:
        """Make a receive WQ in RESET. `create_flags` are `WQFlags`."""
        with self._lock:
            return WQ(self, expect("cq", cq, CQ), max_wr, max_sge, create_flags)

    def create_rss_qp(
        self, table: RwqIndTable, hash_fields: int = 0, hash_key: bytes = DEFAULT_HASH_KEY, *, create_flags: int = 0
    ) -> RssQP:
        """Make a QP that picks a WQ of `table` for each frame, by the Toeplitz hash of `RxHashFields`."""
        with self._lock:
            return RssQP(self, expect("table", table, RwqIndTable), hash_fields, hash_key, create_flags)
