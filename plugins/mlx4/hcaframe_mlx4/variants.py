"""The two adapters. Source of the ids and limits: Linux's pci_ids.h, and `ibv_devinfo` output in public reports."""

from attrs import evolve

from hcaframe.toolkit import Capability, Profile, Variant
from hcaframe_mlx4.adapter import Mlx4Adapter
from hcaframe_mlx4.driver import Mlx4Driver
from hcaframe_mlx4.options import Mlx4Options
from hcaframe_mlx4.rules import RULES

CONNECTX = Variant(
    name="connectx",
    summary="ConnectX: shrinking WQEs, NOP padding, stamps, split inline headers on QP1",
    profile=Profile(
        name_prefix="mlx4_",
        hca_type="MT25418",
        pci_vendor=0x15B3,
        vendor_id=0x02C9,
        vendor_part_id=0x634A,
        fw_ver="2.5.0",
        capabilities=Capability.UC
        | Capability.UD
        | Capability.SRQ
        | Capability.ATOMICS
        | Capability.INLINE_DATA
        | Capability.MULTICAST
        | Capability.SPECIAL_QP
        | Capability.INVALIDATE
        | Capability.CQ_RESIZE,
        max_qp_wr=16351,
        max_sge=32,
        max_cqe=4194303,
        max_srq_wr=16383,
        max_srq_sge=31,
        phys_port_cnt=2,
    ),
    driver=Mlx4Driver,
    adapter=Mlx4Adapter,
    options=Mlx4Options,
    rules=RULES,
    is_default=True,
)

_CONNECTX3_FIRMWARE = "2.42.5000"
CONNECTX3 = evolve(
    CONNECTX,
    name="connectx3",
    summary="ConnectX-3: fixed stride, inline data split at 64 bytes, BlueFlame",
    profile=evolve(
        CONNECTX.profile,
        hca_type="MT4099",
        vendor_part_id=0x1003,
        fw_ver=_CONNECTX3_FIRMWARE,
        capabilities=CONNECTX.profile.capabilities | Capability.ROCE | Capability.MW_TYPE_1 | Capability.MW_TYPE_2,
    ),
    defaults={"lineage": "rdma-core", "firmware": _CONNECTX3_FIRMWARE},
    is_default=False,
)
