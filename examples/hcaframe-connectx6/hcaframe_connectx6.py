"""Derives a variant from a bundled one: other ids, other limits, and one method. Only the ids are a ConnectX-6's."""

from attrs import evolve

from hcaframe import hookimpl
from hcaframe.toolkit import QPSpec, QueuePair, Variant
from hcaframe_mlx5.driver import Mlx5Driver
from hcaframe_mlx5.variants import CONNECTX5


class RoomyDriver(Mlx5Driver):
    def alloc_qp(self, spec: QPSpec) -> QueuePair:
        """Grant every QP at least 64 bytes of inline data."""
        cap = evolve(spec.cap, max_inline_data=max(spec.cap.max_inline_data, 64))
        return super().alloc_qp(evolve(spec, cap=cap))


CONNECTX6 = evolve(
    CONNECTX5,
    name="connectx6",
    summary="ConnectX-5's rings under ConnectX-6's ids, with smaller limits",
    profile=evolve(CONNECTX5.profile, hca_type="MT4123", vendor_part_id=4123, max_qp_wr=8192, max_cqe=65535),
    driver=RoomyDriver,
)


@hookimpl
def offer_variants() -> list[Variant]:
    return [CONNECTX6]
