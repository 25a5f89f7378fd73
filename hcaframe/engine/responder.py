"""The receiving end of each transport."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING
from weakref import WeakSet

from hcaframe.abi.enums import Access, EventType, Opcode, QPState, QPType, WCStatus
from hcaframe.abi.opcodes import ATOMICS, DATAGRAM_QP_TYPES, SENDS, WRITES
from hcaframe.buffers.memory import Bytes
from hcaframe.buffers.ring import align
from hcaframe.engine import checks
from hcaframe.engine.headers import BTH, DETH, GRH
from hcaframe.engine.inbox import Inbox
from hcaframe.engine.keys import Grant
from hcaframe.engine.network_header import network_header
from hcaframe.engine.operation import Operation
from hcaframe.engine.replies import ACK, Answer, Reply, silence
from hcaframe.engine.routes import Route
from hcaframe.engine.windows import invalidate_window
from hcaframe.errors import MemoryGone
from hcaframe.rules import RuleBroken

if TYPE_CHECKING:
    from hcaframe.engine.qp import QPContext

RECEIVING_STATES = frozenset({QPState.RTR, QPState.RTS, QPState.SQD, QPState.SQE})
_WRITE, _READ, _ATOMIC = int(Access.REMOTE_WRITE), int(Access.REMOTE_READ), int(Access.REMOTE_ATOMIC)
_SEND_WITH_INV, _WRITE_WITH_IMM, _RDMA_READ = Opcode.SEND_WITH_INV, Opcode.RDMA_WRITE_WITH_IMM, Opcode.RDMA_READ
_ACKNOWLEDGED = Answer.ACK
_HALF_PSN_SPACE = 1 << 23
_ICRC = 4


class Responder(ABC):
    def __init__(self, qp: QPContext) -> None:
        self._qp = qp
        self.inbox = Inbox(qp, qp.recv_cq, qp.srq)
        # Held weakly, or a server would keep every QP that ever sent to it.
        self._trusted: WeakSet[Route] = WeakSet()

    def accept(self, op: Operation) -> Reply:
        """Take a message by a route that is not trusted yet."""
        if broken := self._vet(op.route):
            return silence(broken)
        if op.route.is_unicast:
            self._trusted.add(op.route)
            op.route.shortcut = self._take
        return self._take(op)

    def reconsider(self) -> None:
        """Something that `_vet` looks at has changed, so no route is trusted any more."""
        for route in self._trusted:
            route.shortcut = None
        self._trusted.clear()

    @abstractmethod
    def _take(self, op: Operation) -> Reply: ...

    def _vet(self, route: Route) -> RuleBroken | None:
        """Why the QP ignores what comes by `route`, if it does."""
        qp = self._qp
        if qp.state not in RECEIVING_STATES:
            rule = checks.PEER_GONE if qp.has_been_ready or qp.state is QPState.ERR else checks.PEER_NOT_READY
            return rule.broken(peer=f"{qp} is in {qp.state.name}")
        if not route.reaches(qp.port):
            return checks.PATH_ADDRESS.broken(destination=f"{qp} is on {qp.port}, which has another address")
        # QP1 takes any partition of its port, and QP0 belongs to none.
        indices = range(len(qp.port.pkeys)) if qp.qp_type is QPType.GSI else [qp.attr.pkey_index]
        index = next((index for index in indices if route.shares_partition(qp.port.pkeys[index])), None)
        if index is None and qp.qp_type is not QPType.SMI:
            own = qp.port.pkeys[qp.attr.pkey_index]
            return checks.PATH_PKEY.broken(pkeys=f"the message has {route.pkey:#06x}, and {qp} has {own:#06x}")
        route.pkey_index = index or 0
        route.dlid_path_bits = route.dlid % (1 << qp.port.lmc)
        return None

    def _wrong_type(self, route: Route) -> RuleBroken:
        return checks.PATH_PEER.broken(peer=f"{self._qp} is {self._qp.qp_type.name}, not {route.sender.qp_type.name}")


class DatagramResponder(Responder):
    def _take(self, op: Operation) -> Reply:
        route, inbox = op.route, self.inbox
        if (receive := inbox.take()) is None:
            return silence()
        data = op.payload
        if route.is_global:
            transport = BTH.size + DETH.size + 4 * (op.opcode is not Opcode.SEND) + align(op.length, 4) + _ICRC
            data = network_header(route, transport) + data
        try:
            inbox.fill(receive, data, GRH.size + op.length - len(data))
        except RuleBroken as broken:
            if broken.rule is checks.RECV_LENGTH:
                inbox.spare = receive
                lengths = {"message": f"{op.length} bytes and the 40", "receive": broken.details["receive"]}
                self._qp.report(checks.UD_GRH_ROOM.broken(**lengths), "the datagram is dropped, and shows no sign")
            else:
                inbox.reject(receive[0], broken, broken.status)
            return silence()
        inbox.complete(receive[0], op, GRH.size + op.length)
        return ACK

    def _vet(self, route: Route) -> RuleBroken | None:
        qp = self._qp
        sender = route.sender.qp_type
        if sender not in DATAGRAM_QP_TYPES or (sender is QPType.SMI) != (qp.qp_type is QPType.SMI):
            return self._wrong_type(route)
        if broken := super()._vet(route):
            return broken
        if route.qkey != qp.attr.qkey and qp.qp_type is not QPType.SMI:
            return checks.UD_QKEY.broken(qkeys=f"the message has {route.qkey:#x}, and {qp} has {qp.attr.qkey:#x}")
        return None


class ConnectedResponder(Responder):
    """RC and UC. They differ in sequencing, and in that UC drops what RC would refuse."""

    def __init__(self, qp: QPContext) -> None:
        super().__init__(qp)
        self._is_reliable = qp.qp_type is QPType.RC
        self._is_established = False
        self._rights = 0
        self.psn = 0
        # A requester never has more than one message unanswered, so only the last can come again.
        self._last_psn = -1
        self._last_route: Route | None = None
        self._last_atomic = ACK

    def reconsider(self) -> None:
        super().reconsider()
        attr = self._qp.attr
        self._rights = int(attr.qp_access_flags) & (-1 if attr.max_dest_rd_atomic else _WRITE)

    def accept(self, op: Operation) -> Reply:
        """With two MTUs each message needs a look, so the route is never trusted."""
        ours, theirs = self._qp.attr.path_mtu.bytes, op.route.sender.attr.path_mtu.bytes
        if ours == theirs:
            return super().accept(op)
        if broken := self._vet(op.route):
            return silence(broken)
        if op.length > min(ours, theirs):
            return self._refuse(checks.PATH_MTU.broken(mtus=f"the requester has {theirs}, and {self._qp} has {ours}"))
        return self._take(op)

    def _take(self, op: Operation) -> Reply:
        try:
            if op.psn != self.psn and self._is_reliable:
                return self._out_of_sequence(op)
            opcode = op.opcode
            reply = self._send(op) if opcode in SENDS else self._write(op) if opcode in WRITES else self._fetch(op)
        except RuleBroken as broken:
            return self._refuse(broken)
        if reply.answer is _ACKNOWLEDGED:
            self._last_psn, self._last_route = op.psn, op.route
            self.psn = op.next_psn
        return reply

    def _send(self, op: Operation) -> Reply:
        inbox = self.inbox
        if (receive := inbox.take()) is None:
            return self._not_ready()
        try:
            inbox.fill(receive, op.payload, 0, True)
            if op.opcode is _SEND_WITH_INV:
                invalidate_window(self._qp, op.imm)
        except RuleBroken as broken:
            is_request = broken.status in (WCStatus.LOC_LEN_ERR, WCStatus.MW_BIND_ERR)
            status = WCStatus.REM_INV_REQ_ERR if is_request else WCStatus.REM_OP_ERR
            return Reply(Answer.NAK, inbox.reject(receive[0], broken, broken.status), status)
        inbox.complete(receive[0], op, op.length)
        return ACK

    def _write(self, op: Operation) -> Reply:
        receive = None
        if op.opcode is _WRITE_WITH_IMM and (receive := self.inbox.take()) is None:
            return self._not_ready()
        try:
            if grant := self._open(op, _WRITE):
                self._qp.pd.write_remote(grant, op.remote_addr, op.payload)
        except RuleBroken as broken:
            if receive is None or not self._is_reliable:
                self.inbox.spare = receive or self.inbox.spare
                raise
            return Reply(Answer.NAK, self.inbox.reject(receive[0], broken, broken.status), broken.status)
        if receive:
            self.inbox.complete(receive[0], op, op.length)
        return ACK

    def _fetch(self, op: Operation) -> Reply:
        """A read or an atomic."""
        is_read = op.opcode is _RDMA_READ
        if not is_read and op.remote_addr % 8:
            raise checks.ATOMIC_ALIGNMENT.broken(address=f"{op.remote_addr:#x}")
        grant = self._open(op, _READ if is_read else _ATOMIC)
        if grant is None:
            return ACK
        start = op.remote_addr - grant.origin
        try:
            # A live view: as on hardware, an unfenced later write can overtake a read.
            data = grant.window[start : start + op.length]
        except MemoryGone:
            return silence(checks.PEER_GONE.broken(peer="its memory has gone"))
        if is_read:
            return Reply(_ACKNOWLEDGED, data=data)
        self._last_atomic = Reply(_ACKNOWLEDGED, data=bytes(data))
        # A swap that fails stores nothing, or it could undo the processor's release of a lock.
        if (new := _apply_atomic(op, data)) != data:
            self._qp.pd.write_remote(grant, op.remote_addr, new)
        return self._last_atomic

    def _open(self, op: Operation, right: int) -> Grant | None:
        """What the request reaches; None for an empty one, whose key is not checked."""
        qp = self._qp
        if not self._rights & right:
            raise checks.QP_ACCESS.broken(responder=f"{qp} does not allow {Access(right).name}")
        return qp.pd.find_remote(qp, op.rkey, op.remote_addr, op.length, right) if op.length else None

    def _not_ready(self) -> Reply:
        if not self._is_reliable:
            return silence()
        reason = checks.RECV_MISSING.broken(responder=f"{self._qp} has no receive posted")
        return Reply(Answer.RNR, reason, rnr_timer=self._qp.attr.min_rnr_timer, is_lasting=True)

    def _refuse(self, broken: RuleBroken) -> Reply:
        if not self._is_reliable:
            return silence(broken)
        qp = self._qp
        is_access = broken.status is WCStatus.REM_ACCESS_ERR
        qp.raise_event(EventType.QP_ACCESS_ERR if is_access else EventType.QP_REQ_ERR)
        qp.enter_error(broken.violation(f"{qp.context.hca.name}, {qp}", "it refused its peer's request"))
        return Reply(Answer.NAK, broken, broken.status)

    def _out_of_sequence(self, op: Operation) -> Reply:
        if op.psn == self._last_psn and op.route is self._last_route:
            # A read is done again; nothing else may be.
            return self._fetch(op) if op.opcode is _RDMA_READ else self._last_atomic if op.opcode in ATOMICS else ACK
        reason = checks.PATH_PSN.broken(psn=f"the message has {op.psn:#x}, and {self._qp} expects {self.psn:#x}")
        is_ahead = (op.psn - self.psn) & 0xFFFFFF < _HALF_PSN_SPACE
        return Reply(Answer.SEQUENCE, reason) if is_ahead else silence(reason)

    def _vet(self, route: Route) -> RuleBroken | None:
        qp = self._qp
        if route.sender.qp_type is not qp.qp_type:
            return self._wrong_type(route)
        if broken := super()._vet(route):
            return broken
        attr = qp.attr
        if self._is_reliable and (attr.dest_qp_num != route.source_qpn or not route.source.answers_to(attr.ah_attr)):
            other = f"QP {attr.dest_qp_num:#08x}" if attr.dest_qp_num != route.source_qpn else "another port"
            return checks.PATH_PEER.broken(peer=f"{qp} sends its answers to {other}")
        if qp.state is QPState.RTR and not self._is_established:
            self._is_established = True
            qp.raise_event(EventType.COMM_EST)
        return None


def _apply_atomic(op: Operation, old: Bytes) -> bytes:
    value = int.from_bytes(old, sys.byteorder)
    compare_add, swap = op.operands
    if op.opcode is Opcode.ATOMIC_FETCH_AND_ADD:
        value = (value + compare_add) % (1 << 64)
    elif value == compare_add:
        value = swap
    return value.to_bytes(8, sys.byteorder)
