"""Finds the `Family` of each plugin."""

from hcaframe.inspect.family import Cqe, Family, Wqe
from hcaframe.registry import Plugin, Registry, installed
from hcaframe.toolkit.variant import Variant


class _Undescribed(Family):
    """Stands in for a plugin without the hook, whose rings are then shown as plain bytes."""

    name = "undescribed"
    cqe_size = 0

    def read_cqe(self, data: bytes) -> Cqe:
        return Cqe()

    def read_send(self, wqe: Wqe) -> None:
        wqe.operation = "request"
        wqe.take_rest()

    def read_receive(self, wqe: Wqe) -> None:
        wqe.take_rest()


UNDESCRIBED = _Undescribed()


def _described_by(plugin: Plugin, registry: Registry) -> list[Family]:
    families: list[Family] = registry.ask(plugin, "describe_family") or []
    return families


def all_families(registry: Registry | None = None) -> list[Family]:
    registry = registry or installed()
    found = (family for plugin in registry.plugins.values() for family in _described_by(plugin, registry))
    return list(dict.fromkeys(found))


def family_of(variant: Variant, registry: Registry | None = None) -> Family:
    """That of the variant's own plugin, or else of the plugin whose adapter it builds on."""
    registry = registry or installed()
    bases = [p for p in registry.plugins.values() if any(issubclass(variant.adapter, v.adapter) for v in p.variants)]
    plugins = filter(None, (registry.plugin_of(variant), *bases))
    return next((family for plugin in plugins for family in _described_by(plugin, registry)), UNDESCRIBED)
