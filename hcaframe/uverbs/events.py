"""Completion channels and the asynchronous event file, which the program reads as it would the kernel's."""

from collections import Counter
from collections.abc import Hashable

from hcaframe.errors import invalid
from hcaframe.uverbs.linux.files import EventPipe, OpenFile
from hcaframe.uverbs.linux.loop import Loop
from hcaframe.uverbs.linux.seccomp import Call


class EventFile(OpenFile):
    """Records of one size, each about some object."""

    backing: EventPipe

    def __init__(self, loop: Loop, record_size: int) -> None:
        self.backing = EventPipe(loop)
        self._size = record_size
        self._sent: dict[Hashable, Counter[bytes]] = {}

    def put(self, subject: Hashable, record: bytes) -> None:
        if subject not in self._sent:
            self._sent[subject] = Counter()
        self._sent[subject][record] += 1
        self.backing.put(record)

    def withdraw(self, subject: Hashable) -> int:
        """Take back the unread records of an object that is destroyed, and count those that the program has read.

        libibverbs waits until that many have been acknowledged.
        """
        sent = self._sent.pop(subject, None)
        if not sent:
            return 0
        unread = self.backing.take_back()
        for record in (unread[at : at + self._size] for at in range(0, len(unread), self._size)):
            if sent[record]:
                sent[record] -= 1
            else:
                self.backing.put(record)
        return sent.total()

    def write(self, call: Call, data: bytes) -> int:
        raise invalid("an event file cannot be written")

    def close(self) -> None:
        self._sent.clear()
