"""Multicast groups."""

from errno import EBUSY, EINVAL
from ipaddress import ip_address

from attrs import evolve

from hcaframe import Capability, QPCreateFlags, WCFlags, path_to
from hcaframe.conformance.bench import Bench
from hcaframe.conformance.marks import RC, UD, linked, over, requires
from hcaframe.conformance.side import Side, drain, refused

pytestmark = [over(UD), requires(Capability.MULTICAST)]
GID, LID, EVERY_QP = ip_address("ff0e::1:2").packed, 0xC001, 0xFFFFFF


def hearers(sender: Side, *listeners: Side) -> list[int]:
    """Send to the group, and count the copies that each listener gets."""
    path = path_to(sender.qp, is_global=True)
    ah = sender.pd.create_ah(evolve(path, dlid=LID, grh=evolve(path.grh, dgid=GID)))
    targets = [(side.receive(3), side.receive(3))[0] for side in listeners]
    sender.send(sender.buffer(b"all"), ah=ah, remote_qpn=EVERY_QP)
    sender.sent()
    copies = [drain(side.recv_cq) for side in listeners]
    for target, completions in zip(targets, copies, strict=True):
        assert not completions or (target.payload == b"all" and completions[0].wc_flags & WCFlags.GRH)
    return [len(completions) for completions in copies]


def test_each_attached_qp_gets_one_copy(bench: Bench, a: Side, b: Side) -> None:
    """ibv_attach_mcast(3)."""
    c, outsider = bench.link()
    for side in (b, c, c):
        side.qp.attach_mcast(GID, LID)
    assert hearers(a, b, c, outsider) == [1, 1, 0]


def test_an_attached_sender_hears_itself(a: Side) -> None:
    """ibv_attach_mcast(3)."""
    a.qp.attach_mcast(GID, LID)
    assert hearers(a, a) == [1]


@linked(create_flags=QPCreateFlags.BLOCK_SELF_MCAST_LB)
def test_a_sender_can_ask_not_to_hear_itself(a: Side, b: Side) -> None:
    """ibv_create_qp_ex(3), IBV_QP_CREATE_BLOCK_SELF_MCAST_LB."""
    for side in (a, b):
        side.qp.attach_mcast(GID, LID)
    assert hearers(a, a, b) == [0, 1]


def test_a_detached_qp_hears_no_more(a: Side, b: Side) -> None:
    """ibv_attach_mcast(3), ibv_detach_mcast."""
    b.qp.attach_mcast(GID, LID)
    b.qp.detach_mcast(GID, LID)
    assert hearers(a, b) == [0]
    with refused(EINVAL):
        b.qp.detach_mcast(GID, LID)


def test_an_attached_qp_cannot_be_destroyed(a: Side) -> None:
    """ibv_create_qp(3), the notes on ibv_destroy_qp."""
    a.qp.attach_mcast(GID, LID)
    with refused(EBUSY):
        a.qp.close()
    a.exchange()


def test_only_a_ud_qp_joins_and_only_a_multicast_gid(a: Side) -> None:
    """ibv_attach_mcast(3): only QPs of type UD may be attached."""
    for qp, gid in ((a.pd.create_qp(RC, a.send_cq), GID), (a.qp, a.device.query_gid())):
        with refused(EINVAL):
            qp.attach_mcast(gid, LID)
