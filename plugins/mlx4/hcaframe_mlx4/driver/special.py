"""Sends on QP0 and QP1, whose packet headers the driver builds. Source: Linux v2.6.25, `build_mlx_header`."""

from hcaframe.toolkit import (
    FENCE,
    PERMISSIVE_LID,
    SIGNALED,
    WITH_IMMEDIATE,
    QPAttr,
    QPType,
    SendWR,
    UDHeaderBuilder,
    align,
    pack_data,
)
from hcaframe_mlx4.driver.encoding import inline_segments
from hcaframe_mlx4.driver.send import FixedRing
from hcaframe_mlx4.segments import CQ_UPDATE, ICRC_SEGMENT, MLX, UNIT, WIRE_OPCODES


class SpecialRing(FixedRing):
    def reset(self) -> None:
        super().reset()
        self._headers = UDHeaderBuilder(self.spec, self.host.port(self.spec.port_num))

    def modified(self, before: QPAttr, attr: QPAttr) -> None:
        self._headers.modified(before, attr)

    def write(self, wr: SendWR, flags: int, inline: bytes | None) -> None:
        assert wr.ah is not None
        av = wr.ah.attr
        body = self.header_segments(self._headers.build(wr, av, sum(sge.length for sge in wr.sg_list)))
        body += self.unwritten(UNIT + len(body), UNIT + align(len(body), UNIT))
        body += b"".join(pack_data(sge.length, sge.lkey, sge.addr) for sge in wr.sg_list) + ICRC_SEGMENT
        opening = MLX.pack(
            owner=bool(self.next_block & self.slots),
            opcode=WIRE_OPCODES[wr.opcode],
            fence=bool(flags & FENCE),
            units=1 + align(len(body), UNIT) // UNIT,
            vl15=self.spec.qp_type is QPType.SMI,
            slr=av.dlid == PERMISSIVE_LID,
            sl=av.sl,
            completion=CQ_UPDATE if (flags | self.signal) & SIGNALED else 0,
            dlid=av.dlid,
            leftover=wr.imm_data & 0xFFFF if wr.opcode in WITH_IMMEDIATE else 0,
        )
        self.post(wr.wr_id, opening + body)

    def header_segments(self, header: bytes) -> bytes:
        """A header with a GRH does not fit the first chunk, and takes two segments."""
        return inline_segments(header, MLX.size)
