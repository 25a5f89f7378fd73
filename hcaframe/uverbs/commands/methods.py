"""The methods of the RDMA_VERBS ioctl. Source: Linux, rdma/ib_user_ioctl_cmds.h."""

import errno
import socket

from hcaframe.engine.context import AHContext
from hcaframe.engine.ethernet import Flow, IndirectionTable
from hcaframe.engine.keys import PDContext, Region
from hcaframe.engine.port import Port
from hcaframe.engine.resource import Resource
from hcaframe.engine.windows import MemoryWindow
from hcaframe.errors import invalid, require_range
from hcaframe.uverbs import sysfs
from hcaframe.uverbs.commands import COMMANDS
from hcaframe.uverbs.cstruct import CStruct, bytes16, u32
from hcaframe.uverbs.device import OpenDevice
from hcaframe.uverbs.linux.syscalls import error
from hcaframe.uverbs.transport import Ioctl

_DEVICE, _PD, _CQ, _QP, _SRQ, _AH, _MR, _MW, _FLOW, _XRCD, _TABLE, _WQ = 0, 1, *range(3, 13)
#: libibverbs sends a command instead when these are refused with EPROTONOSUPPORT.
_HAVE_COMMANDS = {
    *((_DEVICE, method) for method in (2, 3)),
    *((kind, method) for kind in (_CQ, _QP, _SRQ, _WQ) for method in (0, 1)),
    (_XRCD, 0),
}
#: Providers call these while they clean up after a failure, and a refusal would overwrite that failure's errno.
_DESTROYS: dict[tuple[int, int], type[Resource]] = {
    (_PD, 0): PDContext,
    (_AH, 0): AHContext,
    (_MR, 1): Region,
    (_MW, 0): MemoryWindow,
    (_FLOW, 0): Flow,
    (_TABLE, 0): IndirectionTable,
}


class GidEntry(CStruct):
    gid: bytes16
    gid_index: u32
    port_num: u32
    gid_type: u32
    netdev_ifindex: u32


def serve(device: OpenDevice, ioctl: Ioctl) -> None:
    key = ioctl.object_id, ioctl.method_id
    if key in _HAVE_COMMANDS:
        raise error(errno.EPROTONOSUPPORT)
    if key in _DESTROYS:
        device.destroy(_DESTROYS[key], ioctl.number(0))
    elif key in _METHODS:
        _METHODS[key](device, ioctl)
    else:
        device.provider.ioctl(ioctl)


def _invoke_write(device: OpenDevice, ioctl: Ioctl) -> None:
    device.run(ioctl.wrapped_command(COMMANDS))


def _query_gid_table(device: OpenDevice, ioctl: Ioctl) -> None:
    size = ioctl.number(0)
    require_range("the size of an entry", size, 4096, 1)
    _refuse_flags(ioctl.read(1))
    entries = [_gid_entry(port, index) for port in device.hca.ports for index in range(len(port.gids))]
    if ioctl.room(2).size < size * len(entries):
        raise invalid(f"the table has {len(entries)} entries, and there is room for fewer")
    ioctl.write(2, b"".join(entry[:size].ljust(size, b"\0") for entry in entries))
    ioctl.write(3, len(entries).to_bytes(8, "little"))


def _query_gid_entry(device: OpenDevice, ioctl: Ioctl) -> None:
    port, index = device.hca.port(ioctl.number(0)), ioctl.number(1)
    _refuse_flags(ioctl.read(2))
    require_range("the GID index", index, sysfs.gid_table_length(port) - 1)
    if index >= len(port.gids):
        raise error(errno.ENODATA)
    ioctl.write(3, _gid_entry(port, index))


def _gid_entry(port: Port, index: int) -> bytes:
    entry = GidEntry(gid=port.gids[index], gid_index=index, port_num=port.number, gid_type=port.gid_types[index])
    entry.netdev_ifindex = socket.if_nametoindex(sysfs.NETDEV) if port.is_ethernet else 0
    return bytes(entry)


def _refuse_flags(flags: bytes) -> None:
    if any(flags):
        raise invalid("no flags are defined")


_METHODS = {(_DEVICE, 0): _invoke_write, (_DEVICE, 5): _query_gid_table, (_DEVICE, 6): _query_gid_entry}
