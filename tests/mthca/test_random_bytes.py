"""Whatever a ring, a record or a doorbell holds, the adapter raises no exception and does not hang."""

from contextlib import suppress
from functools import partial
from random import Random

import pytest

import hcaframe
from hcaframe import Opcode, PostError, QPCap, QPState, QPType, RecvWR, VerbsError
from hcaframe_mthca.segments import CQ_DOORBELL, RECEIVE_DOORBELL, SEND_DOORBELL
from tests.mthca.pair import NAMES, Pair

KINDS = [(QPType.RC, False), (QPType.RC, True), (QPType.UC, False), (QPType.UD, False), (QPType.GSI, False)]


def make_pair(name, qp_type, srq, random):
    settings = {"slots": random.choice([1, 2, 3]), "srq": srq, "cqe": 16, "check_stores": random.random() < 0.3}
    if qp_type is not QPType.GSI:
        return Pair(name, qp_type, **settings)
    pair = Pair(name, QPType.UD, **settings)
    pair.a = pair.pd.create_qp(qp_type, pair.sent, cap=QPCap(max_send_wr=settings["slots"]))
    hcaframe.bring_up(pair.a)
    pair.fields["remote_qkey"] = pair.b.query().qkey
    return pair


def scribble(random, view):
    for _ in range(random.choice([1, 1, 2, 5])):
        at = random.randrange(len(view))
        view[at] = random.choice([random.randrange(256), view[at] ^ 1 << random.randrange(8), 0, 0x80])


def spoil_before_each_doorbell(pair, random):
    rings = [pair.a.queues.sq.ring, (pair.srq.queue if pair.srq else pair.b.queues.rq).ring]
    memory = [ring.view for ring in rings] * 4 + [ring.record for ring in rings]

    def spoil(offset, data):
        data = bytearray(data)
        if offset != CQ_DOORBELL or random.random() < 0.2:
            scribble(random, random.choice([*memory, data]))
        return bytes(data)

    pair.intercept_doorbells(spoil)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("qp_type", "srq"), KINDS)
def test_a_few_changed_bytes(name, qp_type, srq):
    named = set()
    for seed in range(40):
        random = Random(seed)
        pair = make_pair(name, qp_type, srq, random)
        spoil_before_each_doorbell(pair, random)
        opcodes = sorted(pair.device.profile.opcodes(qp_type))
        for _ in range(6):
            with suppress(PostError):
                pair.receive(200, 200, wr_ids=range(random.choice([1, 2])))
            with suppress(PostError):
                pair.a.post_send([pair.request(opcode=random.choice(opcodes)) for _ in range(random.choice([1, 2]))])
            for cq in (pair.sent, pair.received):
                with suppress(VerbsError):
                    assert len(cq.poll(100)) < 100
        named |= pair.broken_rules
        pair.a.close()
        pair.device.close()
    assert len(named) >= 4


def overwrite(view, noise, offset, data):
    view[:] = noise
    return data


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("ring", ["sq", "rq"])
def test_a_ring_of_noise_is_reported(name, ring):
    for seed in range(20):
        pair = Pair(name)
        view = (pair.a.queues.sq if ring == "sq" else pair.b.queues.rq).ring.view
        pair.intercept_doorbells(partial(overwrite, view, Random(seed).randbytes(len(view))))
        pair.b.post_recv(RecvWR(0, [pair.target.sge()]))
        pair.a.post_send(pair.request(opcode=Opcode.SEND))
        assert pair.broken_rules
        assert pair.a.state is QPState.ERR or pair.sent.wait()[0].status


@pytest.mark.parametrize("name", NAMES)
def test_doorbells_of_noise_are_reported(name):
    pair, random = Pair(name, srq=True), Random(0)
    numbers = [pair.a.qp_num, pair.b.qp_num, pair.srq.context.number, pair.sent.context.number]
    for _ in range(500):
        data = bytearray(random.randbytes(8))
        data[4:7] = data[1:4] = random.choice(numbers).to_bytes(3)
        pair.device.host.doorbell(random.choice([SEND_DOORBELL, RECEIVE_DOORBELL, CQ_DOORBELL, 0]), bytes(data))
    assert {"doorbell.queue", "mthca.doorbell_position"} <= pair.broken_rules
