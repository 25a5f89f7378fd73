"""/dev/infiniband/rdma_cm, for programs that connect through librdmacm.

`identifier`, `handshake` and what they import are the connection manager. They know no wire format, and keep time on
the fabric's clock. `node`, `channel`, `commands`, `marshal` and `wire` put the kernel's user ABI in front of them.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from ipaddress import IPv4Address
from typing import TYPE_CHECKING

from hcaframe.uverbs.linux.files import Node, OpenFile

if TYPE_CHECKING:
    from hcaframe.uverbs.bridge import Bridge
    from hcaframe.uverbs.cm.node import Driver
    from hcaframe.uverbs.provider import Provider

_ABI_VERSION = 4
_MAJOR, _MINOR = 10, 58
_FOLDER = "/sys/class/misc/rdma_cm"


def install(bridge: Bridge, providers: Iterable[type[Provider]]) -> None:
    """Add the device node, and a file that Linux lacks, in which a script can see that a server is ready."""

    def show_listeners(lines: str) -> None:
        bridge.overlay.publish(_FOLDER, {"listeners": lines})

    @cache
    def driver() -> Driver:
        from hcaframe.uverbs.cm.node import Driver  # Runs that never open the node need not wait for this import.

        return Driver(bridge, show_listeners, all(provider.ip_based_gids for provider in providers))

    def open_node(_call: object) -> OpenFile:
        return driver().open()

    # sysfs names `lo` as the port's interface, so programs expect its address in the GID table from the start.
    if (port := bridge.fabric.hcas[0].ports[0]).is_ethernet:
        with bridge.command():
            port.add_address(IPv4Address("127.0.0.1"))
    bridge.overlay.claim(_FOLDER)
    bridge.overlay.publish(_FOLDER, {"abi_version": _ABI_VERSION, "dev": f"{_MAJOR}:{_MINOR}", "listeners": ""})
    bridge.overlay.add_node(Node("/dev/infiniband/rdma_cm", _MAJOR, _MINOR, open_node))
