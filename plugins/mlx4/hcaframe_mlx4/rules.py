"""What the adapter half checks, beyond the engine's rules."""

from hcaframe.toolkit import Blame, Rule

_SHRINKING = "Linux commit ea54b10c7773, and hw/mlx4/qp.c of v2.6.25"
_PREFETCH = "Linux v2.6.25, hw/mlx4/qp.c: the comments on stamping and on the order of stores"

RULES: list[Rule] = []


def _rule(name: str, summary: str, fix: str, source: str, *, inferred: bool = False) -> Rule:
    rule = Rule(id=f"mlx4.{name}", summary=summary, blame=Blame.DRIVER, fix=fix, source=source, inferred=inferred)
    RULES.append(rule)
    return rule


WQE_WRAPS = _rule(
    "wqe_wraps",
    "a send WQE must end before the ring does",
    "when the longest request no longer fits, fill the rest of the ring with one NOP",
    _SHRINKING,
    inferred=True,
)
NOP_NEC = _rule(
    "nop_nec",
    "a NOP that pads the ring must be unsignalled and have the NEC bit, or its CQE shifts every later wr_id",
    "set bit 29 of the first word, and leave the completion bits clear",
    _SHRINKING,
)
NOP_FIRMWARE = _rule(
    "nop_firmware",
    "padding with NOPs needs the NEC bit, which came with firmware 2.2.232",
    "on older firmware give each request one slot of a fixed stride",
    _SHRINKING,
)
SHRINKING_SIGNALS = _rule(
    "shrinking_signals",
    "a ring whose WQEs span several blocks must signal every request, since a CQE's index then names no request",
    "signal every request, or give each request one slot of a fixed stride",
    _SHRINKING,
)
OWNER_BIT = _rule(
    "owner_bit",
    "a request's owner bit must be the low bit of the ring's lap, or the adapter waits for it for ever",
    "clear bit 31 of the first word on the first lap, set it on the second, and so on",
    "rdma-core, providers/mlx4/qp.c: mlx4_post_send",
)
STAMP_MISSING = _rule(
    "stamp_missing",
    "every 64-byte chunk in the 2 KB after the last request must be stamped, since the adapter prefetches them",
    "after each request, stamp every chunk of as many blocks as it took, a headroom further on",
    _PREFETCH,
)
STAMP_OWNER = _rule(
    "stamp_owner",
    "a block that holds no request must have the wrong owner bit for the lap that will use it next",
    "stamp 0xffffffff for even laps and 0x7fffffff for odd ones; in a new ring, set bit 31 of every block",
    _PREFETCH,
)
STAMP_OVER_REQUEST = _rule(
    "stamp_over_request",
    "a stamp must not lie in a request that the adapter has yet to run",
    "put off the stamp until that request has been polled, and write each chunk of a request before its owner bit",
    "Linux v2.6.25, hw/mlx4/qp.c, whose limit on requests leaves no room for the NOP",
    inferred=True,
)
STAMP_BEFORE_NOP = _rule(
    "stamp_before_nop",
    "the stamps that follow from a NOP must be stored after its owner bit",
    "write the NOP, set its owner bit, and only then stamp",
    "Linux v2.6.25, hw/mlx4/qp.c: the order in post_nop_wqe",
    inferred=True,
)
OWNER_BEFORE_DATA = _rule(
    "owner_before_data",
    "the owner bit must be stored after the rest of its WQE, since the adapter may start at once",
    "store the first word last, and by itself",
    _PREFETCH,
)
COUNT_BEFORE_DATA = _rule(
    "count_before_data",
    "the word that replaces a stamp must be stored after the rest of its 64-byte chunk",
    "write data segments last to first, and each byte count after its key and address or its inline data",
    "Linux commit 6e694ea33e7a, and hw/mlx4/qp.c of v2.6.25",
)
INLINE_BOUNDARY = _rule(
    "inline_boundary",
    "an inline segment must stay within one 64-byte chunk",
    "end the segment at the boundary, and start another there",
    "Linux commit e61ef2416b; rdma-core, providers/mlx4/qp.c",
)
MLX_SEGMENT = _rule(
    "mlx_segment",
    "a WQE on QP0 or QP1 must repeat its header's DLID, ask for VL15 on QP0 alone, and end with room for the ICRC",
    "fill the MLX segment from the header, and end the WQE with an inline segment of four bytes",
    "Linux v2.6.25, hw/mlx4/qp.c: build_mlx_header and set_mlx_icrc_seg",
    inferred=True,
)
DATAGRAM_PD = _rule(
    "datagram_pd",
    "the address in a UD send must belong to the QP's protection domain",
    "create the address handle in the QP's protection domain",
    "Linux v2.6.25, hw/mlx4/qp.c, which fills in the domain even for a NOP",
    inferred=True,
)
BLUEFLAME_COPY = _rule(
    "blueflame_copy",
    "what is written to the BlueFlame register must be the WQE that its index names",
    "add the producer counter and the QP number to the WQE in the ring, then copy all of it",
    "rdma-core, providers/mlx4/qp.c: mlx4_post_send",
    inferred=True,
)
DOORBELL_MISSING = _rule(
    "doorbell_missing",
    "a request must be followed by a doorbell, or the adapter may never look at it",
    "after the owner bit of the last request, write the QP number, shifted left by 8, to the register at 0x14",
    "rdma-core, providers/mlx4/qp.c: mlx4_post_send",
    inferred=True,
)
SRQ_LINK = _rule(
    "srq_link",
    "a posted SRQ WQE must link to another slot of its ring",
    "keep one slot free, and link each freed slot behind the last one",
    "rdma-core, providers/mlx4/srq.c",
    inferred=True,
)
