"""The shapes of rings that the kernel works out from the sizes asked for, and so every driver must too.

Source: Linux v2.6.25, hw/mlx4/qp.c and srq.c.
"""

from hcaframe.toolkit import QPSpec, RQSpec, SRQNext, next_power_of_two
from hcaframe_mlx4.segments import UNIT


def receive_ring(spec: QPSpec) -> tuple[int, int]:
    """The slots and the stride of a QP's receive ring."""
    if spec.srq_num is not None:
        return 0, 0
    return next_power_of_two(spec.cap.max_recv_wr), next_power_of_two(spec.cap.max_recv_sge) * UNIT


def shared_ring(spec: RQSpec) -> tuple[int, int]:
    """The slots and the stride of an SRQ, which keeps one slot free."""
    return next_power_of_two(spec.max_wr + 1), next_power_of_two(SRQNext.size + max(spec.max_sge, 1) * UNIT)


def place_rings(send_slots: int, send_stride: int, receive_slots: int, receive_stride: int) -> tuple[int, int]:
    """The offsets of the send and receive rings in a QP's buffer. The wider stride goes first, so both are aligned."""
    if receive_stride > send_stride:
        return receive_slots * receive_stride, 0
    return 0, send_slots * send_stride
