"""An `rdma_cm_id`: its addresses, its route and its end of a connection. Source: Linux, core/cma.c."""

from __future__ import annotations

import errno
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from ipaddress import IPv4Address

from attrs import evolve

from hcaframe.abi.enums import QPType
from hcaframe.engine.faults import FaultKind
from hcaframe.errors import VerbsError, invalid
from hcaframe.uverbs.cm.addresses import PACKET_LIFE_TIME, Attachment, Endpoint, Path
from hcaframe.uverbs.cm.events import Event, EventKind, Refusal, Terms
from hcaframe.uverbs.cm.groups import MULTICAST_QPN, group_address
from hcaframe.uverbs.cm.handshake import FAULT_PATIENCE, Handshake, Lookup
from hcaframe.uverbs.cm.manager import Manager
from hcaframe.uverbs.cm.services import Binding, PortSpace

MAX_BACKLOG = 1024
#: Seconds that a request waits for a listener to appear. Programs such as perftest count on the server being quicker
#: than the network, which it need not be when it shares a core with the client and the adapter.
GRACE = 0.25
_UDP_QKEY, _IPOIB_QKEY = 0x01234567, 0x0B1B
_ANYWHERE = Endpoint(IPv4Address(0))


class Stage(Enum):
    IDLE = auto()
    BOUND = auto()
    LISTENING = auto()
    ADDRESS_RESOLVED = auto()
    ROUTE_RESOLVED = auto()
    #: From here on, `handshake` has the state.
    CONNECTING = auto()


