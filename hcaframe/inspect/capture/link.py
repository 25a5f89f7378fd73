"""Wraps a transport packet for its link: native InfiniBand, or RoCE on Ethernet."""

import struct

from hcaframe.abi.enums import GidType, QPType
from hcaframe.engine.headers import GRH, LRH, NEXT_IS_BTH, NEXT_IS_GRH, ROCE_V2_PORT, IPv4
from hcaframe.engine.network_header import UDP_HEADER, network_header
from hcaframe.engine.routes import Route
from hcaframe.inspect.capture import crc

_ICRC = 4
_MANAGEMENT_VL = 15
_ETHERTYPE_IPV4, _ETHERTYPE_IPV6, _ETHERTYPE_ROCE_V1 = 0x0800, 0x86DD, 0x8915
_FIRST_SOURCE_PORT = 0xC000


def native_packet(route: Route, transport: bytes) -> bytes:
    """From the LRH to the VCRC."""
    grh = network_header(route, len(transport) + _ICRC) if route.is_global else b""
    lrh = LRH.pack(
        vl=_MANAGEMENT_VL if route.sender.qp_type is QPType.SMI else 0,
        sl=route.sl,
        next_header=NEXT_IS_GRH if grh else NEXT_IS_BTH,
        dlid=route.dlid,
        packet_length=(LRH.size + len(grh) + len(transport) + _ICRC) // 4,
        slid=route.slid,
    )
    packet = lrh + grh + transport
    packet += crc.icrc(packet, crc.ROUTED_MASK + crc.IPV6_MASK if grh else crc.LOCAL_MASK)
    return packet + crc.vcrc(packet)


def roce_frame(route: Route, transport: bytes) -> bytes:
    """An Ethernet frame without its FCS, in the RoCE version of the source GID."""
    length = len(transport) + _ICRC
    headers = network_header(route, length)
    ethertype, mask = _ETHERTYPE_ROCE_V1, crc.IPV6_MASK
    if route.gid_type is GidType.ROCE_V2:
        ethertype, mask = (_ETHERTYPE_IPV4, crc.IPV4_MASK) if len(headers) == IPv4.size else (_ETHERTYPE_IPV6, mask)
        headers += struct.pack(">4H", _source_port(route), ROCE_V2_PORT, UDP_HEADER + length, 0)
        mask += crc.UDP_MASK
    packet = headers + transport
    packet += crc.icrc(crc.ROUTED_MASK + packet, crc.ROUTED_MASK + mask)
    if ethertype == _ETHERTYPE_IPV6:
        packet = _with_udp_checksum(packet)
    target_mac = route.target.mac if route.target else route.source.resolve_mac(route.dgid)
    return target_mac + route.source.mac + ethertype.to_bytes(2) + packet


def _source_port(route: Route) -> int:
    """It carries the flow label, folded as by `ibv_flow_label_to_udp_sport`, or else tells connections apart."""
    label = route.av.grh.flow_label or (route.source_qpn ^ route.dest_qpn)
    return _FIRST_SOURCE_PORT | (label ^ label >> 14) & 0x3FFF


def _with_udp_checksum(packet: bytes) -> bytes:
    """IPv6 does not allow a checksum of 0. The ICRC leaves this field out, so it can be filled in last."""
    ip, datagram = GRH.unpack(packet), packet[GRH.size :]
    # A number is congruent to the ones' complement sum of its 16-bit words, modulo 0xFFFF.
    total = int.from_bytes(ip.sgid + ip.dgid + datagram) + ip.payload_length + ip.next_header
    at = GRH.size + UDP_HEADER - 2
    return packet[:at] + (0xFFFF - total % 0xFFFF).to_bytes(2) + packet[at + 2 :]
