"""Writes send WQEs, one to a slot of a fixed stride.

Source: rdma-core, providers/mlx4/qp.c; Linux v2.6.25, hw/mlx4/qp.c.
"""

from collections.abc import Mapping

from hcaframe.toolkit import (
    LOCAL,
    SENDS,
    SIGNALED,
    WRITES,
    Host,
    Opcode,
    QPAttr,
    QPSpec,
    QPType,
    Ring,
    SendQueue,
    SendWR,
    pack_data,
)
from hcaframe_mlx4.driver import encoding
from hcaframe_mlx4.driver.address import LINK_ADDRESS
from hcaframe_mlx4.driver.blueflame import BlueFlame
from hcaframe_mlx4.driver.encoding import IMMEDIATE, NO_IMMEDIATE, Builder, control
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

_READ = Opcode.RDMA_READ
_read_units = Control.reader("units")
_mark_for_blueflame = Control.writer("index", "qpn", checked=False)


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
        self.slots, self.stride, self.mask = ring.slots, ring.stride, ring.slots - 1
        self.spare = geometry.spare
        self.counts = lineage.counts_completions and spec.sq_sig_all
        self.signal = SIGNALED if spec.sq_sig_all else 0
        self.empty_count = lineage.empty_count
        self._lineage = lineage
        self._blueflame = blueflame if lineage.uses_blueflame else None
        self._doorbell = SendDoorbell.pack(qpn=spec.number)
        self._builders: Mapping[Opcode, Builder | None] = encoding.CONNECTED_BUILDERS
        if spec.qp_type is QPType.UD:
            build = encoding.datagram if lineage.writes_mac else self._datagram_without_mac
            self._builders = dict.fromkeys(SENDS, build)
        #: The last WQE if it gathers nothing, so that BlueFlame would save the adapter its only read; else empty.
        self._urgent = b""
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
            image[at :: self.stride] = bytes([byte]) * self.slots
        self.ring.view[:] = image

    def fresh_slot(self) -> dict[int, int]:
        """The bytes, by offset, that a slot has in place of its first stamp until it is used."""
        fresh = Control.pack(owner=1, units=min(self.stride, LONGEST_WQE) // UNIT)
        return {at: fresh[at] for at in ((0, 1, 2, 3, 7) if self._lineage.sizes_fresh_slots else range(4))}

    def write(self, wr: SendWR, flags: int, inline: bytes | None) -> None:
        opcode = wr.opcode
        build = self._builders[opcode]
        body = build(wr) if build else NO_IMMEDIATE
        if inline is not None:
            body += encoding.inline_segments(inline, IMMEDIATE + len(body))
        elif opcode not in LOCAL:
            for sge in wr.sg_list:
                body += pack_data(sge.length or self.empty_count, sge.lkey, sge.addr)
        wqe = control(opcode, flags | self.signal, len(body), self.next_block & self.slots) + body
        self.post(wr.wr_id, wqe)
        self._urgent = wqe if inline or opcode == _READ or (not wr.sg_list and opcode in WRITES) else b""

    def post(self, wr_id: int, wqe: bytes) -> None:
        """Put a finished WQE in the ring, and keep the headroom stamped."""
        block, stride = self.next_block, self.stride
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
        view, at = self.ring.window, (block & self.mask) * self.stride
        size = _read_units(self.ring.view, at)[0] * UNIT
        if size > CHUNK:
            for chunk in range(at + CHUNK, at + size, CHUNK):
                view[chunk : chunk + 4] = STAMPS[0]

    def announce(self, count: int) -> None:
        if self._urgent and count == 1 and self._blueflame and (size := len(self._urgent)) <= BLUEFLAME_BUFFER:
            block = self.next_block - 1
            at = (block & self.mask) * self.stride
            _mark_for_blueflame(self.ring.window, at, block & 0xFFFF, self.spec.number)
            self._blueflame.push(self.ring.view[at : at + size + -size % CHUNK])
        else:
            self.host.doorbell(SEND_DOORBELL, self._doorbell)

    def unwritten(self, start: int, stop: int) -> bytes:
        """What the next WQE's place holds from `start` to `stop`, for a gap that the real driver leaves as it is."""
        at = (self.next_block & self.mask) * self.stride
        return bytes(self.ring.view[at + start : at + stop])

    def _datagram_without_mac(self, wr: SendWR) -> bytes:
        kept = self.unwritten(UNIT + LINK_ADDRESS, CHUNK)
        return encoding.datagram(wr)[: -len(kept)] + kept
