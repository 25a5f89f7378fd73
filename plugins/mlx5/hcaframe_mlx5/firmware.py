"""What mlx5 firmware is told about a queue, beyond where its ring lies: the `extra` of each layout."""

from hcaframe.toolkit import QPCreateFlags, QPSpec, QPType, RQSpec, WQFlags

#: The number that the driver wants in the queue's CQEs. Without it they are of version 0.
USER_INDEX = "user_index"
#: Not 0 if a small message may arrive in its CQE: for receives, and for the answers to reads and atomics.
SCATTER_RECEIVES = "scatter_receives"
SCATTER_RESPONSES = "scatter_responses"
#: Not 0 if received data is padded to a whole cache line.
END_PADDING = "end_padding_mode"
#: Not 0 if a CQ's consumer index is never read, so that unpolled entries may be overwritten.
IGNORE_OVERRUN = "ignore_overrun"


def qp_modes(spec: QPSpec, *, scatter: bool, even_unsignalled: bool = False) -> dict[str, int]:
    """What the kernel turns on for a QP, which may ask for `scatter` to CQE. Source: Linux, hw/mlx5/qp.c."""
    return {
        END_PADDING: bool(spec.create_flags & QPCreateFlags.PCI_WRITE_END_PADDING),
        SCATTER_RECEIVES: scatter and spec.qp_type in (QPType.RC, QPType.UC),
        SCATTER_RESPONSES: scatter and spec.qp_type is QPType.RC and (spec.sq_sig_all or even_unsignalled),
    }


def wq_modes(spec: RQSpec) -> dict[str, int]:
    return {END_PADDING: bool(spec.flags & WQFlags.PCI_WRITE_END_PADDING)}
