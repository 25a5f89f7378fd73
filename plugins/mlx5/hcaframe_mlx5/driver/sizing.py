"""How large libmlx5 makes each ring, and what it grants. Source: rdma-core, providers/mlx5/verbs.c and srq.c."""

from attrs import frozen

from hcaframe.toolkit import QPCap, QPType, align, invalid, next_power_of_two
from hcaframe_mlx5.segments import BLOCK, MAX_SEND_WQE, UNIT

#: The most that can stand before a request's data. On a connected QP that is a window bind.
_OVERHEAD = {QPType.RC: 192, QPType.UC: 192, QPType.UD: 64, QPType.RAW_PACKET: 48}
_INLINE_HEADER = 4


@frozen(kw_only=True)
class Shape:
    """A ring, and what it can take. The default is no ring."""

    slots: int = 0
    stride: int = 0
    max_wr: int = 0
    max_sge: int = 0
    max_inline: int = 0

    @property
    def size(self) -> int:
        return self.slots * self.stride


def send_shape(qp_type: QPType, cap: QPCap, max_blocks: int) -> Shape:
    """Room for `max_send_wr` requests of the largest size, although each takes only the blocks that it needs."""
    if not cap.max_send_wr:
        return Shape(max_sge=cap.max_send_sge, max_inline=cap.max_inline_data)
    overhead = _OVERHEAD[qp_type]
    inline = _INLINE_HEADER + cap.max_inline_data if cap.max_inline_data else 0
    largest = align(overhead + max(UNIT * cap.max_send_sge, inline), BLOCK)
    if largest > MAX_SEND_WQE:
        most = MAX_SEND_WQE - overhead - _INLINE_HEADER
        raise invalid(f"max_inline_data is {cap.max_inline_data}, and this {qp_type.name} QP takes at most {most}")
    size = next_power_of_two(cap.max_send_wr * largest)
    if size > max_blocks * BLOCK:
        raise invalid(
            f"max_send_wr is {cap.max_send_wr}, and the largest send ring holds "
            f"{max_blocks * BLOCK // largest} requests of {largest} bytes"
        )
    return Shape(
        slots=size // BLOCK,
        stride=BLOCK,
        max_wr=size // largest,
        max_sge=cap.max_send_sge,
        # With no room for data at all, libmlx5 reports -4. No request to such a QP may have an entry.
        max_inline=(largest - overhead - _INLINE_HEADER) % (1 << 32),
    )


def receive_shape(max_wr: int, max_sge: int) -> Shape:
    """A QP's receive ring or a WQ. It is at least a block long, so that a send ring after it is aligned."""
    if not max_wr:
        return Shape()
    stride = next_power_of_two(UNIT * max(max_sge, 1))
    slots = max(next_power_of_two(max_wr), BLOCK // stride)
    return Shape(slots=slots, stride=stride, max_wr=slots, max_sge=stride // UNIT)


def srq_stride(max_sge: int) -> int:
    return next_power_of_two(UNIT + UNIT * max(max_sge, 1))


def srq_shape(max_wr: int, max_sge: int, max_srq_wr: int) -> Shape:
    """One slot always stays free. Where the limit allows, as many again are set aside for page faults."""
    usable = next_power_of_two(max_wr + 1)
    wanted = 2 * max_wr + 1
    slots = next_power_of_two(wanted) if wanted <= max_srq_wr else usable
    stride = srq_stride(max_sge)
    return Shape(slots=slots, stride=stride, max_wr=usable - 1, max_sge=stride // UNIT - 1)
