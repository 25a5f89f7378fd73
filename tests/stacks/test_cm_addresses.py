"""rdma_cm: binding, resolving and groups."""

import errno
from ipaddress import ip_address

import pytest

import hcaframe
from hcaframe import QPState
from hcaframe.uverbs.cm.addresses import Endpoint
from hcaframe.uverbs.cm.events import EventKind
from hcaframe.uverbs.cm.qp_setup import qp_attributes
from hcaframe.uverbs.cm.services import PortSpace
from tests.stacks.network import NO_TERMS, SERVICE, Network, at, refusal, take


@pytest.mark.parametrize(
    ("bound", "target", "is_heard"),
    [
        ("127.0.0.1", "127.0.0.1", True),
        ("127.0.0.1", "127.0.0.2", False),
        ("0.0.0.0", "127.0.0.2", True),
        ("0.0.0.0", "::1", False),
        ("::", "::1", True),
        ("::", "127.0.0.1", True),
    ],
)
def test_a_listener_hears_its_own_addresses(net, bound, target, is_heard):
    listener = net.listener(bound)
    client = net.client(ip=target)
    net.fabric.advance(0.5)
    assert (take(listener), take(client)) == (([("CONNECT_REQUEST", 0)], []) if is_heard else ([], [("REJECTED", 8)]))


def test_nothing_resolves_while_the_port_is_down(net):
    early, late = net.new(), net.new()
    early.resolve_address(None, at("127.0.0.1"))
    outage = net.fabric.inject("port_down")
    early.resolve_route()
    late.resolve_address(None, at("127.0.0.1"))
    assert take(early)[1:] == [("ROUTE_ERROR", -errno.EHOSTUNREACH)]
    assert take(late) == [("ADDR_ERROR", -errno.EHOSTUNREACH)]
    outage.end()
    late.resolve_address(None, at("127.0.0.1"))
    assert take(late) == [("ADDR_RESOLVED", 0)]


def test_no_path_joins_two_link_layers():
    with hcaframe.Fabric() as fabric:
        net = Network(fabric, "infiniband", "ethernet")
        client = net.new()
        client.resolve_address(Endpoint(net.client_port.ip), at("127.0.0.1"))
        assert take(client) == [("ADDR_ERROR", -errno.EHOSTUNREACH)]


@pytest.mark.parametrize(
    ("first", "second", "number"),
    [
        ("127.0.0.1", "127.0.0.1", errno.EADDRINUSE),
        ("0.0.0.0", "127.0.0.1", errno.EADDRNOTAVAIL),
        ("0.0.0.0", "::", errno.EADDRNOTAVAIL),
    ],
)
def test_an_address_is_held_until_its_identifier_goes(net, first, second, number):
    holder, other = net.listener(first), net.new()
    assert refusal(other.bind, at(second, SERVICE)) == number
    holder.destroy()
    other.bind(at(second, SERVICE))
    assert other.source.service == SERVICE


def test_afonly_lets_each_family_have_a_listener(net):
    old, new = net.listener(), net.new()
    new.set_one_family(True)
    new.bind(at("::", SERVICE))
    new.listen(0)
    net.client(ip="::1")
    assert (take(old), take(new)) == ([], [("CONNECT_REQUEST", 0)])


def test_reuseaddr_shares_an_address_among_those_that_do_not_listen(net):
    first, second, third = sharers = [net.new() for _ in range(3)]
    for sharer in sharers:
        sharer.set_reuse(True)
    first.bind(at("127.0.0.1", SERVICE))
    second.bind(at("127.0.0.1", SERVICE))
    assert refusal(first.listen, 0) == errno.EADDRINUSE
    second.destroy()
    first.listen(0)
    assert refusal(third.bind, at("127.0.0.1", SERVICE)) == errno.EADDRINUSE


def test_an_address_brings_its_device(net):
    wildcard, loopback, own = identifiers = [net.new() for _ in range(3)]
    for identifier, ip in zip(identifiers, ("0.0.0.0", "127.0.0.1", net.client_port.ip), strict=True):
        identifier.bind(at(ip))
    assert (wildcard.local, loopback.local.port, own.local.port) == (None, net.server_port, net.client_port)
    assert len({identifier.source.service for identifier in identifiers} - {0}) == 3
    assert refusal(net.new().bind, at("224.0.0.9")) == errno.EADDRNOTAVAIL


def test_the_gid_table_limits_the_addresses_in_use():
    with hcaframe.Fabric() as fabric:
        net = Network(fabric, "ethernet")
        for host in range(1, 15):
            net.new().bind(at(f"127.0.0.{host}"))
        assert refusal(net.new().bind, at("127.0.0.15")) == errno.EADDRNOTAVAIL
        assert len(net.server_port.gids) == 32


def test_the_type_of_service_reaches_both_ends_on_ethernet(net):
    listener, client = net.listener(), net.new()
    client.set_traffic_class(0x68)
    client.resolve_address(None, at("127.0.0.1", SERVICE))
    client.resolve_route()
    client.connect(NO_TERMS)
    address = qp_attributes(listener.events[0].child, QPState.RTR)["ah_attr"]
    assert address.grh.traffic_class == (0x68 if net.server_port.is_ethernet else 0)


@pytest.mark.parametrize(
    ("group", "on_infiniband", "on_ethernet"),
    [("239.1.2.3", "ff12:4001:ffff::f01:203", "::ffff:239.1.2.3"), ("ff05::9", "ff12:6001:ffff::9", "ff05::9")],
)
def test_a_group_has_the_gid_that_linux_gives_it(net, group, on_infiniband, on_ethernet):
    member = net.new(PortSpace.UDP)
    member.bind(at("127.0.0.1"))
    event = member.join(at(group))
    expected = on_ethernet if net.server_port.is_ethernet else on_infiniband
    assert (event.kind, event.terms.qp_num) == (EventKind.MULTICAST_JOIN, 0xFFFFFF)
    assert event.terms.ah_attr.grh.dgid == ip_address(expected).packed
