"""The three adapters. Source of the ids and limits: Linux's pci_ids.h, and `ibv_devinfo` output in public reports."""

from attrs import evolve

from hcaframe.toolkit import Capability, Variant
from hcaframe_mthca.adapter import ArbelAdapter, SinaiAdapter, TavorAdapter
from hcaframe_mthca.driver import ArbelDriver, TavorDriver
from hcaframe_mthca.options import LINEAGES, MthcaOptions, MthcaProfile
from hcaframe_mthca.rules import RULES
from hcaframe_mthca.segments import GIDS_PER_PORT

# No report of an MT23108's limits was found, so these are an MT25208's in Tavor mode. Both descriptor sizes are
# inferred from `max_sge`.
_INFINIHOST = MthcaProfile(
    name_prefix="mthca",
    hca_type="MT23108",
    pci_vendor=0x15B3,
    vendor_id=0x02C9,
    vendor_part_id=0x5A44,
    fw_ver="3.5.0",
    capabilities=Capability.UC
    | Capability.UD
    | Capability.SRQ
    | Capability.ATOMICS
    | Capability.INLINE_DATA
    | Capability.MULTICAST
    | Capability.SPECIAL_QP
    | Capability.CQ_RESIZE,
    max_qp_wr=65535,
    max_sge=59,
    max_desc_sz=1008,
    max_cqe=131071,
    max_srq_wr=65535,
    max_srq_sge=31,
    phys_port_cnt=2,
    gid_tbl_len=GIDS_PER_PORT,
)
_INFINIHOST_III = evolve(
    _INFINIHOST,
    hca_type="MT25208",
    vendor_part_id=0x6282,
    fw_ver="5.3.0",
    max_qp_wr=16384,
    max_sge=27,
    max_desc_sz=496,
    max_srq_wr=16384,
    max_srq_sge=27,
)


def _mem_free_failures(options: MthcaOptions) -> dict[str, str]:
    if LINEAGES[options.lineage].links_cover_grant or options.rq_init == "legacy":
        return {}
    return {"test_every_granted_scatter_entry_is_used": "libmthca links only the entries that were asked for"}


TAVOR = Variant(
    name="tavor",
    summary="InfiniHost MT23108: linked WQEs, receive doorbells, chained error CQEs",
    profile=_INFINIHOST,
    driver=TavorDriver,
    adapter=TavorAdapter,
    options=MthcaOptions,
    rules=RULES,
)
ARBEL = evolve(
    TAVOR,
    name="arbel",
    summary="InfiniHost III Ex MT25208, mem-free: pre-linked rings, doorbell records, the 0x100 terminator",
    profile=_INFINIHOST_III,
    driver=ArbelDriver,
    adapter=ArbelAdapter,
    expected_failures=_mem_free_failures,
    is_default=True,
)
SINAI = evolve(
    ARBEL,
    name="sinai",
    summary="InfiniHost III Lx MT25204: an Arbel that insists on the newer receive ring initialisation",
    profile=evolve(_INFINIHOST_III, hca_type="MT25204", vendor_part_id=0x6274, fw_ver="1.2.0", phys_port_cnt=1),
    adapter=SinaiAdapter,
    is_default=False,
)
