"""Turning the segments of a send WQE into an operation."""

from functools import lru_cache
from typing import Any

from hcaframe.toolkit import (
    ATOMICS,
    INBOUND,
    INLINE_BIT,
    NO_OPERATION,
    REMOTE,
    SIGNALED,
    SOLICITED,
    WITH_IMMEDIATE,
    AHAttr,
    Atomic,
    Bytes,
    DataSegment,
    Destination,
    GlobalRoute,
    Opcode,
    Operation,
    QPContext,
    QPType,
    RemoteAddress,
    RuleBroken,
    align,
    checks,
    parse_ud_header,
    read_atomic,
    read_data,
    read_inline,
    read_remote,
)
from hcaframe_mthca import rules
from hcaframe_mthca.segments import (
    BODY,
    CONTROL,
    GIDS_PER_PORT,
    ICRC,
    UNIT,
    WIRE_OPCODES,
    AddressVector,
    ArbelDatagram,
    Control,
    Link,
    MlxControl,
    TavorDatagram,
    WireOpcode,
    locate,
)

_ENTRY = DataSegment.size
_FLAGS_BYTE = CONTROL + locate(Control, "always_one")[0]
_read_imm = Control.reader("imm")
_read_tavor_datagram = TavorDatagram.reader("av_lkey", "av_addr", "dest_qpn", "qkey")
_read_arbel_datagram = ArbelDatagram.reader("av", "dest_qpn", "qkey")


def _flags(byte: int) -> int | None:
    control = Control.unpack(byte.to_bytes(4) + bytes(4))
    return control.completion * SIGNALED | control.solicited * SOLICITED if control.always_one else None


#: An operation's flags for each value of the byte that holds them; None where that value is not allowed.
_FLAGS = [_flags(byte) for byte in range(256)]


class WQEParser:
    """Reads the WQEs of a connected QP. A subclass reads what a datagram adds."""

    def __init__(self, qp: QPContext) -> None:
        self.qp = qp
        self.pd_num = qp.spec.pd_num
        allowed = qp.context.profile.opcodes(qp.qp_type)
        #: For each opcode that the QP has, the engine's name and where the data segments start.
        self._forms = {WIRE_OPCODES[opcode]: (opcode, self.data_offset(opcode)) for opcode in allowed}
        self._forms[WireOpcode.NOP] = (NO_OPERATION, BODY)

    def data_offset(self, opcode: Opcode) -> int:
        return BODY + RemoteAddress.size * (opcode in REMOTE) + Atomic.size * (opcode in ATOMICS)

    def parse(self, token: Any, wqe: Bytes, wire_opcode: int, fence: int) -> Operation:
        """Raises `RuleBroken`. `wqe` is as long as its link says."""
        if (form := self._forms.get(wire_opcode)) is None:
            raise self.bad_opcode(wire_opcode)
        opcode, at = form
        if len(wqe) < at:
            raise checks.WQE_SIZE.broken(size=f"{len(wqe) // UNIT} units, and {opcode.name} needs {at // UNIT}")
        if (flags := _FLAGS[wqe[_FLAGS_BYTE]]) is None:
            raise rules.CONTROL_BIT.broken(control=repr(Control.unpack(wqe, CONTROL)))
        op = Operation(token, opcode, flags | fence, ())
        if opcode in WITH_IMMEDIATE:
            (op.imm,) = _read_imm(wqe, CONTROL)
        if at > BODY:
            self.read_target(wqe, op)
        self.read_payload(wqe, at, len(wqe), op)
        return op

    def read_target(self, wqe: Bytes, op: Operation) -> None:
        op.remote_addr, op.rkey = read_remote(wqe, BODY)
        if op.opcode in ATOMICS:
            read_atomic(wqe, BODY + RemoteAddress.size, op)

    def read_payload(self, wqe: Bytes, at: int, stop: int, op: Operation) -> None:
        op.entries = entries = []
        while at < stop:
            entry = read_data(wqe, at)
            if entry[0] < INLINE_BIT:
                entries.append(entry)
                at += _ENTRY
                continue
            if op.opcode in INBOUND:
                raise checks.WQE_OPCODE.broken(opcode=f"{op.opcode.name} sends no data, and so takes none inline")
            at = align(read_inline(self.qp, op, entries, wqe, at, stop), UNIT)

    def bad_opcode(self, wire_opcode: int) -> RuleBroken:
        return checks.WQE_OPCODE.broken(
            opcode=f"{Link.next_opcode.show(wire_opcode)} on this {self.qp.qp_type.name} QP"
        )


class ArbelDatagramParser(WQEParser):
    def data_offset(self, opcode: Opcode) -> int:
        return BODY + ArbelDatagram.size

    def read_target(self, wqe: Bytes, op: Operation) -> None:
        op.destination = _destination(self.pd_num, *self.read_datagram(wqe))

    def read_datagram(self, wqe: Bytes) -> tuple[Any, ...]:
        """The address vector, the destination QP and the Q_Key."""
        return _read_arbel_datagram(wqe, BODY)


class TavorDatagramParser(ArbelDatagramParser):
    def read_datagram(self, wqe: Bytes) -> tuple[Any, ...]:
        lkey, addr, qpn, qkey = _read_tavor_datagram(wqe, BODY)
        return bytes(self.qp.read((AddressVector.size, lkey, addr))), qpn, qkey


@lru_cache(maxsize=1024)
def _destination(pd_num: int, vector: bytes, qpn: int, qkey: int) -> Destination:
    av = AddressVector.unpack(vector)
    if av.pd != pd_num:
        raise rules.AV_PD.broken(pds=f"the address vector has {av.pd:#x}, and the QP has {pd_num:#x}")
    grh = GlobalRoute(
        dgid=av.dgid,
        flow_label=av.flow_label,
        sgid_index=av.gid_index % GIDS_PER_PORT,
        hop_limit=av.hop_limit,
        traffic_class=av.traffic_class,
    )
    path = AHAttr(
        dlid=av.dlid, sl=av.sl, src_path_bits=av.path_bits, port_num=av.port, grh=grh, is_global=bool(av.is_global)
    )
    return Destination(path, qpn, qkey)


class SpecialParser(WQEParser):
    """On QP0 and QP1 the first segment holds the packet's header, and the last stands for its ICRC."""

    def parse(self, token: Any, wqe: Bytes, wire_opcode: int, fence: int) -> Operation:
        if wire_opcode not in (WireOpcode.SEND, WireOpcode.SEND_WITH_IMM):
            raise self.bad_opcode(wire_opcode)
        stop = len(wqe) - UNIT
        if stop <= BODY or wqe[stop : stop + len(ICRC)] != ICRC:
            raise rules.MLX_SEGMENT.broken(wqe="does not have both a header and the segment for the ICRC")
        control = MlxControl.unpack(wqe, CONTROL)
        op = Operation(token, Opcode.SEND, fence | control.completion * SIGNALED, ())
        if (entry := read_data(wqe, BODY))[0] < INLINE_BIT:
            header, at = self.qp.read(entry), BODY + _ENTRY
        else:
            at = align(read_inline(self.qp, op, [], wqe, BODY, stop), UNIT)
            header, op.inline = op.inline, b""
        self.read_payload(wqe, at, stop, op)
        parse_ud_header(self.qp, header, op)
        assert op.destination
        dlid, vl15 = op.destination.av.dlid, self.qp.qp_type is QPType.SMI
        if (control.dlid, control.vl15) != (dlid, vl15):
            raise rules.MLX_SEGMENT.broken(segment=repr(control), packet=f"has dlid={dlid:#x}, vl15={vl15:d}")
        return op
