"""InfiniBand adapters and their drivers in software, exact to the byte, with drivers as plugins."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hcaframe.api import *  # noqa: F403
else:
    # Every pytest run on the machine imports this package for its plugin, so the rest loads on first use.
    def __getattr__(name: str) -> Any:
        if name[:1].isupper() or name in _FUNCTIONS:
            api = import_module("hcaframe.api")
            if hasattr(api, name):
                return globals().setdefault(name, getattr(api, name))
        raise AttributeError(f"module 'hcaframe' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __getattr__("__all__")

    # A lower-case name that is not one of these is a submodule, and asking for it must not load the rest.
    _FUNCTIONS = {"__all__", "bring_up", "connect", "hookimpl", "installed", "load_config", "open_device", "path_to"}
