"""RoCE: GID tables, routing by GID, and the network header of a datagram."""

import struct
from errno import EINVAL
from ipaddress import IPv6Address
from typing import Any

import pytest

from hcaframe import AHAttr, Capability, Device, GidType, GlobalRoute, LinkLayer, QPState, WCFlags, WCStatus
from hcaframe.conformance.bench import Bench, join
from hcaframe.conformance.marks import RC, UC, UD, on_ethernet, over, requires
from hcaframe.conformance.side import GRH_SIZE, Side, refused

pytestmark = [requires(Capability.ROCE), on_ethernet]


def address(a: Side, gid_type: GidType, *, ipv4: bool, **route: Any) -> AHAttr:
    """The way to the peer by that kind of GID."""

    def index_on(side: Side) -> int:
        port = side.device.query_port()
        kinds = [
            (kind, IPv6Address(gid).ipv4_mapped is not None)
            for gid, kind in zip(port.gids, port.gid_types, strict=True)
        ]
        return kinds.index((gid_type, ipv4))

    return AHAttr(grh=GlobalRoute(dgid=a.peer.device.query_gid(1, index_on(a.peer)), sgid_index=index_on(a), **route))


def header_of_a_datagram(a: Side, path: AHAttr) -> bytes:
    target = a.peer.receive(4)
    a.send(a.buffer(b"body"), ah=a.pd.create_ah(path))
    assert a.peer.received().wc_flags & WCFlags.GRH
    assert target.payload == b"body"
    return bytes(target[:GRH_SIZE])


def test_an_ethernet_port_has_roce_gids_and_no_lid(device: Device) -> None:
    """ibv_query_gid_ex(3), gid_type."""
    port = device.query_port()
    assert (port.link_layer, port.lid) == (LinkLayer.ETHERNET, 0)
    assert set(port.gid_types) == {GidType.ROCE_V1, GidType.ROCE_V2}


@over(RC, UC, UD)
def test_messages_are_routed_by_gid(a: Side, b: Side) -> None:
    """ibv_modify_qp(3), IBV_QPF_GRH_REQUIRED."""
    a.exchange(imm_data=1)
    b.exchange()


def test_an_address_without_a_grh_is_refused(a: Side) -> None:
    """ibv_create_ah(3), IBV_QPF_GRH_REQUIRED."""
    with refused(EINVAL):
        a.pd.create_ah(AHAttr(dlid=1))


def test_a_gid_that_nobody_has_gets_no_answer(bench: Bench) -> None:
    """Rule path.address."""
    a, b = bench.link(state=QPState.RESET)
    join(a, b, ah_attr=AHAttr(grh=GlobalRoute(dgid=IPv6Address("2001:db8::1").packed)))
    a.write()
    a.sent(WCStatus.RETRY_EXC_ERR)
    bench.broke("path.address")


@over(UD)
def test_over_ipv4_the_last_20_of_the_40_bytes_are_the_ip_header(a: Side, b: Side) -> None:
    """ibv_create_ah_from_wc(3), struct ibv_grh."""
    path = address(a, GidType.ROCE_V2, ipv4=True, traffic_class=0x68, hop_limit=33)
    header = header_of_a_datagram(a, path)[20:]
    assert struct.unpack(">BBH4xBB", header[:10]) == (0x45, 0x68, 56, 33, 17)
    assert header[12:] == a.device.query_gid(1, path.grh.sgid_index)[12:] + path.grh.dgid[12:]
    assert sum(struct.unpack(">10H", header)) % 0xFFFF == 0


@over(UD)
@pytest.mark.parametrize(
    ("gid_type", "next_header"), [(GidType.ROCE_V1, 0x1B), (GidType.ROCE_V2, 17)], ids=["v1", "v2"]
)
def test_over_ipv6_the_header_says_which_roce_it_is(a: Side, gid_type: GidType, next_header: int) -> None:
    """ibv_create_ah_from_wc(3), struct ibv_grh."""
    path = address(a, gid_type, ipv4=False, hop_limit=7)
    header = header_of_a_datagram(a, path)
    assert (header[0] >> 4, header[6], header[7]) == (6, next_header, 7)
    assert header[8:] == a.device.query_gid(1, path.grh.sgid_index) + path.grh.dgid


@over(UD)
def test_a_roce_completion_names_the_sending_qp(a: Side) -> None:
    """ibv_poll_cq(3), src_qp."""
    assert a.exchange().src_qp == a.qp.qp_num
