"""How large the rings are, and what a QP is granted.

Source: Linux v2.6.25, hw/mlx4/qp.c (`set_kernel_sq_size`, `set_rq_size`); rdma-core, providers/mlx4/qp.c.
"""

from attrs import frozen

from hcaframe.toolkit import SPECIAL_QP_TYPES, InlineHeader, QPSpec, QPType, align, invalid, next_power_of_two
from hcaframe_mlx4.options import Mlx4Options
from hcaframe_mlx4.segments import CHUNK, LONGEST_WQE, PREFETCH, UNIT

#: The bytes of a WQE that the kernel does not count on for data. Special QPs need the header and the ICRC.
_KERNEL_OVERHEAD = {QPType.RC: 48, QPType.UC: 32, QPType.UD: 64, QPType.SMI: 112, QPType.GSI: 112}
#: rdma-core leaves out the atomic segment, since an atomic has one entry and so fits the least slot.
_USER_OVERHEAD = _KERNEL_OVERHEAD | {QPType.RC: 32}
#: The header and the ICRC each count as an entry.
_SPECIAL_ENTRIES = 2


@frozen(kw_only=True)
class SendGeometry:
    """A send ring of `slots` blocks, in which a request takes from one to `blocks_per_request` of them."""

    slots: int
    block: int
    blocks_per_request: int = 1
    max_sge: int
    max_inline: int = 0
    #: Empty if WQEs shrink.
    why_fixed: str

    @property
    def spare(self) -> int:
        return _spare(self.block, self.blocks_per_request)

    @property
    def capacity(self) -> int:
        return (self.slots - self.spare) // self.blocks_per_request


def _spare(block: int, blocks_per_request: int) -> int:
    """The blocks kept invalid ahead of the last request: what the adapter prefetches, and one request."""
    return PREFETCH // block + blocks_per_request


def _slots(requests: int, block: int, blocks_per_request: int = 1) -> int:
    return next_power_of_two(requests * blocks_per_request + _spare(block, blocks_per_request))


def why_not_shrink(spec: QPSpec, options: Mlx4Options) -> str:
    """Every reason that forbids the kernel to shrink this QP's WQEs; empty if there is none."""
    reasons = {
        f"firmware {options.firmware} is older than 2.2.232, and lacks the NEC bit": not options.has_nec,
        "without sq_sig_all, completions cannot be matched to requests by counting": not spec.sq_sig_all,
        "a 32-bit host cannot map the ring in one piece": options.host_bits == 32,
        "QP0 and QP1 know no NOP to pad the ring with": spec.qp_type in SPECIAL_QP_TYPES,
    }
    return "; ".join(reason for reason, holds in reasons.items() if holds)


def size_kernel_ring(spec: QPSpec, options: Mlx4Options) -> SendGeometry:
    """Take the smallest block for which the ring is not too long."""
    cap, overhead = spec.cap, _KERNEL_OVERHEAD[spec.qp_type]
    most_entries = options.max_sq_sg - _SPECIAL_ENTRIES * (spec.qp_type in SPECIAL_QP_TYPES)
    if cap.max_send_sge > most_entries:
        raise invalid(f"max_send_sge is {cap.max_send_sge}, and this {spec.qp_type.name} QP allows {most_entries}")
    inline = cap.max_inline_data + InlineHeader.size
    if inline + overhead > options.max_sq_desc_sz:
        raise _too_wide(spec, inline + overhead, options)
    longest = max(cap.max_send_sge * UNIT, inline) + overhead
    why_fixed = why_not_shrink(spec, options)
    block = next_power_of_two(longest) if why_fixed else CHUNK
    while True:
        if block > options.max_sq_desc_sz:
            raise _too_wide(spec, block, options)
        blocks = align(longest, block) // block
        slots = _slots(cap.max_send_wr, block, blocks)
        if slots <= options.max_wqes:
            break
        if blocks == 1:
            raise _too_long(spec, slots, options)
        block *= 2
    if blocks == 1 and not why_fixed:
        why_fixed = f"the longest request fits one block of {block} bytes"
    max_sge = (blocks * block - overhead) // UNIT
    return SendGeometry(slots=slots, block=block, blocks_per_request=blocks, max_sge=max_sge, why_fixed=why_fixed)


def size_user_ring(spec: QPSpec, options: Mlx4Options) -> SendGeometry:
    """Give each request a slot that holds the longest one, with an inline header in each chunk."""
    cap, overhead = spec.cap, _USER_OVERHEAD[spec.qp_type]
    data_per_chunk = CHUNK - InlineHeader.size
    headers = align(cap.max_inline_data + overhead % CHUNK, data_per_chunk) // data_per_chunk
    longest = overhead + max(cap.max_send_sge * UNIT, align(cap.max_inline_data + headers * InlineHeader.size, UNIT))
    if longest > options.max_sq_desc_sz:
        raise _too_wide(spec, longest, options)
    block = max(next_power_of_two(longest), CHUNK)
    slots = _slots(cap.max_send_wr, block)
    if slots > options.max_wqes:
        raise _too_long(spec, slots, options)
    # rdma-core grants all of a 1024-byte slot, though the size field cannot say that much.
    room = min(block, LONGEST_WQE) - overhead
    return SendGeometry(
        slots=slots,
        block=block,
        max_sge=room // UNIT,
        max_inline=room - InlineHeader.size * (align(overhead + room, CHUNK) // CHUNK - overhead // CHUNK),
        why_fixed="rdma-core's driver never shrinks WQEs",
    )


def _too_wide(spec: QPSpec, size: int, options: Mlx4Options) -> Exception:
    asked = f"max_send_sge {spec.cap.max_send_sge} and max_inline_data {spec.cap.max_inline_data}"
    return invalid(f"{asked} need send slots of {size} bytes, and the adapter allows {options.max_sq_desc_sz}")


def _too_long(spec: QPSpec, slots: int, options: Mlx4Options) -> Exception:
    asked = f"max_send_wr {spec.cap.max_send_wr} and the headroom for prefetching"
    return invalid(f"{asked} need a ring of {slots} slots, and the adapter allows {options.max_wqes}")
