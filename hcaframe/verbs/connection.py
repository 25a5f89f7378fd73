"""The modify calls that take QPs to RTS, done for you."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from hcaframe.abi.attributes import AHAttr, GlobalRoute
from hcaframe.abi.enums import Access, GidType, QPState
from hcaframe.abi.opcodes import SPECIAL_QP_TYPES
from hcaframe.engine.states import required_attributes
from hcaframe.errors import invalid, require_range, unknown
from hcaframe.verbs.qp import QPHandle

DEFAULT_QKEY = 0x11111111
GSI_QKEY = 0x80010000
_WAY_UP = (QPState.RESET, QPState.INIT, QPState.RTR, QPState.RTS)


def connect(a: QPHandle, b: QPHandle, **attributes: Any) -> None:
    """Reset two QPs if need be, and take them to RTS facing each other.

    Keywords replace the defaults of `bring_up` on both sides. Datagram QPs still need an AH: see `path_to`.
    """
    _expect_qps(a, b)
    if a.device.fabric is not b.device.fabric:
        raise invalid("the QPs are on different fabrics; open both devices with the same `fabric=Fabric()`")
    if a.qp_type != b.qp_type:
        raise invalid(f"the QPs must be of one type, and are {a.qp_type.name} and {b.qp_type.name}")
    if a.context.port.link_layer is not b.context.port.link_layer:
        raise invalid("an InfiniBand port cannot be connected to an Ethernet port")
    with a.device.fabric.lock:
        for qp in (a, b):
            if qp.state > QPState.INIT:
                qp.modify(QPState.RESET)
        bring_up(a, b, **attributes)
        if b is not a:
            bring_up(b, a, **attributes)


def bring_up(qp: QPHandle, peer: QPHandle | None = None, state: QPState = QPState.RTS, **attributes: Any) -> None:
    """Take one QP up from where it is to `state`, facing `peer`, or else itself.

    By default it allows every remote access, uses the largest common MTU and `DEFAULT_QKEY`, times out after 67 ms,
    retries seven times, and never gives up on RNR. Keywords of `QPAttr` replace any of these.
    """
    peer = qp if peer is None else peer
    _expect_qps(qp, peer)
    require_range("state", state, QPState.ERR)
    port_num = attributes.get("port_num", qp.context.port.number)
    peer_port = attributes.get("port_num") if peer.state is QPState.RESET else None
    rd_atomic = min(qp.device.profile.max_qp_rd_atom, peer.device.profile.max_qp_rd_atom)
    defaults = {
        "pkey_index": 0,
        "port_num": port_num,
        "qkey": GSI_QKEY if qp.qp_type in SPECIAL_QP_TYPES else DEFAULT_QKEY,
        "qp_access_flags": Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC,
        "ah_attr": path_to(peer, port_num=port_num, peer_port_num=peer_port),
        "path_mtu": min(qp.context.port.active_mtu, peer.context.port.active_mtu),
        "dest_qp_num": peer.qp_num,
        "rq_psn": 0,
        "sq_psn": 0,
        "max_dest_rd_atomic": rd_atomic,
        "max_rd_atomic": rd_atomic,
        "min_rnr_timer": 12,
        "timeout": 14,
        "retry_cnt": 7,
        "rnr_retry": 7,
    }
    for name in attributes.keys() - defaults.keys():
        raise invalid(unknown("QP attribute", name, defaults))
    if not qp.state <= state <= QPState.RTS:
        raise invalid(f"there is no way up from {qp.state.name} to {QPState(state).name}; reset the QP first")
    values = defaults | attributes
    for start, target in pairwise(_WAY_UP[qp.state : state + 1]):
        qp.modify(target, **{name: values[name] for name in required_attributes(qp.qp_type, start, target)})


def path_to(peer: QPHandle, *, is_global: bool = False, port_num: int = 1, peer_port_num: int | None = None) -> AHAttr:
    """The address of `peer`'s port, as seen from the local `port_num`. On Ethernet it is RoCE v2 over IPv4."""
    _expect_qps(peer)
    port = peer.device.hca.port(peer_port_num) if peer_port_num else peer.context.port
    if not (is_global or port.is_ethernet):
        return AHAttr(dlid=port.lid, port_num=port_num)
    index = max((i for i, kind in enumerate(port.gid_types[:4]) if kind is GidType.ROCE_V2), default=0)
    return AHAttr(
        dlid=port.lid, port_num=port_num, grh=GlobalRoute(dgid=port.gids[index], sgid_index=index, hop_limit=64)
    )


def _expect_qps(*qps: object) -> None:
    for qp in qps:
        if not isinstance(qp, QPHandle):
            raise invalid(f"{qp!r} is not a QP")
