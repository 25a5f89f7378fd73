"""InfiniBand packet headers. Source: Linux v2.6.25, core/ud_header.c."""

from hcaframe.buffers.fields import bits, flag, raw, uint
from hcaframe.buffers.segment import Segment

NEXT_IS_BTH = 2
NEXT_IS_GRH = 3
GRH_NEXT_HEADER = 0x1B
PERMISSIVE_LID = 0xFFFF
ROCE_V2_PORT = 4791


class LRH(Segment, size=8):
    """The local route header."""

    vl = bits(0x00, 31, 28)
    version = bits(0x00, 27, 24)
    sl = bits(0x00, 23, 20)
    next_header = bits(0x00, 17, 16, doc="2: a BTH follows; 3: a GRH does")
    dlid = bits(0x00, 15, 0)
    packet_length = bits(0x04, 26, 16, doc="in four-byte words, up to and with the ICRC")
    slid = bits(0x04, 15, 0)


class GRH(Segment, size=40):
    """The global route header. An IPv6 header has the same layout."""

    version = bits(0x00, 31, 28)
    traffic_class = bits(0x00, 27, 20)
    flow_label = bits(0x00, 19, 0)
    payload_length = bits(0x04, 31, 16)
    next_header = bits(0x04, 15, 8)
    hop_limit = bits(0x04, 7, 0)
    sgid = raw(0x08, 16)
    dgid = raw(0x18, 16)


class IPv4(Segment, size=20):
    """An IPv4 header without options. Source: RFC 791."""

    version = bits(0x00, 31, 28)
    header_words = bits(0x00, 27, 24)
    tos = bits(0x00, 23, 16)
    total_length = bits(0x00, 15, 0)
    identification = bits(0x04, 31, 16)
    dont_fragment = flag(0x04, 14)
    ttl = bits(0x08, 31, 24)
    protocol = bits(0x08, 23, 16)
    checksum = bits(0x08, 15, 0)
    source = raw(0x0C, 4)
    target = raw(0x10, 4)


class BTH(Segment, size=12):
    """The base transport header."""

    opcode = bits(0x00, 31, 24)
    solicited = flag(0x00, 23)
    migrated = flag(0x00, 22)
    pad_count = bits(0x00, 21, 20)
    version = bits(0x00, 19, 16)
    pkey = bits(0x00, 15, 0)
    dest_qpn = bits(0x04, 23, 0)
    ack_request = flag(0x08, 31)
    psn = bits(0x08, 23, 0)


class DETH(Segment, size=8):
    """The datagram extended transport header."""

    qkey = uint(0x00, 4)
    source_qpn = bits(0x04, 23, 0)
