"""Segments that several families share, each encoded and decoded here once.

Source: rdma-core's providers.
"""

from __future__ import annotations

from collections.abc import Sequence

from hcaframe.abi.enums import Opcode, WCStatus
from hcaframe.abi.work import SGE, SendWR
from hcaframe.buffers.fields import bits, flag, uint
from hcaframe.buffers.memory import Bytes, Window
from hcaframe.buffers.segment import Segment
from hcaframe.engine.operation import Entry, Operation

#: The lkey that ends a scatter list.
TERMINATOR_LKEY = 0x100
#: In a byte count, this bit says that the data follows inline.
INLINE_BIT = 1 << 31


class DataSegment(Segment, size=16):
    """One scatter or gather entry."""

    byte_count = uint(0x00, 4)
    lkey = uint(0x04, 4, doc="0x100 ends a scatter list")
    addr = uint(0x08, 8)


class InlineHeader(Segment, size=4):
    """Stands before inline data."""

    inline = flag(0x00, 31, doc="always set")
    byte_count = bits(0x00, 30, 0)


class RemoteAddress(Segment, size=16):
    """The target of an RDMA or atomic operation."""

    raddr = uint(0x00, 8)
    rkey = uint(0x08, 4)


class Atomic(Segment, size=16):
    """The operands of an atomic operation."""

    swap_add = uint(0x00, 8)
    compare = uint(0x08, 8, doc="0 in a fetch-and-add")


class SRQNext(Segment, size=16):
    """Opens an SRQ's WQE where the free slots are linked by number."""

    next_index = uint(0x02, 2, doc="the slot of the next WQE")
    signature = uint(0x04, 1, doc="where the family has signatures")


# The core has checked the widths of whatever a request brings.
#: `pack_data(byte_count, lkey, addr)` and `read_data(buffer, at)`. What is read is an `Entry`.
pack_data = DataSegment.packer(checked=False)
read_data = DataSegment.reader()
#: `write_remote(window, at, raddr, rkey)` and `read_remote(buffer, at)`.
write_remote = RemoteAddress.writer(whole=True, checked=False)
read_remote = RemoteAddress.reader()
_write_atomic = Atomic.writer()
_read_atomic = Atomic.reader()
TERMINATOR = pack_data(0, TERMINATOR_LKEY, 0)

#: The error syndromes in a CQE.
STATUS_OF_SYNDROME = {
    0x01: WCStatus.LOC_LEN_ERR,
    0x02: WCStatus.LOC_QP_OP_ERR,
    0x04: WCStatus.LOC_PROT_ERR,
    0x05: WCStatus.WR_FLUSH_ERR,
    0x06: WCStatus.MW_BIND_ERR,
    0x10: WCStatus.BAD_RESP_ERR,
    0x11: WCStatus.LOC_ACCESS_ERR,
    0x12: WCStatus.REM_INV_REQ_ERR,
    0x13: WCStatus.REM_ACCESS_ERR,
    0x14: WCStatus.REM_OP_ERR,
    0x15: WCStatus.RETRY_EXC_ERR,
    0x16: WCStatus.RNR_RETRY_EXC_ERR,
    0x22: WCStatus.REM_ABORT_ERR,
}
_SYNDROME_OF_STATUS = {status: syndrome for syndrome, status in STATUS_OF_SYNDROME.items()}


def syndrome_of(status: WCStatus) -> int:
    """A status that has no syndrome gets one that drivers do not know, and so report as GENERAL_ERR."""
    return _SYNDROME_OF_STATUS.get(status, 0xFF)


def write_entries(window: Window, at: int, sg_list: Sequence[SGE], room: int = 0) -> int:
    """Write a data segment for each entry, then the terminator if there are fewer than `room`. Returns the offset
    after the last entry.
    """
    for sge in sg_list:
        window[at : at + 16] = pack_data(sge.length, sge.lkey, sge.addr)
        at += 16
    if len(sg_list) < room:
        window[at : at + 16] = TERMINATOR
    return at


def read_scatter_list(wqe: Bytes, at: int, stop: int) -> list[Entry]:
    """The data segments from `at` up to the terminator, or to `stop`."""
    entries = []
    while at < stop:
        entry = read_data(wqe, at)
        if entry[1] == TERMINATOR_LKEY:
            break
        entries.append(entry)
        at += 16
    return entries


def write_atomic(window: Window, at: int, wr: SendWR) -> None:
    if wr.opcode == Opcode.ATOMIC_CMP_AND_SWP:
        _write_atomic(window, at, wr.swap, wr.compare_add)
    else:
        _write_atomic(window, at, wr.compare_add, 0)


def read_atomic(wqe: Bytes, at: int, op: Operation) -> None:
    """Set `op.operands` from an atomic segment."""
    swap_add, compare = _read_atomic(wqe, at)
    op.operands = (compare, swap_add) if op.opcode is Opcode.ATOMIC_CMP_AND_SWP else (swap_add, 0)
