"""The pcap file, and the ERF records in which Wireshark expects native InfiniBand."""

import struct
from typing import BinaryIO

_LINKTYPE_ETHERNET, _LINKTYPE_ERF = 1, 197
_ERF_ETHERNET, _ERF_INFINIBAND = 2, 21
_ERF_VARYING_LENGTH = 0x04
_ERF_HEADER = 16
_SNAPSHOT_LENGTH = 1 << 16


class PcapWriter:
    """A file has one link type. ERF holds both kinds of packet, and plain Ethernet is read by more tools."""

    def __init__(self, file: BinaryIO, *, is_erf: bool) -> None:
        self._file = file
        self.is_erf = is_erf
        link_type = _LINKTYPE_ERF if is_erf else _LINKTYPE_ETHERNET
        file.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, _SNAPSHOT_LENGTH, link_type))

    def write(self, seconds: float, packet: bytes, *, is_ethernet: bool) -> None:
        if self.is_erf:
            kind, padding = (_ERF_ETHERNET, bytes(2)) if is_ethernet else (_ERF_INFINIBAND, b"")
            length = _ERF_HEADER + len(padding) + len(packet)
            header = struct.pack(">BBHHH", kind, _ERF_VARYING_LENGTH, length, 0, len(packet))
            packet = (int(seconds * 2**32) % 2**64).to_bytes(8, "little") + header + padding + packet
        whole, microseconds = divmod(round(seconds * 1e6), 1_000_000)
        self._file.write(struct.pack("<4I", whole % 2**32, microseconds, len(packet), len(packet)) + packet)
