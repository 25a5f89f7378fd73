"""Rings: where they lie, which is all that an adapter is told, and the driver's handle on one."""

from __future__ import annotations

from attrs import frozen

from hcaframe.buffers.memory import Block, Memory, Window


def next_power_of_two(value: int) -> int:
    """The least power of two that is at least `value`."""
    return 1 << max(value - 1, 0).bit_length()


def align(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


@frozen
class RingLayout:
    """Where a ring lies. The default is no ring at all."""

    addr: int = 0
    slots: int = 0
    stride: int = 0
    #: The address of the ring's four-byte doorbell record, if it has one.
    record: int | None = None

    @property
    def size(self) -> int:
        return self.slots * self.stride

    def open(self, memory: Memory) -> Window:
        return memory.window(self.addr, self.size) if self.size else memoryview(bytearray())

    def open_record(self, memory: Memory) -> Window:
        return memoryview(bytearray(4)) if self.record is None else memory.window(self.record, 4)


class Ring:
    """A driver's ring: `slots` of `stride` bytes, `offset` bytes into a block.

    Its doorbell record, if any, is the four bytes at `record_offset` in the block `records`.
    """

    def __init__(
        self,
        block: Block,
        slots: int,
        stride: int,
        *,
        offset: int = 0,
        records: Block | None = None,
        record_offset: int = 0,
    ) -> None:
        self.block = block
        self.slots = slots
        self.stride = stride
        self.offset = offset
        self.view = block.view[offset : offset + slots * stride]
        #: The same bytes, to store through. `Host.watch` makes it report each store.
        self.window: Window = self.view
        self.record = records.view[record_offset : record_offset + 4] if records else memoryview(bytearray(4))
        self.layout = RingLayout(block.addr + offset, slots, stride, records.addr + record_offset if records else None)

    def fill(self, slot: bytes) -> None:
        """Give every slot the same bytes, followed by zeros."""
        self.view[:] = slot.ljust(self.stride, b"\0") * self.slots

    def __repr__(self) -> str:
        return f"<Ring of {self.slots} x {self.stride} bytes at {self.layout.addr:#x}>"
