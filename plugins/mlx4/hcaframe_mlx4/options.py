"""What a user may choose about an mlx4 device."""

import re
from typing import Literal

from attrs import evolve, frozen, validators

from hcaframe.toolkit import Capability, Options, Profile, option
from hcaframe_mlx4.segments import LONGEST_WQE, NEC_FIRMWARE

#: What Linux v2.6.25 cannot post.
_USER_ONLY = Capability.INLINE_DATA | Capability.INVALIDATE | Capability.MW_TYPE_1 | Capability.MW_TYPE_2


def firmware_numbers(version: str) -> tuple[int, ...]:
    """A version as numbers, which is how Linux compares it."""
    if not re.fullmatch(r"[0-9]{1,5}(\.[0-9]{1,5}){2}", version):
        raise ValueError(f"{version!r} is not a firmware version such as '2.2.232'")
    numbers = tuple(map(int, version.split(".")))
    if max(numbers) > 0xFFFF:
        raise ValueError(f"each part of the firmware version {version!r} must fit in 16 bits")
    return numbers


def _limit(default: int, doc: str, lowest: int, highest: int) -> int:
    """A limit that firmware reports. The highest value is what the formats can count."""
    return option(default, doc, validator=[validators.ge(lowest), validators.le(highest)])


@frozen(kw_only=True)
class Mlx4Options(Options):
    lineage: Literal["kernel", "rdma-core"] = option("kernel", "whose bytes to write; only the kernel's WQEs shrink")
    firmware: str = option(
        "2.5.0", "WQEs shrink from 2.2.232 on", validator=lambda _self, _field, version: firmware_numbers(version)
    )
    host_bits: Literal[32, 64] = option(64, "a 32-bit kernel does not shrink WQEs")
    blueflame: bool = option(True, "offer the BlueFlame register, which only rdma-core uses")
    cqe_size: Literal[32, 64, 128] = option(32, "bytes in a CQ's slot")
    check_stores: bool = option(False, "look at the send ring after each store, as the prefetcher may; slow")
    max_wqes: int = _limit(16384, "the most blocks in a ring", 8, 1 << 15)
    max_sq_sg: int = _limit(62, "the most entries in a send", 3, 62)
    max_rq_sg: int = _limit(32, "the most entries in a receive", 1, 64)
    max_sq_desc_sz: int = _limit(LONGEST_WQE, "the most bytes in a send WQE", 256, LONGEST_WQE)

    @property
    def has_nec(self) -> bool:
        return firmware_numbers(self.firmware) >= NEC_FIRMWARE

    def adjust(self, profile: Profile) -> Profile:
        is_kernel = self.lineage == "kernel"
        return evolve(
            super().adjust(profile),
            fw_ver=self.firmware,
            capabilities=profile.capabilities & ~_USER_ONLY if is_kernel else profile.capabilities,
            max_qp_wr=min(profile.max_qp_wr, self.max_wqes),
            max_sge=min(self.max_sq_sg, self.max_rq_sg),
            max_send_sge=self.max_sq_sg if is_kernel else 0,
        )
