"""Each mistake of a driver is caught by a named rule. test_traffic.py shows that the right driver makes none."""

import pytest

from hcaframe import SGE, EventType, Opcode, QPState, QPType, RecvWR, SendFlags, path_to
from hcaframe.toolkit import write_entries
from hcaframe_mthca.driver.completion import OwnedEntries
from hcaframe_mthca.segments import (
    BODY,
    CONTROL,
    CQ_DOORBELL,
    CQE,
    RECEIVE_DOORBELL,
    SEND_DOORBELL,
    ArbelSendDoorbell,
    Control,
    Link,
    Record,
    TavorCQDoorbell,
    TavorReceiveDoorbell,
    TavorSendDoorbell,
)
from tests.mthca.pair import NAMES, SOURCE, Pair, break_driver, edit, edited, outcomes

MODES = ["tavor", "arbel"]


class AfterEachSend:
    """A send queue that calls `spoil` with the offsets of each new WQE and its predecessor, and the old link."""

    def write(self, wr, flags, inline):
        ring = self.ring
        at, previous = ((self.head - back) % ring.slots * ring.stride for back in (0, 1))
        before = bytes(ring.view[previous : previous + CONTROL])
        super().write(wr, flags, inline)
        self.spoil(ring.window, at, previous, wr, before)


def sends_spoiled(name, spoil, **settings):
    fault = type("Fault", (AfterEachSend,), {"spoil": staticmethod(spoil)})
    return Pair(break_driver(name, sq=fault), **settings)


def link_second_to_itself(ring, at, previous, wr, before):
    """What both real drivers do to the request that follows a refused one."""
    if wr.wr_id == 2:
        ring[at : at + CONTROL] = bytes(ring[previous : previous + CONTROL])
        ring[previous : previous + CONTROL] = before


def test_a_tavor_wqe_linked_to_itself():
    pair = sends_spoiled("tavor", link_second_to_itself)
    pair.write(1)
    pair.write(2)
    first, second = pair.sent.poll()
    assert (first.status.name, second.status.name, second.reason.id) == ("SUCCESS", "LOC_QP_OP_ERR", "mthca.self_link")
    assert pair.broken_rules == {"mthca.self_link", "mthca.doorbell_link"}


