"""The two checksums that end an InfiniBand packet (InfiniBand Architecture, volume 1, section 7.8)."""

import zlib

# Ones stand in for the fields that a switch or router may change on the way.
LOCAL_MASK = bytes.fromhex("f0") + bytes(7)
"""An LRH with no GRH behind it: the virtual lane."""
ROUTED_MASK = bytes.fromhex("ff") * 8
"""An LRH that a router replaces: all of it. RoCE has no LRH, and starts from these ones all the same."""
IPV6_MASK = bytes.fromhex("0fffffff000000ff") + bytes(32)
"""A GRH or IPv6 header: traffic class, flow label and hop limit."""
IPV4_MASK = bytes.fromhex("00ff000000000000ff00ffff") + bytes(8)
"""Type of service, time to live and checksum."""
UDP_MASK = bytes.fromhex("000000000000ffff")
_BTH_MASK = bytes.fromhex("00000000ff")

_VCRC_POLYNOMIAL = 0xD008  # 0x100B, least significant bit first


def icrc(packet: bytes, mask: bytes) -> bytes:
    """The invariant CRC of ``packet``, where ``mask`` covers the headers before its BTH."""
    mask += _BTH_MASK
    headers = int.from_bytes(packet[: len(mask)]) | int.from_bytes(mask)
    return zlib.crc32(packet[len(mask) :], zlib.crc32(headers.to_bytes(len(mask)))).to_bytes(4, "little")


def _remainder(value: int) -> int:
    for _ in range(8):
        value = value >> 1 ^ (_VCRC_POLYNOMIAL if value & 1 else 0)
    return value


_VCRC_TABLE = [_remainder(byte) for byte in range(256)]


def vcrc(packet: bytes) -> bytes:
    """The variant CRC of a native packet, from its LRH to its ICRC."""
    crc = 0xFFFF
    for byte in packet:
        crc = crc >> 8 ^ _VCRC_TABLE[crc & 0xFF ^ byte]
    return (crc ^ 0xFFFF).to_bytes(2, "little")
