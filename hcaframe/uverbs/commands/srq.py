"""Shared receive queues."""

from hcaframe.engine.keys import PDContext
from hcaframe.engine.shared_queues import SRQContext
from hcaframe.errors import invalid, unsupported
from hcaframe.uverbs import wire
from hcaframe.uverbs.device import OpenDevice
from hcaframe.uverbs.transport import Request

_LIMIT = 2


def create_srq(device: OpenDevice, command: wire.CreateSrq | wire.CreateTypedSrq, request: Request) -> wire.SrqResponse:
    pd = device.get(PDContext, command.pd_handle)
    max_wr = max(command.max_wr, 1)  # Linux leaves it to the driver to round 0 up.
    srq = device.context.create_srq(pd, max_wr, command.max_sge, request.asking(device.provider.create_srq))
    handle = device.add(srq, command.user_handle)
    return wire.SrqResponse(handle=handle, max_wr=srq.layout.max_wr, max_sge=srq.layout.max_sge, srqn=srq.number)


def create_typed_srq(device: OpenDevice, command: wire.CreateTypedSrq, request: Request) -> wire.SrqResponse:
    if command.srq_type:
        raise unsupported("XRC and tag matching SRQs are not modelled")
    return create_srq(device, command, request)


def modify_srq(device: OpenDevice, command: wire.ModifySrq, _request: Request) -> None:
    srq = device.get(SRQContext, command.handle)
    if command.attr_mask & ~_LIMIT:
        raise invalid("only an SRQ's limit can be changed")
    if command.attr_mask:
        srq.set_limit(command.srq_limit)


def query_srq(device: OpenDevice, command: wire.Handle, _request: Request) -> wire.QuerySrqResponse:
    srq = device.get(SRQContext, command.handle)
    return wire.QuerySrqResponse(max_wr=srq.layout.max_wr, max_sge=srq.layout.max_sge, srq_limit=srq.srq_limit)


def destroy_srq(device: OpenDevice, command: wire.Handle, _request: Request) -> wire.EventsReported:
    return wire.EventsReported(events_reported=device.destroy(SRQContext, command.handle))