def test_a_circle_of_links_without_dbd_does_not_yield_flushes_for_ever():
    pair = sends_spoiled("tavor", lambda ring, at, *_: edit(Link, ring, at, next_address=8 + at // 64, next_size=3))
    pair.write(1)
    assert outcomes(pair.sent) == [(1, "LOC_QP_OP_ERR")]
    assert pair.broken_rules == {"mthca.self_link"}


def test_an_arbel_list_with_a_wqe_left_unlinked():
    pair = sends_spoiled("arbel", link_second_to_itself)
    pair.write(1, 2, 3)
    assert outcomes(pair.sent) == [(1, "SUCCESS"), (2, "LOC_QP_OP_ERR"), (3, "WR_FLUSH_ERR")]
    assert pair.broken_rules == {"mthca.link"}


@pytest.mark.parametrize("name", MODES)
def test_a_link_that_forgets_where_the_send_ring_starts(name):
    pair = sends_spoiled(name, lambda ring, at, previous, *_: edit(Link, ring, previous, next_address=at // 64))
    pair.write(1, 2)
    assert pair.a.state is QPState.ERR
    assert pair.broken_rules == {"mthca.link"}


@pytest.mark.parametrize("name", MODES)
@pytest.mark.parametrize("lost", ["next_fence", "dbd"])
def test_a_bit_that_is_in_the_doorbell_and_not_in_the_link(name, lost):
    pair = sends_spoiled(name, lambda ring, at, previous, *_: edit(Link, ring, previous, **{lost: 0}))
    pair.write(1)
    pair.write(2, flags=SendFlags.FENCE | SendFlags.SIGNALED)
    assert outcomes(pair.sent) == [(1, "SUCCESS"), (2, "SUCCESS")]
    assert pair.broken_rules == {"mthca.doorbell_link"}


@pytest.mark.parametrize("name", MODES)
@pytest.mark.parametrize(
    ("fields", "rule"),
    [({"next_opcode": 0x1F}, "wqe.opcode"), ({"next_size": 1}, "wqe.size"), ({"next_size": 5}, "wqe.size")],
)
def test_a_link_with_a_bad_opcode_or_size(name, fields, rule):
    pair = sends_spoiled(name, lambda ring, at, previous, *_: edit(Link, ring, previous, **fields))
    pair.write(1, 2)
    assert outcomes(pair.sent) == [(1, "SUCCESS"), (2, "LOC_QP_OP_ERR")]
    assert pair.broken_rules == {rule}


@pytest.mark.parametrize("name", MODES)
def test_flags_without_bit_0(name):
    pair = sends_spoiled(name, lambda ring, at, *_: edit(Control, ring, at + CONTROL, always_one=0))
    pair.write(1)
    assert outcomes(pair.sent) == [(1, "LOC_QP_OP_ERR")]
    assert pair.broken_rules == {"mthca.control_bit"}


def store_entry_late(ring, at, previous, wr, before):
    write_entries(ring, at + BODY + 16, wr.sg_list)


def store_address_late(ring, at, previous, wr, before):
    ring[previous : previous + 4] = bytes(ring[previous : previous + 4])


@pytest.mark.parametrize("spoil", [store_entry_late, store_address_late])
@pytest.mark.parametrize(("check_stores", "rules"), [(True, {"mthca.link_order"}), (False, set())])
def test_tavor_stores_in_the_wrong_order_that_end_in_the_right_bytes(spoil, check_stores, rules):
    pair = sends_spoiled("tavor", spoil, check_stores=check_stores)
    pair.write(1)
    assert outcomes(pair.sent) == [(1, "SUCCESS")]
    assert pair.broken_rules == rules


class KeepsOldLinks:
    def join_batch(self, view, at):
        return self.head == self.announced


def test_a_tavor_driver_that_leaves_old_links_as_arbel_may():
    pair = Pair(break_driver("tavor", sq=KeepsOldLinks), slots=4, check_stores=True)
    pair.write(0, 1, 2)
    pair.sent.poll()
    pair.write(3, 4)
    assert "mthca.link_order" in pair.broken_rules


class StaleIndexAfterAFullBatch:
    """libmthca's bug: the doorbell after one for 256 receives points at the start of the list again."""

    def join_batch(self, at, size):
        first = self.first if self.head else (at, size)
        super().join_batch(at, size)
        self.first = first


def test_a_tavor_receive_doorbell_that_repeats_the_last_index():
    pair = Pair(break_driver("tavor", rq=StaleIndexAfterAFullBatch), slots=300)
    pair.receive(8, wr_ids=range(256))
    assert not pair.broken_rules
    pair = Pair(break_driver("tavor", rq=StaleIndexAfterAFullBatch), slots=300)
    pair.receive(8, wr_ids=range(257))
    assert pair.broken_rules == {"mthca.doorbell_position"}


@pytest.mark.parametrize(
    ("name", "offset", "segment", "fields", "rule"),
    [
        ("tavor", SEND_DOORBELL, TavorSendDoorbell, {"address": 1}, "mthca.doorbell_position"),
        ("tavor", SEND_DOORBELL, TavorSendDoorbell, {"qpn": 5}, "doorbell.queue"),
        ("tavor", RECEIVE_DOORBELL, TavorReceiveDoorbell, {"count": 9}, "mthca.rq_overrun"),
        ("tavor", RECEIVE_DOORBELL, TavorReceiveDoorbell, {"count": 2}, "mthca.link"),
        ("tavor", RECEIVE_DOORBELL, TavorReceiveDoorbell, {"wqe_size": 0}, "doorbell.queue"),
        ("tavor", RECEIVE_DOORBELL, TavorReceiveDoorbell, {"wqe_size": 3}, "mthca.doorbell_link"),
        ("tavor", CQ_DOORBELL, TavorCQDoorbell, {"parameter": 7}, "cq.consumer"),
        ("tavor", CQ_DOORBELL, TavorCQDoorbell, {"command": 9}, "doorbell.queue"),
        ("arbel", SEND_DOORBELL, ArbelSendDoorbell, {"counter": 2}, "mthca.doorbell_position"),
        ("arbel", SEND_DOORBELL, ArbelSendDoorbell, {"count": 0}, "mthca.doorbell_position"),
        ("arbel", SEND_DOORBELL, ArbelSendDoorbell, {"count": 9}, "sq.overrun"),
    ],
)
def test_a_doorbell_with_a_wrong_field(name, offset, segment, fields, rule):
    pair = Pair(name)
    pair.receive(8)
    pair.send()
    pair.intercept_doorbells(lambda at, data: edited(segment, data, **fields) if at == offset else data)
    pair.receive(8)
    pair.send()
    pair.sent.poll()
    assert pair.device.violations.ids[0] == rule


@pytest.mark.parametrize("name", MODES)
def test_a_doorbell_written_in_halves(name):
    pair = Pair(name)
    pair.intercept_doorbells(lambda offset, data: data[:4])
    pair.write(1)
    assert pair.broken_rules == {"doorbell.queue"}


def test_an_arbel_record_with_no_doorbell():
    pair = Pair("arbel")
    pair.intercept_doorbells(lambda offset, data: None)
    pair.write(1)
    assert outcomes(pair.sent) == outcomes(pair.sent) == []
    assert pair.device.violations.ids == ["mthca.doorbell_missing"]


def test_an_arbel_send_record_in_host_byte_order():
    pair = Pair("arbel")
    record = pair.a.queues.sq.ring.record
    pair.intercept_doorbells(lambda offset, data: record.__setitem__(slice(0, 4), bytes(record)[::-1]) or data)
    pair.write(1)
    assert pair.broken_rules == {"doorbell.record"}


class CountsTooMany:
    def announce(self, count):
        self.ring.record[:] = Record.pack(counter=self.head + self.ring.slots)[:4]


@pytest.mark.parametrize("kind", ["rq", "srq"])
def test_an_arbel_receive_record_that_runs_ahead(kind):
    pair = Pair(break_driver("arbel", **{kind: CountsTooMany}), srq=kind == "srq")
    pair.receive(8)
    pair.send()
    assert pair.device.violations.ids[0] == "mthca.rq_overrun"
    assert pair.b.state is QPState.ERR


@pytest.mark.parametrize("name", MODES)
def test_an_srq_slot_linked_to_itself(name):
    pair = Pair(name, srq=True)
    edit(Link, pair.srq.queue.ring.view, next_address=0)
    pair.receive(8)
    pair.send()
    assert pair.device.violations.ids[0] == "mthca.self_link"


class NoTerminator:
    def write(self, wr):
        granted, self.max_sge = self.max_sge, 0
        super().write(wr)
        self.max_sge = granted


@pytest.mark.parametrize(("name", "kind"), [("arbel", "rq"), ("sinai", "rq"), ("arbel", "srq"), ("tavor", "srq")])
def test_a_missing_terminator_lets_a_message_run_on_into_a_stale_entry(name, kind):
    pair = Pair(break_driver(name, **{kind: NoTerminator}), slots=1, srq=kind == "srq", check_stores=True)
    for _ in range(2):
        pair.receive(8, 8)
        pair.send()
        assert outcomes(pair.sent) == outcomes(pair.received) == [(0, "SUCCESS")]
    assert not pair.broken_rules
    pair.receive(8)
    pair.send(12)
    assert pair.memory[256:260] == SOURCE[8:12]
    assert pair.broken_rules == {"rq.terminator"}


def test_a_missing_terminator_before_entries_that_were_never_written():
    pair = Pair(break_driver("arbel", rq=NoTerminator), rq_init="legacy")
    pair.receive(8)
    pair.send(12)
    assert pair.received.poll()[0].reason.id == "rq.terminator"


@pytest.mark.parametrize("name", NAMES)
def test_only_sinai_minds_the_old_receive_ring_initialisation(name):
    pair = Pair(name, rq_init="legacy")
    pair.receive(8)
    pair.send()
    if name == "sinai":
        assert pair.device.violations.ids[0] == "mthca.rq_init"
        assert [event.event_type for event in pair.device.async_events()] == [EventType.QP_FATAL]
    else:
        assert outcomes(pair.received) == [(0, "SUCCESS")]
        assert not pair.broken_rules


def test_sinai_accepts_an_empty_entry_that_the_program_posted():
    pair = Pair("sinai")
    pair.b.post_recv(RecvWR(0, [pair.target.sge(), SGE(0, 0, 0)]))
    pair.send()
    assert outcomes(pair.received) == [(0, "SUCCESS")]


class KeepsEntries(OwnedEntries):
    def hand_back(self, count):
        for slot in range(self.consumed - count, self.consumed):
            edit(CQE, self.ring.view, slot % self.ring.slots * CQE.size, owner=0)
        super().hand_back(count)


@pytest.mark.parametrize("name", MODES)
def test_polled_entries_that_are_not_handed_back(name):
    pair = Pair(break_driver(name, cq=KeepsEntries), cqe=1)
    for wr_id in range(3):
        pair.write(wr_id)
        pair.sent.poll(1)
    assert pair.device.violations.ids == ["mthca.cqe_owner"]


def test_an_arbel_consumer_index_that_passes_the_producer():
    pair = Pair("arbel")
    pair.sent.queue.ring.record[:] = (1).to_bytes(4, "little")
    pair.write(1)
    assert pair.device.violations.ids == ["cq.consumer"]


@pytest.mark.parametrize("name", MODES)
def test_an_address_handle_from_another_pd(name):
    pair = Pair(name, QPType.UD)
    pair.send(ah=pair.device.alloc_pd().create_ah(path_to(pair.b)))
    # Tavor cannot even fetch the address vector, whose key is of that PD too.
    assert pair.sent.poll()[0].reason.id == {"tavor": "mr.pd", "arbel": "mthca.av_pd"}[name]


def test_inline_data_in_a_read():
    pair = sends_spoiled("arbel", lambda ring, at, *_: ring.__setitem__(slice(at + 32, at + 33), b"\x80"))
    pair.write(1, opcode=Opcode.RDMA_READ)
    assert pair.broken_rules == {"wqe.opcode"}
