"""The rules that hold on every adapter."""

from functools import partial

from hcaframe.abi.enums import WCStatus
from hcaframe.rules import Blame, Rule

_caller = partial(Rule, blame=Blame.CALLER)
_driver = partial(Rule, blame=Blame.DRIVER)
_nobody = partial(Rule, blame=Blame.NOBODY, source="ibv_modify_qp(3), retry_cnt", status=WCStatus.RETRY_EXC_ERR)
_key = partial(_caller, source="ibv_reg_mr(3)", status=WCStatus.LOC_PROT_ERR)
_remote_key = partial(_caller, source="ibv_reg_mr(3)", status=WCStatus.REM_ACCESS_ERR)
_path = partial(_caller, source="ibv_modify_qp(3)", status=WCStatus.RETRY_EXC_ERR)
_UNIT_TESTS = "google/rdma-unit-test"

MR_KEY = _key(
    id="mr.key",
    summary="an entry's lkey must name a region that is registered on this device",
    fix="use the region's lkey, and keep it registered until the request completes",
)
MR_PD = _key(
    id="mr.pd",
    summary="a region must be in the protection domain of the queue that uses it",
    fix="register the buffer in the queue's PD",
)
MR_BOUNDS = _key(
    id="mr.bounds",
    summary="an entry must lie inside the region that its lkey names",
    fix="shorten the entry, or register a larger region",
)
MR_ACCESS = _key(
    id="mr.access",
    summary="the adapter writes only to regions that have LOCAL_WRITE",
    fix="register the buffer with LOCAL_WRITE",
)
MR_UNMAPPED = _key(
    id="mr.unmapped",
    summary="registered memory must stay mapped",
    fix="deregister a region before its memory is freed",
    inferred=True,
)
REMOTE_KEY = _remote_key(
    id="remote.key",
    summary="an rkey must name a region or bound window that the responder still has",
    fix="send the peer the region's rkey, and keep it registered while the peer may use it",
)
REMOTE_PD = _remote_key(
    id="remote.pd",
    summary="an rkey must belong to the responding QP's protection domain, and a type 2 window's to that very QP",
    fix="register the buffer in the responder's PD, or bind the window through the responding QP",
)
REMOTE_BOUNDS = _remote_key(
    id="remote.bounds",
    summary="remote address plus length must stay inside what the rkey names",
    fix="shorten the request by as much as its address has moved",
)
REMOTE_ACCESS = _remote_key(
    id="remote.access",
    summary="an rkey must grant the kind of access that is made with it",
    fix="register the region, or bind the window, with that right",
)
QP_ACCESS = _caller(
    id="qp.access",
    summary="the responding QP must allow the kind of access",
    fix="add the right to the responder's qp_access_flags; reads and atomics also need max_dest_rd_atomic above 0",
    source="ibv_modify_qp(3)",
    status=WCStatus.REM_INV_REQ_ERR,
)
QP_STATE = _caller(
    id="qp.state",
    summary="sends are posted only once the QP has reached RTS",
    fix="connect the QP first",
    source="ibv_post_send(3)",
    inferred=True,
)
ATOMIC_ALIGNMENT = _caller(
    id="atomic.alignment",
    summary="the target of an atomic must be aligned to 8 bytes",
    fix="align the remote address",
    source=f"{_UNIT_TESTS}, FetchAddUnaligned",
    status=WCStatus.REM_INV_REQ_ERR,
)
ATOMIC_LENGTH = _caller(
    id="atomic.length",
    summary="an atomic returns its result into exactly 8 bytes",
    fix="give it one entry of 8 bytes",
    source="ibv_wr_post(3)",
    status=WCStatus.LOC_LEN_ERR,
)
MESSAGE_LENGTH = _caller(
    id="message.length",
    summary="a datagram must fit the port's MTU, and any other message max_msg_sz",
    fix="split the message",
    source=f"ibv_query_port(3); {_UNIT_TESTS}, SendLargerThanMtu",
    status=WCStatus.LOC_LEN_ERR,
)
RECV_LENGTH = _caller(
    id="recv.length",
    summary="a receive must hold the whole message",
    fix="post larger receives",
    source=f"{_UNIT_TESTS}, SendWithTooSmallRecv",
    status=WCStatus.LOC_LEN_ERR,
)
RECV_MISSING = Rule(
    id="recv.missing",
    blame=Blame.PEER,
    summary="a receive must be posted before the sender's RNR retries run out",
    fix="post receives earlier, or raise rnr_retry (7 never gives up)",
    source="ibv_modify_qp(3), rnr_retry",
    status=WCStatus.RNR_RETRY_EXC_ERR,
)
UD_GRH_ROOM = _caller(
    id="ud.grh_room",
    summary="a UD receive must hold 40 bytes more than the payload",
    fix="add 40 bytes for the GRH; the payload starts after them",
    source="ibv_post_recv(3)",
)
UD_QKEY = _caller(
    id="ud.qkey",
    summary="a datagram must carry the Q_Key of the QP that it is sent to",
    fix="set remote_qkey to the receiver's qkey",
    source="ibv_post_send(3)",
)
PATH_ADDRESS = _path(
    id="path.address",
    summary="a message must be addressed to a port and a QP that exist",
    fix="check the LID or GID and the QP number that the two sides exchanged",
)
PATH_PEER = _path(
    id="path.peer",
    summary="two QPs must be of one type, and a connected responder must name the requester as its destination",
    fix="connect each QP to the other",
)
PATH_PKEY = _path(
    id="path.pkey",
    summary="both ends must be in one partition, and one of them a full member",
    fix="choose matching pkey_index values",
)
PATH_PSN = _path(
    id="path.psn",
    summary="the requester's sq_psn must equal the responder's rq_psn",
    fix="exchange the starting PSNs, and reset both QPs when reconnecting",
)
PATH_MTU = _path(
    id="path.mtu",
    summary="both ends of a connection must use one path MTU",
    fix="give both QPs the same path_mtu",
    status=WCStatus.REM_INV_REQ_ERR,
    inferred=True,
)
PEER_NOT_READY = _path(
    id="peer.not_ready",
    summary="the responder must reach RTR before messages are sent to it",
    fix="wait until the peer says that its QP is ready",
)
PEER_GONE = _nobody(
    id="peer.gone",
    summary="a peer that has failed, been reset or been destroyed does not answer",
    fix="reconnect",
)
LINK_DOWN = _nobody(
    id="link.down",
    summary="nothing crosses a port that is down",
    fix="raise timeout or retry_cnt to outlast the outage, or reconnect",
)
INJECTED = _nobody(
    id="fault.injected",
    summary="a fault was injected on purpose",
    fix="none is needed",
    source="hcaframe's fault injection",
)
BUFFER_CHANGED = _caller(
    id="buffer.changed",
    summary="a request's buffer must not be written until the request completes",
    fix="wait for the completion before reusing the buffer, or send it INLINE",
    source="ibv_post_send(3)",
)
CQ_OVERRUN = _caller(
    id="cq.overrun",
    summary="unpolled completions must never exceed the size of the CQ",
    fix="poll more often, or size the CQ for all the queues that use it",
    source="ibv_poll_cq(3)",
)
MW_BIND = _caller(
    id="mw.bind",
    summary="a window binds inside a region of its own PD that has MW_BIND and the rights that the window passes on",
    fix="register the region with MW_BIND and LOCAL_WRITE, and invalidate a type 2 window before binding it again",
    source="ibv_bind_mw(3)",
    status=WCStatus.MW_BIND_ERR,
)
MW_INVALIDATE = _caller(
    id="mw.invalidate",
    summary="only the current key of a bound type 2 window can be invalidated, from its own PD",
    fix="pass the rkey that the bind gave the window",
    source="ibv_alloc_mw(3)",
    status=WCStatus.MW_BIND_ERR,
)

