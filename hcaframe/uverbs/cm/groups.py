"""The multicast group that an IP address stands for. Source: Linux, core/cma.c."""

import zlib

from hcaframe.abi.attributes import AHAttr
from hcaframe.engine.port import IPV4_MAPPED
from hcaframe.errors import invalid
from hcaframe.uverbs.cm.addresses import Attachment, Endpoint
from hcaframe.uverbs.cm.services import PortSpace

MULTICAST_QPN = 0xFFFFFF
_FIRST_LID, _LID_COUNT = 0xC000, 0x3FFF
# An InfiniBand group's GID opens with its flags and scope, a signature, and the partition key.
_LINK_SCOPE, _DEFAULT_PARTITION = b"\xff\x12", b"\xff\xff"
#: It makes an IPv4 group's GID one that an IPv6 source can send to.
_GLOBAL_SCOPE = b"\xff\x0e"
_ASSIGNED = b"\xa0\x1b"
_SIGNATURES = {4: b"\x40\x1b", 6: b"\x60\x1b"}


def group_address(source: Attachment, space: PortSpace, group: Endpoint, fresh: int) -> AHAttr:
    """How to reach `group`. On InfiniBand the zero address asks for a new one, which is numbered `fresh`."""
    if source.port.is_ethernet:
        if group.ip.is_unspecified:
            raise invalid("Ethernet has no subnet manager to choose a multicast group")
        is_mixed = group.ip.version == 4 and not source.gid.startswith(IPV4_MAPPED)
        return source.address_of(_GLOBAL_SCOPE + group.gid[2:] if is_mixed else group.gid, 0, is_global=True)
    gid = _infiniband_gid(space, group, fresh)
    # Groups may share a LID, so nobody has to keep a table of them.
    return source.address_of(gid, _FIRST_LID + zlib.crc32(gid) % _LID_COUNT, is_global=True)


def _infiniband_gid(space: PortSpace, group: Endpoint, fresh: int) -> bytes:
    ip = group.ip
    if ip.is_unspecified:
        return _LINK_SCOPE + _ASSIGNED + _DEFAULT_PARTITION + fresh.to_bytes(10)
    if ip.version == 6 and ip.is_multicast and ip.packed[2:4] == _ASSIGNED:
        return ip.packed
    signature = _SIGNATURES[ip.version]
    if space is PortSpace.UDP:  # Its groups are kept apart from those of IPoIB.
        signature = signature[:1] + b"\x01"
    low_bits = 28 if ip.version == 4 else 80
    return _LINK_SCOPE + signature + _DEFAULT_PARTITION + (int(ip) % (1 << low_bits)).to_bytes(10)
