"""rdma_cm: making, refusing and ending connections."""

import errno
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hcaframe
from hcaframe import Access, QPState, QPType
from hcaframe.errors import VerbsError
from hcaframe.uverbs.cm.events import Refusal, Terms
from hcaframe.uverbs.cm.qp_setup import qp_attributes
from hcaframe.uverbs.cm.services import PortSpace
from tests.stacks.network import NO_TERMS, SERVICE, Network, at, refusal, take

TIMED_OUT = -errno.ETIMEDOUT


def test_each_end_is_told_how_to_set_its_qp_up(net):
    asked = Terms(qp_num=0x11, responder_resources=1, initiator_depth=4, retry_count=9, rnr_retry_count=5)
    client, server = net.requested(asked)
    assert (net.request.terms.responder_resources, net.request.terms.initiator_depth) == (4, 1)
    server.accept(Terms(qp_num=0x22, responder_resources=3, initiator_depth=0, rnr_retry_count=2))
    client.set_ack_timeout(9)

    active, passive = (
        qp_attributes(end, QPState.INIT) | qp_attributes(end, QPState.RTR) | qp_attributes(end, QPState.RTS)
        for end in (client, server)
    )
    names = ("dest_qp_num", "max_rd_atomic", "max_dest_rd_atomic", "retry_cnt", "rnr_retry", "timeout")
    assert [active[name] for name in names] == [0x22, 3, 0, 7, 2, 9]
    assert [passive[name] for name in names] == [0x11, 0, 3, 7, 5, 17]
    assert (active["sq_psn"], active["rq_psn"]) == (passive["rq_psn"], passive["sq_psn"])
    assert active["qp_access_flags"] == Access.REMOTE_WRITE
    assert passive["qp_access_flags"] == Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC
    assert net.server_port.answers_to(active["ah_attr"])
    assert net.client_port.answers_to(passive["ah_attr"])
    assert not net.client_port.answers_to(active["ah_attr"])
    assert (server.source, server.destination) == (at("127.0.0.1", SERVICE), client.source)


def test_a_uc_connection_has_no_retries_or_reads_to_set(net):
    _, server = net.requested(space=PortSpace.IB, qp_type=QPType.UC)
    assert qp_attributes(server, QPState.RTS).keys() == {"qp_state", "sq_psn"}


def test_the_peer_is_unknown_until_it_replies(net):
    client, _ = net.requested()
    assert refusal(qp_attributes, client, QPState.RTR) == errno.EINVAL


@pytest.mark.parametrize(("space", "rooms"), [(PortSpace.TCP, (56, 196)), (PortSpace.UDP, (180, 136))])
def test_private_data_arrives_padded_to_its_limit(net, space, rooms):
    assert refusal(net.routed(space=space).connect, Terms(private_data=bytes(rooms[0] + 1))) == errno.EINVAL
    client, server = net.requested(Terms(private_data=b"hello"), space=space)
    server.accept(Terms(private_data=b"x" * rooms[1]))
    assert net.request.terms.private_data == b"hello".ljust(rooms[0], b"\0")
    assert client.events[0].terms.private_data == b"x" * rooms[1]


def test_an_accept_with_too_much_private_data_rejects(net):
    client, server = net.requested()
    assert refusal(server.accept, Terms(private_data=bytes(197))) == errno.EINVAL
    assert take(client) == [("REJECTED", 28)]


def test_a_rejection_carries_private_data(net):
    client, server = net.requested()
    assert refusal(server.connection.reject, Refusal.CONSUMER_DEFINED, bytes(149)) == errno.EINVAL
    server.connection.reject(Refusal.CONSUMER_DEFINED, b"busy")
    assert client.events[0].terms.private_data == b"busy".ljust(148, b"\0")
    assert take(client) == [("REJECTED", 28)]


@pytest.mark.parametrize(("space", "event"), [(PortSpace.TCP, ("REJECTED", 8)), (PortSpace.UDP, ("UNREACHABLE", 1))])
def test_nobody_listens(net, space, event):
    net.new(space).bind(at("0.0.0.0", SERVICE))
    net.listener(space=PortSpace.IB)
    client = net.client(space=space)
    net.fabric.advance(0.5)
    assert take(client) == [event]


def test_a_listener_may_be_a_moment_late(net):
    client = net.client()
    net.fabric.advance(0.2)
    listener = net.listener()
    net.fabric.advance(0.5)
    assert (take(listener), take(client)) == ([("CONNECT_REQUEST", 0)], [])


def test_a_listener_turns_another_qp_type_away(net):
    net.listener(space=PortSpace.IB, qp_type=QPType.UC)
    assert take(net.client(space=PortSpace.IB)) == [("REJECTED", 28)]


def test_a_request_waits_for_room_in_the_backlog(net):
    listener = net.listener(backlog=1)
    net.client()
    second = net.client()
    net.fabric.advance(10)
    assert (len(listener.events), take(second)) == (1, [])
    listener.backlog += 1
    net.fabric.advance(1)
    assert len(listener.events) == 2


def test_a_request_that_was_heard_waits_as_long_as_it_takes(net):
    client, server = net.requested()
    net.fabric.advance(600)
    server.accept(NO_TERMS)
    assert take(client) == [("CONNECT_RESPONSE", 0)]


def test_a_reply_that_is_never_confirmed_times_out(net):
    _, server = net.requested()
    server.accept(NO_TERMS)
    net.fabric.advance(68)
    assert take(server) == []
    net.fabric.advance(1)
    assert take(server) == [("UNREACHABLE", TIMED_OUT)]


def test_data_may_stand_in_for_the_confirmation(net):
    client, server = net.requested()
    server.accept(NO_TERMS)
    server.connection.assume_established()
    client.connection.confirm()
    assert take(server) == [("ESTABLISHED", 0)]
    assert refusal(server.connection.assume_established) == errno.EISCONN


