"""Completion queues and their channels."""

import errno
import sys
from functools import partial

from hcaframe.abi.profile import Capability
from hcaframe.engine.cq import CQContext
from hcaframe.errors import VerbsError, require_range, unsupported
from hcaframe.uverbs import wire
from hcaframe.uverbs.commands.query import COMP_VECTORS
from hcaframe.uverbs.cstruct import CStruct, s32, u32, u64
from hcaframe.uverbs.device import OpenDevice
from hcaframe.uverbs.events import EventFile
from hcaframe.uverbs.transport import Request

_TIMESTAMPS, _IGNORE_OVERRUN = 1, 2
_EVENT_SIZE = 8


class CreateCq(CStruct):
    user_handle: u64
    cqe: u32
    comp_vector: u32
    comp_channel: s32
    comp_mask: u32


class ExtendedCreateCq(CreateCq):
    flags: u32
    reserved: u32


class CqSize(wire.Handle):
    cqe: u32


class ExtendedCqResponse(CqSize):
    comp_mask: u32
    response_length: u32


class ResizeCqResponse(CStruct):
    cqe: u32
    reserved: u32


class DestroyCqResponse(CStruct):
    comp_events_reported: u32
    async_events_reported: u32


class Channel(EventFile):
    """A completion channel."""


def create_channel(device: OpenDevice, _command: wire.Empty, request: Request) -> wire.Handle:
    return wire.Handle(handle=device.supervisor.hand_over(request.call, Channel(device.supervisor.loop, _EVENT_SIZE)))


def create_cq(device: OpenDevice, command: CreateCq, request: Request) -> ExtendedCqResponse:
    flags = command.flags if isinstance(command, ExtendedCreateCq) else 0
    if flags & ~(_TIMESTAMPS | _IGNORE_OVERRUN):
        raise unsupported(f"the CQ flags {flags:#x} are not supported")
    if flags & _TIMESTAMPS:
        device.hca.profile.require(Capability.TIMESTAMPS)
    require_range("comp_vector", command.comp_vector, COMP_VECTORS - 1)
    channel = device.supervisor.file_at(request.call.tid, command.comp_channel)
    if command.comp_channel >= 0 and not isinstance(channel, Channel):
        raise VerbsError(errno.EBADF, f"descriptor {command.comp_channel} is not a completion channel")
    ask = request.asking(device.provider.create_cq)
    lay_out = (lambda spec: device.provider.ignore_overrun(ask(spec))) if flags & _IGNORE_OVERRUN else ask
    cq = device.context.create_cq(command.cqe, lay_out)
    handle = device.add(cq, command.user_handle)
    if isinstance(channel, Channel):
        cq.owner.channel = channel
        cq.on_event = partial(channel.put, cq, command.user_handle.to_bytes(_EVENT_SIZE, sys.byteorder))
    return ExtendedCqResponse(handle=handle, cqe=cq.layout.cqe)


def resize_cq(device: OpenDevice, command: CqSize, request: Request) -> ResizeCqResponse:
    cq = device.get(CQContext, command.handle)
    cq.check_resize(command.cqe)
    cq.resize(device.provider.resize_cq(cq, command.cqe, request.vendor))
    return ResizeCqResponse(cqe=cq.layout.cqe)


def destroy_cq(device: OpenDevice, command: wire.Handle, _request: Request) -> DestroyCqResponse:
    cq = device.get(CQContext, command.handle)
    async_events = device.destroy(CQContext, command.handle)
    completion_events = cq.owner.channel.withdraw(cq) if cq.owner.channel else 0
    return DestroyCqResponse(comp_events_reported=completion_events, async_events_reported=async_events)
