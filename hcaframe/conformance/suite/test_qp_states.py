"""The QP state table, and what each state allows."""

from errno import EINVAL
from typing import Any

import pytest

from hcaframe import MTU, EventType, Fabric, Opcode, QPCap, QPState, WCStatus, bring_up, connect, path_to
from hcaframe.conformance.bench import Bench, join
from hcaframe.conformance.marks import RC, UC, UD, linked, over
from hcaframe.conformance.side import Side, drain, flushes, outcomes, pattern, refused, successes

RESET, INIT, RTR, RTS, SQD, ERR = QPState.RESET, QPState.INIT, QPState.RTR, QPState.RTS, QPState.SQD, QPState.ERR
every_transport = over(RC, UC, UD)
#: The table of ibv_modify_qp(3), written out so that it does not come from what it checks.
_PATH = "ah_attr path_mtu dest_qp_num rq_psn"
REQUIRED = {
    UD: {INIT: "pkey_index port_num qkey", RTR: "", RTS: "sq_psn"},
    UC: {INIT: "pkey_index port_num qp_access_flags", RTR: _PATH, RTS: "sq_psn"},
    RC: {
        INIT: "pkey_index port_num qp_access_flags",
        RTR: f"{_PATH} max_dest_rd_atomic min_rnr_timer",
        RTS: "sq_psn max_rd_atomic retry_cnt rnr_retry timeout",
    },
}


def required(side: Side, state: QPState) -> dict[str, Any]:
    values = {"port_num": 1, "ah_attr": path_to(side.qp), "path_mtu": MTU.MTU_1024, "dest_qp_num": side.qp.qp_num}
    return {name: values.get(name, 0) for name in REQUIRED[side.qp.qp_type][state].split()}


@every_transport
def test_the_required_attributes_take_a_new_qp_to_rts(bench: Bench) -> None:
    """ibv_modify_qp(3), the tables of required attributes."""
    side = bench.side()
    assert side.qp.query().qp_state is RESET
    for state in (INIT, RTR, RTS):
        side.qp.modify(state, **required(side, state))
        assert side.qp.query().qp_state is state


@every_transport
def test_no_required_attribute_may_be_left_out(bench: Bench) -> None:
    """ibv_modify_qp(3), the tables of required attributes."""
    side = bench.side()
    for state in (INIT, RTR, RTS):
        attributes = required(side, state)
        for missing in attributes:
            with refused(EINVAL):
                side.qp.modify(state, **{name: value for name, value in attributes.items() if name != missing})
        side.qp.modify(state, **attributes)


def test_an_attribute_that_the_transition_does_not_take_is_refused(bench: Bench) -> None:
    """rdma-unit-test, ModifyBadInitToRtrStateTransition."""
    side = bench.side()
    for state, extra in ((INIT, "qkey"), (RTR, "sq_psn"), (RTS, "path_mtu")):
        with refused(EINVAL):
            side.qp.modify(state, **required(side, state), **{extra: 1})
        side.qp.modify(state, **required(side, state))


def test_no_state_on_the_way_up_may_be_skipped(bench: Bench) -> None:
    """rdma-unit-test, ModifyInvalidResetToRtrTransition."""
    side = bench.side()
    for next_state, too_far in ((INIT, RTR), (RTR, RTS)):
        with refused(EINVAL):
            side.qp.modify(too_far, **required(side, too_far))
        side.qp.modify(next_state, **required(side, next_state))


def test_there_is_no_way_back_but_through_reset(a: Side) -> None:
    """rdma-unit-test, ModifyInvalidRtsToRtrTransition."""
    for start in (RTS, ERR):
        a.qp.modify(start)
        for state in (INIT, RTR):
            with refused(EINVAL):
                a.qp.modify(state, **required(a, state))
    with refused(EINVAL):
        a.qp.modify(RTS)


def test_a_refused_modify_changes_nothing(a: Side) -> None:
    """ibv_modify_qp(3): if any attribute is invalid, none is modified."""
    before = a.qp.query()
    with refused(EINVAL):
        a.qp.modify(qp_access_flags=0, min_rnr_timer=32)
    assert a.qp.query() == before
    a.exchange()


@linked(attributes={"timeout": 9, "retry_cnt": 3, "rnr_retry": 2, "path_mtu": MTU.MTU_512, "min_rnr_timer": 5})
def test_a_query_gives_back_what_was_set(a: Side, b: Side) -> None:
    """ibv_query_qp(3)."""
    attr = a.qp.query()
    assert (attr.timeout, attr.retry_cnt, attr.rnr_retry, attr.min_rnr_timer) == (9, 3, 2, 5)
    assert (attr.path_mtu, attr.dest_qp_num) == (MTU.MTU_512, b.qp.qp_num)


