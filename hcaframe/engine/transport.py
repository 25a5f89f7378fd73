"""The sending end of each transport: from an operation to a message, and from its reply to a result."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hcaframe.abi.enums import Opcode, QPType
from hcaframe.abi.opcodes import ATOMICS, DATAGRAM_QP_TYPES, INBOUND, NO_OPERATION, OUTBOUND, SIGNALED
from hcaframe.engine import checks
from hcaframe.engine.ethernet import FRAME_OVERHEAD, EthernetRoute
from hcaframe.engine.operation import Destination, Operation
from hcaframe.engine.replies import ACK, Reply
from hcaframe.engine.routes import Route, route_to
from hcaframe.engine.windows import bind_window, invalidate_window

if TYPE_CHECKING:
    from hcaframe.engine.qp import QPContext

_CACHED_ROUTES = 4096


class Transport:
    """Knows nothing of order or time, which are the requester's. Its methods raise `RuleBroken`."""

    def __init__(self, qp: QPContext) -> None:
        self._qp = qp
        self._pd = qp.pd
        self._fabric = qp.context.hca.fabric
        self._opcodes = qp.context.profile.opcodes(qp.qp_type) | {NO_OPERATION}
        self._route: Route | None = None
        self._routes: dict[Destination, Route] = {}
        self._longest = 0
        self._mtu = 1
        self.psn = 0

    def reconsider(self) -> None:
        """The QP's attributes have changed."""
        qp = self._qp
        self._routes.clear()
        if qp.qp_type in DATAGRAM_QP_TYPES:
            self._mtu = self._longest = qp.port.active_mtu.bytes
        elif qp.qp_type is QPType.RAW_PACKET:
            self._mtu = self._longest = qp.port.active_mtu.bytes + FRAME_OVERHEAD
            self._route = EthernetRoute(qp)
        else:
            self._mtu, self._longest = qp.attr.path_mtu.bytes, qp.context.profile.max_msg_sz
            destination = Destination(qp.attr.ah_attr, qp.attr.dest_qp_num, 0)
            if self._route is None or self._route.destination != destination:
                self._route = Route(qp, destination)
            self._route.shortcut = None
            self._route.pkey = qp.port.pkeys[qp.attr.pkey_index]

    def measure(self, op: Operation) -> None:
        """Set `op.length`, and make the checks that need no memory and no peer."""
        if op.opcode not in self._opcodes:
            raise checks.WQE_OPCODE.broken(opcode=f"{op.opcode.name}, on this {self._qp.qp_type.name} QP")
        length = len(op.inline)
        for entry in op.entries:
            length += entry[0]
        op.length = length
        if length > self._longest:
            raise checks.MESSAGE_LENGTH.broken(message=f"{length} bytes, and the limit is {self._longest}")
        if op.opcode in ATOMICS and length != 8:
            raise checks.ATOMIC_LENGTH.broken(entries=f"hold {length} bytes")

    def send(self, op: Operation, is_retry: bool) -> Reply:
        self.measure(op)
        if op.opcode in OUTBOUND:
            op.payload = self._pd.gather(op.entries, op.inline)
        else:
            op.payload = b""
            if op.opcode not in INBOUND:
                return self._execute_locally(op)
        op.route = route = self._route or self._route_for(op)
        op.psn = self.psn
        op.next_psn = (self.psn + ((op.length - 1) // self._mtu + 1 or 1)) & 0xFFFFFF
        fabric = self._fabric
        fabric.messages += 1
        if fabric.taps or fabric.faults.armed:
            return fabric.wire.carry(op, is_retry)
        return (route.shortcut or route.deliver)(op)

    def land(self, op: Operation) -> None:
        """Put what a read or an atomic brought back where it belongs."""
        in_cqe = op.length <= self._qp.sender.cqe_room and op.flags & SIGNALED
        self._pd.scatter(op.entries, op.length, None if in_cqe else op.payload)

    def _execute_locally(self, op: Operation) -> Reply:
        op.next_psn = self.psn
        if op.opcode is Opcode.LOCAL_INV:
            invalidate_window(self._qp, op.imm)
        elif op.bind is not None:
            bind_window(self._qp, op.bind)
        return ACK

    def _route_for(self, op: Operation) -> Route:
        destination = op.destination
        if destination is None:
            raise checks.WQE_SIZE.broken(wqe="has no address, and a datagram needs one")
        route = self._routes.get(destination)
        if route is None:
            if len(self._routes) >= _CACHED_ROUTES:
                self._routes.clear()
            route = self._routes[destination] = route_to(self._qp, destination)
        return route
