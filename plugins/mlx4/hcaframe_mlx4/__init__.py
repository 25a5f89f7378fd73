"""Mellanox ConnectX and ConnectX-3, with the driver of Linux v2.6.25 or of rdma-core."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hcaframe import hookimpl
from hcaframe_mlx4.adapter import Mlx4Adapter
from hcaframe_mlx4.variants import CONNECTX, CONNECTX3

if TYPE_CHECKING:
    from hcaframe.inspect.check import SavedRing
    from hcaframe.inspect.family import Family
    from hcaframe.inspect.replay import Claim
    from hcaframe.toolkit import Variant
    from hcaframe.uverbs.provider import Provider

HCAFRAME_API = 1


@hookimpl
def offer_variants() -> list[Variant]:
    return [CONNECTX, CONNECTX3]


@hookimpl
def claim_case(case: Mapping[str, Any]) -> Claim | None:
    if case["variant"] != "mlx4":
        return None
    from hcaframe_mlx4.replay import Mlx4Claim

    return Mlx4Claim(case)


@hookimpl
def open_saved_ring(variant: Variant) -> type[SavedRing] | None:
    if not issubclass(variant.adapter, Mlx4Adapter):
        return None
    from hcaframe_mlx4.saved import SavedMlx4Ring

    return SavedMlx4Ring


@hookimpl
def open_uverbs(variant: Variant) -> type[Provider] | None:
    if not issubclass(variant.adapter, Mlx4Adapter):
        return None
    from hcaframe_mlx4.uverbs import Mlx4Provider

    return Mlx4Provider


@hookimpl
def describe_family() -> Family:
    from hcaframe_mlx4.dumps import FAMILY

    return FAMILY
