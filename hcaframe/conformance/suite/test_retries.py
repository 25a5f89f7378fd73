"""RC's patience: receivers that are not ready, peers that do not answer, and paths that do not match."""

from typing import Any

import pytest

from hcaframe import MTU, AHAttr, Device, Fabric, Opcode, QPState, WCStatus, bring_up
from hcaframe.conformance.bench import Bench, join
from hcaframe.conformance.marks import linked, on_infiniband
from hcaframe.conformance.side import Side, drain, flushes, outcomes, successes

#: The delay of min_rnr_timer 20, and the transport timeout for timeout 14, in seconds.
RNR_DELAY, TIMEOUT = 0.01024, 4.096e-6 * 2**14


def gives_up(a: Side) -> None:
    a.qp.post_send([a.request(Opcode.RDMA_WRITE), a.request(Opcode.RDMA_WRITE)])
    assert outcomes(a.send_cq) == [(1, WCStatus.RETRY_EXC_ERR), *flushes(2)]
    assert a.qp.state is QPState.ERR


def mismatched(bench: Bench, near: dict[str, Any], far: dict[str, Any]) -> Side:
    a, b = bench.link(state=QPState.RESET)
    bring_up(a.qp, b.qp, **near)
    bring_up(b.qp, a.qp, **far)
    return a


@linked(attributes={"rnr_retry": 0})
def test_without_rnr_retries_a_missing_receive_fails_the_send(bench: Bench, a: Side, b: Side) -> None:
    """Rule recv.missing."""
    a.send()
    a.sent(WCStatus.RNR_RETRY_EXC_ERR)
    assert (a.qp.state, b.qp.state) == (QPState.ERR, QPState.RTS)
    bench.broke("recv.missing")


@linked(attributes={"rnr_retry": 3, "min_rnr_timer": 20})
def test_rnr_retries_take_the_responders_delay_each(bench: Bench, a: Side, fabric: Fabric) -> None:
    """ibv_modify_qp(3), min_rnr_timer."""
    a.send()
    a.sent(WCStatus.RNR_RETRY_EXC_ERR)
    assert fabric.now == pytest.approx(3 * RNR_DELAY)
    bench.broke("recv.missing")


@linked(attributes={"rnr_retry": 3, "min_rnr_timer": 20})
def test_a_receive_posted_before_the_last_rnr_retry_is_in_time(a: Side, b: Side, fabric: Fabric) -> None:
    """rdma-unit-test, RetrySuccess."""
    a.send(a.buffer(b"late"))
    fabric.advance(2.5 * RNR_DELAY)
    target = b.receive(4)
    a.sent()
    b.received()
    assert target == b"late"


def test_rnr_retry_7_never_gives_up(a: Side, b: Side, fabric: Fabric) -> None:
    """rdma-unit-test, SendRnrInfiniteRetries."""
    a.send()
    fabric.advance(3600)
    assert a.send_cq.poll() == []
    b.post_recv()
    assert outcomes(a.send_cq) + outcomes(b.recv_cq) == successes(1, 101)


@linked(attributes={"rnr_retry": 0})
def test_a_write_with_immediate_needs_a_receive(bench: Bench, a: Side) -> None:
    """rdma-unit-test, WriteImmDataRnR."""
    a.write(imm_data=1)
    a.sent(WCStatus.RNR_RETRY_EXC_ERR)
    bench.broke("recv.missing")


def test_nothing_overtakes_a_send_that_waits_for_a_receive(a: Side, b: Side) -> None:
    """ibv_post_send(3): a send queue is ordered."""
    target = b.buffer(5)
    a.send()
    a.write(a.buffer(b"after"), **target.at())
    assert drain(a.send_cq) == []
    assert target.is_blank
    b.post_recv()
    assert outcomes(a.send_cq) == successes(1, 2)
    assert target == b"after"


def test_a_waiting_qp_does_not_hold_up_another(a: Side, b: Side) -> None:
    """rdma-unit-test, SendRnr."""
    other, _ = join(a.sibling(), b.sibling())
    a.send()
    other.exchange()


def test_a_destroyed_peer_exhausts_the_retries(a: Side, b: Side) -> None:
    """Rule peer.gone."""
    b.qp.close()
    gives_up(a)


