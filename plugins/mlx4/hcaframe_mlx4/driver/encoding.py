"""The bytes of a send WQE's segments. `send` decides where they go, and in which order."""

from collections.abc import Callable
from functools import cache

from hcaframe.toolkit import (
    ATOMICS,
    FENCE,
    LOCAL,
    REMOTE,
    SIGNALED,
    SOLICITED,
    Access,
    AHAttr,
    Atomic,
    InlineHeader,
    MWType,
    Opcode,
    RemoteAddress,
    SendWR,
    write_atomic,
)
from hcaframe_mlx4.segments import (
    CHUNK,
    CQ_UPDATE,
    RATE_OFFSET,
    WIRE_OPCODES,
    Bind,
    Control,
    Datagram,
    LocalInvalidate,
)

#: Where the VLAN and the MAC begin in a datagram segment.
LINK_ADDRESS = Datagram.vlan.offset
_pack_remote = RemoteAddress.packer()
_pack_inline = InlineHeader.packer()
_pack_invalidate = LocalInvalidate.packer()
_write_target = Datagram.writer("remote_qpn", "qkey")


@cache
def control(opcode: Opcode, flags: int, units: int, owner: int) -> bytes:
    """A control segment up to its immediate. There are few of them, so each is packed once."""
    return Control.pack(
        owner=owner,
        opcode=WIRE_OPCODES[opcode],
        fence=bool(flags & FENCE),
        units=units,
        strong_order=opcode in LOCAL,
        completion=CQ_UPDATE if flags & SIGNALED else 0,
        solicited=bool(flags & SOLICITED),
    )[: Control.imm.offset]


def inline_segments(data: bytes, at: int) -> bytes:
    """`data` as inline segments that begin `at` bytes into a WQE. None crosses a 64-byte boundary."""
    segments = b""
    taken = 0
    while taken < len(data):
        piece = data[taken : taken + CHUNK - (at + len(segments)) % CHUNK - InlineHeader.size]
        segments += _pack_inline(1, len(piece)) + piece
        taken += len(piece)
    return segments


def address_vector(pd_num: int, attr: AHAttr, *, is_ethernet: bool) -> bytes:
    """A datagram segment that lacks only the remote QP and the Q_Key."""
    fields: dict[str, int | bytes] = {"port": attr.port_num, "pdn": pd_num}
    if attr.static_rate:
        fields["static_rate"] = attr.static_rate + RATE_OFFSET
    if is_ethernet:
        fields["sl"] = (attr.sl & 7) << 1
    else:
        fields |= {"sl": attr.sl, "dlid": attr.dlid, "path_bits": attr.src_path_bits}
    if attr.is_global:
        grh = attr.grh
        fields |= {"is_global": 1, "gid_index": grh.sgid_index, "hop_limit": grh.hop_limit, "dgid": grh.dgid}
        fields |= {"traffic_class": grh.traffic_class, "flow_label": grh.flow_label}
    return Datagram.pack(**fields)


def datagram(wr: SendWR) -> bytes:
    assert wr.ah is not None
    segment = bytearray(wr.ah.vector)
    _write_target(segment, 0, wr.remote_qpn, wr.remote_qkey)
    return bytes(segment)


def _remote(wr: SendWR) -> bytes:
    return _pack_remote(wr.remote_addr, wr.rkey)


def _atomic(wr: SendWR) -> bytes:
    operands = memoryview(bytearray(Atomic.size))
    write_atomic(operands, 0, wr)
    return _remote(wr) + operands


def _invalidate(wr: SendWR) -> bytes:
    return _pack_invalidate(wr.invalidate_rkey)


def _bind(wr: SendWR) -> bytes:
    bind = wr.bind
    assert bind is not None
    return Bind.pack(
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


#: What stands between the control segment and the data on RC and UC, for the opcodes that have anything there.
CONNECTED_SEGMENTS: dict[Opcode, Callable[[SendWR], bytes]] = {
    **dict.fromkeys(REMOTE, _remote),
    **dict.fromkeys(ATOMICS, _atomic),
    Opcode.LOCAL_INV: _invalidate,
    Opcode.BIND_MW: _bind,
}
