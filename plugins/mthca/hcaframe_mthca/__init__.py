"""InfiniHost adapters, as Linux's and rdma-core's mthca drivers program them. docs/mthca.md is the manual."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hcaframe import hookimpl
from hcaframe.toolkit import ConfigError, Variant
from hcaframe_mthca.adapter import ArbelAdapter, MthcaAdapter, TavorAdapter
from hcaframe_mthca.variants import ARBEL, SINAI, TAVOR

if TYPE_CHECKING:
    from hcaframe.inspect.check import SavedRing
    from hcaframe.inspect.family import Family
    from hcaframe.inspect.replay import Claim
    from hcaframe.uverbs.provider import Provider

HCAFRAME_API = 1
VARIANTS = [TAVOR, ARBEL, SINAI]


@hookimpl
def offer_variants() -> list[Variant]:
    return VARIANTS


@hookimpl
def claim_case(case: Mapping[str, Any]) -> Claim | None:
    if not any(variant.name == case["variant"] for variant in VARIANTS):
        return None
    from hcaframe_mthca.replay import CLAIMS

    return CLAIMS[case["variant"]](case)


@hookimpl
def open_uverbs(variant: Variant) -> type[Provider] | None:
    if issubclass(variant.adapter, TavorAdapter):
        raise ConfigError(
            f"{variant.name} cannot run real programs: it has no doorbell records, and a doorbell register keeps only "
            "its last write, so posted work would be lost. Use arbel, which the same provider drives."
        )
    if not issubclass(variant.adapter, ArbelAdapter):
        return None
    from hcaframe_mthca.uverbs import MemFreeProvider

    return MemFreeProvider


@hookimpl
def open_saved_ring(variant: Variant) -> type[SavedRing] | None:
    if not issubclass(variant.adapter, MthcaAdapter):
        return None
    from hcaframe_mthca.saved import ArbelRing, TavorRing

    return TavorRing if issubclass(variant.adapter, TavorAdapter) else ArbelRing


@hookimpl
def describe_family() -> Family:
    from hcaframe_mthca.dumps import FAMILY

    return FAMILY
