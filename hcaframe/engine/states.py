"""The QP state table. Source: ibv_modify_qp(3), and Linux's `qp_state_table` in core/verbs.c."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from attrs import evolve

from hcaframe.abi.attributes import AHAttr, QPAttr
from hcaframe.abi.enums import MTU, Access, QPAttrMask, QPState, QPType
from hcaframe.errors import invalid, require_range, unknown, unsupported

if TYPE_CHECKING:
    from hcaframe.engine.qp import QPContext

ATTRIBUTE_OF_MASK = {
    QPAttrMask.STATE: "qp_state",
    QPAttrMask.CUR_STATE: "cur_qp_state",
    QPAttrMask.EN_SQD_ASYNC_NOTIFY: "en_sqd_async_notify",
    QPAttrMask.ACCESS_FLAGS: "qp_access_flags",
    QPAttrMask.PKEY_INDEX: "pkey_index",
    QPAttrMask.PORT: "port_num",
    QPAttrMask.QKEY: "qkey",
    QPAttrMask.AV: "ah_attr",
    QPAttrMask.PATH_MTU: "path_mtu",
    QPAttrMask.TIMEOUT: "timeout",
    QPAttrMask.RETRY_CNT: "retry_cnt",
    QPAttrMask.RNR_RETRY: "rnr_retry",
    QPAttrMask.RQ_PSN: "rq_psn",
    QPAttrMask.MAX_QP_RD_ATOMIC: "max_rd_atomic",
    QPAttrMask.ALT_PATH: "alt_ah_attr",
    QPAttrMask.MIN_RNR_TIMER: "min_rnr_timer",
    QPAttrMask.SQ_PSN: "sq_psn",
    QPAttrMask.MAX_DEST_RD_ATOMIC: "max_dest_rd_atomic",
    QPAttrMask.PATH_MIG_STATE: "path_mig_state",
    QPAttrMask.CAP: "cap",
    QPAttrMask.DEST_QPN: "dest_qp_num",
}
_HIGHEST = {
    **dict.fromkeys(("rq_psn", "sq_psn", "dest_qp_num"), 0xFFFFFF),
    **dict.fromkeys(("timeout", "min_rnr_timer"), 31),
    **dict.fromkeys(("retry_cnt", "rnr_retry"), 7),
    "qkey": 0xFFFFFFFF,
    "qp_access_flags": 0xFF,
    "path_mig_state": 2,
    "en_sqd_async_notify": 0xFF,
}

# The attributes that each type of QP has at all. The table is cut down to these.
_ANY = {"cur_qp_state", "en_sqd_async_notify"}
_SPECIAL = _ANY | {"pkey_index", "qkey", "sq_psn"}
_PATH = {"ah_attr", "alt_ah_attr", "path_mig_state", "path_mtu", "dest_qp_num", "rq_psn"}
_UC = _ANY | _PATH | {"pkey_index", "port_num", "qp_access_flags", "sq_psn"}
_RETRIES = {"timeout", "retry_cnt", "rnr_retry", "max_rd_atomic"}
_RESPONSES = {"max_dest_rd_atomic", "min_rnr_timer"}
_ATTRIBUTES_OF_TYPE = {
    QPType.SMI: _SPECIAL,
    QPType.GSI: _SPECIAL,
    QPType.UD: _SPECIAL | {"port_num"},
    QPType.UC: _UC,
    QPType.RC: _UC | _RETRIES | _RESPONSES,
    QPType.RAW_PACKET: {"port_num"},
}
_INIT = {"pkey_index", "port_num", "qkey", "qp_access_flags"}
_RUNNING = {"cur_qp_state", "qkey", "qp_access_flags", "alt_ah_attr", "path_mig_state", "min_rnr_timer"}
_NONE: set[str] = set()
#: (required, optional) by (from, to). Any state may also go to RESET or ERR, with nothing else.
_TRANSITIONS = {
    (QPState.RESET, QPState.INIT): (_INIT, _NONE),
    (QPState.INIT, QPState.INIT): (_NONE, _INIT),
    (QPState.INIT, QPState.RTR): (
        {"ah_attr", "path_mtu", "dest_qp_num", "rq_psn"} | _RESPONSES,
        {"alt_ah_attr", "qp_access_flags", "pkey_index", "qkey"},
    ),
    (QPState.RTR, QPState.RTS): ({"sq_psn"} | _RETRIES, _RUNNING),
    (QPState.RTS, QPState.RTS): (_NONE, _RUNNING),
    (QPState.RTS, QPState.SQD): (_NONE, {"en_sqd_async_notify"}),
    (QPState.SQD, QPState.RTS): (_NONE, _RUNNING),
    (QPState.SQD, QPState.SQD): (_NONE, _INIT | _RETRIES | _RESPONSES | {"ah_attr", "alt_ah_attr", "path_mig_state"}),
    (QPState.SQE, QPState.RTS): (_NONE, {"cur_qp_state", "qkey", "qp_access_flags"}),
}


def next_attr(qp: QPContext, changes: Mapping[str, Any]) -> QPAttr:
    """The QP's attributes once `changes` are made. Refuses with EINVAL what the table or the port does not allow."""
    values = dict(changes)
    for name in values.keys() - ATTRIBUTE_OF_MASK.values():
        raise invalid(unknown("QP attribute", name, ATTRIBUTE_OF_MASK.values()))
    target = values.pop("qp_state", qp.state)
    require_range("qp_state", target, QPState.ERR)
    _check_transition(qp, QPState(target), set(values))
    if values.pop("cur_qp_state", qp.state) != qp.state:
        raise invalid(f"cur_qp_state is not {qp.state.name}, which is the QP's state")
    if "alt_ah_attr" in values:
        raise unsupported("alternate paths are not modelled")
    if target == QPState.RESET:
        return QPAttr(port_num=qp.spec.port_num)
    _check_values(qp, values)
    for name, kind in (("path_mtu", MTU), ("qp_access_flags", Access)):
        if name in values:
            values[name] = kind(values[name])
    return evolve(qp.attr, qp_state=QPState(target), **values)


