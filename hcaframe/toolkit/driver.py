"""The driver half of a plugin. Its methods are the hook implementations for one open device."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from hcaframe.abi.attributes import AHAttr
from hcaframe.abi.opcodes import ATOMICS, INLINE, LOCAL
from hcaframe.abi.work import WC, RecvWR, SendWR
from hcaframe.engine.layouts import CQSpec, QPSpec, RQSpec
from hcaframe.errors import PostError, unsupported
from hcaframe.toolkit import admission
from hcaframe.toolkit.host import Host
from hcaframe.toolkit.queues import CompletionQueue, QueuePair, ReceiveQueue

_WITH_OPERANDS = ATOMICS | LOCAL
_MALFORMED = (TypeError, AttributeError, OverflowError)


class Driver(ABC):
    """A subclass supplies `alloc_qp` and `alloc_cq`, and the queues that they return write and read the bytes.

    The posting hooks are written here once. A subclass may override them under the same signatures, which
    `hcaframe.hookspecs` documents; no decorator is needed.
    """

    def __init__(self, host: Host) -> None:
        self.host = host
        #: The live queues by the adapter's number, for finding the owner of a CQE. The core keeps these up to date.
        self.qps: dict[int, Any] = {}
        self.srqs: dict[int, Any] = {}
        self.wqs: dict[int, Any] = {}

    @abstractmethod
    def alloc_qp(self, spec: QPSpec) -> QueuePair: ...

    @abstractmethod
    def alloc_cq(self, spec: CQSpec) -> CompletionQueue: ...

    def alloc_srq(self, spec: RQSpec) -> ReceiveQueue:
        raise unsupported("this driver has no SRQs")

    def alloc_wq(self, spec: RQSpec) -> ReceiveQueue:
        raise unsupported("this driver has no WQs")

    def alloc_ah(self, pd_num: int, attr: AHAttr) -> Any:
        """Prepare an address for posting. Requests carry the result as `wr.ah.vector`."""
        return attr

    def post_send(self, qp: QueuePair, requests: Sequence[SendWR]) -> int:
        sq = qp.sq
        first = sq.head
        try:
            for wr in requests:
                if sq.head - sq.tail >= sq.capacity:
                    raise admission.queue_full(sq, "send")
                opcode, sg_list, flags = wr.opcode, wr.sg_list, +wr.flags
                if opcode not in qp.opcodes:
                    raise admission.bad_opcode(qp, opcode)
                if len(sg_list) > sq.max_sge:
                    raise admission.too_many_entries(len(sg_list), sq)
                if (
                    flags >> 4
                    or (wr.wr_id | wr.remote_addr) >> 64
                    or (wr.rkey | wr.imm_data | wr.invalidate_rkey) >> 32
                ):
                    raise OverflowError
                for sge in sg_list:
                    if sge.addr >> 64 or sge.length >> 31 or sge.lkey >> 32:
                        raise OverflowError
                if qp.is_datagram:
                    admission.check_datagram(wr, self.host)
                elif opcode in _WITH_OPERANDS:
                    admission.check_operands(wr)
                sq.write(wr, flags, admission.gather_inline(qp, wr, self.host.memory) if flags & INLINE else None)
                sq.head += 1
        except (PostError, *_MALFORMED) as error:
            raise _refused(error, requests, sq.head - first, SendWR) from None
        finally:
            if count := sq.head - first:
                sq.announce(count)
        return count

    def post_recv(self, rq: ReceiveQueue, requests: Sequence[RecvWR]) -> int:
        first = rq.head
        try:
            for wr in requests:
                if rq.head - rq.tail >= rq.capacity:
                    raise admission.queue_full(rq, "receive")
                sg_list = wr.sg_list
                if len(sg_list) > rq.max_sge:
                    raise admission.too_many_entries(len(sg_list), rq)
                if wr.wr_id >> 64 or not isinstance(wr, RecvWR):
                    raise OverflowError
                for sge in sg_list:
                    if sge.addr >> 64 or sge.length >> 31 or sge.lkey >> 32:
                        raise OverflowError
                rq.write(wr)
                rq.head += 1
        except (PostError, *_MALFORMED) as error:
            raise _refused(error, requests, rq.head - first, RecvWR) from None
        finally:
            if count := rq.head - first:
                rq.announce(count)
        return count

    def poll_cq(self, cq: CompletionQueue, num_entries: int) -> list[WC]:
        if not cq.kept:
            return cq.poll(num_entries)
        if (missing := num_entries - len(cq.kept)) > 0:
            cq.kept += cq.poll(missing)
        taken = cq.kept[:num_entries]
        del cq.kept[:num_entries]
        return taken


def _refused(error: Exception, requests: Sequence[object], index: int, kind: type[SendWR] | type[RecvWR]) -> Exception:
    """The error to raise for request `index`. One that the request does not explain is the driver's, and stays."""
    refusal = error if isinstance(error, PostError) else admission.bad_field(requests[index], kind)
    if refusal is None:
        return error
    refusal.index = index
    return refusal
