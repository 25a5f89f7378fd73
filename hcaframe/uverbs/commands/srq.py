"""Shared receive queues."""

from hcaframe.engine.keys import PDContext
from hcaframe.engine.shared_queues import SRQContext
from hcaframe.errors import invalid, unsupported
from hcaframe.uverbs import wire
from hcaframe.uverbs.cstruct import CStruct, u32, u64
from hcaframe.uverbs.device import OpenDevice
from hcaframe.uverbs.transport import Request

_LIMIT = 2


class CreateSrq(CStruct):
    user_handle: u64
    pd_handle: u32
    max_wr: u32
    max_sge: u32
    srq_limit: u32


class CreateTypedSrq(CStruct):
    user_handle: u64
    srq_type: u32
    pd_handle: u32
    max_wr: u32
    max_sge: u32
    srq_limit: u32
    max_num_tags: u32
    xrcd_handle: u32
    cq_handle: u32


class SrqResponse(wire.Handle):
    max_wr: u32
    max_sge: u32
    srqn: u32


class ModifySrq(wire.Handle):
    attr_mask: u32
    max_wr: u32
    srq_limit: u32


class QuerySrqResponse(CStruct):
    max_wr: u32
    max_sge: u32
    srq_limit: u32
    reserved: u32


def create_srq(device: OpenDevice, command: CreateSrq | CreateTypedSrq, request: Request) -> SrqResponse:
    pd = device.get(PDContext, command.pd_handle)
    max_wr = max(command.max_wr, 1)  # Linux leaves it to the driver to round 0 up.
    srq = device.context.create_srq(pd, max_wr, command.max_sge, request.asking(device.provider.create_srq))
    handle = device.add(srq, command.user_handle)
    return SrqResponse(handle=handle, max_wr=srq.layout.max_wr, max_sge=srq.layout.max_sge, srqn=srq.number)


def create_typed_srq(device: OpenDevice, command: CreateTypedSrq, request: Request) -> SrqResponse:
    if command.srq_type:
        raise unsupported("XRC and tag matching SRQs are not modelled")
    return create_srq(device, command, request)


def modify_srq(device: OpenDevice, command: ModifySrq, _request: Request) -> None:
    srq = device.get(SRQContext, command.handle)
    if command.attr_mask & ~_LIMIT:
        raise invalid("only an SRQ's limit can be changed")
    if command.attr_mask:
        srq.set_limit(command.srq_limit)


def query_srq(device: OpenDevice, command: wire.Handle, _request: Request) -> QuerySrqResponse:
    srq = device.get(SRQContext, command.handle)
    return QuerySrqResponse(max_wr=srq.layout.max_wr, max_sge=srq.layout.max_sge, srq_limit=srq.srq_limit)


def destroy_srq(device: OpenDevice, command: wire.Handle, _request: Request) -> wire.EventsReported:
    return wire.EventsReported(events_reported=device.destroy(SRQContext, command.handle))
