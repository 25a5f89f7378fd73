"""On Tavor one error CQE stands for many requests. The program must not be able to tell."""

import pytest

from hcaframe import SGE, Opcode, QPState, QPType, VerbsError
from hcaframe_mthca.segments import CQE, ErrorCQE, Owner
from tests.mthca.pair import NAMES, Pair, outcomes

BAD_ENTRY = [SGE(0, 8, 0xBAD)]


def entries(cq):
    ring = cq.queue.ring
    found = (ErrorCQE.unpack(ring.view, slot * ring.stride) for slot in range(ring.slots))
    return [entry for entry in found if entry.owner == Owner.SOFTWARE]


def flushes(wr_ids):
    return [(wr_id, "WR_FLUSH_ERR") for wr_id in wr_ids]


@pytest.mark.parametrize(("name", "doorbell_counts"), [("tavor", [2]), ("arbel", [0] * 6)])
def test_a_failed_send_covers_the_rest_of_its_list_and_the_later_doorbells(name, doorbell_counts):
    pair = Pair(name, cqe=15)
    with pair.fabric.paused():
        pair.a.post_send([pair.request(0, flags=0), pair.request(1, sg_list=BAD_ENTRY), pair.request(2)])
        pair.write(3, 4, 5)
        pair.write(6)
    assert [entry.doorbell_count for entry in entries(pair.sent)] == doorbell_counts
    completions = [wc for _ in range(7) for wc in pair.sent.poll(1)]
    assert [(wc.wr_id, wc.status.name) for wc in completions] == [(1, "LOC_PROT_ERR"), *flushes(range(2, 7))]
    assert {wc.reason.id for wc in completions} == {"mr.key"}


def test_a_doorbell_after_the_error_earns_a_cqe_of_its_own():
    pair = Pair("tavor", cqe=15)
    pair.write(0, 1, sg_list=BAD_ENTRY)
    pair.write(2, 3)
    assert [(entry.syndrome, entry.doorbell_count) for entry in entries(pair.sent)] == [(0x04, 0), (0x05, 0)]
    assert outcomes(pair.sent) == [(0, "LOC_PROT_ERR"), *flushes([1, 2, 3])]


def test_a_receive_ring_counts_wqes():
    pair = Pair("tavor", cqe=15)
    pair.receive(8, wr_ids=range(3))
    pair.receive(8, wr_ids=range(3, 5))
    pair.send(9)
    assert [entry.doorbell_count for entry in entries(pair.received)] == [4]
    assert outcomes(pair.received) == [(0, "LOC_LEN_ERR"), *flushes(range(1, 5))]


def test_an_srq_receive_never_chains_but_the_sends_of_its_qp_do():
    pair = Pair("tavor", srq=True, cqe=15)
    pair.receive(8, wr_ids=range(3))
    pair.send(9)
    pair.b.post_send([pair.request(7), pair.request(8)])
    assert len(entries(pair.received)) == 2
    assert outcomes(pair.received) == [(0, "LOC_LEN_ERR"), *flushes([7, 8])]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("slots", [1, 2, 4])
def test_full_rings_flush_each_request_once_lap_after_lap(name, slots):
    pair = Pair(name, slots=slots)
    pair.receive(8)
    pair.send()
    assert outcomes(pair.sent) == outcomes(pair.received) == [(0, "SUCCESS")]
    pair.receive(8, wr_ids=range(slots))
    with pair.fabric.paused():
        for wr_id in range(slots):
            pair.write(wr_id)
        pair.a.modify(QPState.ERR)
        pair.b.modify(QPState.ERR)
    for _ in range(3):
        assert outcomes(pair.sent) == outcomes(pair.received) == flushes(range(slots))
        pair.write(*range(slots))
        pair.receive(8, wr_ids=range(slots))
    assert not pair.broken_rules


def test_sends_run_again_after_sqe_while_the_chain_is_still_unpolled():
    pair = Pair("tavor", QPType.UC)
    pair.write(0, 1, sg_list=BAD_ENTRY)
    pair.a.modify(QPState.RTS)
    pair.write(2, 3)
    assert outcomes(pair.sent) == [(0, "LOC_PROT_ERR"), (1, "WR_FLUSH_ERR"), (2, "SUCCESS"), (3, "SUCCESS")]


@pytest.mark.parametrize("stray", [{"qpn": 0xABCDEF}, {"wqe_address": 1 << 20}])
def test_a_stray_cqe_is_refused_and_loses_no_other(stray):
    pair = Pair("arbel")
    pair.write(1, 2, 3, opcode=Opcode.RDMA_WRITE)
    view = pair.sent.queue.ring.view
    CQE.pack_into(view, CQE.size, **vars(CQE.unpack(view, CQE.size)) | stray)
    with pytest.raises(VerbsError, match="names no request"):
        pair.sent.poll()
    assert outcomes(pair.sent) == [(1, "SUCCESS"), (3, "SUCCESS")]
