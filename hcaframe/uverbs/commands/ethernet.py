"""Receive WQs, indirection tables and flow rules."""

import struct
from collections.abc import Iterator
from typing import Annotated

from hcaframe.engine.cq import CQContext
from hcaframe.engine.ethernet import MAX_TABLE_SIZE, Flow, IndirectionTable
from hcaframe.engine.keys import PDContext
from hcaframe.engine.shared_queues import WQContext
from hcaframe.errors import invalid, require_range, unsupported
from hcaframe.uverbs import wire
from hcaframe.uverbs.commands.qp import any_qp
from hcaframe.uverbs.cstruct import CStruct, u8, u16, u32, u64
from hcaframe.uverbs.device import OpenDevice
from hcaframe.uverbs.transport import Request

_STATE, _CURRENT_STATE, _FLAGS = 1, 2, 4
_IPV4 = (("src_ipv4", 4), ("dst_ipv4", 4))
_ETHER_TYPE_IPV4, _ETHER_TYPE_IPV6 = ("ether_type", b"\x08\x00"), ("ether_type", b"\x86\xdd")
#: By type of specification: the fields that open its filter, with their sizes, and the one value that it implies.
_SPECIFICATIONS: dict[int, tuple[tuple[tuple[str, int], ...], tuple[str, bytes] | None]] = {
    0x20: ((("dst_mac", 6), ("src_mac", 6), ("ether_type", 2), ("vlan_tag", 2)), None),
    0x30: ((*_IPV4, ("ip_protocol", 1)), _ETHER_TYPE_IPV4),
    0x31: ((("src_ipv6", 16), ("dst_ipv6", 16), ("flow_label", 4), ("ip_protocol", 1)), _ETHER_TYPE_IPV6),
    0x40: ((("dst_port_tcp", 2), ("src_port_tcp", 2)), ("ip_protocol", b"\x06")),
    0x41: ((("dst_port_udp", 2), ("src_port_udp", 2)), ("ip_protocol", b"\x11")),
}
_NORMAL, _ALL_DEFAULT = 0, 1
_LOWEST_PRIORITY = 0xFFFF


class ExtendedHandle(CStruct):
    comp_mask: u32
    handle: u32


class CreateWq(CStruct):
    comp_mask: u32
    wq_type: u32
    user_handle: u64
    pd_handle: u32
    cq_handle: u32
    max_wr: u32
    max_sge: u32
    create_flags: u32
    reserved: u32


class WqResponse(wire.ExtendedResponse):
    handle: u32
    max_wr: u32
    max_sge: u32
    wqn: u32


class ModifyWq(CStruct):
    attr_mask: u32
    handle: u32
    wq_state: u32
    curr_wq_state: u32
    flags: u32
    flags_mask: u32


class DestroyWqResponse(wire.ExtendedResponse):
    events_reported: u32
    reserved: u32


class CreateTable(CStruct):
    """The handles of the WQs follow."""

    comp_mask: u32
    log_size: u32


class TableResponse(wire.ExtendedResponse):
    handle: u32
    number: u32


class CreateFlow(CStruct):
    """The specifications follow."""

    comp_mask: u32
    qp_handle: u32
    type: u32
    size: u16
    priority: u16
    num_of_specs: u8
    reserved: Annotated[bytes, "2s"]
    port: u8
    flags: u32


class FlowSpecHeader(CStruct):
    """A value and its mask follow, of equal size."""

    type: u32
    size: u16
    reserved: u16


def create_wq(device: OpenDevice, command: CreateWq, request: Request) -> WqResponse:
    if command.comp_mask or command.wq_type:
        raise unsupported("only receive WQs are modelled")
    pd, cq = device.get(PDContext, command.pd_handle), device.get(CQContext, command.cq_handle)
    lay_out = request.asking(device.provider.create_wq)
    wq = device.context.create_wq(pd, cq, command.max_wr, command.max_sge, command.create_flags, lay_out)
    handle = device.add(wq, command.user_handle)
    # As Linux does, echo the sizes: programs pass them in again, and those granted may be past the device's limits.
    return WqResponse(handle=handle, max_wr=command.max_wr, max_sge=command.max_sge, wqn=wq.number)


def modify_wq(device: OpenDevice, command: ModifyWq, _request: Request) -> None:
    wq, mask = device.get(WQContext, command.handle), command.attr_mask
    require_range("attr_mask", mask, _STATE | _CURRENT_STATE | _FLAGS, 1)
    if mask & _CURRENT_STATE and command.curr_wq_state != wq.state:
        raise invalid(f"curr_wq_state is not {wq.state.name}, which is the WQ's state")
    wq.modify(command.wq_state if mask & _STATE else None, command.flags_mask if mask & _FLAGS else 0)


def destroy_wq(device: OpenDevice, command: ExtendedHandle, _request: Request) -> DestroyWqResponse:
    return DestroyWqResponse(events_reported=device.destroy(WQContext, command.handle))


def create_table(device: OpenDevice, command: CreateTable, request: Request) -> TableResponse:
    require_range("the table's logarithmic size", command.log_size, MAX_TABLE_SIZE.bit_length() - 1)
    handles = struct.Struct(f"={1 << command.log_size}I")
    if len(request.core) < command.sizeof() + handles.size:
        raise invalid("the command is too short for its table")
    wqs = [device.get(WQContext, handle) for handle in handles.unpack_from(request.core, command.sizeof())]
    table = IndirectionTable(device.context, wqs)
    return TableResponse(handle=device.add(table), number=table.number)


def destroy_table(device: OpenDevice, command: ExtendedHandle, _request: Request) -> None:
    device.destroy(IndirectionTable, command.handle)


def create_flow(device: OpenDevice, command: CreateFlow, request: Request) -> ExtendedHandle:
    if command.comp_mask or command.flags or command.type not in (_NORMAL, _ALL_DEFAULT):
        raise unsupported(f"a flow rule of type {command.type} with flags {command.flags:#x} is not modelled")
    qp = any_qp(device, command.qp_handle)
    match: dict[str, tuple[bytes, bytes]] = {}
    rest = request.core[command.sizeof() :]
    for _ in range(command.num_of_specs):
        header = FlowSpecHeader.unpack(rest)
        if not header.sizeof() <= header.size <= len(rest):
            raise invalid("a flow specification runs past the end of the command")
        match.update(_conditions(header.type, rest[header.sizeof() : header.size]))
        rest = rest[header.size :]
    flow = Flow(qp, match, command.priority if command.type == _NORMAL else _LOWEST_PRIORITY, command.port)
    return ExtendedHandle(handle=device.add(flow))


def destroy_flow(device: OpenDevice, command: ExtendedHandle, _request: Request) -> None:
    device.destroy(Flow, command.handle)


def _conditions(kind: int, filters: bytes) -> Iterator[tuple[str, tuple[bytes, bytes]]]:
    """The (value, mask) of each field that a specification tests."""
    if kind not in _SPECIFICATIONS:
        raise unsupported(f"flow specifications of type {kind:#x} are not modelled")
    fields, implied = _SPECIFICATIONS[kind]
    if implied:
        yield implied[0], (implied[1], b"\xff" * len(implied[1]))
    values, masks = filters[: len(filters) // 2], filters[len(filters) // 2 :]
    for name, size in fields:
        if any(masks[:size]):
            yield name, (values[:size], masks[:size])
        values, masks = values[size:], masks[size:]
    if any(masks):
        raise unsupported("flow rules cannot test the type of service, the time to live or the fragment flags")
