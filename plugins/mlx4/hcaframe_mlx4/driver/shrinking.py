"""Shrinking WQEs: each request takes only the blocks that it needs.

Source: Linux commit ea54b10c7773; hw/mlx4/qp.c of v2.6.25.
"""

from hcaframe.toolkit import InlineHeader, QPAttr, QPType
from hcaframe_mlx4.driver.encoding import IMMEDIATE
from hcaframe_mlx4.driver.send import FixedRing
from hcaframe_mlx4.segments import CHUNK, STAMPS, UNIT, Control, Datagram, WireOpcode


class ShrinkingRing(FixedRing):
    """`next_block` counts blocks, NOPs included, so it runs ahead of `head`. Blocks below `stamped` are stamped."""

    def reset(self) -> None:
        super().reset()
        self.stamped = self.spare
        self._port = self.spec.port_num
        #: The last block at which the longest request still fits.
        self._last_start = self.slots - self.geometry.blocks_per_request
        #: The first block of each request, kept like its `wr_id`.
        self.starts = [0] * self.slots

    def modified(self, before: QPAttr, attr: QPAttr) -> None:
        self._port = attr.port_num

    def fresh_slot(self) -> dict[int, int]:
        return {}

    def post(self, wr_id: int, wqe: bytes) -> None:
        block, mask, stride = self.next_block, self.mask, self.stride
        request = self.head & mask
        self.wr_ids[request] = wr_id
        self.starts[request] = block
        if self.stamped < block + self.spare:
            self.stamp()
        self.publish((block & mask) * stride, wqe)
        self.next_block = block = block + (len(wqe) + stride - 1) // stride
        self.stamp()
        if block & mask > self._last_start:
            self.pad(self.slots - (block & mask))

    def pad(self, blocks: int) -> None:
        """Fill the end of the ring with a NOP, so that no request wraps."""
        block = self.next_block
        self.publish((block & self.mask) * self.stride, self.nop(blocks * self.stride))
        self.next_block = block + blocks
        self.stamp()

    def nop(self, size: int) -> bytes:
        """The part of a NOP of `size` bytes that is written."""
        owner = bool(self.next_block & self.slots)
        wqe = Control.pack(owner=owner, nec=1, opcode=WireOpcode.NOP, units=size // UNIT)[:IMMEDIATE]
        wqe += self.unwritten(len(wqe), UNIT)
        if self.spec.qp_type is QPType.UD:
            wqe += Datagram.pack(port=self._port, pdn=self.spec.pd_num)
        if len(wqe) < size:
            wqe += InlineHeader.pack(inline=1, byte_count=size - len(wqe) - InlineHeader.size)
        return wqe

    def stamp(self) -> None:
        """Stamp as far as the headroom reaches, but never the oldest outstanding request.

        Linux does stamp it, when a NOP leaves less room than its limit on requests assumes. The stamps that are put
        off here lie beyond what the adapter prefetches, and the next post makes them first.
        """
        block, stop = self.stamped, self.next_block + self.spare
        limit = self.starts[self.tail & self.mask] + self.slots
        while block < stop and block < limit:
            self.stamp_block(block)
            block += 1
        self.stamped = block

    def stamp_block(self, block: int) -> None:
        """Any block may begin a WQE, so its stamp has the wrong owner bit for the lap that will use it."""
        at = (block & self.mask) * self.stride
        stop, stamp = at + self.stride, STAMPS[block & self.slots > 0]
        while at < stop:
            self.ring.window[at : at + 4] = stamp
            at += CHUNK