def test_a_disconnect_completes_once_the_peer_agrees(net):
    client, server = net.established()
    client.connection.disconnect()
    assert (take(client), take(server)) == ([], [("DISCONNECTED", 0)])
    server.connection.disconnect()
    server.connection.disconnect()
    assert (take(client), take(server)) == ([("DISCONNECTED", 0)], [])
    net.fabric.advance(100)
    assert take(client) == take(server) == [("TIMEWAIT_EXIT", 0)]


def test_a_disconnect_that_the_peer_ignores_times_out(net):
    client, _ = net.established()
    client.connection.disconnect()
    net.fabric.advance(69)
    assert take(client) == [("DISCONNECTED", TIMED_OUT)]


def test_the_death_of_an_established_peer_disconnects(net):
    client, server = net.established()
    server.destroy()
    net.fabric.advance(100)
    assert (take(client), take(server)) == ([("DISCONNECTED", 0)], [])


def test_the_death_of_a_server_before_it_accepts_rejects(net):
    client, server = net.requested()
    server.destroy()
    assert take(client) == [("REJECTED", 28)]


def test_the_death_of_a_client_before_the_accept_fails_it(net):
    client, server = net.requested()
    client.destroy()
    assert refusal(server.accept, NO_TERMS) == errno.EINVAL


def test_the_death_of_a_client_before_it_confirms_rejects(net):
    client, server = net.requested()
    server.accept(NO_TERMS)
    client.destroy()
    assert take(server) == [("REJECTED", 28)]


def test_a_death_during_an_outage_goes_unheard(net):
    client, server = net.established()
    net.fabric.inject("port_down", seconds=1)
    server.destroy()
    net.fabric.advance(100)
    assert take(client) == []
    client.connection.disconnect()
    assert take(client) == [("DISCONNECTED", 0)]


@pytest.mark.parametrize(("seconds", "events"), [(30, []), (70, [("UNREACHABLE", TIMED_OUT)])])
def test_a_request_outlasts_a_short_outage(net, seconds, events):
    listener, client = net.listener(), net.routed()
    net.fabric.inject("port_down", seconds=seconds)
    client.connect(NO_TERMS)
    assert take(listener) == []
    net.fabric.advance(100)
    assert (take(client), len(listener.events)) == (events, 0 if events else 1)


@pytest.mark.parametrize(
    ("kind", "space", "event"),
    [
        ("connect_reject", PortSpace.TCP, ("REJECTED", 28)),
        ("connect_reject", PortSpace.UDP, ("UNREACHABLE", 2)),
        ("connect_timeout", PortSpace.TCP, ("UNREACHABLE", TIMED_OUT)),
        ("connect_timeout", PortSpace.UDP, ("UNREACHABLE", TIMED_OUT)),
    ],
)
def test_a_fault_hits_the_request_that_it_names(net, kind, space, event):
    listener = net.listener(space=space)
    net.fabric.inject(kind, nth=2, device=net.server_port.hca.name)
    clients = [net.client(space=space) for _ in range(3)]
    net.fabric.advance(1)
    assert [take(client) for client in clients] == [[], [event], []]
    assert len(listener.events) == 2


def test_a_datagram_lookup_names_the_servers_qp(net):
    client, server = net.requested(space=PortSpace.UDP)
    server.accept(Terms(qp_num=0x22))
    terms = client.events[0].terms
    assert (take(client), terms.qp_num, terms.qkey) == ([("ESTABLISHED", 0)], 0x22, 0x01234567)
    assert net.server_port.answers_to(terms.ah_attr)


def test_calls_out_of_order_are_refused(net):
    idle, listener = net.new(), net.listener()
    calls = [
        (idle.resolve_route,),
        (idle.connect, NO_TERMS),
        (idle.accept, NO_TERMS),
        (qp_attributes, idle, QPState.INIT),
        (idle.join, at("239.1.2.3")),
        (listener.listen, 0),
        (listener.bind, at("127.0.0.1")),
        (listener.resolve_address, None, at("127.0.0.1")),
        (net.new().resolve_address, at("::1"), at("127.0.0.1")),
        (net.client().connect, NO_TERMS),
    ]
    assert [refusal(*call) for call in calls] == [errno.EINVAL] * len(calls)


MOVES = {
    "accept": lambda fabric, end: end.accept(NO_TERMS),
    "confirm": lambda fabric, end: end.connection.confirm(),
    "notify": lambda fabric, end: end.connection.assume_established(),
    "reject": lambda fabric, end: end.connection.reject(Refusal.CONSUMER_DEFINED),
    "disconnect": lambda fabric, end: end.connection.disconnect(),
    "die": lambda fabric, end: end.connection.close(),
    "outage": lambda fabric, end: fabric.inject("port_down", seconds=40),
    "wait": lambda fabric, end: fabric.advance(30),
}


@given(st.lists(st.tuples(st.sampled_from(sorted(MOVES)), st.booleans()), max_size=12))
@settings(derandomize=True, max_examples=60, deadline=None, database=None)
def test_any_order_of_calls_and_outages_ends_a_connection_once(moves):
    with hcaframe.Fabric() as fabric:
        net = Network(fabric, "infiniband")
        ends = net.requested()
        for name, is_server in moves:
            with suppress(VerbsError):
                MOVES[name](fabric, ends[is_server])
        fabric.advance(500)
        assert fabric.next_timer is None
        for end in ends:
            kinds = [kind for kind, _ in take(end) if kind != "TIMEWAIT_EXIT"]
            assert not {"REJECTED", "UNREACHABLE", "DISCONNECTED"} & set(kinds[:-1])
