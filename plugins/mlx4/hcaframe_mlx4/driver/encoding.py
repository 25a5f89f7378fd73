"""The bytes of a send WQE's segments. `send` decides where they go, and in which order."""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeAlias

from hcaframe.toolkit import (
    FENCE,
    LOCAL,
    SIGNALED,
    SOLICITED,
    WITH_IMMEDIATE,
    Access,
    Atomic,
    InlineHeader,
    MWType,
    Opcode,
    RemoteAddress,
    SendWR,
    align,
    refusal,
    write_atomic,
)
from hcaframe_mlx4.driver.address import LINK_ADDRESS, VECTOR_END
from hcaframe_mlx4.segments import (
    CHUNK,
    CQ_UPDATE,
    LONGEST_WQE,
    UNIT,
    WIRE_OPCODES,
    Bind,
    Control,
    Datagram,
    LocalInvalidate,
)

#: Gives a request's bytes from the immediate, which ends the control segment, up to the data.
Builder: TypeAlias = Callable[[SendWR], bytes]
IMMEDIATE = Control.imm.offset
NO_IMMEDIATE = bytes(4)
_pack_remote = RemoteAddress.packer(checked=False)
_INLINE_PER_CHUNK = CHUNK - InlineHeader.size
_INLINE_HEADERS = [InlineHeader.pack(inline=1, byte_count=count) for count in range(_INLINE_PER_CHUNK + 1)]
_pack_invalidate = LocalInvalidate.packer()
_pack_target = Datagram.packer("remote_qpn", "qkey", checked=False)


@lru_cache(maxsize=1 << 14)
def control(opcode: Opcode, flags: int, length: int, is_odd_lap: int) -> bytes:
    """A control segment up to its immediate, before `length` more bytes. There are few, so each is packed once."""
    size = IMMEDIATE + length
    if size > LONGEST_WQE:
        # Linux grants an entry or two more than the size field can count.
        raise refusal(f"its WQE would take {size} bytes, and the size field holds {LONGEST_WQE}; use fewer entries")
    return Control.pack(
        owner=bool(is_odd_lap),
        opcode=WIRE_OPCODES[opcode],
        fence=bool(flags & FENCE),
        units=align(size, UNIT) // UNIT,
        strong_order=opcode in LOCAL,
        completion=CQ_UPDATE if flags & SIGNALED else 0,
        solicited=bool(flags & SOLICITED),
    )[:IMMEDIATE]


def inline_segments(data: bytes, at: int) -> bytes:
    """`data` as inline segments that begin `at` bytes into a WQE. None crosses a 64-byte boundary."""
    segments, room = b"", _INLINE_PER_CHUNK - at % CHUNK
    while data:
        piece, data, room = data[:room], data[room:], _INLINE_PER_CHUNK
        segments += _INLINE_HEADERS[len(piece)] + piece
    return segments


def datagram(wr: SendWR) -> bytes:
    assert wr.ah is not None
    vector, link_address = wr.ah.vector
    imm = _immediate(wr) if wr.opcode in WITH_IMMEDIATE else NO_IMMEDIATE
    return b"".join((imm, vector, _pack_target(wr.remote_qpn, wr.remote_qkey)[VECTOR_END:LINK_ADDRESS], link_address))


def _immediate(wr: SendWR) -> bytes:
    return wr.imm_data.to_bytes(4)


def _remote_key(wr: SendWR) -> bytes:
    return wr.invalidate_rkey.to_bytes(4)


def _remote(wr: SendWR) -> bytes:
    return NO_IMMEDIATE + _pack_remote(wr.remote_addr, wr.rkey)


def _remote_with_immediate(wr: SendWR) -> bytes:
    return _immediate(wr) + _pack_remote(wr.remote_addr, wr.rkey)


def _atomic(wr: SendWR) -> bytes:
    operands = memoryview(bytearray(Atomic.size))
    write_atomic(operands, 0, wr)
    return _remote(wr) + operands


def _invalidate(wr: SendWR) -> bytes:
    return NO_IMMEDIATE + _pack_invalidate(wr.invalidate_rkey)


def _bind(wr: SendWR) -> bytes:
    bind = wr.bind
    assert bind is not None
    return NO_IMMEDIATE + Bind.pack(
        atomic=bool(bind.access & Access.REMOTE_ATOMIC),
        remote_write=bool(bind.access & Access.REMOTE_WRITE),
        remote_read=bool(bind.access & Access.REMOTE_READ),
        type_2=bind.mw_type == MWType.TYPE_2,
        zero_based=bool(bind.access & Access.ZERO_BASED),
        rkey=bind.rkey,
        lkey=bind.mr_lkey,
        addr=bind.addr,
        length=bind.length,
    )


#: The builders for RC and UC. A plain send needs none.
CONNECTED_BUILDERS: dict[Opcode, Builder | None] = {
    Opcode.SEND: None,
    Opcode.SEND_WITH_IMM: _immediate,
    Opcode.SEND_WITH_INV: _remote_key,
    Opcode.RDMA_WRITE: _remote,
    Opcode.RDMA_WRITE_WITH_IMM: _remote_with_immediate,
    Opcode.RDMA_READ: _remote,
    Opcode.ATOMIC_CMP_AND_SWP: _atomic,
    Opcode.ATOMIC_FETCH_AND_ADD: _atomic,
    Opcode.LOCAL_INV: _invalidate,
    Opcode.BIND_MW: _bind,
}
