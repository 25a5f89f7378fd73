"""Wraps a transport packet for its link: native InfiniBand, or RoCE on Ethernet."""

import struct

from hcaframe.abi.enums import GidType, QPType
from hcaframe.engine.headers import LRH, NEXT_IS_BTH, NEXT_IS_GRH, ROCE_V2_PORT, IPv4
from hcaframe.engine.network_header import UDP_HEADER, network_header
from hcaframe.engine.port import IPV4_MAPPED, is_multicast_gid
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
    ethertype, mask = (
        (_ETHERTYPE_IPV4, crc.IPV4_MASK) if len(headers) == IPv4.size else (_ETHERTYPE_IPV6, crc.IPV6_MASK)
    )
    if route.gid_type is GidType.ROCE_V2:
        headers += struct.pack(">4H", _source_port(route), ROCE_V2_PORT, UDP_HEADER + length, 0)
        mask += crc.UDP_MASK
    else:
        ethertype = _ETHERTYPE_ROCE_V1
    packet = headers + transport
    icrc = crc.icrc(crc.ROUTED_MASK + packet, crc.ROUTED_MASK + mask)
    return _destination_mac(route) + route.source.mac + ethertype.to_bytes(2) + packet + icrc


def _source_port(route: Route) -> int:
    """It carries the flow label, folded as by `ibv_flow_label_to_udp_sport`, or else tells connections apart."""
    label = route.av.grh.flow_label or (route.source_qpn ^ route.dest_qpn)
    return _FIRST_SOURCE_PORT | (label ^ label >> 14) & 0x3FFF


def _destination_mac(route: Route) -> bytes:
    dgid = route.dgid
    if not is_multicast_gid(dgid):
        ports = route.source.hca.fabric.ports_on(route.source.link_layer)
        port = route.target or next((port for port in ports if dgid in port.gids), None)
        return port.mac if port else bytes(6)
    if dgid.startswith(IPV4_MAPPED):
        return b"\x01\x00\x5e" + bytes([dgid[13] & 0x7F]) + dgid[14:]  # RFC 1112
    return b"\x33\x33" + dgid[12:]  # RFC 2464
