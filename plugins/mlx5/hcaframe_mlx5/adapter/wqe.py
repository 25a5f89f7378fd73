"""Turns the segments after a control segment into an operation's fields."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import TypeAlias

from hcaframe.toolkit import (
    ATOMICS,
    NO_OPERATION,
    REMOTE,
    Access,
    AHAttr,
    Atomic,
    Bytes,
    Destination,
    GlobalRoute,
    LinkLayer,
    MWBind,
    MWType,
    Opcode,
    Operation,
    QPContext,
    QPType,
    RemoteAddress,
    align,
    checks,
    read_atomic,
    read_data,
    read_remote,
)
from hcaframe_mlx5 import rules
from hcaframe_mlx5.segments import (
    BLOCK,
    MAX_SEND_WQE,
    UNIT,
    VERBS_OPCODES,
    AddressVector,
    Control,
    Ethernet,
    MkeyContext,
    MkeyMask,
    UmrControl,
    WireOpcode,
    translate_access,
)

#: `lead(qp, op, wqes, at, end)` reads what stands at `at`, before the data, and returns where the data starts.
Lead: TypeAlias = Callable[[QPContext, Operation, Bytes, int, int], int]
#: For one wire opcode: the operation, the values that `ds` may have, and its lead if it has one.
Form: TypeAlias = tuple[Opcode, frozenset[int], Lead | None]

_read_header_size = Ethernet.reader("inline_header_size")
_BINDING = MkeyMask.TAG | MkeyMask.LENGTH | MkeyMask.START_ADDR


@lru_cache
def forms(qp_type: QPType, opcodes: frozenset[Opcode]) -> list[Form]:
    """The WQEs that a QP takes, by wire opcode. One that it does not take has no sizes."""
    known: list[Form] = [(NO_OPERATION, frozenset(), None)] * 256
    for code, opcode in (VERBS_OPCODES | {WireOpcode.NOP: NO_OPERATION}).items():
        if opcode in opcodes or opcode is NO_OPERATION:
            size, lead = _lead(qp_type, opcode)
            known[code] = (opcode, frozenset(range((Control.size + size) // UNIT, MAX_SEND_WQE // UNIT + 1)), lead)
    return known


def _lead(qp_type: QPType, opcode: Opcode) -> tuple[int, Lead | None]:
    if opcode is NO_OPERATION:
        return 0, _nothing
    if qp_type is QPType.UD:
        return AddressVector.size, _datagram
    if qp_type is QPType.RAW_PACKET:
        return Ethernet.size, _ethernet
    if opcode in ATOMICS:
        return RemoteAddress.size + Atomic.size, _atomic
    if opcode in REMOTE:
        return RemoteAddress.size, _remote
    if opcode is Opcode.BIND_MW:
        return UmrControl.size + MkeyContext.size, _umr
    return 0, None


def _nothing(qp: QPContext, op: Operation, wqes: Bytes, at: int, end: int) -> int:
    return end


def _remote(qp: QPContext, op: Operation, wqes: Bytes, at: int, end: int) -> int:
    op.remote_addr, op.rkey = read_remote(wqes, at)
    return at + UNIT


def _atomic(qp: QPContext, op: Operation, wqes: Bytes, at: int, end: int) -> int:
    at = _remote(qp, op, wqes, at, end)
    read_atomic(wqes, at, op)
    return at + UNIT


def _datagram(qp: QPContext, op: Operation, wqes: Bytes, at: int, end: int) -> int:
    stop = at + AddressVector.size
    op.destination = _destination(bytes(wqes[at:stop]), qp.attr.port_num, qp.port.link_layer)
    return stop


@lru_cache(maxsize=4096)
def _destination(segment: bytes, port_num: int, link_layer: LinkLayer) -> Destination:
    vector = AddressVector.unpack(segment)
    if not vector.extended:
        raise rules.AV_EXTENDED.broken(address=f"for QP {vector.dest_qpn:#x} has bit 31 of dqp_dct clear")
    route = GlobalRoute(
        dgid=vector.rgid,
        flow_label=vector.flow_label,
        sgid_index=vector.sgid_index,
        hop_limit=vector.hop_limit,
        traffic_class=vector.traffic_class,
    )
    if link_layer is LinkLayer.ETHERNET:
        attr = AHAttr(sl=vector.sl >> 1, port_num=port_num, grh=route)
    else:
        attr = AHAttr(
            dlid=vector.rlid,
            sl=vector.sl,
            src_path_bits=vector.src_path_bits,
            port_num=port_num,
            grh=route,
            is_global=bool(vector.grh),
        )
    return Destination(attr, vector.dest_qpn, vector.qkey)


def _ethernet(qp: QPContext, op: Operation, wqes: Bytes, at: int, end: int) -> int:
    start = at + Ethernet.inline_header_start.offset
    stop: int = start + _read_header_size(wqes, at)[0]
    if stop > end:
        raise checks.WQE_SIZE.broken(header=f"{stop - start} bytes, of which ds leaves room for {end - start}")
    op.inline = bytes(wqes[start:stop])
    return align(stop, UNIT)


def _umr(qp: QPContext, op: Operation, wqes: Bytes, at: int, end: int) -> int:
    """Only the fields that the mask names count: libmlx5 leaves old bytes in the others."""
    control, key = UmrControl.unpack(wqes, at), MkeyContext.unpack(wqes, at + UmrControl.size)
    at += UmrControl.size + MkeyContext.size
    mask, list_size = control.mkey_mask, control.translation_size * UNIT
    if list_size % BLOCK:
        raise rules.UMR_ALIGNMENT.broken(translation_list=f"{list_size} bytes")
    if control.inline and at + list_size > end:
        raise checks.WQE_SIZE.broken(translation_list=f"{list_size} bytes, of which ds leaves room for {end - at}")
    entries = [read_data(wqes, place) for place in range(at, at + list_size * control.inline, UNIT)]
    entries = [entry for entry in entries if entry[0]]
    is_type_2 = mask & MkeyMask.QPN
    if not mask & MkeyMask.FREE:
        raise rules.UMR_FORM.broken(mask=f"{mask:#x} neither frees the key nor takes it")
    if key.free and (is_type_2 or not mask & MkeyMask.TAG):
        op.opcode = Opcode.LOCAL_INV
        return end
    length = lkey = addr = access = 0
    if not key.free:
        if mask & _BINDING != _BINDING or len(entries) != 1:
            raise rules.UMR_FORM.broken(mask=f"{mask:#x}", translation_list=f"{len(entries)} inline entries")
        length, lkey, addr = entries[0]
        if key.length != length or key.start_addr not in (0, addr):
            raise rules.UMR_FORM.broken(
                key=f"{key.length} bytes at {key.start_addr:#x}", entry=f"{length} bytes at {addr:#x}"
            )
        access = translate_access(key.access) | (0 if key.start_addr == addr else Access.ZERO_BASED)
    op.bind = MWBind(
        mw_rkey=op.imm,
        rkey=op.imm & ~0xFF | key.tag,
        mr_lkey=lkey,
        addr=addr,
        length=length,
        access=access,
        mw_type=MWType.TYPE_2 if is_type_2 else MWType.TYPE_1,
    )
    return end