class Identifier:
    """Its methods are librdmacm's calls. They raise what those would return, and `post` what comes later."""

    def __init__(self, manager: Manager, space: PortSpace, qp_type: QPType) -> None:
        self.space = space
        self.qp_type = qp_type
        self.qkey = _IPOIB_QKEY if space is PortSpace.IPOIB else _UDP_QKEY
        self.post: Callable[[Event], None] = lambda _event: None
        self.stage = Stage.IDLE
        self.source: Endpoint | None = None
        self.destination: Endpoint | None = None
        #: The port that it is bound to, and the one that `destination` is on.
        self.local: Attachment | None = None
        self.remote: Attachment | None = None
        self.path: Path | None = None
        self.handshake: Handshake | None = None
        #: How many more requests a listener may have waiting to be read.
        self.backlog = 0
        self.ack_timeout = PACKET_LIFE_TIME + 1
        self._traffic_class = 0
        self._manager = manager
        self._binding: Binding | None = None
        self._reuses = False
        self._one_family: bool | None = None

    def set_reuse(self, reuses: bool) -> None:
        if not reuses or self.stage is Stage.LISTENING:
            self._require("change REUSEADDR", Stage.IDLE)
        self._reuses = reuses
        if self._binding:
            self._binding.reuses = reuses

    def set_one_family(self, one_family: bool) -> None:
        self._require("change AFONLY", Stage.IDLE, Stage.BOUND)
        self._one_family = one_family
        if self._binding:
            self._binding.one_family = one_family

    def set_traffic_class(self, traffic_class: int) -> None:
        self._traffic_class = traffic_class

    def set_ack_timeout(self, exponent: int) -> None:
        if self.qp_type is not QPType.RC:
            raise invalid("only an RC connection has an ACK timeout")
        self.ack_timeout = exponent

    def bind(self, endpoint: Endpoint) -> None:
        self._require("bind", Stage.IDLE)
        local = None
        if not endpoint.ip.is_unspecified and (local := self._manager.attach(endpoint)) is None:
            raise VerbsError(errno.EADDRNOTAVAIL, f"{endpoint.ip} belongs neither to this host nor to a port")
        one_family = endpoint.ip.version == 4 if self._one_family is None else self._one_family
        binding = Binding(self.space, endpoint, self._reuses, one_family)
        self._manager.services.bind(binding)
        self.stage, self._binding, self.local = Stage.BOUND, binding, local
        self.source, self.destination = binding.endpoint, endpoint.wildcard()

    def listen(self, backlog: int) -> None:
        if self.stage is Stage.IDLE:
            self.bind(_ANYWHERE)
        self._require("listen", Stage.BOUND)
        assert self._binding
        self._manager.services.listen(self._binding, self)
        self.stage, self.backlog = Stage.LISTENING, backlog if 0 < backlog < MAX_BACKLOG else MAX_BACKLOG

    def resolve_address(self, source: Endpoint | None, destination: Endpoint) -> None:
        if self.stage is Stage.IDLE:
            self.bind(source or destination.wildcard())
        self._require("resolve an address", Stage.BOUND)
        assert self.source
        if self.source.ip.version != destination.ip.version:
            raise invalid(f"{self.source.ip} and {destination.ip} are of different families")
        destination = destination.or_loopback()
        own, is_group = self.source, destination.ip.is_multicast
        if own.ip.is_unspecified:
            # As on any host, traffic to a local address comes from that address.
            own = own.or_loopback() if is_group else evolve(destination, service=own.service)
        local = self._manager.attach(own)
        remote = local if is_group else self._manager.attach(destination)
        if not (local and remote and local.port.link_layer is remote.port.link_layer and Path(local, remote).is_up):
            self.post(Event(EventKind.ADDR_ERROR, -errno.EHOSTUNREACH))
            return
        self.stage, self.source, self.destination = Stage.ADDRESS_RESOLVED, own, destination
        self.local, self.remote = local, None if is_group else remote
        self.post(Event(EventKind.ADDR_RESOLVED))

    def resolve_route(self) -> None:
        self._require("resolve a route", Stage.ADDRESS_RESOLVED)
        assert self.local
        traffic_class = self._traffic_class if self.local.port.is_ethernet else 0
        path = Path(self.local, self.remote, traffic_class) if self.remote else None
        if path and path.is_up:
            self.stage, self.path = Stage.ROUTE_RESOLVED, path
            self.post(Event(EventKind.ROUTE_RESOLVED))
        else:
            self.post(Event(EventKind.ROUTE_ERROR, -errno.EHOSTUNREACH))

    def connect(self, terms: Terms) -> None:
        self._require("connect", Stage.ROUTE_RESOLVED)
        assert self.path
        handshake = self._new_handshake(self.path)
        terms.as_heard(handshake.request_room)  # A refused call must change nothing, and use up no fault.
        self.stage, self.handshake = Stage.CONNECTING, handshake
        fabric = self._manager.fabric
        ends = (self.path.source.port.hca, terms.qp_num), (self.path.target.port.hca, None)
        if fabric.faults.take(FaultKind.CONNECT_TIMEOUT, *ends):
            handshake.request(terms, lambda _heard: True, FAULT_PATIENCE)
        elif fabric.faults.take(FaultKind.CONNECT_REJECT, *ends):
            handshake.request(terms, lambda _heard: self._turn_away(Refusal.CONSUMER_DEFINED))
        else:
            handshake.request(terms, partial(self._reach_listener, fabric.now + GRACE))

    def accept(self, terms: Terms) -> None:
        self.connection.accept(evolve(terms, qkey=self.qkey))

    @property
    def connection(self) -> Handshake:
        """`handshake`, or else EINVAL."""
        if self.handshake is None:
            raise invalid(f"there is no connection in the state {self.stage.name}")
        return self.handshake

    def join(self, group: Endpoint) -> Event:
        """The outcome of joining a multicast group. It is for the program to attach its QP."""
        self._require("join a group", Stage.BOUND, Stage.ADDRESS_RESOLVED)
        if self.local is None or self.qp_type is not QPType.UD:
            raise invalid("only a UD identifier that is bound to a device can join a group")
        address = group_address(self.local, self.space, group, next(self._manager.fresh_groups))
        if not self.local.is_up:
            return Event(EventKind.MULTICAST_ERROR, -errno.ENETDOWN)
        return Event(EventKind.MULTICAST_JOIN, 0, Terms(qp_num=MULTICAST_QPN, qkey=self.qkey, ah_attr=address))

    def destroy(self) -> None:
        if self._binding:
            self._manager.services.release(self._binding)
        if self.handshake:
            self.handshake.close()

    def _reach_listener(self, grace_ends: float, terms: Terms) -> bool:
        """False if the request is to be sent again."""
        assert self.path
        assert self.destination
        listener = self._manager.services.listener_at(self.space, self.destination)
        if listener is None:
            return self._manager.fabric.now >= grace_ends and self._turn_away(Refusal.INVALID_SERVICE_ID)
        if listener.qp_type is not self.qp_type:
            return self._turn_away(Refusal.CONSUMER_DEFINED)
        if not listener.backlog:
            return False
        listener.backlog -= 1
        child = Identifier(self._manager, self.space, self.qp_type)
        child.stage, child.source, child.destination = Stage.CONNECTING, self.destination, self.source
        child.local, child.remote, child.path = self.remote, self.local, self.path.reversed()
        child.handshake = child._new_handshake(child.path)
        child.handshake.answer(self.connection, terms)
        listener.post(Event(EventKind.CONNECT_REQUEST, 0, terms, child))
        return True

    def _turn_away(self, reason: Refusal) -> bool:
        self.connection.on_reject(reason)
        return True

    def _new_handshake(self, path: Path) -> Handshake:
        kind = Lookup if self.qp_type is QPType.UD else Handshake
        return kind(self._manager.fabric.clock, path, self._manager.pick_psn(), lambda event: self.post(event))

    def _require(self, action: str, *stages: Stage) -> None:
        if self.stage not in stages:
            raise invalid(f"cannot {action} in the state {self.stage.name}")
