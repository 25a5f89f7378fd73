"""Whatever a ring holds, the adapter answers with completions and violations, and then stops."""

import random

import pytest

import hcaframe
from hcaframe import QPType, RecvWR, WCStatus
from hcaframe_mlx4.segments import WireOpcode
from tests.mlx4.link import Link, scramble

ROUNDS = 60


def post_quietly(link, chance):
    link.device.host.doorbell = lambda offset, data: None
    link.post(*(link.request(chance.randint(0, 8)) for _ in range(4)))


def ring_doorbell(link):
    link.device.context.doorbell(0x14, (link.a.context.number << 8).to_bytes(4))


@pytest.mark.parametrize("variant", ["connectx", "connectx3"])
@pytest.mark.parametrize("qp_type", [QPType.RC, QPType.UC, QPType.UD, QPType.GSI, QPType.SMI])
def test_a_damaged_send_ring(variant, qp_type):
    chance = random.Random(f"{variant}{qp_type:d}")
    rules = set()
    for _ in range(ROUNDS):
        link = Link(variant, qp_type, seed=chance.choice((None, 3)))
        post_quietly(link, chance)
        view = link.a.queues.sq.ring.view
        scramble(chance, view, 128)
        if chance.random() < 0.5:
            view[0], view[3] = 0, chance.choice(list(WireOpcode))
        ring_doorbell(link)
        link.fabric.advance(10)
        rules.update(link.broken)
    assert {"wqe.size", "wqe.opcode"} <= rules


def test_random_bytes_that_look_valid_never_pass_unnoticed():
    chance = random.Random(1)
    for _ in range(ROUNDS):
        link = Link()
        view = link.a.queues.sq.ring.view
        view[:] = chance.randbytes(len(view))
        view[::64] = bytes(len(view) // 64)
        ring_doorbell(link)
        assert link.device.violations


def test_a_ring_full_of_nops_is_read_once():
    link = Link()
    ring = link.a.queues.sq.ring
    ring.fill(bytes.fromhex("2000000000000004"))
    ring_doorbell(link)
    assert link.a.context.sender.position == ring.layout.size


def test_random_stores_while_each_is_checked():
    chance = random.Random(2)
    link = Link(check_stores=True)
    window = link.a.queues.sq.ring.window
    for _ in range(10 * ROUNDS):
        start = chance.randrange(len(window) - 200)
        data = chance.choice((bytes, chance.randbytes))(chance.choice((1, 4, 16, 200)))
        window[start : start + len(data)] = data
    assert "mlx4.count_before_data" in link.broken


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_damaged_receive_ring(is_shared):
    chance = random.Random(3)
    statuses = set()
    for _ in range(ROUNDS):
        link = Link()
        srq = link.pd.create_srq(4, 2) if is_shared else None
        receiver = link.pd.create_qp(QPType.RC, link.recv_cq, srq=srq)
        hcaframe.connect(link.a, receiver, rnr_retry=0)
        (srq or receiver).post_recv([RecvWR(0, [link.target.sge()])] * 3)
        ring = (srq.queue if srq else receiver.queues.rq).ring
        scramble(chance, chance.choice((ring.view, ring.view, ring.record)), 48)
        link.a.post_send([link.request()] * 3)
        statuses.update(wc.status for wc in link.send_cq.wait(3))
    assert {WCStatus.SUCCESS, WCStatus.REM_OP_ERR} <= statuses
