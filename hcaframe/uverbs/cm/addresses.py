"""Which modelled port an IP address belongs to, and the path between two of them."""

from __future__ import annotations

import errno
import socket
from ipaddress import IPv4Address, IPv6Address

from attrs import evolve, frozen

from hcaframe.abi.attributes import AHAttr, GlobalRoute
from hcaframe.abi.enums import MTU, GidType
from hcaframe.engine.fabric import Fabric
from hcaframe.engine.port import IPV4_MAPPED, Port
from hcaframe.errors import VerbsError

IP = IPv4Address | IPv6Address
#: A packet lives for 4.096 us times two to this power, as Linux assumes for RoCE.
PACKET_LIFE_TIME = 16
IP_HOP_LIMIT = 64
_LOOPBACK: dict[int, IP] = {4: IPv4Address("127.0.0.1"), 6: IPv6Address("::1")}


@frozen
class Endpoint:
    """A socket address. `service` is its port number, named apart from the adapter's ports."""

    ip: IP
    service: int = 0
    scope: int = 0

    @property
    def gid(self) -> bytes:
        return IPV4_MAPPED + self.ip.packed if self.ip.version == 4 else self.ip.packed

    def wildcard(self) -> Endpoint:
        """Any address of the same family."""
        return Endpoint(type(self.ip)(0))

    def or_loopback(self) -> Endpoint:
        return evolve(self, ip=_LOOPBACK[self.ip.version]) if self.ip.is_unspecified else self


@frozen
class Attachment:
    """A port, and the entry of its GID table that stands for an IP address."""

    port: Port
    gid_index: int

    @classmethod
    def of(cls, port: Port, ip: IP | None) -> Attachment:
        """On Ethernet, the RoCE v2 entry of `ip`, which is added if need be; or for `None` the link-local one."""
        if not port.is_ethernet:
            return cls(port, 0)
        gid = port.gids[0] if ip is None else Endpoint(ip).gid
        if ip is not None and gid not in port.gids:
            if len(port.gids) >= port.hca.profile.gid_tbl_len:
                raise VerbsError(errno.EADDRNOTAVAIL, f"the GID table of {port} has no room for {ip}")
            port.add_address(ip)
        return cls(port, list(zip(port.gids, port.gid_types, strict=True)).index((gid, GidType.ROCE_V2)))

    @property
    def gid(self) -> bytes:
        return self.port.gids[self.gid_index]

    @property
    def is_up(self) -> bool:
        return self.port.is_active and not self.port.hca.is_fatal

    def address_of(self, dgid: bytes, dlid: int, *, is_global: bool, traffic_class: int = 0) -> AHAttr:
        hop_limit = IP_HOP_LIMIT if self.port.is_ethernet else 0
        grh = GlobalRoute(dgid=dgid, sgid_index=self.gid_index, hop_limit=hop_limit, traffic_class=traffic_class)
        return AHAttr(dlid=dlid, port_num=self.port.number, grh=grh, is_global=is_global)


@frozen
class Path:
    source: Attachment
    target: Attachment
    traffic_class: int = 0

    @property
    def mtu(self) -> MTU:
        return min(self.source.port.active_mtu, self.target.port.active_mtu)

    @property
    def is_up(self) -> bool:
        return self.source.is_up and self.target.is_up

    @property
    def ah_attr(self) -> AHAttr:
        port = self.target.port
        return self.source.address_of(
            self.target.gid, port.lid, is_global=port.is_ethernet, traffic_class=self.traffic_class
        )

    def reversed(self) -> Path:
        return Path(self.target, self.source, self.traffic_class)


def port_of(fabric: Fabric, endpoint: Endpoint) -> Port | None:
    """Each port has addresses of its own, and those of the host are all on the first."""
    ports = [port for hca in fabric.hcas for port in hca.ports]
    port = next((port for port in ports if endpoint.gid in (*port.gids, Endpoint(port.ip).gid)), None)
    return port or (ports[0] if _is_the_hosts(endpoint) else None)


def _is_the_hosts(endpoint: Endpoint) -> bool:
    ip = IPv6Address(endpoint.gid).ipv4_mapped or endpoint.ip
    if ip.is_loopback or ip.is_multicast:
        return ip.is_loopback
    family, scope = (socket.AF_INET, ()) if ip.version == 4 else (socket.AF_INET6, (0, endpoint.scope))
    try:
        # Only a local address can be bound, and binding sends nothing.
        with socket.socket(family, socket.SOCK_STREAM) as probe:
            probe.bind((str(ip), 0, *scope))
    except OSError:
        return False
    return True
