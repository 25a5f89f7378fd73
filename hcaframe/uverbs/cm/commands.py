"""The commands that librdmacm writes to an event channel. Source: Linux, core/ucma.c.

Those that exist for AF_IB are left out. librdmacm tries `BIND_ANY_FAMILY` as it starts, and then keeps to these.
"""

from __future__ import annotations

import errno
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hcaframe.abi.enums import EventType, QPType
from hcaframe.errors import VerbsError, invalid, unsupported
from hcaframe.uverbs.cm import marshal, wire
from hcaframe.uverbs.cm.events import Refusal
from hcaframe.uverbs.cm.identifier import Identifier
from hcaframe.uverbs.cm.qp_setup import qp_attributes
from hcaframe.uverbs.cm.services import PortSpace
from hcaframe.uverbs.cstruct import CStruct

if TYPE_CHECKING:
    from hcaframe.uverbs.cm.node import Request

GET_EVENT, BIND_ANY_FAMILY = 12, 20
_QP_TYPES = {PortSpace.TCP: QPType.RC, PortSpace.UDP: QPType.UD, PortSpace.IPOIB: QPType.UD}
#: The size of each option's value, and how it is set, by (level, name).
_OPTIONS: dict[tuple[int, int], tuple[int, Callable[[Identifier, Any], None]]] = {
    (0, 0): (1, Identifier.set_traffic_class),
    (0, 1): (4, lambda identifier, value: identifier.set_reuse(bool(value))),
    (0, 2): (4, lambda identifier, value: identifier.set_one_family(bool(value))),
    (0, 3): (1, Identifier.set_ack_timeout),
}


def create_id(request: Request, command: wire.CreateId) -> wire.Number:
    if command.port_space not in list(PortSpace):
        raise invalid(f"there is no port space {command.port_space:#x}")
    space = PortSpace(command.port_space)
    qp_type = _QP_TYPES.get(space, command.qp_type)
    if qp_type not in (QPType.RC, QPType.UC, QPType.UD):
        raise unsupported(f"the QP type {qp_type} is not RC, UC or UD")
    identifier = Identifier(request.driver.manager, space, QPType(qp_type))
    return wire.Number(value=request.channel.add(identifier, command.uid).number)


def destroy_id(request: Request, command: wire.Question, *, is_membership: bool = False) -> wire.Number:
    handle = request.channel.find(command.id, is_membership=is_membership)
    request.channel.destroy(handle)
    return wire.Number(value=handle.reported)


def bind(request: Request, command: wire.Bind) -> None:
    request.identifier(command.id).bind(marshal.read_endpoint(command.address))


def resolve_address(request: Request, command: wire.Resolve) -> None:
    source, destination = marshal.read_source(command.source), marshal.read_endpoint(command.destination)
    request.identifier(command.id).resolve_address(source, destination)


def resolve_route(request: Request, command: wire.Order) -> None:
    request.identifier(command.id).resolve_route()


def query_route(request: Request, command: wire.Question) -> wire.RouteResponse:
    return marshal.route_response(request.identifier(command.id))


def connect(request: Request, command: wire.Connect) -> None:
    if not command.param.valid:
        raise invalid("a request needs its parameters")
    request.identifier(command.id).connect(marshal.read_terms(command))


def listen(request: Request, command: wire.Order) -> None:
    request.identifier(command.id).listen(command.argument)


def accept(request: Request, command: wire.Accept) -> None:
    """With parameters, the passive end's reply. Without, the active end's confirmation."""
    handle = request.channel.find(command.terms.id)
    if command.terms.param.valid:
        handle.identifier.accept(marshal.read_terms(command.terms))
        handle.uid = command.uid
    else:
        handle.identifier.connection.confirm()


def reject(request: Request, command: wire.Reject) -> None:
    reason = command.reason or Refusal.CONSUMER_DEFINED
    if reason not in (Refusal.CONSUMER_DEFINED, Refusal.VENDOR_OPTION_NOT_SUPPORTED):
        raise invalid(f"a program cannot reject for the reason {reason}")
    request.identifier(command.id).connection.reject(Refusal(reason), command.private_data[: command.private_data_len])


def disconnect(request: Request, command: wire.Subject) -> None:
    request.identifier(command.id).connection.disconnect()


def init_qp_attr(request: Request, command: wire.Question) -> wire.QpAttributes:
    return marshal.qp_response(qp_attributes(request.identifier(command.id), command.argument))


def set_option(request: Request, command: wire.SetOption) -> None:
    identifier = request.identifier(command.id)
    if (command.level, command.name) not in _OPTIONS:
        raise VerbsError(errno.ENOSYS, f"there is no option {command.name} at level {command.level}")
    size, setter = _OPTIONS[command.level, command.name]
    if command.size != size:
        raise invalid(f"the option takes {size} bytes, not {command.size}")
    setter(identifier, int.from_bytes(request.call.read(command.value_at, size), sys.byteorder))


def notify(request: Request, command: wire.Order) -> None:
    if command.argument != EventType.COMM_EST:
        raise invalid("COMM_EST is the only event that the connection manager takes")
    request.identifier(command.id).connection.assume_established()


def join(request: Request, command: wire.Join) -> wire.Number:
    parent = request.channel.find(command.id)
    outcome = parent.identifier.join(marshal.read_endpoint(command.address))
    membership = request.channel.add(parent.identifier, command.uid, parent)
    membership.post(outcome)
    return wire.Number(value=membership.number)


def leave(request: Request, command: wire.Question) -> wire.Number:
    return destroy_id(request, command, is_membership=True)


def migrate(request: Request, command: wire.Question) -> wire.Number:
    handle = request.channel_at(command.argument).find(command.id)
    reported = handle.reported
    request.channel.adopt(handle)
    return wire.Number(value=reported)


#: The structure and the handler of each command but `GET_EVENT`, by its number.
COMMANDS: dict[int, tuple[type[CStruct], Callable[[Request, Any], CStruct | None]]] = {
    0: (wire.CreateId, create_id),
    1: (wire.Question, destroy_id),
    2: (wire.Bind, bind),
    3: (wire.Resolve, resolve_address),
    4: (wire.Order, resolve_route),
    5: (wire.Question, query_route),
    6: (wire.Connect, connect),
    7: (wire.Order, listen),
    8: (wire.Accept, accept),
    9: (wire.Reject, reject),
    10: (wire.Subject, disconnect),
    11: (wire.Question, init_qp_attr),
    14: (wire.SetOption, set_option),
    15: (wire.Order, notify),
    16: (wire.Join, join),
    17: (wire.Question, leave),
    18: (wire.Question, migrate),
}
