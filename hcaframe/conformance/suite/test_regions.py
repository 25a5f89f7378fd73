"""Registering memory, and registering it again."""

import sys
from array import array
from errno import EFAULT, EINVAL

from hcaframe import Access, WCStatus
from hcaframe.conformance.bench import Bench
from hcaframe.conformance.side import BLANK, FULL_ACCESS, Side, pattern, refused


def test_no_two_keys_are_alike(a: Side) -> None:
    """ibv_reg_mr(3), lkey and rkey."""
    regions = [a.buffer().mr for _ in range(10)]
    assert len({key for mr in regions for key in (mr.lkey, mr.rkey)}) == 20


def test_remote_writes_and_atomics_need_local_write(a: Side) -> None:
    """ibv_reg_mr(3), access."""
    for access in (Access.REMOTE_WRITE, Access.REMOTE_ATOMIC):
        with refused(EINVAL):
            a.buffer(access=access)
    assert a.buffer(access=Access.REMOTE_READ).mr.access == Access.REMOTE_READ


def test_read_only_memory_cannot_be_made_writable(a: Side) -> None:
    """ibv_reg_mr(3), IBV_ACCESS_LOCAL_WRITE."""
    with refused(EFAULT):
        a.pd.reg_mr(b"constant", Access.LOCAL_WRITE)


def test_registered_memory_is_shared_and_not_copied(a: Side, b: Side) -> None:
    """ibv_reg_mr(3)."""
    numbers, source = array("I", [0, 0]), a.buffer(4)
    b.post_recv(b.pd.reg_mr(numbers).sge(4))
    source[:] = (1234).to_bytes(4, sys.byteorder)
    a.send(source)
    b.received()
    assert numbers.tolist() == [0, 1234]


def test_two_regions_may_cover_one_buffer(a: Side, b: Side) -> None:
    """ibv_reg_mr(3)."""
    target = b.buffer(2)
    second = b.pd.reg_mr(target, FULL_ACCESS)
    target.mr.close()
    a.write(a.buffer(b"ok"), remote_addr=second.addr, rkey=second.rkey)
    a.sent()
    assert target == b"ok"


def test_a_zero_based_region_is_addressed_by_offset(a: Side, b: Side) -> None:
    """ibv_reg_mr(3), IBV_ACCESS_ZERO_BASED."""
    target = b.buffer(4, FULL_ACCESS | Access.ZERO_BASED)
    a.write(a.buffer(b"ok"), remote_addr=2, rkey=target.mr.rkey)
    a.sent()
    assert target == BLANK * 2 + b"ok"


def test_a_region_that_goes_before_its_receive_is_used_fails_it(bench: Bench, a: Side, b: Side) -> None:
    """rdma-unit-test, RecvOnDeregisteredRegion."""
    target = b.receive()
    target.mr.close()
    a.send(a.buffer(pattern(64)))
    b.received(WCStatus.LOC_PROT_ERR)
    bench.broke("mr.key")
    assert target.is_blank


def test_reregistration_can_add_a_right(a: Side, b: Side) -> None:
    """ibv_rereg_mr(3), IBV_REREG_MR_CHANGE_ACCESS."""
    target = b.buffer(2, Access.LOCAL_WRITE)
    target.mr.rereg(access=FULL_ACCESS)
    a.write(a.buffer(b"ok"), **target.at())
    a.sent()
    assert target == b"ok"


def test_reregistration_can_take_a_right_away(bench: Bench, a: Side, b: Side) -> None:
    """ibv_rereg_mr(3), IBV_REREG_MR_CHANGE_ACCESS."""
    target = b.buffer()
    target.mr.rereg(access=Access.LOCAL_WRITE)
    a.write(a.buffer(), **target.at())
    a.sent(WCStatus.REM_ACCESS_ERR)
    bench.broke("remote.access")


def test_reregistration_can_move_a_region(a: Side, b: Side) -> None:
    """ibv_rereg_mr(3), IBV_REREG_MR_CHANGE_TRANSLATION."""
    old, new = b.buffer(2), bytearray(5)
    old.mr.rereg(buffer=new)
    a.write(a.buffer(b"moved"), **old.at())
    a.sent()
    assert new == b"moved"
    assert old.is_blank


def test_reregistration_can_change_the_pd(a: Side, b: Side) -> None:
    """ibv_rereg_mr(3), IBV_REREG_MR_CHANGE_PD."""
    with a.device.alloc_pd() as other:
        source = a.buffer(pd=other)
        source.mr.rereg(pd=a.pd)
    b.receive()
    a.send(source)
    a.sent()


def test_a_refused_reregistration_changes_nothing(a: Side, b: Side) -> None:
    """rdma-unit-test, ReregMrInvalidPermission."""
    target = b.buffer(2)
    with refused(EINVAL):
        target.mr.rereg(buffer=bytearray(8), access=Access.REMOTE_WRITE)
    a.write(a.buffer(b"ok"), **target.at())
    a.sent()
    assert target == b"ok"
