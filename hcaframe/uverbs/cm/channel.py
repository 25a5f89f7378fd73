"""An event channel: the identifiers that a program made on it, and their events until it reads them."""

from __future__ import annotations

import errno
from collections import deque
from collections.abc import Callable, Iterator
from typing import Protocol

from attrs import define, field

from hcaframe.errors import VerbsError
from hcaframe.uverbs.cm.events import Event
from hcaframe.uverbs.cm.identifier import Identifier

MAX_HANDLES = 1 << 16


@define(eq=False)
class Handle:
    """A program's hold on an identifier, or on its membership of a group."""

    number: int
    identifier: Identifier
    channel: Channel
    #: The program's own name for it. A passive end has none until it accepts, and gets no events until then.
    uid: int = 0
    #: For a membership, its identifier's handle.
    parent: Handle | None = None
    memberships: list[Handle] = field(factory=list)
    #: How many events the program has read. librdmacm waits until as many have been acknowledged.
    reported: int = 0

    def post(self, event: Event) -> None:
        if self.uid:
            self.channel.enqueue(self, event)


class Reader(Protocol):
    def __call__(self, handle: Handle, event: Event, number: int, /) -> None:
        """Give an event to the program, under the handle `number`. If this raises, the event stays queued."""


class Channel:
    """`numbers` is shared, since a handle keeps its number when it migrates."""

    def __init__(self, numbers: Iterator[int], on_event: Callable[[], None], on_empty: Callable[[], None]) -> None:
        self.events: deque[tuple[Handle, Event]] = deque()
        self._handles: dict[int, Handle] = {}
        self._numbers = numbers
        self._on_event = on_event
        self._on_empty = on_empty

    def add(self, identifier: Identifier, uid: int, parent: Handle | None = None) -> Handle:
        if len(self._handles) >= MAX_HANDLES:
            raise VerbsError(errno.ENOMEM, f"a channel holds at most {MAX_HANDLES} identifiers and memberships")
        return self._keep(Handle(next(self._numbers), identifier, self, uid, parent))

    def find(self, number: int, *, is_membership: bool = False) -> Handle:
        handle = self._handles.get(number)
        if handle is None or (handle.parent is not None) != is_membership:
            raise VerbsError(errno.ENOENT, f"the channel has no handle {number}")
        return handle

    def enqueue(self, handle: Handle, event: Event) -> None:
        self.events.append((handle, event))
        self._on_event()

    def read(self, reader: Reader) -> None:
        """Hand the oldest event over. A request's passive end gets its handle now."""
        handle, event = self.events[0]
        subject = Handle(next(self._numbers), event.child, self) if event.child else handle
        reader(handle, event, subject.number)
        self.events.popleft()
        handle.reported += 1
        if handle.parent:
            handle.parent.reported += 1
        if event.child:
            self._keep(subject)
            handle.identifier.backlog += 1
        if not self.events:
            self._on_empty()

    def destroy(self, handle: Handle) -> None:
        """Its unread events go with it, and the requests among them are rejected."""
        handle.uid = 0
        for _, event in self._remove(handle):
            if event.child:
                event.child.destroy()
        if handle.parent:
            handle.parent.memberships.remove(handle)
        else:
            handle.identifier.destroy()

    def adopt(self, handle: Handle) -> None:
        """Move an identifier here, with its unread events."""
        unread = handle.channel._remove(handle)
        for moved in (handle, *handle.memberships):
            moved.channel = self
            self._handles[moved.number] = moved
        for subject, event in unread:
            self.enqueue(subject, event)

    def close(self) -> None:
        identifiers = [handle.identifier for handle in self._handles.values() if not handle.parent]
        identifiers += [event.child for _, event in self.events if event.child]
        for handle in self._handles.values():
            handle.uid = 0
        self._handles.clear()
        self.events.clear()
        for identifier in identifiers:
            identifier.destroy()

    def _keep(self, handle: Handle) -> Handle:
        self._handles[handle.number] = handle
        if handle.parent:
            handle.parent.memberships.append(handle)
        else:
            handle.identifier.post = handle.post
        return handle

    def _remove(self, handle: Handle) -> list[tuple[Handle, Event]]:
        family = {handle, *handle.memberships}
        for member in family:
            del self._handles[member.number]
        unread = [entry for entry in self.events if entry[0] in family]
        if unread:
            self.events = deque(entry for entry in self.events if entry[0] not in family)
            if not self.events:
                self._on_empty()
        return unread
