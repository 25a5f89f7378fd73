"""Under `hcaframe run` the adapter goes by records and links alone. tests/programs runs the real provider that way."""

import pytest
from attrs import evolve
from click.testing import CliRunner

import hcaframe
from hcaframe import QPState, QPType
from hcaframe.cli import main
from hcaframe_mthca.adapter import ArbelAdapter
from hcaframe_mthca.variants import ARBEL
from tests.mthca.pair import Pair, outcomes


class DeafAdapter(ArbelAdapter):
    def __init__(self, context):
        super().__init__(context)
        context.sees_doorbells = False

    def doorbell(self, offset, data):
        pass


@pytest.fixture
def pair():
    return Pair(evolve(ARBEL, adapter=DeafAdapter), slots=4)


def test_several_posts_are_found_at_one_look_lap_after_lap(pair):
    for count in (1, 4, 3, 4):
        for wr_id in range(count):
            pair.write(wr_id, sg_list=[pair.source.sge(0, 1)] * (wr_id % 3))
        pair.a.context.wake()
        assert outcomes(pair.sent) == [(wr_id, "SUCCESS") for wr_id in range(count)]
    assert not pair.broken_rules


def test_a_record_that_counts_more_than_the_ring_holds(pair):
    pair.a.queues.sq.ring.record[:] = (5).to_bytes(4)
    pair.a.context.wake()
    assert (pair.broken_rules, pair.a.state) == ({"doorbell.record"}, QPState.ERR)


def test_each_request_in_the_arm_record_earns_one_event(pair):
    channel = pair.device.create_comp_channel()
    cq = pair.device.create_cq(8, channel)
    qp = pair.pd.create_qp(QPType.RC, cq)
    hcaframe.connect(qp, pair.b)

    def events_after(requests):
        qp.post_send([pair.request()] * requests)
        qp.context.wake()
        pair.device.context.notify_cqs()
        cq.context.notify(solicited=False)
        return len(list(iter(lambda: channel.get_event(0), None)))

    for _ in range(5):
        cq.req_notify()
        assert [events_after(0), events_after(2), events_after(1)] == [0, 1, 0]
        cq.req_notify()
        assert events_after(0) == 1, "the entries are still unpolled"
        assert len(cq.poll()) == 3


def test_run_refuses_tavor_and_says_why():
    result = CliRunner().invoke(main, ["run", "--driver", "tavor", "--", "true"])
    assert result.exit_code != 0
    assert "no doorbell records" in result.output
