"""Ethernet frames for the raw packet tests."""

import struct
from ipaddress import IPv4Address

from hcaframe.conformance.side import pattern

_HEADERS = struct.Struct(">6s6sH BBH4xBB2x4s4s HHH2x")


def udp_frame(
    length: int = 100,
    *,
    dst_mac: bytes = b"\x02\0\0\0\0\xbb",
    source: tuple[str, int] = ("192.0.2.1", 1000),
    target: tuple[str, int] = ("192.0.2.2", 2000),
) -> bytes:
    """A UDP datagram over IPv4, without checksums, of `length` bytes in all."""
    ethernet = dst_mac, b"\x02\0\0\0\0\xaa", 0x0800
    ip = 0x45, 0, length - 14, 64, 17, IPv4Address(source[0]).packed, IPv4Address(target[0]).packed
    return _HEADERS.pack(*ethernet, *ip, source[1], target[1], length - 34) + pattern(length - _HEADERS.size)
