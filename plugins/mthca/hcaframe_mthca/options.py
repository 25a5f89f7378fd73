"""What a user may choose about an mthca device, and how the two real drivers differ."""

from typing import Literal

from attrs import evolve, frozen

from hcaframe.toolkit import Capability, Options, Profile, option


@frozen(kw_only=True)
class MthcaProfile(Profile):
    #: The most bytes in one WQE.
    max_desc_sz: int


@frozen(kw_only=True)
class Lineage:
    """The bytes in which one real driver differs from the other."""

    grants_inline: bool
    #: Whether a Tavor QP's receives ask for a completion. They get one either way.
    signals_receives: bool
    #: Whether Arbel's receive links cover the entries that were granted, or only those asked for.
    links_cover_grant: bool
    #: Whether an address vector holds the adapter's code for a static rate, or the verbs value.
    translates_rate: bool


LINEAGES = {
    "kernel": Lineage(grants_inline=False, signals_receives=False, links_cover_grant=True, translates_rate=True),
    "rdma-core": Lineage(grants_inline=True, signals_receives=True, links_cover_grant=False, translates_rate=False),
}


@frozen(kw_only=True)
class MthcaOptions(Options):
    lineage: Literal["kernel", "rdma-core"] = option("kernel", "whose bytes to write; only rdma-core has inline data")
    rq_init: Literal["sentinel", "legacy"] = option(
        "sentinel", "legacy leaves a new mem-free receive ring's entries blank, which sinai rejects"
    )
    check_stores: bool = option(False, "look at the rings after each store, for early links and stale entries; slow")

    def adjust(self, profile: Profile) -> Profile:
        profile = super().adjust(profile)
        if LINEAGES[self.lineage].grants_inline:
            return profile
        return evolve(profile, capabilities=profile.capabilities & ~Capability.INLINE_DATA)
