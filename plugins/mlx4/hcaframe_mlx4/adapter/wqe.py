"""Turns the segments of one send WQE into an operation."""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeAlias

from hcaframe.toolkit import (
    ATOMICS,
    INLINE_BIT,
    OUTBOUND,
    REMOTE,
    SENDS,
    SPECIAL_QP_TYPES,
    Access,
    AHAttr,
    Bytes,
    Destination,
    Entry,
    GlobalRoute,
    InlineHeader,
    LinkLayer,
    MWBind,
    MWType,
    Opcode,
    Operation,
    QPContext,
    QPType,
    checks,
    parse_ud_header,
    read_atomic,
    read_data,
    read_inline,
    read_remote,
)
from hcaframe_mlx4 import rules
from hcaframe_mlx4.segments import (
    CHUNK,
    ICRC_SEGMENT,
    MLX,
    RATE_OFFSET,
    UNIT,
    WIRE_OPCODES,
    Bind,
    Datagram,
    LocalInvalidate,
)

#: `read(qp, wqe, at, stop, op)` fills in `op` from the segments between `at` and `stop`.
Reader: TypeAlias = Callable[[QPContext, Bytes, int, int, Operation], None]
_WITHOUT_MAC = UNIT + Datagram.vlan.offset


def read_data_segments(qp: QPContext, wqe: Bytes, at: int, stop: int, op: Operation) -> None:
    entries: list[Entry] = []
    while at < stop:
        entry = read_data(wqe, at)
        if entry[0] < INLINE_BIT:
            entries.append(entry)
            at += UNIT
            continue
        if entry[0] > INLINE_BIT and op.opcode not in OUTBOUND:
            raise checks.WQE_OPCODE.broken(segment=f"at byte {at} is inline, and {op.opcode.name} sends no data")
        end = read_inline(qp, op, entries, wqe, at, stop)
        if (end - 1) // CHUNK != at // CHUNK:
            raise rules.INLINE_BOUNDARY.broken(segment=f"takes bytes {at}..{end} of the WQE")
        at = end + -end % UNIT
    op.entries = entries


def read_rdma(qp: QPContext, wqe: Bytes, at: int, stop: int, op: Operation) -> None:
    op.remote_addr, op.rkey = read_remote(wqe, at)
    read_data_segments(qp, wqe, at + UNIT, stop, op)


def read_atomic_request(qp: QPContext, wqe: Bytes, at: int, stop: int, op: Operation) -> None:
    op.remote_addr, op.rkey = read_remote(wqe, at)
    read_atomic(wqe, at + UNIT, op)
    read_data_segments(qp, wqe, at + 2 * UNIT, stop, op)


def read_invalidate(qp: QPContext, wqe: Bytes, at: int, stop: int, op: Operation) -> None:
    op.imm = LocalInvalidate.unpack(wqe, at).key


def read_bind(qp: QPContext, wqe: Bytes, at: int, stop: int, op: Operation) -> None:
    bind = Bind.unpack(wqe, at)
    access = Access.REMOTE_ATOMIC * bind.atomic | Access.ZERO_BASED * bind.zero_based
    access |= Access.REMOTE_WRITE * bind.remote_write | Access.REMOTE_READ * bind.remote_read
    op.bind = MWBind(
        mw_rkey=bind.rkey,  # The WQE has only the new key, whose index names the window.
        rkey=bind.rkey,
        mr_lkey=bind.lkey,
        addr=bind.addr,
        length=bind.length,
        access=access,
        mw_type=MWType.TYPE_2 if bind.type_2 else MWType.TYPE_1,
    )


def read_datagram(qp: QPContext, wqe: Bytes, at: int, stop: int, op: Operation) -> None:
    pdn, op.destination = _address(bytes(wqe[at:_WITHOUT_MAC]), qp.context.profile.link_layer)
    if pdn != qp.spec.pd_num:
        raise rules.DATAGRAM_PD.broken(address=f"is of PD {pdn:#x}, and the QP is of PD {qp.spec.pd_num:#x}")
    read_data_segments(qp, wqe, at + Datagram.size, stop, op)


@lru_cache(maxsize=4096)
def _address(segment: bytes, link_layer: LinkLayer) -> tuple[int, Destination]:
    """The PD and the destination in a datagram segment. The model routes by LID or GID, and not by the MAC."""
    datagram = Datagram.unpack(segment.ljust(Datagram.size, b"\0"))
    av = AHAttr(
        dlid=datagram.dlid,
        sl=datagram.sl >> (link_layer is LinkLayer.ETHERNET),
        src_path_bits=datagram.path_bits,
        static_rate=max(datagram.static_rate - RATE_OFFSET, 0),
        port_num=datagram.port,
        is_global=bool(datagram.is_global),
        grh=GlobalRoute(
            dgid=datagram.dgid,
            flow_label=datagram.flow_label,
            sgid_index=datagram.gid_index,
            hop_limit=datagram.hop_limit,
            traffic_class=datagram.traffic_class,
        ),
    )
    return datagram.pdn, Destination(av, datagram.remote_qpn, datagram.qkey)


def read_special(qp: QPContext, wqe: Bytes, at: int, stop: int, op: Operation) -> None:
    """On QP0 and QP1 the inline data is the packet's header, and it says where the packet goes."""
    icrc = stop - UNIT
    if wqe[icrc : icrc + InlineHeader.size] != ICRC_SEGMENT[: InlineHeader.size]:
        raise rules.MLX_SEGMENT.broken(wqe=f"ends with {bytes(wqe[icrc:stop]).hex()}")
    read_data_segments(qp, wqe, at, icrc, op)
    header, op.inline = op.inline, b""
    parse_ud_header(qp, header, op)
    assert op.destination is not None
    mlx, dlid = MLX.unpack(wqe), op.destination.av.dlid
    if mlx.dlid != dlid or mlx.vl15 != (qp.qp_type is QPType.SMI):
        raise rules.MLX_SEGMENT.broken(segment=repr(mlx), header=f"has the DLID {dlid:#x}")


#: What reads the rest of a WQE, and the least size of one, on RC and UC.
_CONNECTED: dict[Opcode, tuple[Reader, int]] = {
    **dict.fromkeys(SENDS, (read_data_segments, UNIT)),
    **dict.fromkeys(REMOTE, (read_rdma, 2 * UNIT)),
    **dict.fromkeys(ATOMICS, (read_atomic_request, 3 * UNIT)),
    Opcode.LOCAL_INV: (read_invalidate, UNIT + LocalInvalidate.size),
    Opcode.BIND_MW: (read_bind, UNIT + Bind.size),
}
#: The same on the other transports, whatever the opcode.
_DATAGRAM: dict[QPType, tuple[Reader, int]] = {
    QPType.UD: (read_datagram, UNIT + Datagram.size),
    **dict.fromkeys(SPECIAL_QP_TYPES, (read_special, 3 * UNIT)),
}


def request_forms(qp: QPContext) -> dict[int, tuple[Opcode, Reader, int]]:
    """For each opcode that the QP's WQEs may have: what it means, its reader and its least size."""
    allowed = qp.context.profile.opcodes(qp.qp_type)
    return {WIRE_OPCODES[opcode]: (opcode, *(_DATAGRAM.get(qp.qp_type) or _CONNECTED[opcode])) for opcode in allowed}
