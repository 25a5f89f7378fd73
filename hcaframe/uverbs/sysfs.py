"""What sysfs says of a device. Source: Linux, Documentation/ABI/stable/sysfs-class-infiniband."""

import os
from collections.abc import Iterator, Sequence

from hcaframe.abi.enums import GidType
from hcaframe.engine.hca import Hca
from hcaframe.engine.port import Port
from hcaframe.uverbs import wire
from hcaframe.uverbs.linux.overlay import Content, Link, Overlay

MAJOR, FIRST_MINOR = 231, 192
#: Programs look the port's interface up on the host, and every host has this one.
NETDEV = "lo"
LINK_UP, POLLING = 5, 2
_DEVICES, _VERBS, _PCI = "/sys/class/infiniband", "/sys/class/infiniband_verbs", "/sys/bus/pci/devices"
# A PCI domain that no real device is likely to be in.
_DOMAIN = "00fa"
_BUS = f"/sys/devices/pci{_DOMAIN}:00"


def name_nodes(overlay: Overlay, count: int) -> Sequence[str]:
    """The names of `count` device nodes, in the order in which libibverbs will list them."""
    overlay.claim(_DEVICES, _VERBS, _BUS)
    overlay.publish(_VERBS, {"abi_version": wire.ABI_VERSION, **{f"uverbs{n}": None for n in range(count)}})
    return [name for name in os.listdir(os.fsdecode(overlay.locate(_VERBS.encode()) or b"")) if name != "abi_version"]


class DeviceTree:
    """One device's folders."""

    def __init__(self, overlay: Overlay, hca: Hca, node: str, abi_version: int) -> None:
        self._overlay = overlay
        self._hca = hca
        number = int(node.removeprefix("uverbs"))
        self.minor = FIRST_MINOR + number
        slot = f"{_DOMAIN}:00:{number:02x}.0"
        pci = f"{_BUS}/{slot}"
        self._folder = f"{pci}/infiniband/{hca.name}"
        profile, guid = hca.profile, hca.node_guid.hex(":", 2)
        vendor, device = profile.pci_vendor, profile.vendor_part_id
        overlay.claim(f"{_PCI}/{slot}")
        overlay.publish(
            pci,
            {
                "vendor": f"{vendor:#06x}",
                "device": f"{device:#06x}",
                "modalias": f"pci:v{vendor:08X}d{device:08X}sv{vendor:08X}sd00000000bc02sc07i00",
                "numa_node": -1,
                "local_cpus": ",".join(["ffffffff"] * ((os.cpu_count() or 1) // 32 + 1)),
                f"net/{NETDEV}": None,
                f"infiniband_verbs/{node}": Link(f"{_VERBS}/{node}"),
            },
        )
        overlay.publish(
            self._folder,
            {
                "device": Link(pci),
                "node_type": "1: CA",
                "node_guid": guid,
                "sys_image_guid": guid,
                "node_desc": f"hcaframe {hca.name}",
                "fw_ver": profile.fw_ver,
                "hca_type": profile.hca_type,
                "hw_rev": "0x0",
                "board_id": "hcaframe",
            },
        )
        verbs: dict[str, Content] = {"ibdev": hca.name, "abi_version": abi_version, "dev": f"{MAJOR}:{self.minor}"}
        overlay.publish(f"{_VERBS}/{node}", {**verbs, "device": Link(pci)})
        overlay.publish(_DEVICES, {hca.name: Link(self._folder)})
        overlay.publish(_PCI, {slot: Link(pci)})
        self._published: dict[str, Content] = {}
        self._shown: list[tuple[bool, int]] = []
        self.refresh()

    def refresh(self) -> None:
        """Show the ports' present states and addresses."""
        state = [(port.is_active, len(port.gids)) for port in self._hca.ports]
        if state == self._shown:
            return
        self._shown = state
        files = {f"{port.number}/{name}": text for port in self._hca.ports for name, text in _port_files(port)}
        self._overlay.publish(f"{self._folder}/ports", dict(files.items() - self._published.items()))
        self._published = files


def _port_files(port: Port) -> Iterator[tuple[str, Content]]:
    yield "state", f"{port.state:d}: {port.state.name}"
    yield "phys_state", f"{LINK_UP}: LinkUp" if port.is_active else f"{POLLING}: Polling"
    yield "link_layer", "Ethernet" if port.is_ethernet else "InfiniBand"
    yield "rate", "10 Gb/sec (4X SDR)"
    yield "lid", f"{port.lid:#x}"
    yield "lid_mask_count", port.lmc
    yield "sm_lid", f"{sm_lid(port):#x}"
    yield "sm_sl", 0
    for index, pkey in enumerate(port.pkeys):
        yield f"pkeys/{index}", f"{pkey:#06x}"
    for index in range(gid_table_length(port)):
        yield f"gids/{index}", (port.gids[index] if index < len(port.gids) else bytes(16)).hex(":", 2)
    for index, kind in enumerate(port.gid_types):
        yield f"gid_attrs/types/{index}", "RoCE v2" if kind is GidType.ROCE_V2 else "IB/RoCE v1"
        if port.is_ethernet:
            yield f"gid_attrs/ndevs/{index}", NETDEV


def sm_lid(port: Port) -> int:
    return 0 if port.is_ethernet else 1


def gid_table_length(port: Port) -> int:
    return max(port.hca.profile.gid_tbl_len, len(port.gids))
