"""Taking receives. The adapter follows the links from one WQE to the next, on a QP and on an SRQ alike."""

from collections import deque
from collections.abc import Sequence
from typing import Any, TypeAlias

from hcaframe.toolkit import (
    TERMINATOR_LKEY,
    Bytes,
    Entry,
    QPContext,
    ReceiveReader,
    RingLayout,
    RuleBroken,
    SRQContext,
    checks,
    read_data,
    read_scatter_list,
)
from hcaframe_mthca import rules
from hcaframe_mthca.adapter.errors import ErrorChain
from hcaframe_mthca.adapter.stores import StaleEntries
from hcaframe_mthca.segments import ADDRESS_SHIFT, BODY, CONTROL, UNIT, Record, read_link, recurring

#: A WQE's offset and size, and how many receives came before it.
Token: TypeAlias = tuple[int, int, int]

_BLANK = (0, 0, 0)
_read_counter = Record.reader("counter")


@recurring
def _next_wqe(link: bytes, at: int, size: int, shape: tuple[int, int, bool]) -> tuple[int, int]:
    """Check the `size` that the WQE at `at` was given, and its `link`. Returns the next WQE's offset and size."""
    ring_size, stride, is_shared = shape
    if not 0 < size * UNIT <= stride:
        raise rules.LINK.broken(link=f"gives the size {size} to slot {at // stride}, which has {stride} bytes")
    address, _, _, _, next_size = read_link(link)
    address <<= ADDRESS_SHIFT
    if is_shared and address < ring_size and not address % stride and address != at:
        return address, size
    if not is_shared and address == (at + stride) % ring_size:
        return address, next_size
    rule = rules.SELF_LINK if address == at and (next_size or is_shared) else rules.LINK
    raise rule.broken(link=f"in slot {at // stride} has the address {address:#x} and the size {next_size}")


class LinkedReceiveReader(ReceiveReader):
    def __init__(self, owner: QPContext | SRQContext, layout: RingLayout) -> None:
        super().__init__(owner, layout)
        self.is_shared = isinstance(owner, SRQContext)
        self.max_sge = owner.layout.max_sge if isinstance(owner, SRQContext) else owner.layout.cap.max_recv_sge
        self.size = layout.size
        #: An SRQ's last free slot is never posted.
        self.capacity = self.slots - self.is_shared
        #: How many links have been followed, and the offset and size that the last one gave.
        self.followed = 0
        self.next_at = 0
        self.next_size = self.stride // UNIT if self.is_shared else 0
        self._shape = (self.size, self.stride, self.is_shared)
        self._stale = StaleEntries(owner.context, layout) if owner.context.options.check_stores else None

    def follow(self, link: bytes) -> Token:
        """Move past the WQE at `next_at`, which opens with `link`."""
        token = (self.next_at, self.next_size, self.followed)
        self.next_at, self.next_size = _next_wqe(link, self.next_at, self.next_size, self._shape)
        self.followed += 1
        return token

    def scatter_list(self, token: Token, wqe: Bytes) -> tuple[Token, Sequence[Entry]]:
        entries = read_scatter_list(wqe, BODY, token[1] * UNIT)
        if self._stale and (broken := self._stale.take(token[0], len(entries))):
            self.owner.report(broken, "a long enough message would run on into that entry")
        return token, entries

    def vet(self, token: Any, entries: Sequence[Entry], length: int) -> None:
        # A list that has all the entries granted needs no terminator, whatever lies after it.
        if _BLANK in entries[-1:] and 0 < entries.index(_BLANK) < self.max_sge and length > _room(entries):
            raise checks.RQ_TERMINATOR.broken(message=f"of {length} bytes runs on into a blank entry")

    def size_in_link_to(self, at: int) -> int:
        at = (at or self.size) - self.stride
        size: int = read_link(bytes(self.ring[at : at + CONTROL]))[-1]
        return size

    def overrun(self, posted: int) -> RuleBroken:
        return rules.RQ_OVERRUN.broken(ring=f"holds {self.capacity} receives, and {posted} are posted")


