"""Where the bytes of Linux v2.6.25 and of rdma-core differ."""

from collections.abc import Callable

from attrs import frozen

from hcaframe.toolkit import INLINE_BIT, QPSpec
from hcaframe_mlx4.driver.sizing import SendGeometry, size_kernel_ring, size_user_ring
from hcaframe_mlx4.options import Mlx4Options


@frozen(kw_only=True)
class Lineage:
    size_send_ring: Callable[[QPSpec, Mlx4Options], SendGeometry]
    #: The byte count of a send entry of no bytes.
    empty_count: int
    #: A slot that was never used has its stride in the size field.
    sizes_fresh_slots: bool
    #: A UD send writes the VLAN and the MAC, whatever the link.
    writes_mac: bool
    uses_blueflame: bool
    #: With `sq_sig_all`, each CQE is for the oldest request, and its index is not looked at.
    counts_completions: bool


KERNEL = Lineage(
    size_send_ring=size_kernel_ring,
    empty_count=0,
    sizes_fresh_slots=False,
    writes_mac=False,
    uses_blueflame=False,
    counts_completions=True,
)
RDMA_CORE = Lineage(
    size_send_ring=size_user_ring,
    empty_count=INLINE_BIT,
    sizes_fresh_slots=True,
    writes_mac=True,
    uses_blueflame=True,
    counts_completions=False,
)
LINEAGES = {"kernel": KERNEL, "rdma-core": RDMA_CORE}