@pytest.mark.parametrize("state", [RESET, INIT, RTR], ids=lambda state: state.name)
def test_a_send_before_rts_is_refused(bench: Bench, state: QPState) -> None:
    """rdma-unit-test, PostSendInit."""
    a, b = bench.link(state=state)
    with refused(EINVAL):
        a.send()
    join(a, b)
    a.exchange()


def test_a_receive_in_reset_is_refused(bench: Bench) -> None:
    """rdma-unit-test, PostRecvReset."""
    with refused(EINVAL):
        bench.side().post_recv()


@every_transport
@linked(state=INIT)
def test_a_receive_posted_in_init_waits_for_traffic(a: Side, b: Side) -> None:
    """rdma-unit-test, PostRecvInit."""
    target = b.receive(5)
    join(a, b)
    a.send(a.buffer(b"early"))
    b.received()
    assert target.payload == b"early"


@linked(state=RTR)
def test_a_qp_in_rtr_receives_and_raises_comm_est_once(a: Side, b: Side) -> None:
    """ibv_get_async_event(3), IBV_EVENT_COMM_EST."""
    bring_up(a.qp, b.qp)
    a.exchange()
    a.exchange()
    assert b.events() == [(EventType.COMM_EST, b.qp)]


def test_sqd_holds_sends_until_the_return_to_rts(a: Side, b: Side) -> None:
    """ibv_modify_qp(3), IBV_QPS_SQD."""
    target = b.buffer(4)
    a.qp.modify(SQD)
    a.write(a.buffer(b"held"), **target.at())
    assert drain(a.send_cq) == []
    assert target.is_blank
    a.qp.modify(RTS)
    a.sent()
    assert target == b"held"


def test_a_qp_in_sqd_still_receives(a: Side, b: Side) -> None:
    """ibv_modify_qp(3), IBV_QPS_SQD."""
    b.qp.modify(SQD)
    a.exchange()
    assert b.events() == []


def test_sq_drained_comes_once_the_started_request_has_finished(a: Side, b: Side) -> None:
    """ibv_get_async_event(3), IBV_EVENT_SQ_DRAINED."""
    a.send()
    a.qp.modify(SQD, en_sqd_async_notify=1)
    assert a.qp.query().sq_draining
    assert a.events() == []
    b.post_recv()
    a.sent()
    assert not a.qp.query().sq_draining
    assert a.events() == [(EventType.SQ_DRAINED, a.qp)]


def test_requests_held_in_sqd_are_flushed_by_err(a: Side) -> None:
    """ibv_modify_qp(3), IBV_QPS_ERR."""
    a.qp.modify(SQD)
    a.write()
    a.write()
    a.qp.modify(ERR)
    assert outcomes(a.send_cq) == flushes(1, 2)


@every_transport
def test_reset_discards_outstanding_work_without_completions(a: Side, b: Side, fabric: Fabric) -> None:
    """rdma-unit-test, ReuseQp."""
    with fabric.paused():
        forgotten = b.receive()
        a.send(a.buffer(pattern(64)))
        connect(a.qp, b.qp)
    assert drain(a.send_cq) == drain(b.recv_cq) == []
    assert a.exchange().wr_id == 102
    assert forgotten.is_blank


def test_reset_takes_only_its_own_completions_off_the_cq(a: Side, b: Side) -> None:
    """Hook poll_cq: a completion must not outlive the ring that it refers to."""
    other, _ = join(a.sibling(), b.sibling())
    for side in (a, other, a, other):
        side.write()
    a.qp.modify(RESET)
    assert outcomes(a.send_cq) == successes(2, 4)


@pytest.mark.parametrize("sq_sig_all", [False, True], ids=["selective", "all"])
def test_a_qp_starts_afresh_after_each_reset(bench: Bench, sq_sig_all: bool) -> None:
    """rdma-unit-test, ReuseQp."""
    a, b = bench.link(cap=QPCap(max_send_wr=4, max_recv_wr=4, max_send_sge=3), sq_sig_all=sq_sig_all)
    for messages in (3, 1, 70, 6):
        for _ in range(messages):
            a.exchange()
        connect(a.qp, b.qp)
    assert drain(a.send_cq) == []


def test_a_failed_connection_can_be_reset_and_used_again(bench: Bench, a: Side, b: Side) -> None:
    """rdma-unit-test, ReuseQp."""
    b.receive()
    a.qp.post_send([a.request(Opcode.RDMA_WRITE, a.buffer(), rkey=0xBAD) for _ in range(3)])
    a.sent(WCStatus.REM_ACCESS_ERR)
    bench.broke("remote.key")
    connect(a.qp, b.qp)
    a.exchange()
    b.exchange()
