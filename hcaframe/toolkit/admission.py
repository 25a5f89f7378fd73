"""Why a request is refused. The posting loops find out quickly that something is wrong; this says what."""

from __future__ import annotations

import errno
from collections.abc import Hashable, Iterator

from hcaframe.abi.enums import Opcode
from hcaframe.abi.opcodes import ALLOWED_OPCODES, ATOMICS, OUTBOUND
from hcaframe.abi.work import SGE, MWBind, RecvWR, SendWR
from hcaframe.buffers.memory import HostMemory
from hcaframe.errors import PostError, VerbsError
from hcaframe.toolkit.host import Host
from hcaframe.toolkit.queues import QueuePair, WorkQueue

# Bit 31 of a byte count marks inline data, so no entry reaches 2 GiB.
_SGE_BITS = {"addr": 64, "length": 31, "lkey": 32}
_BIND_BITS = {"mw_rkey": 32, "rkey": 32, "mr_lkey": 32, "addr": 64, "length": 64, "access": 6}
_SEND_BITS = {
    **dict.fromkeys(("remote_addr", "compare_add", "swap"), 64),
    **dict.fromkeys(("imm_data", "invalidate_rkey", "rkey", "remote_qkey"), 32),
    "opcode": 8,
    "flags": 4,
    "remote_qpn": 24,
    "pkey_index": 16,
}


def refusal(reason: str) -> PostError:
    return PostError(errno.EINVAL, reason)


def queue_full(queue: WorkQueue, kind: str) -> PostError:
    advice = "only polling a signalled completion frees send slots" if kind == "send" else "poll some completions"
    return PostError(errno.ENOMEM, f"the {kind} queue is full with {queue.capacity} requests; {advice}")


def too_many_entries(count: int, queue: WorkQueue) -> PostError:
    return refusal(f"it has {count} entries, and the queue was granted {queue.max_sge}")


def bad_opcode(qp: QueuePair, opcode: object) -> PostError:
    name = next((known.name for known in Opcode if known == opcode), repr(opcode))
    if opcode in ALLOWED_OPCODES[qp.spec.qp_type]:
        return refusal(f"this device does not support the opcode {name}")
    return refusal(f"this {qp.spec.qp_type.name} QP cannot post the opcode {name}")


def check_datagram(wr: SendWR, host: Host) -> None:
    if wr.ah not in host.address_handles:
        raise refusal("a datagram needs `ah`, an open address handle of this device")
    if wr.remote_qpn >> 24 or wr.remote_qkey >> 32 or wr.pkey_index >> 16:
        raise OverflowError


def check_operands(wr: SendWR) -> None:
    """The checks that only atomics and window operations need."""
    if wr.opcode in ATOMICS and len(wr.sg_list) > 1:
        raise refusal(f"an atomic takes one entry of 8 bytes, and it has {len(wr.sg_list)} entries")
    if wr.opcode == Opcode.BIND_MW and not isinstance(wr.bind, MWBind):
        raise refusal("BIND_MW needs `bind`; make the request with mw.bind_request()")
    if (wr.compare_add | wr.swap) >> 64 or (wr.bind and bad_field(wr, SendWR)):
        raise OverflowError


def gather_inline(qp: QueuePair, wr: SendWR, memory: HostMemory) -> bytes:
    """The data of an INLINE request. As on hardware, its keys do not matter."""
    if wr.opcode not in OUTBOUND:
        raise refusal(f"INLINE is for sends and RDMA writes, not for {Opcode(wr.opcode).name}")
    try:
        pieces = [memory.window(sge.addr, sge.length) for sge in wr.sg_list if sge.length]
    except VerbsError as error:
        raise PostError(error.errno, f"its inline data cannot be read: {error.strerror}") from None
    if (length := sum(map(len, pieces))) > qp.cap.max_inline_data:
        raise refusal(f"it has {length} bytes of inline data, and the QP was granted {qp.cap.max_inline_data}")
    return b"".join(pieces)


def bad_field(wr: object, kind: type[SendWR] | type[RecvWR]) -> PostError | None:
    """The first thing in `wr` that has the wrong type or does not fit its field."""
    return next(map(refusal, _faults(wr, kind)), None)


def _faults(wr: object, kind: type[SendWR] | type[RecvWR]) -> Iterator[str]:
    if not isinstance(wr, kind):
        yield f"it is a {type(wr).__name__}, not a {kind.__name__}"
        return
    yield from _too_wide(wr, "", {"wr_id": 64})
    if isinstance(wr, SendWR):
        yield from _too_wide(wr, "", _SEND_BITS)
        if not isinstance(wr.ah, Hashable):
            yield f"ah is a {type(wr.ah).__name__}, not an address handle"
        if wr.bind is not None:
            yield from _too_wide(wr.bind, "bind.", _BIND_BITS)
    if not isinstance(wr.sg_list, list | tuple):
        yield f"sg_list is a {type(wr.sg_list).__name__}, not a list"
        return
    for index, sge in enumerate(wr.sg_list):
        if not isinstance(sge, SGE):
            yield f"sg_list[{index}] is a {type(sge).__name__}, not an SGE; make one with mr.sge()"
        yield from _too_wide(sge, f"sg_list[{index}].", _SGE_BITS)


def _too_wide(holder: object, prefix: str, widths: dict[str, int]) -> Iterator[str]:
    for name, width in widths.items():
        value = getattr(holder, name, None)
        if not isinstance(value, int) or int(value) >> width:
            yield f"{prefix}{name} is {value!r}, and must be an unsigned integer of at most {width} bits"
