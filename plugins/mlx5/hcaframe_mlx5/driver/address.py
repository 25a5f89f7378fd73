"""Address vectors. Source: rdma-core, providers/mlx5/verbs.c, mlx5_create_ah."""

from hcaframe.toolkit import AHAttr, GidType, LinkLayer, Port
from hcaframe_mlx5.segments import AddressVector

#: The adapter's code for each `enum ibv_rate`. One that it lacks is rounded up, in the end to unlimited, which is 0.
_RATE_CODES = dict(enumerate([7, 8, 9, 10, 11, 12, 13, 14, 15, 11, 13, 15, 0, 9, 15, 0, 0, 9, 13], start=2))
_FIRST_SOURCE_PORT = 0xC000


def address_vector(attr: AHAttr, port: Port) -> bytes:
    """The part of a datagram's address that does not change between requests."""
    vector = AddressVector(static_rate=_RATE_CODES.get(attr.static_rate, 0))
    route = attr.grh
    if attr.is_global:
        vector.rgid, vector.sgid_index, vector.flow_label = route.dgid, route.sgid_index, route.flow_label
        vector.traffic_class, vector.hop_limit = route.traffic_class, route.hop_limit
    if port.link_layer is LinkLayer.INFINIBAND:
        vector.rlid, vector.sl, vector.src_path_bits = attr.dlid, attr.sl, attr.src_path_bits
        vector.grh = attr.is_global
    else:
        vector.sl = (attr.sl & 7) << 1
        vector.rmac = port.resolve_mac(route.dgid)
        if port.gid_types[route.sgid_index] is GidType.ROCE_V2:
            vector.rlid = _FIRST_SOURCE_PORT | (route.flow_label ^ route.flow_label >> 14) & 0x3FFF
    return bytes(vector)
