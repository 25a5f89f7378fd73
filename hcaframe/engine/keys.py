"""Protection domains and regions: every byte that an adapter moves is found through here."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import starmap
from typing import TYPE_CHECKING

from hcaframe.abi.enums import Access
from hcaframe.buffers.memory import Bytes, Window
from hcaframe.engine import checks
from hcaframe.engine.operation import Entry
from hcaframe.engine.resource import Resource
from hcaframe.errors import MemoryGone, invalid, require_range, unsupported
from hcaframe.rules import Rule, RuleBroken

if TYPE_CHECKING:
    from hcaframe.engine.context import Context
    from hcaframe.engine.qp import QPContext

# A key is an index and a tag. The two tags differ, so that an lkey used as an rkey is caught.
_LKEY_TAG = 0x02
RKEY_TAG = 0x4D
_REQUIRED_ACCESS_BITS = (1 << 20) - 1
_KNOWN_ACCESS = sum(Access)
NEEDS_LOCAL_WRITE = Access.REMOTE_WRITE | Access.REMOTE_ATOMIC


class Grant(Resource):
    """What a key opens: the addresses `addr` to `end`, where `origin` is that of the window's first byte."""

    pd: PDContext
    window: Window
    addr = end = origin = access = rkey = 0
    #: Equal for regions that may be the same bytes under other addresses.
    storage: object = None
    #: Set where only one QP may be reached through the key.
    only_for: QPContext | None = None


class Region(Grant):
    kind = "MR"
    limit = "max_mr"

    def __init__(self, pd: PDContext, keys: tuple[int, int] | None = None) -> None:
        super().__init__(pd.context, pd)
        self.pd = pd
        hca = self.context.hca
        self.number = hca.fabric.key_numbers.pick()
        self.lkey, self.rkey = keys or (self.number << 8 | _LKEY_TAG, self.number << 8 | RKEY_TAG)
        for name, key, table in (("lkey", self.lkey, hca.lkeys), ("rkey", self.rkey, hca.rkeys)):
            require_range(name, key, 0xFFFFFFFF)
            if key in table:
                raise invalid(f"the {name} {key:#x} is taken")

    def open(self, window: Window, iova: int, length: int, access: int) -> None:
        self._place(window, iova, length, access)
        self._enrol(numbers=self.context.hca.fabric.key_numbers)

    def rereg(
        self,
        *,
        pd: PDContext | None = None,
        access: int | None = None,
        translation: tuple[Window, int, int] | None = None,
    ) -> None:
        """Change the PD, the rights or the (window, iova, length). The keys stay."""
        self.context.require_usable(self, pd or self.pd)
        if self.users:
            raise invalid(f"{self} has windows bound to it")
        window, iova, length = translation or (self.window, self.addr, self.length)
        access = self.access if access is None else access
        check_region(iova, length, access)
        self._release()
        if pd is not None:
            self.pd.users -= 1
            pd.users += 1
            self.pd = pd
            self._needs = [pd]
        self._place(window, iova, length, access)

    def _place(self, window: Window, iova: int, length: int, access: int) -> None:
        self.window = window
        self.storage = window.obj if isinstance(window, memoryview) else self.context.memory
        self.access = int(access)
        self.addr = self.origin = 0 if access & Access.ZERO_BASED else iova
        self.length = length
        self.end = self.addr + length
        hca = self.context.hca
        hca.lkeys[self.lkey] = hca.rkeys[self.rkey] = self.pd.readable[self.lkey] = self
        if access & Access.LOCAL_WRITE:
            self.pd.writable[self.lkey] = self

    def _release(self) -> None:
        hca = self.context.hca
        del hca.lkeys[self.lkey], hca.rkeys[self.rkey], self.pd.readable[self.lkey], self.window
        self.pd.writable.pop(self.lkey, None)


def check_region(iova: int, length: int, access: int) -> None:
    require_range("access", access, (1 << 30) - 1)
    require_range("the region's length", length, (1 << 64) - 1, 1)
    require_range("the region's address", iova, (1 << 64) - length)
    if int(access) & _REQUIRED_ACCESS_BITS & ~_KNOWN_ACCESS:
        raise invalid(f"access {access:#x} has unknown flags")
    if access & Access.ON_DEMAND:
        raise unsupported("on-demand paging is not modelled")
    if access & NEEDS_LOCAL_WRITE and not access & Access.LOCAL_WRITE:
        raise invalid("REMOTE_WRITE and REMOTE_ATOMIC need LOCAL_WRITE too")


