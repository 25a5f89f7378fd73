"""Address vectors. Source: Linux v2.6.25, mthca_av.c; rdma-core, providers/mthca/ah.c."""

from hcaframe.toolkit import AHAttr
from hcaframe_mthca.options import Lineage
from hcaframe_mthca.segments import GIDS_PER_PORT, AddressVector

#: The adapter's codes for the verbs rates, 2.5 and 5 Gb/s, that are slower than a 10 Gb/s port.
_RATE_CODES = {2: 1, 5: 3}
_UP_TO_2048_BYTES = 3
#: The adapter wants this in place of an unused GID.
_NO_GID = (2).to_bytes(16)


def pack_address(attr: AHAttr, pd_num: int, lineage: Lineage) -> bytes:
    route: dict[str, int | bytes] = {"dgid": _NO_GID}
    if attr.is_global:
        route = {
            "is_global": 1,
            "gid_index": (attr.port_num - 1) * GIDS_PER_PORT + attr.grh.sgid_index,
            "hop_limit": attr.grh.hop_limit,
            "traffic_class": attr.grh.traffic_class,
            "flow_label": attr.grh.flow_label,
            "dgid": attr.grh.dgid,
        }
    # libmthca ORs the verbs value into a byte that has the message size in it, which hides two of its bits.
    untranslated = attr.static_rate & ~(_UP_TO_2048_BYTES << AddressVector.static_rate.width)
    return AddressVector.pack(
        port=attr.port_num,
        pd=pd_num,
        path_bits=attr.src_path_bits,
        dlid=attr.dlid,
        message_size=_UP_TO_2048_BYTES,
        static_rate=_RATE_CODES.get(attr.static_rate, 0) if lineage.translates_rate else untranslated,
        sl=attr.sl,
        **route,
    )
