"""Mellanox ConnectX-5: the mlx5 driver, and the adapter that it drives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hcaframe import hookimpl
from hcaframe_mlx5.adapter import Mlx5Adapter
from hcaframe_mlx5.variants import CONNECTX5

if TYPE_CHECKING:
    from hcaframe.inspect.check import SavedRing
    from hcaframe.inspect.family import Family
    from hcaframe.inspect.replay import Claim
    from hcaframe.toolkit import Variant
    from hcaframe.uverbs.provider import Provider

HCAFRAME_API = 1


@hookimpl
def offer_variants() -> list[Variant]:
    return [CONNECTX5]


@hookimpl
def claim_case(case: Mapping[str, Any]) -> Claim | None:
    if case["variant"] != "mlx5":
        return None
    from hcaframe_mlx5.replay import Mlx5Claim

    return Mlx5Claim(case)


@hookimpl
def open_uverbs(variant: Variant) -> type[Provider] | None:
    if not issubclass(variant.adapter, Mlx5Adapter):
        return None
    from hcaframe_mlx5.uverbs import Mlx5Provider

    return Mlx5Provider


@hookimpl
def open_saved_ring(variant: Variant) -> type[SavedRing] | None:
    if not issubclass(variant.adapter, Mlx5Adapter):
        return None
    from hcaframe_mlx5.saved import SavedMlx5Ring

    return SavedMlx5Ring


@hookimpl
def describe_family() -> Family:
    from hcaframe_mlx5.dumps import FAMILY

    return FAMILY