class PDContext(Resource):
    kind = "PD"
    limit = "max_pd"

    def __init__(self, context: Context, number: int | None) -> None:
        super().__init__(context)
        self.number = context.hca.pd_numbers.pick(number)
        self.readable: dict[int, Region] = {}
        self.writable: dict[int, Region] = {}
        self._rkeys = context.hca.rkeys
        self._hazards = context.hca.fabric.hazards
        self._enrol(context.pds, context.hca.pd_numbers)

    def read(self, length: int, lkey: int, addr: int) -> Bytes:
        """The bytes that one entry names, not copied."""
        region = self.readable.get(lkey)
        if region is None or not 0 <= (start := addr - region.addr) <= region.length - length:
            return self._refuse(length, lkey, addr)
        try:
            return region.window[start : start + length]
        except MemoryGone as gone:
            if gone.owner_died:
                raise checks.PEER_GONE.broken(peer="the process has gone") from None
            raise checks.MR_UNMAPPED.broken(entry=_span(addr, length, "lkey", lkey)) from None

    def write(self, length: int, lkey: int, addr: int, data: Bytes | None) -> None:
        """Store `length` bytes. With no `data`, which travels in a CQE, only check that they could be."""
        region = self.writable.get(lkey)
        if region is None or not 0 <= (start := addr - region.addr) <= region.length - length:
            self._refuse(length, lkey, addr)
        elif data is not None:
            region.window[start : start + length] = data
            if self._hazards.watched:
                self._hazards.note_write(region, start, length)

    def gather(self, entries: Sequence[Entry], inline: bytes) -> Bytes:
        if len(entries) == 1 and not inline:
            length, lkey, addr = entries[0]
            return self.read(length, lkey, addr)
        return b"".join([inline, *starmap(self.read, entries)])

    def scatter(self, entries: Sequence[Entry], length: int, data: Bytes | None, skip: int = 0) -> Entry:
        """`write` across entries that have room after `skip` bytes. Returns what is left of the last one used."""
        view = None if data is None else memoryview(data)
        done = 0
        for room, lkey, addr in entries:
            passed = min(skip, room)
            skip -= passed
            used = min(room - passed, length - done)
            self.write(used, lkey, addr + passed, None if view is None else view[done : done + used])
            done += used
            if done == length and not skip:
                return room - passed - used, lkey, addr + passed + used
        return 0, 0, 0

    def pad(self, rest: Entry, line: bytes) -> None:
        """Fill `rest`, the unused end of an entry, up to the next multiple of the line."""
        room, lkey, addr = rest
        if region := self.writable.get(lkey):
            length = max(min(-addr % len(line), room, region.end - addr), 0)
            self.write(length, lkey, addr, line[:length])

    def write_remote(self, grant: Grant, addr: int, data: Bytes) -> None:
        start = addr - grant.origin
        grant.window[start : start + len(data)] = data
        if self._hazards.watched:
            self._hazards.note_write(grant, start, len(data))

    def find_remote(self, qp: QPContext, rkey: int, addr: int, length: int, right: int) -> Grant:
        """What `rkey` opens to a request that arrives on `qp` and needs `right`."""
        grant = self._rkeys.get(rkey)
        if grant is None:
            raise self._explain_rkey(rkey, addr, length)
        if grant.pd is not self or (grant.only_for is not None and grant.only_for is not qp):
            owner = grant.only_for or grant.pd
            raise checks.REMOTE_PD.broken(key=f"{rkey:#x} belongs to {owner}, and {qp} of {self} responded")
        if not grant.access & right:
            raise checks.REMOTE_ACCESS.broken(key=f"{rkey:#x} lacks {Access(right).name}")
        if addr < grant.addr or addr + length > grant.end:
            raise _out_of_bounds(checks.REMOTE_BOUNDS, grant, _span(addr, length, "rkey", rkey), addr, length)
        return grant

    def _refuse(self, length: int, lkey: int, addr: int) -> bytes:
        """The key of an empty entry is never looked at."""
        if length:
            raise self._explain_local(lkey, addr, length)
        return b""

    def _explain_local(self, lkey: int, addr: int, length: int) -> RuleBroken:
        hca = self.context.hca
        entry = _span(addr, length, "lkey", lkey)
        region = hca.lkeys.get(lkey)
        if region is None:
            return checks.MR_KEY.broken(entry=entry, key=self._history(lkey, "an rkey" * (lkey in hca.rkeys)))
        if region.pd is not self:
            return checks.MR_PD.broken(entry=entry, region=f"is in {region.pd}, and the queue in {self}")
        if addr < region.addr or addr + length > region.end:
            return _out_of_bounds(checks.MR_BOUNDS, region, entry, addr, length)
        return checks.MR_ACCESS.broken(entry=entry)

    def _explain_rkey(self, rkey: int, addr: int, length: int) -> RuleBroken:
        history = self._history(rkey, "an lkey" * (rkey in self.context.hca.lkeys))
        return checks.REMOTE_KEY.broken(request=_span(addr, length, "rkey", rkey), key=history)

    def _history(self, key: int, mistaken_for: str) -> str:
        if mistaken_for:
            return f"is {mistaken_for}; the two keys of a region differ"
        if self.context.hca.fabric.key_numbers.was_released(key >> 8):
            return "has been deregistered"
        return f"is not valid on {self.context.hca.name}"


def _span(addr: int, length: int, kind: str, key: int) -> str:
    return f"{addr:#x}..{addr + length:#x} ({length} bytes), {kind} {key:#x}"


def _out_of_bounds(rule: Rule, grant: Grant, entry: str, addr: int, length: int) -> RuleBroken:
    region = f"{grant.addr:#x}..{grant.end:#x} ({grant.end - grant.addr} bytes), so the entry"
    if not grant.addr <= addr < grant.end:
        fix = "use an address inside the region, or the key of the region that holds this one"
        return rule.broken(entry=entry, region=f"{region} starts outside it", fix=fix)
    fix = f"shorten the entry to {grant.end - addr} bytes, or register a larger region"
    return rule.broken(entry=entry, region=f"{region} runs {addr + length - grant.end} bytes past its end", fix=fix)
