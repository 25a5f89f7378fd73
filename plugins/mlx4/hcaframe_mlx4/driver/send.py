"""Writes send WQEs, one to a slot of a fixed stride.

Source: rdma-core, providers/mlx4/qp.c; Linux v2.6.25, hw/mlx4/qp.c.
"""

from collections.abc import Callable

from hcaframe.toolkit import (
    LOCAL,
    SENDS,
    SIGNALED,
    WITH_IMMEDIATE,
    WRITES,
    Host,
    Opcode,
    QPAttr,
    QPSpec,
    QPType,
    Ring,
    SendQueue,
    SendWR,
    align,
    pack_data,
    refusal,
)
from hcaframe_mlx4.driver import encoding
from hcaframe_mlx4.driver.blueflame import BlueFlame
from hcaframe_mlx4.driver.encoding import control
from hcaframe_mlx4.driver.lineage import Lineage
from hcaframe_mlx4.driver.sizing import SendGeometry
from hcaframe_mlx4.segments import (
    BLUEFLAME_BUFFER,
    CHUNK,
    LONGEST_WQE,
    SEND_DOORBELL,
    STAMPS,
    UNIT,
    Control,
    SendDoorbell,
)

_READ, _SEND_WITH_INV = Opcode.RDMA_READ, Opcode.SEND_WITH_INV
_NO_IMMEDIATE = bytes(4)
_read_units = Control.reader("units")
_mark_for_blueflame = Control.writer("index", "qpn")


class FixedRing(SendQueue):
    """`next_block` counts slots and never wraps. `counts` says how the CQ finds a request."""

    def __init__(
        self,
        ring: Ring,
        geometry: SendGeometry,
        spec: QPSpec,
        lineage: Lineage,
        host: Host,
        blueflame: BlueFlame | None,
    ) -> None:
        super().__init__(ring, geometry.capacity, geometry.max_sge)
        self.geometry = geometry
        self.spec = spec
        self.host = host
        self.mask = ring.slots - 1
        self.spare = geometry.spare
        self.counts = lineage.counts_completions and spec.sq_sig_all
        self.signal = SIGNALED if spec.sq_sig_all else 0
        self.empty_count = lineage.empty_count
        self._lineage = lineage
        self._blueflame = blueflame if lineage.uses_blueflame else None
        self._doorbell = SendDoorbell.pack(qpn=spec.number)
        self._segments = encoding.CONNECTED_SEGMENTS
        if spec.qp_type is QPType.UD:
            build: Callable[[SendWR], bytes] = encoding.datagram if lineage.writes_mac else self._datagram_without_mac
            self._segments = dict.fromkeys(SENDS, build)
        #: The size of the last WQE if it is worth sending by BlueFlame; else 0.
        self._urgent = 0
        self.reset()

    def reset(self) -> None:
        super().reset()
        self.next_block = 0
        self.invalidate_ring()

    def modified(self, before: QPAttr, attr: QPAttr) -> None:
        """The QP's attributes have changed."""

    def invalidate_ring(self) -> None:
        """Stamp every chunk, so that no block is valid on the first lap."""
        image = bytearray(self.ring.view)
        for at, byte in enumerate(STAMPS[0]):
            image[at::CHUNK] = bytes([byte]) * (len(image) // CHUNK)
        for at, byte in self.fresh_slot().items():
            image[at :: self.ring.stride] = bytes([byte]) * self.ring.slots
        self.ring.view[:] = image

    def fresh_slot(self) -> dict[int, int]:
        """The bytes, by offset, that a slot has in place of its first stamp until it is used."""
        fresh = Control.pack(owner=1, units=min(self.ring.stride, LONGEST_WQE) // UNIT)
        return {at: fresh[at] for at in ((0, 1, 2, 3, 7) if self._lineage.sizes_fresh_slots else range(4))}

    def write(self, wr: SendWR, flags: int, inline: bytes | None) -> None:
        opcode = wr.opcode
        build = self._segments.get(opcode)
        body = build(wr) if build else b""
        if inline is not None:
            body += encoding.inline_segments(inline, UNIT + len(body))
        elif opcode not in LOCAL:
            for sge in wr.sg_list:
                body += pack_data(sge.length or self.empty_count, sge.lkey, sge.addr)
        if opcode in WITH_IMMEDIATE:
            imm = wr.imm_data.to_bytes(4)
        else:
            imm = wr.invalidate_rkey.to_bytes(4) if opcode == _SEND_WITH_INV else _NO_IMMEDIATE
        size = UNIT + len(body)
        if size > LONGEST_WQE:
            raise too_long(size)
        owner = 1 if self.next_block & self.ring.slots else 0
        self.post(wr.wr_id, control(opcode, flags | self.signal, (size + 15) >> 4, owner) + imm + body)
        if self._blueflame:
            is_urgent = inline or (build and (opcode == _READ or (opcode in WRITES and not wr.sg_list)))
            self._urgent = size if is_urgent and size <= BLUEFLAME_BUFFER else 0

    def post(self, wr_id: int, wqe: bytes) -> None:
        """Put a finished WQE in the ring, and keep the headroom stamped."""
        block, stride = self.next_block, self.ring.stride
        self.wr_ids[self.head & self.mask] = wr_id
        self.publish((block & self.mask) * stride, wqe)
        self.next_block = block + 1
        if stride > CHUNK:
            self.stamp_block(block + self.spare)

    def publish(self, at: int, wqe: bytes) -> None:
        """Store a WQE so that the first word of each chunk, which makes it valid, follows the rest of that chunk."""
        view, stop = self.ring.window, len(wqe)
        while stop > CHUNK:
            start = (stop - 1) // CHUNK * CHUNK
            view[at + start + 4 : at + stop] = wqe[start + 4 : stop]
            view[at + start : at + start + 4] = wqe[start : start + 4]
            stop = start
        view[at + 7 : at + stop] = wqe[7:stop]  # Bytes 4 to 6 are BlueFlame's alone.
        view[at : at + 4] = wqe[:4]

    def stamp_block(self, block: int) -> None:
        """Stamp the chunks that the slot's last WQE used. Its stale owner bit stands for the first of them."""
        view, at = self.ring.window, (block & self.mask) * self.ring.stride
        (units,) = _read_units(self.ring.view, at)
        if units * UNIT > CHUNK:
            for chunk in range(at + CHUNK, at + units * UNIT, CHUNK):
                view[chunk : chunk + 4] = STAMPS[0]

    def announce(self, count: int) -> None:
        if self._urgent and count == 1 and self._blueflame:
            block = self.next_block - 1
            at = (block & self.mask) * self.ring.stride
            _mark_for_blueflame(self.ring.window, at, block & 0xFFFF, self.spec.number)
            self._blueflame.push(self.ring.view[at : at + align(self._urgent, CHUNK)])
        else:
            self.host.doorbell(SEND_DOORBELL, self._doorbell)

    def unwritten(self, start: int, stop: int) -> bytes:
        """What the next WQE's place holds from `start` to `stop`, for a gap that the real driver leaves as it is."""
        at = (self.next_block & self.mask) * self.ring.stride
        return bytes(self.ring.view[at + start : at + stop])

    def _datagram_without_mac(self, wr: SendWR) -> bytes:
        return encoding.datagram(wr)[: encoding.LINK_ADDRESS] + self.unwritten(UNIT + encoding.LINK_ADDRESS, CHUNK)


def too_long(size: int) -> Exception:
    """Linux grants a few entries more than the size field can count, and would post a WQE of size 0."""
    return refusal(f"its WQE would take {size} bytes, and the size field holds {LONGEST_WQE}; use fewer entries")
