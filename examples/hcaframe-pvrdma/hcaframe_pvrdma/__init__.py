"""VMware's paravirtual RDMA adapter."""

from __future__ import annotations

from typing import TYPE_CHECKING

from attrs import evolve, frozen

from hcaframe import hookimpl
from hcaframe.toolkit import Capability, Options, Profile, Variant
from hcaframe_pvrdma.adapter import RING_INDEX, PvrdmaAdapter
from hcaframe_pvrdma.driver import PvrdmaDriver

if TYPE_CHECKING:
    from hcaframe.uverbs.provider import Provider

HCAFRAME_API = 1


@frozen(kw_only=True)
class PvrdmaOptions(Options):
    def adjust(self, profile: Profile) -> Profile:
        """A datagram's address holds a GID and no LID."""
        if self.link_layer == "ethernet":
            profile = evolve(profile, capabilities=profile.capabilities | Capability.UD | Capability.MULTICAST)
        return super().adjust(profile)


PVRDMA = Variant(
    name="pvrdma",
    summary="VMware paravirtual RDMA: little-endian rings with producer and consumer indices",
    # The real limits are those of whichever adapter the host has. These are plausible values.
    profile=Profile(
        name_prefix="vmw_pvrdma",
        hca_type="VMW_PVRDMA",
        pci_vendor=0x15AD,
        vendor_id=0x15AD,
        vendor_part_id=0x0820,
        fw_ver="2.0.0",
        capabilities=Capability.SRQ | Capability.ATOMICS | Capability.ROCE,
        max_qp_wr=16384,
        max_sge=16,
        max_cqe=262144,
        max_srq_wr=16384,
        max_srq_sge=16,
    ),
    driver=PvrdmaDriver,
    adapter=PvrdmaAdapter,
    options=PvrdmaOptions,
    rules=[RING_INDEX],
    expected_failures={
        "test_a_completion_frees_no_slot_after_its_own": "the adapter frees a slot, whether or not its CQE is polled"
    },
)


@hookimpl
def offer_variants() -> list[Variant]:
    return [PVRDMA]


@hookimpl
def open_uverbs(variant: Variant) -> type[Provider] | None:
    if not issubclass(variant.adapter, PvrdmaAdapter):
        return None
    from hcaframe_pvrdma.uverbs import PvrdmaProvider

    return PvrdmaProvider
