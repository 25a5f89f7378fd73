"""How large the rings are, and what is granted. Source: Linux v2.6.25, mthca_qp.c and mthca_srq.c.

libmthca and the kernel each work this out for a user's queue and must agree, so the uverbs provider uses it too.
"""

from attrs import frozen

from hcaframe.toolkit import (
    DataSegment,
    InlineHeader,
    QPCap,
    QPType,
    RemoteAddress,
    align,
    invalid,
    next_power_of_two,
)
from hcaframe_mthca.options import MthcaProfile
from hcaframe_mthca.segments import ADDRESS_SHIFT, BODY, CQE, ArbelDatagram

_ENTRY = DataSegment.size
#: What a send WQE needs beside its entries. A special QP's has one more for the header and one for the ICRC.
_OVERHEAD = {
    QPType.RC: BODY + RemoteAddress.size,
    QPType.UC: BODY + RemoteAddress.size,
    QPType.UD: BODY + ArbelDatagram.size,
    QPType.SMI: BODY + 2 * _ENTRY,
    QPType.GSI: BODY + 2 * _ENTRY,
}
#: This also holds an atomic, whatever was asked for.
_SMALLEST_STRIDE = 1 << ADDRESS_SHIFT


@frozen
class Shape:
    """A ring. One with no slots has stride 0."""

    slots: int
    stride: int

    @property
    def size(self) -> int:
        return self.slots * self.stride


@frozen(kw_only=True)
class QPPlan:
    """One buffer holds the receive ring, then the send ring at `send_offset`."""

    cap: QPCap
    rq: Shape
    sq: Shape
    send_offset: int

    @property
    def size(self) -> int:
        return self.send_offset + self.sq.size


@frozen
class Sizing:
    """Tavor's rings have as many slots as were asked for."""

    profile: MthcaProfile

    def slots(self, count: int) -> int:
        return count

    def qp(self, qp_type: QPType, asked: QPCap, *, inline: bool) -> QPPlan:
        overhead = _OVERHEAD[qp_type]
        inline_bytes = InlineHeader.size + asked.max_inline_data * inline
        send_stride = self._stride("send", overhead + max(asked.max_send_sge * _ENTRY, align(inline_bytes, _ENTRY)))
        receive_stride = self._stride("receive", BODY + asked.max_recv_sge * _ENTRY)
        send_room = min(send_stride, self.profile.max_desc_sz) - overhead
        receive_room = min(receive_stride, self.profile.max_desc_sz) - BODY
        rq, sq = self._shape(asked.max_recv_wr, receive_stride), self._shape(asked.max_send_wr, send_stride)
        cap = QPCap(
            max_send_wr=sq.slots,
            max_recv_wr=rq.slots,
            max_send_sge=min(send_room // _ENTRY, self.profile.max_sge),
            max_recv_sge=min(receive_room // _ENTRY, self.profile.max_sge),
            max_inline_data=send_room - InlineHeader.size if inline else 0,
        )
        return QPPlan(cap=cap, rq=rq, sq=sq, send_offset=align(rq.size, send_stride))

    def srq(self, max_wr: int, max_sge: int) -> Shape:
        """One slot is spare, so that the last WQE posted has another to link to."""
        return self._shape(max_wr + 1, self._stride("receive", BODY + max_sge * _ENTRY))

    def _shape(self, count: int, stride: int) -> Shape:
        return Shape(self.slots(count), stride) if count else Shape(0, 0)

    def _stride(self, kind: str, longest: int) -> int:
        if longest > self.profile.max_desc_sz:
            raise invalid(f"a {kind} WQE would take {longest} bytes, and the most is {self.profile.max_desc_sz}")
        return max(next_power_of_two(longest), _SMALLEST_STRIDE)


class MemFreeSizing(Sizing):
    """Arbel finds a slot by masking a counter."""

    def slots(self, count: int) -> int:
        return next_power_of_two(count)


def cq_shape(cqe: int) -> Shape:
    """One slot is spare, so that the adapter can tell a full CQ from an empty one."""
    return Shape(next_power_of_two(cqe + 1), CQE.size)
