"""Keys, bounds, rights and protection domains. A request that breaks one moves no byte."""

import pytest

from hcaframe import SGE, Access, Capability, Opcode, QPCap, QPState, WCStatus
from hcaframe.conformance.bench import Bench
from hcaframe.conformance.marks import RC, UC, UD, linked, over, requires
from hcaframe.conformance.side import FULL_ACCESS, Buffer, Side, drain, pattern, spoiled

WRITE, READ, ADD = Opcode.RDMA_WRITE, Opcode.RDMA_READ, Opcode.ATOMIC_FETCH_AND_ADD
RIGHTS = {WRITE: Access.REMOTE_WRITE, READ: Access.REMOTE_READ, ADD: Access.REMOTE_ATOMIC}
_ATOMIC = pytest.param(ADD, id="atomic", marks=requires(Capability.ATOMICS))
each_remote_opcode = pytest.mark.parametrize(
    "opcode", [pytest.param(WRITE, id="write"), pytest.param(READ, id="read"), _ATOMIC]
)


def send_fails(a: Side, entry: Buffer | SGE) -> None:
    target = a.peer.receive(128)
    a.send(entry)
    a.sent(WCStatus.LOC_PROT_ERR)
    assert drain(a.peer.recv_cq) == []
    assert target.is_blank
    assert a.peer.qp.state is QPState.RTS


def receive_fails(b: Side, entry: Buffer | SGE) -> None:
    b.post_recv(entry)
    b.peer.send(b.peer.buffer(pattern(64)))
    assert b.received(WCStatus.LOC_PROT_ERR).wr_id == 101
    b.peer.sent(WCStatus.REM_OP_ERR)
    assert b.qp.state is b.peer.qp.state is QPState.ERR


def access_fails(a: Side, opcode: Opcode, target: Buffer, **changes: int) -> None:
    local = a.buffer(pattern(8))
    a.post(opcode, local, **target.at() | changes, compare_add=1)
    a.sent(WCStatus.REM_ACCESS_ERR)
    assert local == pattern(8)
    assert target.is_blank


@over(RC, UC, UD)
def test_a_send_needs_a_valid_lkey(bench: Bench, a: Side) -> None:
    """Rule mr.key."""
    source = a.buffer()
    send_fails(a, source.with_lkey(spoiled(source.mr.lkey)))
    bench.broke("mr.key")


def test_an_rkey_is_no_lkey(bench: Bench, a: Side) -> None:
    """Rule mr.key."""
    source = a.buffer()
    send_fails(a, source.with_lkey(source.mr.rkey))
    bench.broke("mr.key")


def test_an_lkey_dies_with_its_region(bench: Bench, a: Side) -> None:
    """Rule mr.key."""
    source = a.buffer()
    source.mr.close()
    send_fails(a, source)
    bench.broke("mr.key")


def test_an_lkey_holds_only_in_its_pd(bench: Bench, a: Side) -> None:
    """Rule mr.pd."""
    send_fails(a, a.buffer(pd=a.device.alloc_pd()))
    bench.broke("mr.pd")


def test_a_gather_entry_may_not_pass_the_end_of_its_region(bench: Bench, a: Side) -> None:
    """Rule mr.bounds."""
    send_fails(a, a.buffer(64).sge(1, 64))
    bench.broke("mr.bounds")


def test_a_gather_entry_may_not_start_before_its_region(bench: Bench, a: Side) -> None:
    """Rule mr.bounds."""
    send_fails(a, a.buffer().sge(-1, 8))
    bench.broke("mr.bounds")


@linked(cap=QPCap(max_send_sge=3))
def test_every_entry_of_a_list_is_checked(bench: Bench, a: Side, b: Side) -> None:
    """Rule mr.bounds."""
    source, target = a.buffer(pattern(8)), b.buffer()
    a.write(source, source, source.sge(0, 9), **target.at())
    a.sent(WCStatus.LOC_PROT_ERR)
    bench.broke("mr.bounds")


def test_sending_needs_no_access_flag(a: Side, b: Side) -> None:
    """ibv_reg_mr(3): local read access is always enabled."""
    target = b.receive(4)
    a.send(a.pd.reg_mr(b"read", 0).sge())
    b.received()
    assert target == b"read"


def test_a_receive_needs_a_valid_lkey(bench: Bench, b: Side) -> None:
    """Rule mr.key."""
    target = b.buffer()
    receive_fails(b, target.with_lkey(spoiled(target.mr.lkey)))
    bench.broke("mr.key")


def test_a_receive_needs_local_write(bench: Bench, b: Side) -> None:
    """Rule mr.access."""
    receive_fails(b, target := b.buffer(access=0))
    bench.broke("mr.access")
    assert target.is_blank


