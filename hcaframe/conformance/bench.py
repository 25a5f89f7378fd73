"""The fabric of one test, and the variant that is on trial."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import pytest
from attrs import evolve, frozen

from hcaframe.api import (
    Config,
    ConfigError,
    Device,
    Fabric,
    Profile,
    QPCap,
    QPState,
    QPType,
    Variant,
    Violation,
    bring_up,
    open_device,
)
from hcaframe.config import Selection
from hcaframe.conformance.side import Side
from hcaframe.pytest_plugin.referee import violations_on


@frozen(eq=False)
class Subject:
    """A variant with its options. Of `config`, only the options count: never its faults or its seed."""

    variant: Variant
    config: Config
    options: Mapping[str, object]

    @cached_property
    def selection(self) -> Selection:
        return self.config.select(self.variant, self.options)

    @cached_property
    def profile(self) -> Profile:
        return self.selection.profile

    @property
    def link_layer(self) -> str:
        return self.profile.link_layer.name.lower()

    def has(self, link_layer: str) -> bool:
        try:
            return self._moved_to(link_layer).link_layer == link_layer
        except ConfigError:
            return False

    def on(self, link_layer: str) -> Subject:
        """The same on that link layer. Skips the test if it has no such ports."""
        if not self.has(link_layer):
            pytest.skip(f"needs {link_layer} ports")
        return self._moved_to(link_layer)

    def _moved_to(self, link_layer: str) -> Subject:
        return evolve(self, options={**self.options, "link_layer": link_layer})


class Bench:
    def __init__(self, subject: Subject, qp_type: QPType = QPType.RC, seed: int | None = None) -> None:
        self.subject = subject
        self.qp_type = qp_type
        self.fabric = Fabric(seed)

    @property
    def violations(self) -> list[Violation]:
        """Those that `broke` has not accounted for."""
        return violations_on(self.fabric)

    def open(self, subject: Subject | None = None) -> Device:
        subject = subject or self.subject
        options: Mapping[str, Any] = subject.options
        device = open_device(subject.variant, fabric=self.fabric, config=subject.config, **options)
        # The kit shows violations itself, and one that has a listener is not logged as well.
        device.violations.listeners.append(lambda violation: None)
        return device

    def side(
        self,
        device: Device | None = None,
        *,
        cap: QPCap | None = None,
        cqe: int = 64,
        shared: bool = False,
        **settings: Any,
    ) -> Side:
        """A QP in RESET, by default on a new device. `shared` gives it an SRQ. Skips what exceeds the profile."""
        device, cap = device or self.open(), cap or QPCap()
        sizes = {"max_qp_wr": max(cap.max_send_wr, cap.max_recv_wr), "max_sge": max(cap.max_send_sge, cap.max_recv_sge)}
        if shared:
            sizes |= {"max_srq_wr": cap.max_recv_wr, "max_srq_sge": cap.max_recv_sge}
        for limit, size in (sizes | {"max_cqe": cqe}).items():
            if size > getattr(device.profile, limit):
                pytest.skip(f"needs a {limit} of {size}")
        return Side(device, self.qp_type, cap, cqe, shared, **settings)

    def link(
        self,
        attributes: Mapping[str, Any] | None = None,
        state: QPState = QPState.RTS,
        partner: Subject | None = None,
        **settings: Any,
    ) -> tuple[Side, Side]:
        """Two sides on two devices, made with the `settings` of `side` and then joined."""
        a, b = self.side(**settings), self.side(self.open(partner), **settings)
        return join(a, b, state, **attributes or {})

    def broke(self, *rule_ids: str) -> None:
        """The test has broken these rules on purpose. They, and no others, must have been reported."""
        self.fabric.advance(0)
        assert {violation.id for violation in self.violations} == set(rule_ids), "other rules were reported"
        for violations in self.fabric.violations.values():
            violations.clear()


def join(a: Side, b: Side, state: QPState = QPState.RTS, **attributes: Any) -> tuple[Side, Side]:
    """Take both up to `state`, facing each other."""
    a.peer, b.peer = b, a
    for side in (a, b):
        bring_up(side.qp, side.peer.qp, state, **attributes)
    return a, b
