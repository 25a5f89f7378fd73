"""The lines in which programs sum up a failed `ibv_wc`, whatever the adapter.

Sources: NCCL, src/transport/net_ib/p2p.cc and its history; UCX, ib_iface.h and rc_verbs_iface.c; perftest,
perftest_resources.h; Open MPI and older UCX as their users' reports quote them; rdma-core, enum_strs.c.
"""

from hcaframe.abi.enums import WCStatus
from hcaframe.inspect.phrases import Phrase

_STATUS_TEXTS = {
    WCStatus.LOC_LEN_ERR: "local length error",
    WCStatus.LOC_QP_OP_ERR: "local qp operation error",
    WCStatus.LOC_PROT_ERR: "local protection error",
    WCStatus.WR_FLUSH_ERR: "work request flushed error",
    WCStatus.MW_BIND_ERR: "memory (?:management|bind) operation error",
    WCStatus.BAD_RESP_ERR: "bad response error",
    WCStatus.LOC_ACCESS_ERR: "local access error",
    WCStatus.REM_INV_REQ_ERR: "remote invalid request error",
    WCStatus.REM_ACCESS_ERR: "remote access error",
    WCStatus.REM_OP_ERR: "remote operation error",
    WCStatus.RETRY_EXC_ERR: "transport retry counter exceeded",
    WCStatus.RNR_RETRY_EXC_ERR: "rnr retry counter exceeded",
    WCStatus.REM_ABORT_ERR: "aborted error",
    WCStatus.FATAL_ERR: "fatal error",
    WCStatus.RESP_TIMEOUT_ERR: "response timeout error",
    WCStatus.GENERAL_ERR: "general error",
}
_STATUS = "(?:" + "|".join(f"{text}{{status={status:d}}}" for status, text in _STATUS_TEXTS.items()) + ")"
# NCCL's line may end with this number. If it was wrapped onto the next, only what follows tells it from a prefix.
_NCCL_VENDOR = r"(?:=|\x20+|\x20*\n[^\n]{0,160}?\b(?=\d+\x20*(?:\(|\n|\Z)))" + "{vendor_syndrome:d}"

SUMMARIES = (
    Phrase(
        "NCCL",
        r"completion (?:from peer \S+ )?with (?:error |status=(?:\w+\()?){status:d}\)?,? "
        r"opcode(?:=| )\S+ (?:(?:len|reqsize)(?:=| )\S+ )?vendor(?:_| )err" + _NCCL_VENDOR,
    ),
    Phrase(
        "UCX",
        r"completion(?<!got\x20completion)(?:\[\d+\])? with error(?::{side=requester}| on qp 0x{qpn:x}:| on \S+:) "
        + _STATUS
        + r",? (?:\[?qpn 0x{qpn:x} wrid \w+?(?: |(?=vendor)))?(?:vendor_err|syndrome) 0x{vendor_syndrome:x}",
    ),
    Phrase("perftest", r"failed status(?: |-...\(){status:d}\)?: wr_id -?\d+ syndrom 0x{vendor_syndrome:x}"),
    Phrase(
        "Open MPI",
        r"number {status:d} for wr_id \w+ opcode -?\d+"
        r"(?: vendor error(?:\x20+| (?=\d+ qp_idx)){vendor_syndrome:d})?",
    ),
)