def test_a_receive_must_be_in_the_pd_of_its_qp(bench: Bench, b: Side) -> None:
    """Rule mr.pd."""
    receive_fails(b, b.buffer(pd=b.device.alloc_pd()))
    bench.broke("mr.pd")


def test_a_message_may_not_run_past_the_region_of_its_receive(bench: Bench, b: Side) -> None:
    """Rule mr.bounds."""
    receive_fails(b, b.buffer(63).sge(0, 64))
    bench.broke("mr.bounds")


def test_a_read_needs_local_write(bench: Bench, a: Side, b: Side) -> None:
    """Rule mr.access."""
    a.read(local := a.buffer(access=0), **b.buffer(pattern(64)).at())
    a.sent(WCStatus.LOC_PROT_ERR)
    bench.broke("mr.access")
    assert local.is_blank


@each_remote_opcode
def test_a_remote_request_needs_a_valid_lkey(bench: Bench, a: Side, b: Side, opcode: Opcode) -> None:
    """Rule mr.key."""
    local = a.buffer(8)
    a.post(opcode, local.with_lkey(spoiled(local.mr.lkey)), **b.buffer().at())
    a.sent(WCStatus.LOC_PROT_ERR)
    bench.broke("mr.key")
    assert b.qp.state is QPState.RTS


@each_remote_opcode
def test_a_remote_request_needs_a_valid_rkey(bench: Bench, a: Side, b: Side, opcode: Opcode) -> None:
    """Rule remote.key."""
    access_fails(a, opcode, target := b.buffer(), rkey=spoiled(target.mr.rkey))
    bench.broke("remote.key")


def test_an_lkey_is_no_rkey(bench: Bench, a: Side, b: Side) -> None:
    """Rule remote.key."""
    access_fails(a, WRITE, target := b.buffer(), rkey=target.mr.lkey)
    bench.broke("remote.key")


def test_an_rkey_dies_with_its_region(bench: Bench, a: Side, b: Side) -> None:
    """Rule remote.key."""
    target = b.buffer()
    target.mr.close()
    access_fails(a, WRITE, target)
    bench.broke("remote.key")


@each_remote_opcode
def test_an_rkey_holds_only_in_the_pd_of_the_responder(bench: Bench, a: Side, b: Side, opcode: Opcode) -> None:
    """Rule remote.pd."""
    access_fails(a, opcode, b.buffer(pd=b.device.alloc_pd()))
    bench.broke("remote.pd")


@each_remote_opcode
def test_a_remote_request_may_not_pass_the_end_of_the_region(bench: Bench, a: Side, b: Side, opcode: Opcode) -> None:
    """Rule remote.bounds."""
    target = b.buffer(63)
    access_fails(a, opcode, target, **target.at(56))
    bench.broke("remote.bounds")


@each_remote_opcode
def test_a_remote_request_may_not_start_before_the_region(bench: Bench, a: Side, b: Side, opcode: Opcode) -> None:
    """Rule remote.bounds."""
    target = b.buffer()
    access_fails(a, opcode, target, **target.at(-8))
    bench.broke("remote.bounds")


@each_remote_opcode
def test_a_region_must_grant_the_kind_of_access(bench: Bench, a: Side, b: Side, opcode: Opcode) -> None:
    """Rule remote.access."""
    access_fails(a, opcode, b.buffer(access=FULL_ACCESS & ~RIGHTS[opcode]))
    bench.broke("remote.access")


@each_remote_opcode
def test_one_right_is_enough(a: Side, b: Side, opcode: Opcode) -> None:
    """ibv_reg_mr(3), access."""
    b.qp.modify(qp_access_flags=RIGHTS[opcode])
    a.post(opcode, a.buffer(8, Access.LOCAL_WRITE), **b.buffer(8, Access.LOCAL_WRITE | RIGHTS[opcode]).at())
    a.sent()


@each_remote_opcode
def test_the_responding_qp_must_grant_the_kind_of_access(bench: Bench, a: Side, b: Side, opcode: Opcode) -> None:
    """Rule qp.access."""
    b.qp.modify(qp_access_flags=FULL_ACCESS & ~RIGHTS[opcode])
    a.post(opcode, a.buffer(8), **b.buffer().at())
    a.sent(WCStatus.REM_INV_REQ_ERR)
    bench.broke("qp.access")


@linked(attributes={"max_dest_rd_atomic": 0})
def test_a_read_needs_responder_resources(bench: Bench, a: Side, b: Side) -> None:
    """Rule qp.access."""
    a.read(a.buffer(), **b.buffer().at())
    a.sent(WCStatus.REM_INV_REQ_ERR)
    bench.broke("qp.access")
