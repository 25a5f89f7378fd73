"""Raw packet traffic: flow rules steer each frame to a QP, or through an indirection table to a WQ."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from hcaframe.abi.attributes import AHAttr
from hcaframe.abi.enums import QPCreateFlags, RxHashFields, WQState
from hcaframe.abi.profile import Capability
from hcaframe.engine import checks
from hcaframe.engine.frames import ETHERNET_HEADER, FIELD_SIZES, frame_fields, toeplitz_hash
from hcaframe.engine.inbox import Inbox
from hcaframe.engine.keys import PDContext
from hcaframe.engine.operation import Destination, Operation
from hcaframe.engine.replies import ACK, Reply, silence
from hcaframe.engine.resource import Resource
from hcaframe.engine.responder import RECEIVING_STATES, Responder
from hcaframe.engine.routes import Route
from hcaframe.engine.shared_queues import WQContext
from hcaframe.errors import invalid, require_range, unknown, unsupported
from hcaframe.rules import RuleBroken

if TYPE_CHECKING:
    from hcaframe.engine.context import Context
    from hcaframe.engine.qp import QPContext

#: What a frame may have beyond the MTU: its header and a VLAN tag.
FRAME_OVERHEAD = ETHERNET_HEADER + 4
HASH_KEY_SIZE = 40
MAX_TABLE_SIZE = 2048


class EthernetRoute(Route):
    """Every port hears every frame, and its flow rules of the best matching priority take it."""

    def __init__(self, sender: QPContext) -> None:
        super().__init__(sender, Destination(AHAttr(), 0, 0))

    def deliver(self, op: Operation) -> Reply:
        if op.length < ETHERNET_HEADER:
            raise checks.MESSAGE_LENGTH.broken(frame=f"{op.length} bytes, less than an Ethernet header")
        fields = frame_fields(bytes(op.payload[:128]))
        for port in self.source.hca.fabric.ports_on(self.source.link_layer) if self.source.is_active else ():
            flows = [flow for flow in port.hca.flows if flow.port is port and port.is_active and flow.matches(fields)]
            best = min((flow.priority for flow in flows), default=0)
            for qp in dict.fromkeys(flow.qp for flow in flows if flow.priority == best):
                if isinstance(qp, HashQP):
                    qp.spread(op, fields)
                elif qp.state in RECEIVING_STATES:
                    _receive_frame(qp.responder.inbox, op)
        return ACK


class RawResponder(Responder):
    def _take(self, op: Operation) -> Reply:
        """Frames come by flow rules, so whatever is addressed to the QP's number is misdirected."""
        return silence(self._wrong_type(op.route))


class IndirectionTable(Resource):
    kind = "indirection table"
    limit = "max_srq"

    def __init__(self, context: Context, wqs: Sequence[WQContext]) -> None:
        super().__init__(context, *wqs)
        context.profile.require(Capability.WQ)
        if not 0 < len(wqs) <= MAX_TABLE_SIZE or len(wqs).bit_count() != 1:
            raise invalid(f"the table has {len(wqs)} WQs, and needs a power of two up to {MAX_TABLE_SIZE}")
        self.wqs = list(wqs)
        self.number = context.hca.table_numbers.pick()
        self._enrol(numbers=context.hca.table_numbers)


class HashQP(Resource):
    """A QP with no rings of its own, which spreads frames over the WQs of a table."""

    kind = "QP"
    limit = "max_qp"

    def __init__(self, pd: PDContext, table: IndirectionTable, fields: int, key: bytes, create_flags: int = 0) -> None:
        super().__init__(pd.context, pd, table)
        require_range("create_flags", create_flags, 0xFFFFFFFF)
        require_range("hash_fields", fields, (1 << 64) - 1)
        if create_flags & QPCreateFlags.PCI_WRITE_END_PADDING:
            raise invalid("an indirection table QP takes no end padding; set the flag on its WQs")
        if create_flags or int(fields) & ~sum(RxHashFields):
            raise unsupported(f"create flags {create_flags:#x} with hash fields {fields:#x} are not supported")
        if not isinstance(key, bytes | bytearray) or len(key) != HASH_KEY_SIZE:
            raise invalid(f"the hash key is {key!r}, and must be {HASH_KEY_SIZE} bytes")
        self._table, self._fields, self._key = table, RxHashFields(fields), bytes(key)
        self.number = self.context.hca.pick_qp_number()
        self._enrol(numbers=self.context.hca.fabric.qp_numbers)

    def spread(self, op: Operation, fields: Mapping[str, bytes]) -> None:
        wqs = self._table.wqs
        wq = wqs[toeplitz_hash(self._key, self._fields, fields) % len(wqs)]
        if wq.state is WQState.RDY:
            _receive_frame(wq.inbox, op)


class Flow(Resource):
    """Sends a QP the frames in which each named field, under its mask, has its value. A lower priority wins."""

    kind = "flow"
    limit = "max_ah"

    def __init__(
        self, qp: QPContext | HashQP, match: Mapping[str, tuple[bytes, bytes]], priority: int = 0, port_num: int = 1
    ) -> None:
        super().__init__(qp.context, qp)
        self.context.profile.require(Capability.RAW_PACKET)
        if not isinstance(qp, HashQP) and not isinstance(qp.responder, RawResponder):
            raise unsupported(f"flow rules are for raw packet QPs, and this is {qp.qp_type.name}")
        require_range("priority", priority, 0xFFFF)
        for name, (value, mask) in match.items():
            if name not in FIELD_SIZES:
                raise invalid(unknown("flow field", name, FIELD_SIZES))
            if not len(value) == len(mask) == FIELD_SIZES[name]:
                raise invalid(f"the flow field {name} takes {FIELD_SIZES[name]} bytes")
        self.qp = qp
        self.priority = priority
        self.port = self.context.hca.port(port_num)
        self._match = {name: (int.from_bytes(value), int.from_bytes(mask)) for name, (value, mask) in match.items()}
        self._enrol()
        self.context.hca.flows[self] = None

    def matches(self, fields: Mapping[str, bytes]) -> bool:
        return all(
            name in fields and not (int.from_bytes(fields[name]) ^ value) & mask
            for name, (value, mask) in self._match.items()
        )

    def _release(self) -> None:
        del self.context.hca.flows[self]


def _receive_frame(inbox: Inbox, op: Operation) -> None:
    if (receive := inbox.take()) is None:
        return
    try:
        inbox.fill(receive, op.payload)
    except RuleBroken as broken:
        inbox.reject(receive[0], broken, broken.status)
    else:
        inbox.complete(receive[0], op, op.length)
