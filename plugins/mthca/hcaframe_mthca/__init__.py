"""InfiniHost adapters, as Linux's and rdma-core's mthca drivers program them. docs/mthca.md is the manual."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hcaframe import hookimpl
from hcaframe.toolkit import ConfigError, Variant
from hcaframe_mthca.adapter import ArbelAdapter, TavorAdapter
from hcaframe_mthca.variants import ARBEL, SINAI, TAVOR

if TYPE_CHECKING:
    from hcaframe.inspect.family import Family
    from hcaframe.uverbs.provider import Provider

HCAFRAME_API = 1


@hookimpl
def offer_variants() -> list[Variant]:
    return [TAVOR, ARBEL, SINAI]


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
def describe_family() -> Family:
    from hcaframe_mthca.dumps import FAMILY

    return FAMILY
