"""The packet header that a driver builds for QP0 and QP1, and that the adapter parses to route it.

Source: Linux v2.6.25, core/ud_header.c and the drivers' `build_mlx_header`.
"""

from __future__ import annotations

from hcaframe.abi.attributes import AHAttr, GlobalRoute, QPAttr
from hcaframe.abi.enums import Opcode, QPState, QPType
from hcaframe.abi.opcodes import SOLICITED
from hcaframe.abi.work import SendWR
from hcaframe.buffers.memory import Bytes
from hcaframe.buffers.ring import align
from hcaframe.engine import checks
from hcaframe.engine.headers import BTH, DETH, GRH, GRH_NEXT_HEADER, LRH, NEXT_IS_BTH, NEXT_IS_GRH, PERMISSIVE_LID
from hcaframe.engine.layouts import QPSpec
from hcaframe.engine.operation import Destination, Operation
from hcaframe.engine.port import Port
from hcaframe.engine.qp import QPContext
from hcaframe.toolkit.admission import refusal

_UD_SEND = 0x64
_UD_SEND_WITH_IMM = 0x65
_ICRC = 4
_MANAGEMENT_VL = 15
_LONGEST_PAYLOAD = 4096


class UDHeaderBuilder:
    """Builds the headers of one special QP, and counts their PSNs."""

    def __init__(self, spec: QPSpec, port: Port) -> None:
        self._spec = spec
        self._port = port
        self._attr = QPAttr()
        self._psn = 0

    def modified(self, before: QPAttr, attr: QPAttr) -> None:
        """Pass on each `QueuePair.modified`."""
        self._attr = attr
        if (before.qp_state, attr.qp_state) == (QPState.RTR, QPState.RTS):
            self._psn = attr.sq_psn

    def build(self, wr: SendWR, av: AHAttr, payload: int) -> bytes:
        """The header for `payload` bytes. As in Linux, its lengths leave out an immediate."""
        is_smi = self._spec.qp_type is QPType.SMI
        pkey_index = self._attr.pkey_index if is_smi else wr.pkey_index
        if pkey_index >= len(self._port.pkeys):
            raise refusal(f"pkey_index is {pkey_index}, and the port has {len(self._port.pkeys)} P_Keys")
        if payload > _LONGEST_PAYLOAD:
            raise refusal(f"its {payload} bytes do not fit in one packet")
        transport = align(BTH.size + DETH.size + payload + _ICRC, 4)
        header = LRH.pack(
            vl=_MANAGEMENT_VL if is_smi else 0,
            sl=av.sl,
            next_header=NEXT_IS_GRH if av.is_global else NEXT_IS_BTH,
            dlid=av.dlid,
            packet_length=(LRH.size + GRH.size * av.is_global + transport) // 4,
            slid=PERMISSIVE_LID if av.dlid == PERMISSIVE_LID else av.src_path_bits,
        )
        if av.is_global:
            header += GRH.pack(
                version=6,
                traffic_class=av.grh.traffic_class,
                flow_label=av.grh.flow_label,
                payload_length=transport,
                next_header=GRH_NEXT_HEADER,
                hop_limit=av.grh.hop_limit,
                sgid=self._port.gids[av.grh.sgid_index],
                dgid=av.grh.dgid,
            )
        has_imm = wr.opcode == Opcode.SEND_WITH_IMM
        header += BTH.pack(
            opcode=_UD_SEND_WITH_IMM if has_imm else _UD_SEND,
            solicited=bool(wr.flags & SOLICITED),
            pad_count=-payload % 4,
            pkey=self._port.pkeys[pkey_index],
            dest_qpn=wr.remote_qpn,
            psn=self._psn,
        )
        self._psn = (self._psn + 1) & 0xFFFFFF
        qkey = self._attr.qkey if wr.remote_qkey >> 31 else wr.remote_qkey
        header += DETH.pack(qkey=qkey, source_qpn=self._spec.qp_num)
        return header + wr.imm_data.to_bytes(4) if has_imm else header


def parse_ud_header(qp: QPContext, header: Bytes, op: Operation) -> None:
    """Fill in `op` from `header`: opcode, immediate, solicited and destination. `op.entries` is the payload.

    Raises `RuleBroken` for a header that cannot be sent. One whose lengths disagree with the payload is reported.
    """
    is_global = len(header) >= LRH.size and LRH.unpack(header).next_header == NEXT_IS_GRH
    at = LRH.size + GRH.size * is_global
    stop = at + BTH.size + DETH.size
    if len(header) < stop:
        raise checks.HEADER_FORM.broken(header=f"has {len(header)} bytes, and needs at least {stop}")
    lrh, bth, deth = LRH.unpack(header), BTH.unpack(header, at), DETH.unpack(header, at + BTH.size)
    has_imm = bth.opcode == _UD_SEND_WITH_IMM
    if bth.opcode not in (_UD_SEND, _UD_SEND_WITH_IMM) or len(header) != stop + 4 * has_imm:
        raise checks.HEADER_FORM.broken(header=f"has {len(header)} bytes and the BTH opcode {bth.opcode:#x}")
    path_bits = 0 if lrh.slid == PERMISSIVE_LID else lrh.slid & 0x7F
    route = {"grh": _global_route(qp.port, GRH.unpack(header, LRH.size))} if is_global else {}
    av = AHAttr(dlid=lrh.dlid, sl=lrh.sl, src_path_bits=path_bits, port_num=qp.port.number, **route)  # type: ignore[arg-type]
    op.destination = Destination(av, bth.dest_qpn, deth.qkey, bth.pkey)
    op.opcode = Opcode.SEND_WITH_IMM if has_imm else Opcode.SEND
    op.imm = int.from_bytes(header[stop:])
    op.flags |= SOLICITED * bth.solicited
    words = align(len(header) + sum(entry[0] for entry in op.entries) + _ICRC, 4) // 4
    if lrh.packet_length != words:
        qp.report(checks.HEADER_LENGTH.broken(header=f"says {lrh.packet_length} words, and the packet has {words}"))


def _global_route(port: Port, grh: GRH) -> GlobalRoute:
    if grh.sgid not in port.gids:
        raise checks.HEADER_FORM.broken(header=f"has the source GID {grh.sgid.hex()}, which is not the port's")
    return GlobalRoute(
        dgid=grh.dgid,
        flow_label=grh.flow_label,
        sgid_index=port.gids.index(grh.sgid),
        hop_limit=grh.hop_limit,
        traffic_class=grh.traffic_class,
    )
