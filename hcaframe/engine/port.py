"""A port and its addresses."""

from __future__ import annotations

from ipaddress import IPv4Address, IPv6Address
from typing import TYPE_CHECKING

from hcaframe.abi.attributes import AHAttr
from hcaframe.abi.enums import EventType, GidType, LinkLayer, PortState
from hcaframe.errors import invalid, require_range

if TYPE_CHECKING:
    from hcaframe.engine.hca import Hca
    from hcaframe.engine.qp import QPContext

_LINK_LOCAL = bytes.fromhex("fe80000000000000")
IPV4_MAPPED = bytes(10) + b"\xff\xff"
# Set aside for benchmarks by RFC 2544. These addresses are only labels: nothing is sent to them.
_FIRST_IP = IPv4Address("198.18.0.0")
_MULTICAST_LIDS = range(0xC000, 0xFFFF)


def is_multicast_gid(gid: bytes) -> bool:
    return gid[0] == 0xFF or (gid.startswith(IPV4_MAPPED) and gid[12] >> 4 == 0xE)


def is_multicast_lid(lid: int) -> bool:
    return lid in _MULTICAST_LIDS


class Port:
    """`serial` is unique on the fabric, and all the port's addresses follow from it."""

    def __init__(self, hca: Hca, number: int, serial: int) -> None:
        self.hca = hca
        self.number = number
        self.is_active = True
        self.link_layer = hca.profile.link_layer
        self.is_ethernet = self.link_layer is LinkLayer.ETHERNET
        self.active_mtu = hca.profile.max_mtu
        self.lid = 0 if self.is_ethernet else serial
        self.lmc = 0
        self.mac = b"\x02\x00\x00" + serial.to_bytes(3)
        self.guid = b"\x00\x00\x00\xff\xfe" + serial.to_bytes(3)
        self.ip = _FIRST_IP + serial
        #: The default partition as a full and as a limited member, and one other.
        self.pkeys = [0xFFFF] if self.is_ethernet else [0xFFFF, 0x7FFF, 0x8001]
        self.gids: list[bytes] = []
        self.gid_types: list[GidType] = []
        #: QP0 and QP1, by those numbers.
        self.special_qps: dict[int, QPContext] = {}
        if self.is_ethernet:
            self.add_address(IPv6Address(_LINK_LOCAL + self.guid))
            self.add_address(self.ip)
        else:
            self.gids.append(_LINK_LOCAL + self.guid)
            self.gid_types.append(GidType.IB)

    @property
    def state(self) -> PortState:
        return PortState.ACTIVE if self.is_active else PortState.DOWN

    def add_address(self, address: IPv4Address | IPv6Address) -> None:
        """Give an Ethernet port a RoCE v1 and a RoCE v2 GID for `address`, in that order, as Linux does."""
        gid = IPV4_MAPPED + address.packed if address.version == 4 else address.packed
        if gid not in self.gids:
            self.gids += [gid, gid]
            self.gid_types += [GidType.ROCE_V1, GidType.ROCE_V2]

    def set_active(self, active: bool) -> None:
        if active != self.is_active:
            self.is_active = active
            self.hca.fabric.forget_routes()
            self.hca.raise_event(EventType.PORT_ACTIVE if active else EventType.PORT_ERR, self)

    def answers_to(self, av: AHAttr) -> bool:
        if av.is_global and av.grh.dgid not in self.gids:
            return False
        return av.is_global if self.is_ethernet else av.dlid >> self.lmc == self.lid >> self.lmc

    def resolve_mac(self, dgid: bytes) -> bytes:
        """The Ethernet address that neighbour discovery would find for `dgid`; zeros if nobody has it."""
        if is_multicast_gid(dgid):
            is_ipv4 = dgid.startswith(IPV4_MAPPED)
            return b"\x01\x00\x5e" + bytes([dgid[13] & 0x7F]) + dgid[14:] if is_ipv4 else b"\x33\x33" + dgid[12:]
        ports = (self, *self.hca.fabric.ports_on(self.link_layer))
        return next((port.mac for port in ports if dgid in port.gids), bytes(6))

    def check_source(self, av: AHAttr) -> None:
        """Refuse with EINVAL an address that cannot be sent to from here."""
        av.check_widths()
        if av.is_global:
            require_range("sgid_index", av.grh.sgid_index, len(self.gids) - 1)
        elif self.is_ethernet:
            raise invalid("an address on an Ethernet port must be global: give it a grh with the peer's GID")

    def __str__(self) -> str:
        return f"{self.hca.name} port {self.number}"
