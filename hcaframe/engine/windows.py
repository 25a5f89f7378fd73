"""Memory windows of both types: binding and invalidation."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hcaframe.abi.enums import Access, MWType
from hcaframe.abi.profile import Capability
from hcaframe.abi.work import MWBind
from hcaframe.engine import checks
from hcaframe.engine.keys import NEEDS_LOCAL_WRITE, RKEY_TAG, Grant, PDContext, Region
from hcaframe.errors import require_range

if TYPE_CHECKING:
    from hcaframe.engine.qp import QPContext


class MemoryWindow(Grant):
    kind = "MW"
    limit = "max_mw"

    def __init__(self, pd: PDContext, mw_type: int) -> None:
        super().__init__(pd.context, pd)
        require_range("the window's type", mw_type, MWType.TYPE_2, MWType.TYPE_1)
        self.pd = pd
        self.mw_type = MWType(mw_type)
        self.context.profile.require(Capability[f"MW_{self.mw_type.name}"])
        hca = self.context.hca
        self.number = hca.fabric.key_numbers.pick()
        self.rkey = self.number << 8 | RKEY_TAG
        self.region: Region | None = None
        self._enrol(hca.windows, hca.fabric.key_numbers)

    def attach(self, qp: QPContext, region: Region, bind: MWBind) -> None:
        self.region = region
        region.users += 1
        self.window, self.storage, self.access = region.window, region.storage, int(bind.access)
        self.addr = 0 if bind.access & Access.ZERO_BASED else bind.addr
        self.end = self.addr + bind.length
        self.origin = self.addr - (bind.addr - region.origin)
        self.context.hca.rkeys[self.rkey] = self
        if self.mw_type is MWType.TYPE_2:
            self.only_for = qp
            qp.windows.add(self)

    def detach(self) -> None:
        if self.region is not None:
            self.region.users -= 1
            self.region = None
            del self.context.hca.rkeys[self.rkey], self.window, self.storage
        if self.only_for is not None:
            self.only_for.windows.remove(self)
            self.only_for = None

    def _release(self) -> None:
        self.detach()


def bind_window(qp: QPContext, bind: MWBind) -> None:
    window = qp.context.hca.windows.get(bind.mw_rkey >> 8)
    if window is None or window.pd is not qp.pd:
        raise checks.MW_BIND.broken(window=f"{bind.mw_rkey:#x} names no window of {qp.pd}")
    if bind.mw_type not in (0, window.mw_type):
        raise checks.MW_BIND.broken(window=f"is of type {window.mw_type:d}, and the request for type {bind.mw_type:d}")
    if window.mw_type is MWType.TYPE_2 and (window.region or not bind.length):
        raise checks.MW_BIND.broken(window="is of type 2, so it must be unbound and the length more than 0")
    region = _bindable_region(qp, bind) if bind.length else None
    window.detach()
    window.rkey = window.number << 8 | bind.rkey & 0xFF
    if region is not None:
        window.attach(qp, region, bind)


def invalidate_window(qp: QPContext, rkey: int) -> None:
    window = qp.context.hca.rkeys.get(rkey)
    if not isinstance(window, MemoryWindow) or window.mw_type is not MWType.TYPE_2 or window.pd is not qp.pd:
        raise checks.MW_INVALIDATE.broken(key=f"{rkey:#x} names no bound type 2 window of {qp.pd}")
    window.detach()


def _bindable_region(qp: QPContext, bind: MWBind) -> Region:
    region = qp.pd.readable.get(bind.mr_lkey)
    if region is None:
        raise checks.MW_BIND.broken(region=f"the lkey {bind.mr_lkey:#x} names no region of {qp.pd}")
    needed = Access.MW_BIND | (Access.LOCAL_WRITE if bind.access & NEEDS_LOCAL_WRITE else 0)
    if missing := needed & ~region.access:
        raise checks.MW_BIND.broken(region=f"lacks {missing.name}")
    if bind.addr < region.addr or bind.addr + bind.length > region.end:
        asked = f"{bind.addr:#x}..{bind.addr + bind.length:#x}"
        raise checks.MW_BIND.broken(window=asked, region=f"{region.addr:#x}..{region.end:#x}")
    return region
