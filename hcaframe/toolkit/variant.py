"""What a plugin offers: variants, and the options that they take."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from attrs import Factory, evolve, field, frozen

from hcaframe.abi.enums import LinkLayer
from hcaframe.abi.profile import Capability, Profile
from hcaframe.engine.adapter import Adapter
from hcaframe.errors import ConfigError
from hcaframe.rules import Rule

if TYPE_CHECKING:
    from hcaframe.toolkit.driver import Driver

#: The version of the plugin API. A plugin module may state the one that it targets as `HCAFRAME_API`.
API_VERSION = 1
T = TypeVar("T")


def option(default: T, doc: str, **attrs_keywords: Any) -> T:
    """Declare a field of an options class. Annotate it `bool`, `int`, `float`, `str` or a `Literal`.

    The core converts and checks what users give. An attrs `validator` may raise `ValueError` with the reason.
    """
    return field(default=default, metadata={"doc": doc}, **attrs_keywords)  # type: ignore[no-any-return]


@frozen(kw_only=True)
class Options:
    """The options that every variant takes. A plugin adds its own in a frozen subclass."""

    link_layer: Literal["infiniband", "ethernet"] = option("infiniband", "ethernet gives RoCE, where it exists")

    def adjust(self, profile: Profile) -> Profile:
        """The variant's profile under these options. A subclass extends this, say to change the firmware."""
        if self.link_layer == "ethernet" and Capability.ROCE not in profile.capabilities:
            raise ConfigError(f"the {profile.hca_type} has no Ethernet ports")
        return evolve(profile, link_layer=LinkLayer[self.link_layer.upper()])


@frozen(kw_only=True, eq=False)
class Variant:
    """One adapter with its driver. Derive another with `attrs.evolve`."""

    name: str
    summary: str
    profile: Profile
    driver: type[Driver]
    adapter: type[Adapter]
    options: type[Options] = Options
    #: Option values that differ here from the class's defaults.
    defaults: Mapping[str, object] = Factory(dict)
    #: The rules that the adapter half checks, beyond the engine's.
    rules: Sequence[Rule] = ()
    #: The plugin's name selects the variant that says so, or else its first.
    is_default: bool = False
    #: Conformance tests that are known to fail, by name, with the reason; or a function of the options giving that.
    expected_failures: Mapping[str, str] | Callable[[Any], Mapping[str, str]] = Factory(dict)
