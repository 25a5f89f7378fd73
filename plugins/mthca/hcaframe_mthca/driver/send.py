"""Writing sends. A WQE goes in its own slot; then the link in the slot before it describes it."""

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
)

_IMM = CONTROL + Control.imm.offset
#: The flags word for each value of a request's flags.
_FLAGS_WORDS = [
    Control.pack(completion=bool(flags & SIGNALED), solicited=bool(flags & SOLICITED), always_one=1)[: _IMM - CONTROL]
    for flags in range(16)
]
_NO_LINK = Link.pack()
_write_link = Link.writer()
_write_imm = Control.writer("imm")
_pack_inline = InlineHeader.packer()
_pack_tavor_doorbell = TavorSendDoorbell.packer()
_pack_arbel_doorbell = ArbelSendDoorbell.packer()


class LinkedSendQueue(InOrder, SendQueue):
    #: Writes the UD segment from an address handle's `vector`, the destination QP and the Q_Key.
    write_datagram: ClassVar[Callable[..., None]]
    #: Tavor finds the end of a batch by its links. Arbel is told a count, and leaves old links in place.
    ends_chains: ClassVar[bool]
    #: The most requests to a doorbell, if there is a limit.
    batch: ClassVar[int | None] = None

    def __init__(self, host: Host, spec: QPSpec, ring: Ring, max_sge: int) -> None:
        super().__init__(ring, ring.slots, max_sge)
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
        ring = self.ring
        view, slot = ring.window, self.head % ring.slots
        at = slot * ring.stride
        size = (self.write_wqe(view, at, wr, flags, inline) - at) // UNIT
        self.wr_ids[slot] = wr.wr_id
        if self.head - self.announced == self.batch:
            self.announce(self.batch)
        opcode, fence = WIRE_OPCODES[wr.opcode], flags & FENCE
        if dbd := self.head == self.announced:
            self.first = (fence, opcode, size)
        if self.ends_chains:
            view[at : at + CONTROL] = _NO_LINK
        else:
            dbd = True
        previous = (slot - 1) % ring.slots * ring.stride
        _write_link(view, previous, ring.offset + at >> ADDRESS_SHIFT, opcode, dbd, fence, size)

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
    write_datagram = TavorDatagram.writer("av_lkey", "av_addr", "dest_qpn", "qkey")
    ends_chains = True

    def announce(self, count: int) -> None:
        ring = self.ring
        address = ring.offset + self.announced % ring.slots * ring.stride >> ADDRESS_SHIFT
        fence, opcode, size = self.first
        self.announced = self.head
        self.host.doorbell(SEND_DOORBELL, _pack_tavor_doorbell(address, fence, opcode, self.number, size))


class ArbelSendQueue(LinkedSendQueue):
    write_datagram = ArbelDatagram.writer("av", "dest_qpn", "qkey")
    ends_chains = False
    batch = ARBEL_SEND_BATCH

    def __init__(self, host: Host, spec: QPSpec, ring: Ring, max_sge: int) -> None:
        super().__init__(host, spec, ring, max_sge)
        link_in_a_circle(ring)

    def reset(self) -> None:
        super().reset()
        write_counter(self.ring.record, 0, 0)

    def announce(self, count: int) -> None:
        head, before = self.head, self.announced
        fence, opcode, size = self.first
        self.announced = head
        write_counter(self.ring.record, 0, head & 0xFFFF)
        doorbell = _pack_arbel_doorbell(head - before, before & 0xFFFF, fence, opcode, self.number, size)
        self.host.doorbell(SEND_DOORBELL, doorbell)
