"""An open /dev/infiniband/rdma_cm. The program holds a pipe, which is readable for as long as an event waits."""

from __future__ import annotations

import errno
import itertools
import os
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from attrs import frozen

from hcaframe.errors import VerbsError, invalid
from hcaframe.uverbs.cm import marshal, wire
from hcaframe.uverbs.cm.channel import Channel, Handle
from hcaframe.uverbs.cm.commands import BIND_ANY_FAMILY, COMMANDS, GET_EVENT
from hcaframe.uverbs.cm.events import Event
from hcaframe.uverbs.cm.identifier import Identifier
from hcaframe.uverbs.cm.manager import Manager
from hcaframe.uverbs.cstruct import CStruct
from hcaframe.uverbs.linux import procfs
from hcaframe.uverbs.linux.files import EventPipe, OpenFile
from hcaframe.uverbs.linux.seccomp import Call

if TYPE_CHECKING:
    from hcaframe.uverbs.bridge import Bridge

_HEADER_SIZE = wire.Header.sizeof()
#: An event's last fields are newer than some versions of librdmacm.
_OPTIONAL_BYTES = {GET_EVENT: 12}


class Driver:
    """What a run's open files share."""

    def __init__(self, bridge: Bridge, show_listeners: Callable[[str], None], ip_based_gids: bool) -> None:
        self.supervisor = bridge.supervisor
        self.manager = Manager(bridge.fabric, lambda bound: show_listeners("\n".join(map(str, bound))), ip_based_gids)
        self.numbers = itertools.count()

    def open(self) -> ChannelFile:
        return ChannelFile(self)


@frozen
class Request:
    """One `write`."""

    driver: Driver
    channel: Channel
    call: Call
    header: wire.Header
    size: int

    def identifier(self, number: int) -> Identifier:
        return self.channel.find(number).identifier

    def channel_at(self, fd: int) -> Channel:
        file = self.driver.supervisor.file_at(self.call.tid, fd)
        if not isinstance(file, ChannelFile):
            raise invalid(f"the descriptor {fd} is not an event channel")
        return file.channel

    def respond(self, address: int, response: CStruct) -> None:
        data, room = bytes(response), self.header.out_size
        if room < len(data) - _OPTIONAL_BYTES.get(self.header.command, 0):
            raise VerbsError(errno.ENOSPC, f"the response takes {len(data)} bytes, and there is room for {room}")
        self.call.write(address, data[:room])


class ChannelFile(OpenFile):
    backing: EventPipe

    def __init__(self, driver: Driver) -> None:
        self.backing = EventPipe(driver.supervisor.loop)
        self.channel = Channel(driver.numbers, self._on_event, self._on_empty)
        self._driver = driver
        #: The threads that wait for an event, with the address that each wants it at.
        self._waiting: deque[tuple[Request, int]] = deque()
        self._is_readable = False

    def write(self, call: Call, data: bytes) -> int | None:
        header, body = wire.Header.unpack(data), data[_HEADER_SIZE:]
        if len(data) < _HEADER_SIZE + header.in_size:
            raise invalid("the command is cut short")
        request = Request(self._driver, self.channel, call, header, len(data))
        if header.command == GET_EVENT:
            return self._get_event(request, wire.Answered.unpack(body).response)
        if header.command == BIND_ANY_FAMILY:
            call.fail(errno.EAFNOSUPPORT)  # Not raised: the library is only asking, and --verbose need not show it.
            return None
        if header.command not in COMMANDS:
            raise invalid(f"there is no command {header.command}")
        layout, handler = COMMANDS[header.command]
        command = layout.unpack(body)
        if response := handler(request, command):
            request.respond(vars(command)["response"], response)
        return len(data)

    def close(self) -> None:
        # As in Linux, a thread that waits goes on waiting. Programs close the channel under one just before they exit.
        self._waiting.clear()
        self.channel.close()

    def _get_event(self, request: Request, address: int) -> int | None:
        if self.channel.events:
            self._give_event(request, address)
            return request.size
        call = request.call
        if int(procfs.fields(call.tid, f"fdinfo/{call.args[0]}")["flags"], 8) & os.O_NONBLOCK:
            call.fail(errno.EAGAIN)
            return None
        # A wait that a signal ended is written again, so those would pile up.
        self._waiting = deque(entry for entry in self._waiting if not entry[0].call.answered)
        self._waiting.append((request, address))
        return None

    def _give_event(self, request: Request, address: int) -> None:
        def copy_out(handle: Handle, event: Event, number: int) -> None:
            request.respond(address, marshal.event_response(event, handle.identifier.qp_type, handle.uid, number))

        self.channel.read(copy_out)

    def _on_event(self) -> None:
        while self._waiting and self.channel.events:
            request, address = self._waiting.popleft()
            if request.call.waiting:
                try:
                    self._give_event(request, address)
                except OSError as failure:
                    request.call.fail(failure.errno or errno.EIO)
                else:
                    request.call.reply(request.size)
        if self.channel.events:
            self._is_readable = True
            self.backing.put(b"\0")  # One for each event, for the sake of edge-triggered epoll.

    def _on_empty(self) -> None:
        if self._is_readable:
            self._is_readable = False
            self.backing.take_back()
