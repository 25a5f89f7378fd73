"""The connection manager in process and on virtual time."""

from ipaddress import ip_address

import pytest

import hcaframe
from hcaframe import QPType
from hcaframe.errors import VerbsError
from hcaframe.uverbs.cm.addresses import Endpoint
from hcaframe.uverbs.cm.events import Terms
from hcaframe.uverbs.cm.identifier import Identifier
from hcaframe.uverbs.cm.manager import Manager
from hcaframe.uverbs.cm.services import PortSpace

SERVICE = 7471
NO_TERMS = Terms()


def at(ip, service=0):
    return Endpoint(ip_address(ip), service)


def watch(identifier):
    identifier.events = []
    identifier.post = identifier.events.append
    return identifier


def take(identifier):
    """The kind and status of each event since the last call."""
    events, identifier.events[:] = list(identifier.events), []
    return [(event.kind.name, event.status) for event in events]


def refusal(call, *arguments):
    with pytest.raises(VerbsError) as raised:
        call(*arguments)
    return raised.value.errno


class Network:
    """Two devices. Servers are on the first, which has the loopback addresses, and clients on the second."""

    def __init__(self, fabric, link_layer, clients_link_layer=None):
        self.fabric = fabric
        for layer in (link_layer, clients_link_layer or link_layer):
            hcaframe.open_device("connectx5", fabric=fabric, link_layer=layer)
        self.server_port, self.client_port = (hca.ports[0] for hca in fabric.hcas)
        self.manager = Manager(fabric)

    def new(self, space=PortSpace.TCP, qp_type=None):
        qp_type = qp_type or (QPType.UD if space is PortSpace.UDP else QPType.RC)
        return watch(Identifier(self.manager, space, qp_type))

    def listener(self, ip="0.0.0.0", backlog=0, **kind):
        listener = self.new(**kind)
        listener.bind(at(ip, SERVICE))
        listener.listen(backlog)
        return listener

    def routed(self, ip="127.0.0.1", **kind):
        client = self.new(**kind)
        client.resolve_address(Endpoint(self.client_port.ip) if "." in ip else None, at(ip, SERVICE))
        client.resolve_route()
        assert take(client) == [("ADDR_RESOLVED", 0), ("ROUTE_RESOLVED", 0)]
        return client

    def client(self, terms=NO_TERMS, **where):
        client = self.routed(**where)
        client.connect(terms)
        return client

    def requested(self, terms=NO_TERMS, **kind):
        listener = self.listener(**kind)
        client = self.client(terms, **kind)
        self.request = listener.events.pop()
        return client, watch(self.request.child)

    def established(self):
        client, server = self.requested()
        server.accept(NO_TERMS)
        client.connection.confirm()
        assert (take(client), take(server)) == ([("CONNECT_RESPONSE", 0)], [("ESTABLISHED", 0)])
        return client, server