def test_a_peer_in_err_does_not_answer(a: Side, b: Side) -> None:
    """rdma-unit-test, RemoteRcQpStateTests."""
    b.qp.modify(QPState.ERR)
    gives_up(a)


@linked(state=QPState.INIT)
def test_a_peer_that_has_not_reached_rtr_does_not_answer(bench: Bench, a: Side, b: Side) -> None:
    """Rule peer.not_ready."""
    bring_up(a.qp, b.qp)
    gives_up(a)
    bench.broke("peer.not_ready")


@linked(state=QPState.INIT)
def test_a_retry_finds_a_peer_that_has_become_ready(a: Side, b: Side, fabric: Fabric) -> None:
    """rdma-unit-test, QpReadWhileTargetEntersRts."""
    bring_up(a.qp, b.qp)
    a.write()
    fabric.advance(2.5 * TIMEOUT)
    bring_up(b.qp, a.qp)
    assert outcomes(a.send_cq) == successes(1)


@linked(attributes={"retry_cnt": 2, "timeout": 14})
def test_giving_up_takes_one_timeout_for_each_try(a: Side, b: Side, fabric: Fabric) -> None:
    """ibv_modify_qp(3), timeout and retry_cnt."""
    b.device.close()
    a.write()
    a.sent(WCStatus.RETRY_EXC_ERR)
    assert fabric.now == pytest.approx(3 * TIMEOUT)


@linked(attributes={"timeout": 0})
def test_a_timeout_of_0_waits_for_ever(a: Side, b: Side, fabric: Fabric) -> None:
    """ibv_modify_qp(3), timeout."""
    b.qp.close()
    a.write()
    fabric.advance(3600)
    assert a.send_cq.poll() == []
    assert a.qp.state is QPState.RTS


@pytest.mark.parametrize("sq_psn", [90, 110], ids=["behind", "ahead"])
def test_starting_psns_must_match(bench: Bench, sq_psn: int) -> None:
    """Rule path.psn."""
    gives_up(mismatched(bench, {"sq_psn": sq_psn}, {"rq_psn": 100}))
    bench.broke("path.psn")


@linked(attributes={"sq_psn": 0xFFFFFE, "rq_psn": 0xFFFFFE, "path_mtu": MTU.MTU_256})
def test_psns_count_packets_and_wrap_at_24_bits(a: Side, b: Side) -> None:
    """ibv_query_qp(3), sq_psn and rq_psn."""
    a.exchange(1000)
    a.exchange(1)
    assert a.qp.query().sq_psn == b.qp.query().rq_psn == 3


def test_a_wrong_qp_number_gets_no_answer(bench: Bench) -> None:
    """Rule path.address."""
    gives_up(mismatched(bench, {"dest_qp_num": 0xABCDE}, {}))
    bench.broke("path.address")


def test_a_responder_that_faces_another_qp_does_not_answer(bench: Bench) -> None:
    """Rule path.peer."""
    gives_up(mismatched(bench, {}, {"dest_qp_num": 0xABCDE}))
    bench.broke("path.peer")


@on_infiniband
def test_a_wrong_lid_gets_no_answer(bench: Bench) -> None:
    """Rule path.address."""
    gives_up(mismatched(bench, {"ah_attr": AHAttr(dlid=0x999)}, {}))
    bench.broke("path.address")


@on_infiniband
def test_partitions_must_match(bench: Bench, device: Device) -> None:
    """Rule path.pkey."""
    gives_up(mismatched(bench, {"pkey_index": device.query_port().pkeys.index(0x8001)}, {}))
    bench.broke("path.pkey")


@on_infiniband
def test_a_limited_member_reaches_only_full_members(bench: Bench, device: Device) -> None:
    """Rule path.pkey."""
    limited = {"pkey_index": device.query_port().pkeys.index(0x7FFF)}
    mismatched(bench, limited, {}).exchange()
    gives_up(mismatched(bench, limited, limited))
    bench.broke("path.pkey")


def test_unequal_path_mtus_fail_the_first_message_that_needs_two_packets(bench: Bench) -> None:
    """Rule path.mtu."""
    a = mismatched(bench, {"path_mtu": MTU.MTU_1024}, {"path_mtu": MTU.MTU_256})
    a.exchange(256)
    a.write(a.buffer(257), **a.peer.buffer(257).at())
    a.sent(WCStatus.REM_INV_REQ_ERR)
    bench.broke("path.mtu")
