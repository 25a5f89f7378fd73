"""Turns a case's requests into work requests, and completions into a case's records."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import asdict

from hcaframe.abi.attributes import AHAttr, GlobalRoute
from hcaframe.abi.enums import Opcode, SendFlags, WCFlags, WCOpcode
from hcaframe.abi.work import SGE, WC, RecvWR, SendWR
from hcaframe.inspect.replay.claim import Json
from hcaframe.verbs.pd import PD

_NUMBERS = ("remote_addr", "rkey", "compare_add", "swap", "invalidate_rkey", "remote_qpn", "remote_qkey", "pkey_index")
_RECEIVED = (WCOpcode.RECV, WCOpcode.RECV_RDMA_WITH_IMM)
_ANSWERED = (WCOpcode.RDMA_READ, WCOpcode.COMP_SWAP, WCOpcode.FETCH_ADD)


def receive_request(request: Json) -> RecvWR:
    return RecvWR(request["wr_id"], _entries(request))


def send_request(request: Json, pd: PD) -> SendWR:
    return SendWR(
        request["wr_id"],
        Opcode[request["opcode"]],
        [pd.device.sge(bytes.fromhex(piece)) for piece in request.get("data", ())] or _entries(request),
        flags=sum({SendFlags[name] for name in request.get("flags", ())}),
        imm_data=int(request.get("imm", "0"), 16),
        ah=pd.create_ah(_address(request["ah"])) if "ah" in request else None,
        **{name: request[name] for name in _NUMBERS if name in request},
    )


def completion_fields(wc: WC) -> Json:
    """Every field of a completion, in a case's terms."""
    return {name: value for name, value in asdict(wc, recurse=False).items() if type(value) is int} | {
        "status": wc.status.name,
        "opcode": wc.opcode.name,
        "imm": f"{wc.imm_data:08x}",
        "wc_flags": [flag.name for flag in WCFlags if flag in wc.wc_flags],
        "invalidated_rkey": wc.invalidated_rkey,
    }


def completion_record(wc: WC, error_fields: Sequence[str]) -> Json:
    """The fields of a completion that a C driver sets."""
    if wc.status:
        names = list(error_fields)
    elif wc.opcode in _RECEIVED:
        names = ["wr_id", "status", "opcode", "byte_len", *["imm"] * (WCFlags.WITH_IMM in wc.wc_flags)]
        names += ["qp_num", "src_qp", "wc_flags", "pkey_index", "slid", "sl", "dlid_path_bits"]
        names += ["invalidated_rkey"] * (WCFlags.WITH_INV in wc.wc_flags)
    else:
        names = ["wr_id", "status", "opcode", *["byte_len"] * (wc.opcode in _ANSWERED), "qp_num", "wc_flags"]
    values = completion_fields(wc)
    return {name: values[name] for name in names}


def _entries(request: Json) -> list[SGE]:
    return [SGE(*entry) for entry in request.get("sg_list", ())]


def _address(ah: Json) -> AHAttr:
    if "grh" in ah:
        route: Json = ah["grh"] | {"dgid": bytes.fromhex(ah["grh"]["dgid"])}
        ah = ah | {"grh": GlobalRoute(**route)}
    return AHAttr(**ah)
