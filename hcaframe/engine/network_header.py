"""The network header of a packet: a GRH, or on RoCE v2 an IP header."""

from __future__ import annotations

import struct

from hcaframe.abi.enums import GidType
from hcaframe.engine.headers import GRH, GRH_NEXT_HEADER, IPv4
from hcaframe.engine.port import IPV4_MAPPED
from hcaframe.engine.routes import Route

_UDP = 17
UDP_HEADER = 8
_pack_grh = GRH.packer()


def network_header(route: Route, transport_length: int) -> bytes:
    """The 40 or, for IPv4, 20 bytes before a packet that has `transport_length` bytes from its BTH to its ICRC."""
    grh = route.av.grh
    is_udp = route.gid_type is GidType.ROCE_V2
    length = transport_length + UDP_HEADER * is_udp
    if not (is_udp and route.sgid.startswith(IPV4_MAPPED)):
        protocol = _UDP if is_udp else GRH_NEXT_HEADER
        return _pack_grh(6, grh.traffic_class, grh.flow_label, length, protocol, grh.hop_limit, route.sgid, route.dgid)
    fields: dict[str, int | bytes] = {
        "version": 4,
        "header_words": IPv4.size // 4,
        "tos": grh.traffic_class,
        "total_length": IPv4.size + length,
        "dont_fragment": 1,
        "ttl": grh.hop_limit,
        "protocol": _UDP,
        "source": route.sgid[12:],
        "target": route.dgid[12:],
    }
    return IPv4.pack(**fields, checksum=-sum(struct.unpack(">10H", IPv4.pack(**fields))) % 0xFFFF)