WQE_OPCODE = _driver(
    id="wqe.opcode",
    summary="a WQE's opcode must be one that the QP's transport has",
    fix="check the opcode, and that the WQE was written at this position",
    source="ibv_post_send(3)",
)
WQE_SIZE = _driver(
    id="wqe.size",
    summary="a WQE's size must cover its segments exactly, and fit the ring",
    fix="count every segment, in units of 16 bytes",
    source="rdma-core, the providers' post_send",
    inferred=True,
)
WQE_REWRITTEN = _driver(
    id="wqe.rewritten",
    summary="a slot must not be written until a completion has covered its WQE",
    fix="count the slots that each WQE takes, and free them only by polling",
    source="DPDK commit f04f1d51564b",
    inferred=True,
)
SQ_OVERRUN = _driver(
    id="sq.overrun",
    summary="no more WQEs can be outstanding than the ring has slots",
    fix="wait for completions before posting more",
    source="ibv_create_qp(3), max_send_wr",
    inferred=True,
)
RQ_TERMINATOR = _driver(
    id="rq.terminator",
    summary="a scatter list that does not fill its WQE must end with the lkey 0x100",
    fix="write the terminator after the last entry",
    source="rdma-core, the providers' post_recv",
    inferred=True,
    status=WCStatus.LOC_PROT_ERR,
)
DOORBELL_QUEUE = _driver(
    id="doorbell.queue",
    summary="a doorbell must be written to a doorbell register, and name a queue of this device",
    fix="check the offset, the byte order and the queue number",
    source="rdma-core, the providers' doorbell writes",
    inferred=True,
)
DOORBELL_RECORD = _driver(
    id="doorbell.record",
    summary="a doorbell record must start at zero and hold the count of what was posted",
    fix="store the producer counter, big-endian, after the WQEs and before the doorbell",
    source="rdma-core, the providers' doorbell records",
    inferred=True,
)
CQ_CONSUMER = _driver(
    id="cq.consumer",
    summary="a CQ's consumer index must never pass what the adapter has produced",
    fix="store the count of entries polled, big-endian, and poll only entries that are valid",
    source="rdma-core, the providers' poll_cq",
    inferred=True,
)
END_PADDING = _driver(
    id="padding.capability",
    summary="end padding may be asked only of an adapter that has the capability",
    fix="check PCI_WRITE_END_PADDING in device_cap_flags_ex first",
    source="ibv_query_device_ex(3)",
)
HEADER_FORM = _driver(
    id="header.form",
    summary="a special QP's WQE must open with a whole UD send header",
    fix="build LRH, an optional GRH, BTH and DETH",
    source="Linux v2.6.25, core/ud_header.c",
)
HEADER_LENGTH = _driver(
    id="header.length",
    summary="the length in a special QP's header must be that of the packet",
    fix="post no immediate, and a whole 256-byte MAD",
    source="Linux v2.6.25, core/ud_header.c",
    inferred=True,
)

ALL = [rule for rule in list(globals().values()) if isinstance(rule, Rule)]
