"""The adapter that this plugin models."""

from hcaframe.toolkit import Capability, Profile, Variant
from hcaframe_mlx5.adapter import Mlx5Adapter
from hcaframe_mlx5.driver import Mlx5Driver
from hcaframe_mlx5.options import Mlx5Options
from hcaframe_mlx5.rules import RULES

CONNECTX5 = Variant(
    name="connectx5",
    summary="ConnectX-5: basic blocks, WQ objects, PCI write end padding",
    profile=Profile(
        name_prefix="mlx5_",
        hca_type="MT4119",
        pci_vendor=0x15B3,
        vendor_id=0x02C9,
        vendor_part_id=4119,
        fw_ver="16.27.1016",
        # QP0 and QP1 belong to the kernel's driver, which is not modelled.
        capabilities=~Capability.SPECIAL_QP,
        max_qp_wr=32768,
        max_sge=30,
        max_cqe=4194303,
        max_srq_wr=32767,
        max_srq_sge=31,
    ),
    driver=Mlx5Driver,
    adapter=Mlx5Adapter,
    options=Mlx5Options,
    rules=RULES,
    is_default=True,
)
