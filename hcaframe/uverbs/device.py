"""An open device: the kernel's table of the objects that a program has made, by handle."""

import itertools
from typing import TypeVar

from attrs import define

from hcaframe.abi.enums import EventType
from hcaframe.buffers.memory import Window
from hcaframe.engine.hca import Hca
from hcaframe.engine.port import Port
from hcaframe.engine.resource import Resource
from hcaframe.errors import invalid
from hcaframe.uverbs import wire
from hcaframe.uverbs.events import EventFile
from hcaframe.uverbs.linux.supervisor import Supervisor
from hcaframe.uverbs.memory import Process
from hcaframe.uverbs.provider import Provider
from hcaframe.uverbs.transport import Request

R = TypeVar("R", bound=Resource)
_GET_CONTEXT = 0


@define
class Ownership:
    """What the bridge knows of an engine object. It is that object's `owner`."""

    process: Process
    #: The program's own name for the object, which comes back in events.
    user_handle: int = 0
    #: A CQ's completion channel.
    channel: EventFile | None = None
    #: A region's address in the program, which its iova need not be.
    address: int = 0


class OpenDevice:
    """It is also its context's `Memory`: a ring lies in the process that is making it."""

    #: The process whose command is being served.
    caller: Process

    def __init__(self, supervisor: Supervisor, hca: Hca, provider: type[Provider], pages: memoryview) -> None:
        self.supervisor = supervisor
        self.hca = hca
        self.context = hca.open(self, sees_doorbells=False)
        self.context.on_event = self._on_event
        self.provider = provider(self.context)
        self.provider.pages = pages
        self.provider.locate = self._locate
        #: None until the program has asked for a context.
        self.events: EventFile | None = None
        self._objects: dict[int, Resource] = {}
        self._handles = itertools.count()

    def run(self, request: Request) -> None:
        request.check_sizes()
        if self.events is None and request.code != _GET_CONTEXT:
            raise invalid("the first command must ask for a context")
        request.run(self)

    def close(self) -> None:
        self.context.close()
        self._objects.clear()

    def window(self, addr: int, length: int) -> Window:
        return self.caller.window(addr, length)

    def add(self, resource: Resource, user_handle: int = 0) -> int:
        """Give a new object its handle."""
        resource.owner = Ownership(self.caller, user_handle)
        handle = next(self._handles)
        self._objects[handle] = resource
        return handle

    def get(self, kind: type[R], handle: int) -> R:
        resource = self._objects.get(handle)
        if not isinstance(resource, kind):
            raise invalid(f"the handle {handle} names no such object")
        return resource

    def destroy(self, kind: type[Resource], handle: int) -> int:
        """Destroy an object, and return how many asynchronous events the program has read about it."""
        resource = self.get(kind, handle)
        resource.destroy()
        del self._objects[handle]
        return self.events.withdraw(resource) if self.events else 0

    def _locate(self, lkey: int) -> tuple[int, int]:
        region = self.hca.lkeys.get(lkey)
        if region is None or region.context is not self.context:
            raise invalid(f"the lkey {lkey:#x} names no region of this context")
        return region.owner.address, region.end - region.addr

    def _on_event(self, event: EventType, subject: Resource | Port | None) -> None:
        if self.events:
            element = subject.number if isinstance(subject, Port) else subject.owner.user_handle if subject else 0
            self.caller.bus.flush()  # The completions that came before the event are seen before it.
            self.events.put(subject, bytes(wire.AsyncEvent(element=element, event_type=event)))
