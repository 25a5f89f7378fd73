"""What a test may ask for. It never names a driver."""

from __future__ import annotations

from typing import Any

import pytest

from hcaframe.abi.enums import QPType
from hcaframe.abi.profile import QP_TYPE_NEEDS, Capability


def requires(capabilities: Capability) -> pytest.MarkDecorator:
    """Skip on variants that lack any of `capabilities`."""
    return pytest.mark.needs.with_args(capabilities)


def without(capabilities: Capability) -> pytest.MarkDecorator:
    """Run only on variants that claim none of `capabilities`."""
    return pytest.mark.lacks.with_args(capabilities)


def over(*qp_types: QPType) -> pytest.MarkDecorator:
    """Run once for each of these types of QP that the variant has. The default is RC."""
    cases = [pytest.param(kind, id=kind.name, marks=requires(QP_TYPE_NEEDS[kind])) for kind in qp_types]
    return pytest.mark.parametrize("qp_type", cases)


def linked(**settings: Any) -> pytest.MarkDecorator:
    """Make the fixtures `a` and `b` with these keywords of `Bench.link`."""
    return pytest.mark.linked.with_args(**settings)


def on_link_layer(name: str) -> pytest.MarkDecorator:
    """Open the devices on this link layer, whatever their options say; skip if they have no such ports."""
    return pytest.mark.link_layer.with_args(name)


RC, UC, UD = QPType.RC, QPType.UC, QPType.UD
on_infiniband = on_link_layer("infiniband")
on_ethernet = on_link_layer("ethernet")
