"""rdma-core's short Arbel receive size is kept byte for byte, and reported only when it costs a message."""

import pytest

from tests.mthca.pair import SOURCE, Pair, outcomes


def post_more_entries_than_were_asked_for(name, lineage):
    pair = Pair(name, sge=1, lineage=lineage)
    assert pair.b.cap.max_recv_sge == 3
    pair.receive(8, 8)
    return pair


@pytest.mark.parametrize("name", ["arbel", "sinai"])
def test_a_message_that_needs_the_unlinked_entry_fails_and_is_told_why(name):
    pair = post_more_entries_than_were_asked_for(name, "rdma-core")
    pair.send(12)
    (wc,) = pair.received.poll()
    assert (wc.status.name, wc.reason.id) == ("LOC_LEN_ERR", "mthca.rq_size")
    assert outcomes(pair.sent) == [(0, "REM_INV_REQ_ERR")]


def test_a_message_that_fits_the_linked_entry_is_not_reported():
    pair = post_more_entries_than_were_asked_for("arbel", "rdma-core")
    pair.send(8)
    assert outcomes(pair.received) == [(0, "SUCCESS")]
    assert not pair.broken_rules


def test_a_receive_that_is_simply_too_short_is_the_programs_fault():
    pair = Pair("arbel", sge=1, lineage="rdma-core")
    pair.receive(8)
    pair.send(12)
    assert pair.broken_rules == {"recv.length"}


@pytest.mark.parametrize(("name", "lineage"), [("arbel", "kernel"), ("tavor", "rdma-core")])
def test_the_other_drivers_link_every_entry(name, lineage):
    pair = post_more_entries_than_were_asked_for(name, lineage)
    pair.send(12)
    assert pair.memory[:8] + pair.memory[256:260] == SOURCE[:12]
    assert not pair.broken_rules
