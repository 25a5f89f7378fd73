"""Reads the fields of an Ethernet frame that flow rules and receive hashing use."""

from __future__ import annotations

from collections.abc import Mapping

from hcaframe.abi.enums import RxHashFields

ETHERNET_HEADER = 14
_VLAN, _IPV4, _IPV6 = b"\x81\x00", b"\x08\x00", b"\x86\xdd"
_TRANSPORTS = {b"\x06": "tcp", b"\x11": "udp"}
#: Each field's size in bytes.
FIELD_SIZES = {
    "dst_mac": 6,
    "src_mac": 6,
    "ether_type": 2,
    "vlan_tag": 2,
    "src_ipv4": 4,
    "dst_ipv4": 4,
    "src_ipv6": 16,
    "dst_ipv6": 16,
    "ip_protocol": 1,
    **dict.fromkeys(("src_port_tcp", "dst_port_tcp", "src_port_udp", "dst_port_udp"), 2),
}


def frame_fields(frame: bytes) -> dict[str, bytes]:
    """The fields that `frame` holds in full, by their names in `FIELD_SIZES`."""
    places = {"dst_mac": 0, "src_mac": 6, "ether_type": 12}
    if frame[12:14] == _VLAN:
        places |= {"vlan_tag": 14, "ether_type": 16}
    ip = places["ether_type"] + 2
    ether_type = frame[ip - 2 : ip]
    transport = 0
    if ether_type == _IPV4 and len(frame) > ip:
        places |= {"ip_protocol": ip + 9, "src_ipv4": ip + 12, "dst_ipv4": ip + 16}
        transport = ip + 4 * (frame[ip] & 0xF)
    elif ether_type == _IPV6:
        places |= {"ip_protocol": ip + 6, "src_ipv6": ip + 8, "dst_ipv6": ip + 24}
        transport = ip + 40
    if transport and (name := _TRANSPORTS.get(frame[places["ip_protocol"] :][:1])):
        places |= {f"src_port_{name}": transport, f"dst_port_{name}": transport + 2}
    return {name: frame[at:end] for name, at in places.items() if (end := at + FIELD_SIZES[name]) <= len(frame)}


def toeplitz_hash(key: bytes, wanted: RxHashFields, fields: Mapping[str, bytes]) -> int:
    """The receive-side scaling hash over those of the `wanted` fields that are present."""
    data = b"".join(fields.get(str(field.name).lower(), b"") for field in wanted)
    bits, secret, spare = int.from_bytes(data), int.from_bytes(key), 8 * (len(key) - len(data)) - 31
    result = 0
    for place in range(8 * len(data)):
        if bits >> place & 1:
            result ^= secret >> place + spare
    return result & 0xFFFFFFFF