def required_attributes(qp_type: QPType, start: QPState, target: QPState) -> set[str]:
    return _TRANSITIONS[start, target][0] & _ATTRIBUTES_OF_TYPE[qp_type]


def _check_transition(qp: QPContext, target: QPState, given: set[str]) -> None:
    step = f"{qp.state.name} to {target.name} on this {qp.qp_type.name} QP"
    is_exit = target is QPState.RESET or (target is QPState.ERR and qp.state is not QPState.RESET)
    entry = (_NONE, _NONE) if is_exit else _TRANSITIONS.get((qp.state, target))
    if entry is None:
        raise invalid(f"there is no transition from {step}")
    required, optional = (names & _ATTRIBUTES_OF_TYPE[qp.qp_type] for names in entry)
    if missing := required - given:
        raise invalid(f"{step} needs {', '.join(sorted(missing))}")
    if extra := given - required - optional:
        raise invalid(f"{step} does not take {', '.join(sorted(extra))}")


def _check_values(qp: QPContext, values: Mapping[str, Any]) -> None:
    hca = qp.context.hca
    port = hca.port(values.get("port_num", qp.attr.port_num))
    limits = _HIGHEST | {"pkey_index": len(port.pkeys) - 1}
    limits |= dict.fromkeys(("max_rd_atomic", "max_dest_rd_atomic"), hca.profile.max_qp_rd_atom)
    for name in values.keys() & limits.keys():
        require_range(name, values[name], limits[name])
    if "path_mtu" in values:
        require_range("path_mtu (an MTU value, not bytes)", values["path_mtu"], port.active_mtu, MTU.MTU_256)
    if "ah_attr" in values:
        if not isinstance(values["ah_attr"], AHAttr):
            raise invalid(f"ah_attr is a {type(values['ah_attr']).__name__}, not an AHAttr")
        hca.port(values["ah_attr"].port_num).check_source(values["ah_attr"])
