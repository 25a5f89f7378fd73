"""The least that this interpreter can spend on a message: the unit in which the product's cost is quoted.

One mlx5 SEND from post to both completions, inlined in one function, with no objects, checks or dispatch.
"""

import mmap
import struct
from collections.abc import Callable

SEND_WQE = struct.Struct(">II3xBIIIQ")
DATA_SEG = struct.Struct(">IIQ")
CQE = struct.Struct(">44xI8xIHBB")
RECORD = struct.Struct(">I")
SLOTS = 256


def send_loop(size: int = 64) -> Callable[[int], None]:
    rings = bytearray(SLOTS * 64), bytearray(SLOTS * 16), bytearray(SLOTS * 128), bytearray(8)

    def run(count: int) -> None:
        sq, rq, cq, record = rings
        regions = {1: memoryview(bytearray(size)), 2: memoryview(bytearray(size))}
        send_ids, recv_ids, byte_count = [0] * SLOTS, [0] * SLOTS, size
        for index in range(count):
            slot, counter = index % SLOTS, index & 0xFFFF
            DATA_SEG.pack_into(rq, slot * 16, byte_count, 2, 0)
            recv_ids[slot] = index
            RECORD.pack_into(record, 0, counter)
            SEND_WQE.pack_into(sq, slot * 64, counter << 8 | 0x0A, 0x48 << 8 | 2, 8, 0, byte_count, 1, 0)
            send_ids[slot] = index
            RECORD.pack_into(record, 4, counter)

            opcode, qpn_ds, _, _, length, lkey, source = SEND_WQE.unpack_from(sq, slot * 64)
            _, recv_lkey, target = DATA_SEG.unpack_from(rq, slot * 16)
            regions[recv_lkey][target : target + length] = regions[lkey][source : source + length]
            CQE.pack_into(cq, slot * 128, length, 0x49, counter, 0, 0x20)
            CQE.pack_into(cq, slot * 128 + 64, length, (opcode & 0xFF) << 24 | qpn_ds >> 8, counter, 0, 0)

            received, qpn, at, _, owner = CQE.unpack_from(cq, slot * 128)
            _ = (recv_ids[at % SLOTS], received, qpn, owner >> 4)
            sent, qpn, at, _, owner = CQE.unpack_from(cq, slot * 128 + 64)
            _ = (send_ids[at % SLOTS], sent, qpn, owner >> 4)

    return run


def pages(size: int) -> memoryview:
    """Resident and page-aligned: on some processors a copy's speed depends tenfold on its two offsets."""
    view = memoryview(mmap.mmap(-1, size, access=mmap.ACCESS_COPY))
    view[:] = b"\xa5" * size
    return view


def copy_loop(size: int) -> Callable[[int], None]:
    source, target = pages(size), pages(size)

    def run(count: int) -> None:
        for _ in range(count):
            target[:] = source

    return run
