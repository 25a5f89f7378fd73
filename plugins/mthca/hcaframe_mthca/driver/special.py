"""QP0 and QP1, whose packet headers the driver builds itself. Source: Linux v2.6.25, mthca_qp.c."""

from typing import Any

from hcaframe.toolkit import (
    PERMISSIVE_LID,
    SGE,
    SIGNALED,
    QPAttr,
    QPCap,
    QPSpec,
    QPType,
    QueuePair,
    ReceiveQueue,
    SendWR,
    UDHeaderBuilder,
    Window,
    write_entries,
)
from hcaframe_mthca.driver.send import LinkedSendQueue
from hcaframe_mthca.segments import BODY, CONTROL, HEADER_SLOT, ICRC, UNIT, MlxControl

#: Linux sizes every header for a management datagram, whatever was posted.
_ASSUMED_PAYLOAD = 256


class SpecialQP(QueuePair):
    """Each send gathers its header from a slot of `headers`."""

    def __init__(self, spec: QPSpec, cap: QPCap, sq: LinkedSendQueue, rq: ReceiveQueue | None, **layout: Any) -> None:
        super().__init__(spec, cap, sq, rq, **layout)
        self.headers = sq.host.allocate(sq.ring.slots * HEADER_SLOT)
        self.headers_lkey = sq.host.register(self.headers, spec.pd_num)
        self._builder = UDHeaderBuilder(spec, sq.host.port(spec.port_num))
        sq.write_wqe = self._write_wqe

    def modified(self, before: QPAttr, attr: QPAttr) -> None:
        self._builder.modified(before, attr)

    def _write_wqe(self, view: Window, at: int, wr: SendWR, flags: int, inline: bytes | None) -> int:
        assert wr.ah
        path = wr.ah.attr
        header = self._builder.build(wr, path, _ASSUMED_PAYLOAD)
        start = at // self.sq.ring.stride * HEADER_SLOT
        self.headers.view[start : start + len(header)] = header
        MlxControl.pack_into(
            view,
            at + CONTROL,
            vl15=self.spec.qp_type is QPType.SMI,
            slr=path.dlid == PERMISSIVE_LID,
            sl=path.sl,
            completion=bool(flags & SIGNALED),
            dlid=path.dlid,
        )
        header_entry = SGE(self.headers.addr + start, len(header), self.headers_lkey)
        at = write_entries(view, at + BODY, [header_entry, *wr.sg_list])
        view[at : at + len(ICRC)] = ICRC
        return at + UNIT
