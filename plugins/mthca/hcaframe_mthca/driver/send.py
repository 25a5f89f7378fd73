"""Writing sends. A WQE goes in its own slot; then the link in the slot before it describes it."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

from hcaframe.toolkit import (
    ATOMICS,
    FENCE,
    REMOTE,
    SIGNALED,
    SOLICITED,
    WITH_IMMEDIATE,
    Atomic,
    Host,
    InlineHeader,
    QPSpec,
    QPType,
    RemoteAddress,
    Ring,
    SendQueue,
    SendWR,
    Window,
    align,
    write_atomic,
    write_entries,
    write_remote,
)
from hcaframe_mthca.driver.rings import InOrder, link_in_a_circle, write_counter
from hcaframe_mthca.segments import (
    ADDRESS_SHIFT,
    ARBEL_SEND_BATCH,
    BODY,
    CONTROL,
    SEND_DOORBELL,
    UNIT,
    WIRE_OPCODES,
    ArbelDatagram,
    ArbelSendDoorbell,
    Control,
    Link,
    TavorDatagram,
    TavorSendDoorbell,
    pack_link,
    recurring,
)

_IMM = CONTROL + Control.imm.offset
#: The flags word for each value of a request's flags.
_FLAGS_WORDS = [
    Control.pack(completion=bool(flags & SIGNALED), solicited=bool(flags & SOLICITED), always_one=1)[: _IMM - CONTROL]
    for flags in range(16)
]
_NO_LINK = Link.pack()
_write_imm = Control.writer("imm", checked=False)
_pack_inline = InlineHeader.packer(checked=False)
_pack_tavor_doorbell = recurring(TavorSendDoorbell.packer())
_pack_arbel_doorbell = ArbelSendDoorbell.packer(checked=False)


class LinkedSendQueue(InOrder, SendQueue):
    #: Writes the UD segment from an address handle's `vector`, the destination QP and the Q_Key.
    write_datagram: ClassVar[Callable[..., None]]

    def __init__(self, host: Host, spec: QPSpec, ring: Ring, max_sge: int) -> None:
        super().__init__(ring, max_sge)
        self.host = host
        self.number = spec.number
        self.is_datagram = spec.qp_type is QPType.UD
        #: How many requests the doorbells have covered, and the fence, opcode and size of the one after those.
        self.announced = 0
        self.first = (0, 0, 0)
        #: Special QPs put their own function here.
        self.write_wqe: Callable[[Window, int, SendWR, int, bytes | None], int] = self._write_wqe

    def reset(self) -> None:
        super().reset()
        self.announced = 0

    def write(self, wr: SendWR, flags: int, inline: bytes | None) -> None:
        view, slot = self.ring.window, self.head % self.capacity
        at = slot * self.stride
        size = (self.write_wqe(view, at, wr, flags, inline) - at) // UNIT
        self.wr_ids[slot] = wr.wr_id
        opcode, fence = WIRE_OPCODES[wr.opcode], flags & FENCE
        dbd = self.join_batch(view, at)
        if self.head == self.announced:
            self.first = (fence, opcode, size)
        previous, self.last = self.last, at
        view[previous : previous + CONTROL] = pack_link(self.offset + at >> ADDRESS_SHIFT, opcode, dbd, fence, size)

    @abstractmethod
    def join_batch(self, view: Window, at: int) -> bool:
        """Make ready to link the WQE at `at`, and say whether its link has DBD."""

    def _write_wqe(self, view: Window, at: int, wr: SendWR, flags: int, inline: bytes | None) -> int:
        """Write all but the link, and return where the WQE ends."""
        opcode = wr.opcode
        view[at + CONTROL : at + _IMM] = _FLAGS_WORDS[flags]
        if opcode in WITH_IMMEDIATE:
            _write_imm(view, at + CONTROL, wr.imm_data)
        at += BODY
        if opcode in REMOTE:
            write_remote(view, at, wr.remote_addr, wr.rkey)
            at += RemoteAddress.size
            if opcode in ATOMICS:
                write_atomic(view, at, wr)
                at += Atomic.size
        elif self.is_datagram:
            assert wr.ah
            type(self).write_datagram(view, at, *wr.ah.vector, wr.remote_qpn, wr.remote_qkey)
            at += ArbelDatagram.size
        if inline is None or not wr.sg_list:
            return write_entries(view, at, wr.sg_list)
        segment = _pack_inline(1, len(inline)) + inline
        view[at : at + len(segment)] = segment
        return at + align(len(segment), UNIT)


class TavorSendQueue(LinkedSendQueue):
    write_datagram = TavorDatagram.writer("av_lkey", "av_addr", "dest_qpn", "qkey", checked=False)

    def join_batch(self, view: Window, at: int) -> bool:
        """Tavor finds the end of a batch by its links."""
        view[at : at + CONTROL] = _NO_LINK
        return self.head == self.announced

    def announce(self, count: int) -> None:
        address = self.offset + self.announced % self.capacity * self.stride >> ADDRESS_SHIFT
        fence, opcode, size = self.first
        self.announced = self.head
        self.host.doorbell(SEND_DOORBELL, _pack_tavor_doorbell(address, fence, opcode, self.number, size))


class ArbelSendQueue(LinkedSendQueue):
    write_datagram = ArbelDatagram.writer("av", "dest_qpn", "qkey", checked=False)

    def __init__(self, host: Host, spec: QPSpec, ring: Ring, max_sge: int) -> None:
        super().__init__(host, spec, ring, max_sge)
        link_in_a_circle(ring)

    def reset(self) -> None:
        super().reset()
        write_counter(self.ring.record, 0, 0)

    def join_batch(self, view: Window, at: int) -> bool:
        """Arbel is told a count, so old links stay in place."""
        if self.head - self.announced == ARBEL_SEND_BATCH:
            self.announce(ARBEL_SEND_BATCH)
        return True

    def announce(self, count: int) -> None:
        head, before = self.head, self.announced
        fence, opcode, size = self.first
        self.announced = head
        write_counter(self.ring.record, 0, head & 0xFFFF)
        doorbell = _pack_arbel_doorbell(head - before, before & 0xFFFF, fence, opcode, self.number, size)
        self.host.doorbell(SEND_DOORBELL, doorbell)
