"""Protection domains, regions and windows."""

from typing import Annotated

from hcaframe.buffers.memory import Window
from hcaframe.engine.keys import PDContext, Region, check_region
from hcaframe.engine.windows import MemoryWindow
from hcaframe.errors import invalid
from hcaframe.uverbs import wire
from hcaframe.uverbs.cstruct import CStruct, u8, u32, u64
from hcaframe.uverbs.device import OpenDevice, Ownership
from hcaframe.uverbs.transport import Request

_CHANGE_TRANSLATION, _CHANGE_PD, _CHANGE_ACCESS = 1, 2, 4


class RegMr(CStruct):
    start: u64
    length: u64
    hca_va: u64
    pd_handle: u32
    access_flags: u32


class ReregMr(CStruct):
    mr_handle: u32
    flags: u32
    region: RegMr


class Keys(CStruct):
    lkey: u32
    rkey: u32


class MrResponse(wire.Handle):
    lkey: u32
    rkey: u32


class AllocMw(CStruct):
    pd_handle: u32
    mw_type: u8
    reserved: Annotated[bytes, "3s"]


class MwResponse(wire.Handle):
    rkey: u32


def alloc_pd(device: OpenDevice, _command: wire.Empty, request: Request) -> wire.Handle:
    pd = device.context.alloc_pd()
    request.vendor_response = device.provider.alloc_pd(pd.number)
    return wire.Handle(handle=device.add(pd))


def dealloc_pd(device: OpenDevice, command: wire.Handle, _request: Request) -> None:
    device.destroy(PDContext, command.handle)


def reg_mr(device: OpenDevice, command: RegMr, _request: Request) -> MrResponse:
    pd = device.get(PDContext, command.pd_handle)
    window = _pin(device, command.start, command.length, command.hca_va, command.access_flags)
    region = device.context.reg_mr(
        pd, command.start, command.length, command.access_flags, iova=command.hca_va, window=window
    )
    handle = device.add(region)
    region.owner.address = command.start
    return MrResponse(handle=handle, lkey=region.lkey, rkey=region.rkey)


def rereg_mr(device: OpenDevice, command: ReregMr, _request: Request) -> Keys:
    region, new, flags = device.get(Region, command.mr_handle), command.region, command.flags
    if not flags or flags & ~(_CHANGE_TRANSLATION | _CHANGE_PD | _CHANGE_ACCESS):
        raise invalid(f"the flags {flags:#x} name nothing to change")
    pd = device.get(PDContext, new.pd_handle) if flags & _CHANGE_PD else None
    access = new.access_flags if flags & _CHANGE_ACCESS else region.access
    if flags & _CHANGE_TRANSLATION:
        start, length, iova = new.start, new.length, new.hca_va
    else:
        start, length, iova = region.owner.address, region.end - region.addr, region.addr
    region.rereg(pd=pd, access=access, translation=(_pin(device, start, length, iova, access), iova, length))
    region.owner = Ownership(device.caller, address=start)
    return Keys(lkey=region.lkey, rkey=region.rkey)


def dereg_mr(device: OpenDevice, command: wire.Handle, _request: Request) -> None:
    device.destroy(Region, command.handle)


def alloc_mw(device: OpenDevice, command: AllocMw, _request: Request) -> MwResponse:
    window = MemoryWindow(device.get(PDContext, command.pd_handle), command.mw_type)
    return MwResponse(handle=device.add(window), rkey=window.rkey)


def dealloc_mw(device: OpenDevice, command: wire.Handle, _request: Request) -> None:
    device.destroy(MemoryWindow, command.handle)


def _pin(device: OpenDevice, start: int, length: int, iova: int, access: int) -> Window:
    """Refuse what the kernel could not pin. Nothing is in fact pinned, or touched."""
    check_region(iova, length, access)
    return device.caller.region(start, length, access)
