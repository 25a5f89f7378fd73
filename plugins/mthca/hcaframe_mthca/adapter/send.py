"""Finding sends. A WQE does not describe itself: a doorbell, or the link in the slot before it, does."""

from collections import deque
from typing import Any, TypeAlias

from hcaframe.toolkit import Operation, QPContext, RuleBroken, SendReader, checks
from hcaframe_mthca import rules
from hcaframe_mthca.adapter.errors import ErrorChain
from hcaframe_mthca.adapter.stores import LinkOrder
from hcaframe_mthca.adapter.wqe import WQEParser
from hcaframe_mthca.segments import ADDRESS_SHIFT, CONTROL, SEND_OFFSET, UNIT, Link, Record, pack_link, read_link

#: A WQE's offset in the QP's buffer; its opcode, fence and size; and how many doorbells came before its own.
Token: TypeAlias = tuple[int, int, int, int, int]

_read_counter = Record.reader("counter")


class LinkedSendReader(SendReader):
    def __init__(self, qp: QPContext, parser: WQEParser) -> None:
        super().__init__(qp)
        self.base = qp.layout.extra.get(SEND_OFFSET, 0)
        self.size = self.slots * self.stride
        #: The WQEs that were announced and not yet fetched, each with the rule that its link breaks.
        self.ready: deque[tuple[Token, RuleBroken | None]] = deque()
        self.announced = 0
        self.parser = parser

    def fetch(self) -> Operation | None:
        if not self.ready:
            return None
        token, flaw = self.ready.popleft()
        if flaw is None:
            address, opcode, fence, size, _ = token
            at, length = address - self.base, size * UNIT
            try:
                if length > self.stride:
                    raise checks.WQE_SIZE.broken(size=f"{size} units, in a slot of {self.stride} bytes")
                return self.parser.parse(token, self.ring[at : at + length], opcode, fence)
            except RuleBroken as broken:
                flaw = broken
        return Operation.malformed(token, flaw)

    def image(self, token: Any) -> bytes:
        """All but the link, which the next request writes."""
        at = token[0] - self.base
        return bytes(self.ring[at + CONTROL : at + min(token[3] * UNIT, self.stride)])

    def follow(self, count: int) -> None:
        """Take the next `count` WQEs as their links describe them."""
        for number in range(self.announced, self.announced + count):
            at = number % self.slots * self.stride
            address, opcode, _, fence, size = self.link_to(at)
            is_linked = size and address << ADDRESS_SHIFT == self.base + at
            flaw = None if is_linked else self.bad_link((at or self.size) - self.stride, address, size)
            self.ready.append(((self.base + at, opcode, fence, size, 0), flaw))
        self.announced += count

    def link_to(self, at: int) -> tuple[int, ...]:
        """The link in the slot before the one at `at`."""
        at = (at or self.size) - self.stride
        return read_link(bytes(self.ring[at : at + CONTROL]))

    def compare_with_link(self, at: int, opcode: int, fence: int, size: int) -> None:
        """Report a link that disagrees with the doorbell. The doorbell wins, as it does on an idle adapter."""
        expected = (self.base + at >> ADDRESS_SHIFT, opcode, 1, fence, size)
        if (found := self.link_to(at)) != expected:
            link, doorbell = (repr(Link.unpack(pack_link(*fields))) for fields in (found, expected))
            broken = rules.DOORBELL_LINK.broken(slot=str(at // self.stride), link=link, doorbell=f"implies {doorbell}")
            self.qp.report(broken, "the WQE runs as the doorbell says; a busy adapter would stall or misread it")

    def bad_link(self, holder: int, address: int, size: int) -> RuleBroken:
        """Why the link in the slot at `holder` does not lead to the slot after it."""
        address <<= ADDRESS_SHIFT
        rule = rules.SELF_LINK if size and address == self.base + holder else rules.LINK
        expected = self.base + (holder + self.stride) % self.size
        link = f"in slot {holder // self.stride} has the address {address:#x} and the size {size}"
        return rule.broken(link=link, next_slot=f"is at {expected:#x}")

    def overrun(self) -> RuleBroken:
        return checks.SQ_OVERRUN.broken(ring=f"has {self.slots} slots, and more WQEs are announced")


class TavorSendReader(LinkedSendReader):
    """Walks each chain when its doorbell rings, because the driver may then erase the link to the oldest WQE."""

    def __init__(self, qp: QPContext, parser: WQEParser) -> None:
        super().__init__(qp, parser)
        self.errors = ErrorChain()
        self._order = LinkOrder(qp, self.ring) if qp.context.options.check_stores else None

    def doorbell(self, address: int, fence: int, opcode: int, size: int) -> None:
        if not self.slots:
            raise self.overrun()
        first = at = self.announced % self.slots * self.stride
        if address << ADDRESS_SHIFT != self.base + at:
            raise rules.DOORBELL_POSITION.broken(
                doorbell=f"points at {address << ADDRESS_SHIFT:#x}", next_wqe=f"is at {self.base + at:#x}"
            )
        described = (opcode, fence, size)
        before = self.announced
        while True:
            token = (self.base + at, opcode, fence, size, self.errors.batches)
            address, opcode, dbd, fence, size = read_link(bytes(self.ring[at : at + CONTROL]))
            holder, at, flaw = at, (at + self.stride) % self.size, None
            if size and address << ADDRESS_SHIFT != self.base + at:
                flaw = self.bad_link(holder, address, size)
            elif size and not dbd and at == first:
                flaw = self.overrun()
            self.ready.append((token, flaw))
            self.announced += 1
            if not size or dbd or flaw:
                break
        self.errors.batches += 1
        # The first chain has no predecessor, and one that fills the ring has overwritten it.
        if before and at != first:
            self.compare_with_link(first, *described)
        if self._order:
            self._order.announced()


class ArbelSendReader(LinkedSendReader):
    """Is told how many WQEs there are. Their links last until their own slots are posted again."""

    def __init__(self, qp: QPContext, parser: WQEParser) -> None:
        super().__init__(qp, parser)
        self._has_warned = False

    def doorbell(self, count: int, counter: int, fence: int, opcode: int, size: int) -> None:
        before = self.announced
        if counter != before & 0xFFFF or not count:
            raise rules.DOORBELL_POSITION.broken(
                doorbell=f"announces {count} WQEs from number {counter}", next_wqe=f"is number {before & 0xFFFF}"
            )
        if len(self.ready) + count > self.slots:
            raise self.overrun()
        if not count <= self.unannounced() <= self.slots:
            held = f"holds {bytes(self.record[0:4]).hex()}, and the doorbell counts to {before + count & 0xFFFF}"
            self.qp.report(checks.DOORBELL_RECORD.broken(record=held))
        at = before % self.slots * self.stride
        if before:
            self.compare_with_link(at, opcode, fence, size)
        self.ready.append(((self.base + at, opcode, fence, size, 0), None))
        self.announced += 1
        if count > 1:
            self.follow(count - 1)

    def unannounced(self) -> int:
        """How far the doorbell record is ahead."""
        counter: int = _read_counter(self.record[0:4])[0]
        return counter - self.announced & 0xFFFF

    def idle(self) -> None:
        if not self._has_warned and (count := self.unannounced()):
            self._has_warned = True
            broken = rules.DOORBELL_MISSING.broken(record=f"counts {count} WQEs that no doorbell has announced")
            self.qp.report(broken, "they do not start")


class RecordSendReader(ArbelSendReader):
    """For a program whose doorbells cannot be seen: the record alone says what is posted."""

    def __init__(self, qp: QPContext, parser: WQEParser) -> None:
        super().__init__(qp, parser)
        self._posted = 0

    def fetch(self) -> Operation | None:
        if not self._posted:
            if not (count := self.unannounced()):
                return None
            if count > self.slots:
                raise checks.DOORBELL_RECORD.broken(record=f"counts {count} new WQEs in a ring of {self.slots}")
            self._posted = count
        # One link at a time, so that the ring is read forwards.
        self._posted -= 1
        self.follow(1)
        return super().fetch()

    def idle(self) -> None:
        pass
