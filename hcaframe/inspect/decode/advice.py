"""What each completion status means, whose fault it is, and what to look at first."""

from typing import NamedTuple

from hcaframe.abi.enums import WCStatus
from hcaframe.inspect.entries import Cqe


class Advice(NamedTuple):
    meaning: str
    fault: str
    check: str


_HERE = "this side"
_ADVICE: dict[int | None, Advice] = {
    WCStatus.LOC_LEN_ERR: Advice(
        "A length does not fit: a send is longer than the port allows, or a message is longer than its receive.",
        _HERE,
        "The sum of the request's entries. A UD send must fit one MTU, and a UD receive needs 40 bytes more.",
    ),
    WCStatus.LOC_QP_OP_ERR: Advice(
        "The adapter could not make sense of the WQE on this QP.",
        _HERE,
        "That the QP type allows the opcode, that the WQE's size matches its segments, and that nothing overwrote "
        "the ring. After fork(), that ibv_fork_init() was called.",
    ),
    WCStatus.LOC_PROT_ERR: Advice(
        "A buffer of this request is not covered by the key that came with it.",
        _HERE,
        "That each entry lies inside the region of its lkey, that the region is still registered and in the QP's "
        "protection domain, and that it has LOCAL_WRITE if data lands in it.",
    ),
    WCStatus.WR_FLUSH_ERR: Advice(
        "The request never ran, because its QP was already in the error state.",
        "not this request",
        "The first error on this QP, here and in the peer's log. Flushes are normal when a QP is torn down.",
    ),
    WCStatus.MW_BIND_ERR: Advice(
        "A request that binds, registers or invalidates a memory key failed.",
        _HERE,
        "The key's state, its protection domain, and that the range and rights fit the region behind it.",
    ),
    WCStatus.BAD_RESP_ERR: Advice(
        "The responder answered with an opcode that does not fit the request.",
        "the peer",
        "That both QPs name each other, and that no older connection still uses these numbers.",
    ),
    WCStatus.LOC_ACCESS_ERR: Advice(
        "An incoming RDMA write with immediate broke the protection of the buffer that it named.",
        "the peer, or this side's registration",
        "The rkey, address and length that the peer was given, and that the region has REMOTE_WRITE.",
    ),
    WCStatus.REM_INV_REQ_ERR: Advice(
        "The responder refused the request as invalid.",
        "either side: they disagree on what is allowed",
        "That the peer's receive is long enough, that its QP's access flags allow the operation, that max_rd_atomic "
        "is at most its max_dest_rd_atomic, and that an atomic's address is a multiple of 8.",
    ),
    WCStatus.REM_ACCESS_ERR: Advice(
        "The responder refused the remote address or key.",
        "this side's request, or the peer's registration",
        "That address plus length stays inside the region of the rkey, that the peer has not deregistered it, and "
        "that it grants this kind of remote access.",
    ),
    WCStatus.REM_OP_ERR: Advice(
        "The request was valid, and the responder failed to carry it out.",
        "the peer",
        "The peer's log: its receive has usually failed with an error of its own, such as a bad lkey.",
    ),
    WCStatus.RETRY_EXC_ERR: Advice(
        "The peer never acknowledged the request, however often it was sent.",
        "the peer or the network",
        "Whether the peer died or failed first. If this was the first message: its QP state, and the LID or GID "
        "index, QP number and PSN on both sides. Else the link, and whether the timeout suits its load.",
    ),
    WCStatus.RNR_RETRY_EXC_ERR: Advice(
        "The peer had no receive posted, however often the request was sent.",
        "the peer",
        "That the peer posts receives before it invites sends, and keeps up. An rnr_retry of 7 waits for ever.",
    ),
    WCStatus.REM_ABORT_ERR: Advice(
        "The operation was aborted before it was complete.",
        "the peer, as a rule",
        "The peer's log for an error at the same time.",
    ),
    WCStatus.FATAL_ERR: Advice(
        "The adapter met a fatal error.", "the adapter", "The kernel log, and the device's asynchronous events."
    ),
}
_ON_RECEIVE: dict[int | None, Advice] = {
    WCStatus.LOC_LEN_ERR: Advice(
        "A message was longer than the receive that took it.",
        "this side's receive, or the peer's send",
        "The sum of the receive's entries against the longest message. A UD receive needs 40 bytes more.",
    ),
}
_OTHER = Advice(
    "A failure that the common statuses do not describe.",
    "unknown",
    "The kernel log at that time. The adapter's maker can read the vendor syndrome.",
)


def advice_for(cqe: Cqe) -> Advice:
    return (_ON_RECEIVE.get(cqe.status) if cqe.side == "responder" else None) or _ADVICE.get(cqe.status, _OTHER)
