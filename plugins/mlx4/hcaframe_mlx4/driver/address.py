"""Address vectors. Source: rdma-core, providers/mlx4/verbs.c, mlx4_create_ah."""

from hcaframe.toolkit import AHAttr, LinkLayer, Port
from hcaframe_mlx4.segments import RATE_OFFSET, Datagram

#: Where the address vector ends in a datagram segment, and where the VLAN and the MAC begin.
VECTOR_END = Datagram.remote_qpn.offset
LINK_ADDRESS = Datagram.vlan.offset


def address_vector(pd_num: int, attr: AHAttr, port: Port) -> tuple[bytes, bytes]:
    """The parts of a datagram segment that come from an address handle: before the remote QP, and after the Q_Key."""
    fields: dict[str, int | bytes] = {"port": attr.port_num, "pdn": pd_num}
    if attr.static_rate:
        fields["static_rate"] = attr.static_rate + RATE_OFFSET
    if port.link_layer is LinkLayer.ETHERNET:
        fields |= {"sl": (attr.sl & 7) << 1, "mac": port.resolve_mac(attr.grh.dgid)}
    else:
        fields |= {"sl": attr.sl, "dlid": attr.dlid, "path_bits": attr.src_path_bits}
    if attr.is_global:
        grh = attr.grh
        fields |= {"is_global": 1, "gid_index": grh.sgid_index, "hop_limit": grh.hop_limit, "dgid": grh.dgid}
        fields |= {"traffic_class": grh.traffic_class, "flow_label": grh.flow_label}
    segment = Datagram.pack(**fields)
    return segment[:VECTOR_END], segment[LINK_ADDRESS:]
