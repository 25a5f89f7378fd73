"""Converts between the connection manager's values and the structures in `wire`."""

import errno
import socket
import struct
from collections.abc import Mapping
from ipaddress import IPv4Address, IPv6Address
from typing import Any

from attrs import asdict

from hcaframe.abi.attributes import AHAttr
from hcaframe.abi.enums import QPType
from hcaframe.engine.states import ATTRIBUTE_OF_MASK
from hcaframe.errors import VerbsError
from hcaframe.uverbs.cm import wire
from hcaframe.uverbs.cm.addresses import PACKET_LIFE_TIME, Endpoint, Path
from hcaframe.uverbs.cm.events import Event, Terms
from hcaframe.uverbs.cm.identifier import Identifier
from hcaframe.uverbs.wire import AddressVector

# The port number is big-endian, and the rest is in the host's order.
_IN, _IN6 = struct.Struct("=H2s4s"), struct.Struct("=H2s4x16sI")
_CONN_FIELDS = (
    *("qp_num", "srq", "responder_resources", "initiator_depth"),
    *("flow_control", "retry_count", "rnr_retry_count"),
)
_EXACTLY, _RATE_10_GBPS = 2, 3


def read_source(data: bytes) -> Endpoint | None:
    """An address that the program may leave out."""
    return read_endpoint(data) if _IN.unpack_from(data)[0] != socket.AF_UNSPEC else None


def read_endpoint(data: bytes) -> Endpoint:
    family, service, ip = _IN.unpack_from(data)
    if family == socket.AF_INET:
        return Endpoint(IPv4Address(ip), int.from_bytes(service))
    if family == socket.AF_INET6:
        _, _, ip, scope = _IN6.unpack(data)
        return Endpoint(IPv6Address(ip), int.from_bytes(service), scope)
    raise VerbsError(errno.EAFNOSUPPORT, f"the address family {family} is neither AF_INET nor AF_INET6")


def read_terms(command: wire.Connect) -> Terms:
    param = command.param
    return Terms(
        private_data=param.private_data[: param.private_data_len],
        ece=(command.ece_vendor, command.ece_options),
        **{name: getattr(param, name) for name in _CONN_FIELDS},
    )


def event_response(event: Event, qp_type: QPType, uid: int, handle: int) -> wire.EventResponse:
    terms = event.terms
    data: dict[str, Any] = {"private_data": terms.private_data, "private_data_len": len(terms.private_data)}
    param: wire.UdParam | wire.ConnParam
    if qp_type is not QPType.UD:
        param = wire.ConnParam(**data, **{name: getattr(terms, name) for name in _CONN_FIELDS})
    elif terms.ah_attr:
        param = wire.UdParam(**data, qp_num=terms.qp_num, qkey=terms.qkey, ah_attr=_vector(terms.ah_attr))
    else:
        param = wire.UdParam(**data)
    vendor, options = terms.ece
    return wire.EventResponse(
        uid=uid,
        id=handle,
        kind=event.kind,
        status=event.status,
        param=bytes(param),
        ece_vendor=vendor,
        ece_options=options,
    )


def route_response(identifier: Identifier) -> wire.RouteResponse:
    response = wire.RouteResponse(source=_sockaddr(identifier.source), destination=_sockaddr(identifier.destination))
    if local := identifier.local:
        response.node_guid, response.port_num = local.port.hca.node_guid, local.port.number
        if identifier.path:
            response.primary, response.num_paths = _path_record(identifier.path), 1
        response.primary.sgid, response.primary.pkey = local.gid, local.port.pkeys[0].to_bytes(2)
        if identifier.remote:
            response.primary.dgid = identifier.remote.gid
    return response


def qp_response(attributes: Mapping[str, Any]) -> wire.QpAttributes:
    mask = sum(bit for bit, name in ATTRIBUTE_OF_MASK.items() if name in attributes)
    values = {name: _vector(value) if isinstance(value, AHAttr) else value for name, value in attributes.items()}
    return wire.QpAttributes(mask=mask, **values)


def _sockaddr(endpoint: Endpoint | None) -> bytes:
    if endpoint is None:
        return b""
    service, ip = endpoint.service.to_bytes(2), endpoint.ip
    if ip.version == 4:
        return _IN.pack(socket.AF_INET, service, ip.packed)
    return _IN6.pack(socket.AF_INET6, service, ip.packed, endpoint.scope)


def _vector(address: AHAttr) -> AddressVector:
    values = asdict(address)
    route = values.pop("grh")
    return AddressVector(**values, **(route if address.is_global else {}))


def _path_record(path: Path) -> wire.PathRecord:
    return wire.PathRecord(
        dlid=path.target.port.lid.to_bytes(2),
        slid=path.source.port.lid.to_bytes(2),
        reversible=1,
        numb_path=1,
        hop_limit=path.ah_attr.grh.hop_limit,
        traffic_class=path.traffic_class,
        mtu=path.mtu,
        rate=_RATE_10_GBPS,
        packet_life_time=PACKET_LIFE_TIME,
        **dict.fromkeys(("mtu_selector", "rate_selector", "packet_life_time_selector"), _EXACTLY),
    )