class TavorReceiveReader(LinkedReceiveReader):
    """Walks each chain when its doorbell rings, because the driver may then erase the size of the oldest WQE."""

    def __init__(self, owner: QPContext | SRQContext, layout: RingLayout) -> None:
        super().__init__(owner, layout)
        self.errors = ErrorChain()
        self._ready: deque[Token] = deque()

    def doorbell(self, address: int, size: int, count: int) -> None:
        if len(self._ready) + count > self.capacity:
            raise self.overrun(len(self._ready) + count)
        if address << ADDRESS_SHIFT != self.next_at:
            broken = rules.DOORBELL_POSITION.broken(
                doorbell=f"points at {address << ADDRESS_SHIFT:#x}", next_wqe=f"is at {self.next_at:#x}"
            )
            self.owner.report(broken, "the model goes by the links; hardware would take the wrong WQEs")
        if not self.is_shared:
            self.next_size = size
            if self.followed and count < self.slots and (linked := self.size_in_link_to(self.next_at)) != size:
                broken = rules.DOORBELL_LINK.broken(link=f"has the size {linked}", doorbell=f"has the size {size}")
                self.owner.report(broken, "the model goes by the doorbell; a busy adapter would stall")
        for _ in range(count):
            self._ready.append(self.follow(bytes(self.ring[self.next_at : self.next_at + CONTROL])))
            # Every receive's link has DBD, so each counts as a batch.
            self.errors.batches = self.followed

    def fetch(self) -> tuple[Token, Sequence[Entry]] | None:
        if not self._ready:
            return None
        at, size, _ = token = self._ready.popleft()
        return self.scatter_list(token, self.ring[at : at + size * UNIT])

    def pending(self) -> int:
        return len(self._ready)


class ArbelReceiveReader(LinkedReceiveReader):
    """Reads the doorbell record whenever it has used up the receives that it knew of."""

    def __init__(self, owner: QPContext | SRQContext, layout: RingLayout) -> None:
        super().__init__(owner, layout)
        self._known = 0

    def fetch(self) -> tuple[Token, Sequence[Entry]] | None:
        if not self._known:
            if not (posted := self.pending()):
                return None
            if posted > self.capacity:
                raise self.overrun(posted)
            if not self.followed:
                self.start()
            self._known = posted
        self._known -= 1
        wqe = bytes(self.ring[self.next_at : self.next_at + self.stride])
        return self.scatter_list(self.follow(wqe[:CONTROL]), wqe)

    def pending(self) -> int:
        counter: int = _read_counter(self.record[0:4])[0]
        return counter - self.followed & 0xFFFF

    def start(self) -> None:
        """Runs before the first receive is taken."""
        if not self.is_shared:
            self.next_size = self.size_in_link_to(self.next_at)

    def vet(self, token: Any, entries: Sequence[Entry], length: int) -> None:
        super().vet(token, entries, length)
        at, size, _ = token
        if len(entries) == size - 1 < self.max_sge and size * UNIT < self.stride and length > _room(entries):
            unseen, lkey, _ = read_data(self.ring[at + size * UNIT : at + (size + 1) * UNIT])
            if unseen and lkey != TERMINATOR_LKEY:
                raise rules.RQ_SIZE.broken(
                    message=f"{length} bytes",
                    link=f"covers {size - 1} entries, which hold {_room(entries)} bytes; more were posted",
                )


class SinaiReceiveReader(ArbelReceiveReader):
    def __init__(self, owner: QPContext, layout: RingLayout) -> None:
        super().__init__(owner, layout)
        self._is_new = not owner.has_been_ready

    def start(self) -> None:
        super().start()
        ring = self.ring[0 : self.size] if self._is_new else b""
        # By now some slots have been posted. The last entry is the one least likely to have been written.
        for end in range(self.stride, len(ring) + 1, self.stride):
            if read_data(ring, end - UNIT) == _BLANK:
                raise rules.RQ_INIT.broken(slot=f"{end // self.stride - 1} ends with a blank entry")


def _room(entries: Sequence[Entry]) -> int:
    return sum(entry[0] for entry in entries)
