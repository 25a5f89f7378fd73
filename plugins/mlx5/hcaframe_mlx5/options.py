"""The options of an mlx5 device."""

from typing import Literal

from attrs import evolve, frozen

from hcaframe.toolkit import Capability, Options, Profile, option


@frozen(kw_only=True)
class Mlx5Options(Options):
    lineage: Literal["rdma-core"] = option("rdma-core", "whose bytes the driver writes")
    end_padding: bool = option(True, "the firmware offers PCI write end padding")
    cache_line: Literal[64, 128] = option(64, "the line that end padding fills, in bytes")
    blueflame: bool = option(True, "the driver copies a lone small WQE to the doorbell page")
    scatter_to_cqe: bool = option(False, "the driver asks for small messages to arrive in the CQE")
    cqe_size: Literal[64, 128] = option(64, "the size of the driver's CQ entries, in bytes")
    cqe_version: Literal[0, 1] = option(1, "a CQE names its queue by number (0) or by user index (1)")

    def adjust(self, profile: Profile) -> Profile:
        profile = super().adjust(profile)
        if self.end_padding:
            return profile
        return evolve(profile, capabilities=profile.capabilities & ~Capability.END_PADDING)
