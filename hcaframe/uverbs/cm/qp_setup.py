"""The attributes with which a program moves its QP to each state. Source: Linux, core/cm.c and core/cma.c."""

from typing import Any

from hcaframe.abi.enums import Access, QPState, QPType
from hcaframe.engine.states import required_attributes
from hcaframe.errors import invalid
from hcaframe.uverbs.cm.handshake import State
from hcaframe.uverbs.cm.identifier import Identifier

_PAIRED = (State.REQUEST_RECEIVED, State.REPLY_SENT, State.REPLY_RECEIVED, State.ESTABLISHED)
#: By the state wanted: the state that the QP comes from, and the connection's states in which enough is known.
_STEPS: dict[int, tuple[QPState, tuple[State, ...]]] = {
    QPState.INIT: (QPState.RESET, (State.REQUEST_SENT, *_PAIRED)),
    QPState.RTR: (QPState.INIT, _PAIRED),
    QPState.RTS: (QPState.RTR, _PAIRED),
}


def qp_attributes(identifier: Identifier, state: int) -> dict[str, Any]:
    """What `rdma_init_qp_attr` gives, by the names in `ibv_qp_attr`."""
    if identifier.local is None:
        raise invalid("the identifier is bound to no device")
    start = {"qp_state": state, "pkey_index": 0, "port_num": identifier.local.port.number}
    if identifier.qp_type is QPType.UD:
        return start | {"qkey": identifier.qkey}
    handshake = identifier.handshake
    if handshake is None:
        return start | {"qp_access_flags": 0}
    if state not in _STEPS or handshake.state not in _STEPS[state][1]:
        raise invalid(f"a connection in the state {handshake.state.name} has no attributes for the QP state {state}")
    terms = handshake.terms
    reads = Access.REMOTE_READ | Access.REMOTE_ATOMIC if terms.responder_resources else Access(0)
    known = start | {
        "qp_access_flags": Access.REMOTE_WRITE | reads,
        "ah_attr": handshake.path.ah_attr,
        "path_mtu": handshake.path.mtu,
        "dest_qp_num": terms.qp_num,
        "rq_psn": handshake.psn,
        "sq_psn": handshake.peer.psn if handshake.peer else 0,
        "max_dest_rd_atomic": terms.responder_resources,
        "max_rd_atomic": terms.initiator_depth,
        "min_rnr_timer": 0,
        "timeout": identifier.ack_timeout,
        "retry_cnt": terms.retry_count,
        "rnr_retry": terms.rnr_retry_count,
    }
    wanted = required_attributes(identifier.qp_type, _STEPS[state][0], QPState(state))
    return {name: known[name] for name in ("qp_state", *wanted)}
