"""Memory windows, and invalidation. `b` owns the window, and `a` reaches through it."""

from errno import EBUSY

import pytest

from hcaframe import MW, Access, Capability, Fabric, MWType, Opcode, WCFlags, WCOpcode, WCStatus
from hcaframe.conformance.bench import Bench, join
from hcaframe.conformance.marks import requires
from hcaframe.conformance.side import BLANK, Buffer, Side, refused

ONE, TWO = MWType.TYPE_1, MWType.TYPE_2
type_1, type_2 = requires(Capability.MW_TYPE_1), requires(Capability.MW_TYPE_2 | Capability.INVALIDATE)
both_types = pytest.mark.parametrize(
    "mw_type", [pytest.param(ONE, id="type1", marks=type_1), pytest.param(TWO, id="type2", marks=type_2)]
)
BINDABLE = Access.LOCAL_WRITE | Access.MW_BIND
READ_WRITE = Access.REMOTE_READ | Access.REMOTE_WRITE


def bound(b: Side, mw_type: MWType, access: int = READ_WRITE) -> tuple[MW, Buffer]:
    """A window over bytes 16 to 32 of a region that grants no remote access itself."""
    window, memory = b.pd.alloc_mw(mw_type), b.buffer(64, BINDABLE)
    window.bind(b.qp, memory.mr, access, 16, 16, wr_id=9)
    wc = b.sent()
    assert (wc.wr_id, wc.opcode) == (9, WCOpcode.BIND_MW)
    return window, memory


def write_through(a: Side, rkey: int, memory: Buffer, offset: int = 16) -> WCStatus:
    a.write(a.buffer(b"through!"), remote_addr=memory.mr.addr + offset, rkey=rkey)
    (wc,) = a.send_cq.wait()
    assert (memory[offset : offset + 8] == b"through!") if wc.status is WCStatus.SUCCESS else memory.is_blank
    return wc.status


@both_types
def test_a_bound_window_can_be_written_and_read(a: Side, b: Side, mw_type: MWType) -> None:
    """ibv_bind_mw(3)."""
    window, memory = bound(b, mw_type)
    assert write_through(a, window.rkey, memory, 24) is WCStatus.SUCCESS
    a.read(local := a.buffer(16), remote_addr=memory.mr.addr + 16, rkey=window.rkey)
    a.sent()
    assert local == BLANK * 8 + b"through!"


@both_types
@pytest.mark.parametrize("offset", [15, 25], ids=["before", "after"])
def test_a_window_opens_only_its_range(bench: Bench, a: Side, b: Side, mw_type: MWType, offset: int) -> None:
    """Rule remote.bounds."""
    window, memory = bound(b, mw_type)
    assert write_through(a, window.rkey, memory, offset) is WCStatus.REM_ACCESS_ERR
    bench.broke("remote.bounds")


@both_types
def test_a_window_grants_only_its_rights(bench: Bench, a: Side, b: Side, mw_type: MWType) -> None:
    """Rule remote.access."""
    window, memory = bound(b, mw_type, Access.REMOTE_READ)
    assert write_through(a, window.rkey, memory) is WCStatus.REM_ACCESS_ERR
    bench.broke("remote.access")


@both_types
@requires(Capability.ATOMICS)
def test_a_window_can_grant_atomics(a: Side, b: Side, mw_type: MWType) -> None:
    """ibv_bind_mw(3), IBV_ACCESS_REMOTE_ATOMIC."""
    window, memory = bound(b, mw_type, Access.REMOTE_ATOMIC)
    a.post(Opcode.ATOMIC_FETCH_AND_ADD, a.buffer(8), remote_addr=memory.mr.addr + 16, rkey=window.rkey, compare_add=1)
    a.sent()
    assert not memory.is_blank


@both_types
def test_an_unbound_window_opens_nothing(bench: Bench, a: Side, b: Side, mw_type: MWType) -> None:
    """ibv_alloc_mw(3): a window is created not bound."""
    assert write_through(a, b.pd.alloc_mw(mw_type).rkey, b.buffer()) is WCStatus.REM_ACCESS_ERR
    bench.broke("remote.key")


@both_types
def test_a_deallocated_window_opens_nothing(bench: Bench, a: Side, b: Side, mw_type: MWType) -> None:
    """ibv_alloc_mw(3), ibv_dealloc_mw."""
    window, memory = bound(b, mw_type)
    window.close()
    assert write_through(a, window.rkey, memory) is WCStatus.REM_ACCESS_ERR
    bench.broke("remote.key")


@both_types
def test_a_region_outlives_the_windows_bound_to_it(b: Side, mw_type: MWType) -> None:
    """rdma-unit-test, DeregMrWhenBound."""
    window, memory = bound(b, mw_type)
    with refused(EBUSY):
        memory.mr.close()
    window.close()
    memory.mr.close()


@both_types
@pytest.mark.parametrize(
    ("access", "length"),
    [(Access.LOCAL_WRITE, 64), (Access.MW_BIND, 64), (BINDABLE, 65)],
    ids=["no_bind_right", "no_local_write", "past_the_end"],
)
def test_a_bind_needs_a_region_that_allows_it(bench: Bench, b: Side, mw_type: MWType, access: int, length: int) -> None:
    """Rule mw.bind."""
    b.pd.alloc_mw(mw_type).bind(b.qp, b.buffer(64, access).mr, READ_WRITE, 0, length, flags=0)
    b.sent(WCStatus.MW_BIND_ERR)
    bench.broke("mw.bind")


@both_types
def test_a_send_after_a_bind_may_carry_the_new_key(a: Side, b: Side, fabric: Fabric, mw_type: MWType) -> None:
    """ibv_bind_mw(3): a send after a bind on the same QP is ordered."""
    window, memory = b.pd.alloc_mw(mw_type), b.buffer(64, BINDABLE)
    a.post_recv()
    with fabric.paused():
        window.bind(b.qp, memory.mr, READ_WRITE, flags=0)
        b.send(imm_data=window.rkey)
    assert write_through(a, a.received().imm_data, memory) is WCStatus.SUCCESS


@type_1
def test_binding_a_type_1_window_again_retires_its_old_key(bench: Bench, a: Side, b: Side) -> None:
    """rdma-unit-test, Rebind."""
    window, first = bound(b, ONE)
    old_key, second = window.rkey, b.buffer(64, BINDABLE)
    window.bind(b.qp, second.mr, READ_WRITE)
    b.sent()
    assert write_through(a, window.rkey, second) is WCStatus.SUCCESS
    assert write_through(a, old_key, first) is WCStatus.REM_ACCESS_ERR
    bench.broke("remote.key")


@type_1
def test_a_bind_of_length_0_unbinds_a_type_1_window(b: Side) -> None:
    """ibv_alloc_mw(3)."""
    window, memory = bound(b, ONE)
    window.bind(b.qp, memory.mr, 0, 0, 0)
    assert b.sent().opcode is WCOpcode.BIND_MW
    memory.mr.close()


@type_1
def test_a_type_1_window_serves_every_qp_of_its_pd(a: Side, b: Side) -> None:
    """rdma-unit-test, BindReadDiffQp."""
    window, memory = bound(b, ONE)
    assert write_through(join(a.sibling(), b.sibling())[0], window.rkey, memory) is WCStatus.SUCCESS


@type_2
def test_a_type_2_window_serves_only_the_qp_that_bound_it(bench: Bench, a: Side, b: Side) -> None:
    """rdma-unit-test, CrossQpRead."""
    window, memory = bound(b, TWO)
    assert write_through(join(a.sibling(), b.sibling())[0], window.rkey, memory) is WCStatus.REM_ACCESS_ERR
    bench.broke("remote.pd")


@type_2
def test_a_bound_type_2_window_cannot_be_bound_again(bench: Bench, b: Side) -> None:
    """Rule mw.bind."""
    window, memory = bound(b, TWO)
    window.bind(b.qp, memory.mr, READ_WRITE)
    b.sent(WCStatus.MW_BIND_ERR)
    bench.broke("mw.bind")


@type_2
def test_a_local_invalidate_closes_the_window(bench: Bench, a: Side, b: Side) -> None:
    """ibv_post_send(3), IBV_WR_LOCAL_INV."""
    window, memory = bound(b, TWO)
    b.post(Opcode.LOCAL_INV, invalidate_rkey=window.rkey)
    assert b.sent().opcode is WCOpcode.LOCAL_INV
    assert write_through(a, window.rkey, memory) is WCStatus.REM_ACCESS_ERR
    bench.broke("remote.key")


@type_2
def test_a_send_with_invalidate_closes_the_window_and_says_so(bench: Bench, a: Side, b: Side) -> None:
    """ibv_poll_cq(3), IBV_WC_WITH_INV."""
    (window, memory), target = bound(b, TWO), b.receive(4)
    a.post(Opcode.SEND_WITH_INV, a.buffer(b"done"), invalidate_rkey=window.rkey)
    assert a.sent().opcode is WCOpcode.SEND
    wc = b.received()
    assert (wc.wc_flags & (WCFlags.WITH_INV | WCFlags.WITH_IMM), wc.invalidated_rkey) == (WCFlags.WITH_INV, window.rkey)
    assert target == b"done"
    assert write_through(a, window.rkey, memory) is WCStatus.REM_ACCESS_ERR
    bench.broke("remote.key")


@type_2
def test_binds_and_invalidations_go_round_the_ring(a: Side, b: Side) -> None:
    """rdma-unit-test, RebindToDifferentRKey."""
    window, memory = bound(b, TWO)
    for _ in range(70):
        invalidate = b.request(Opcode.LOCAL_INV, invalidate_rkey=window.rkey, flags=0)
        b.qp.post_send([invalidate, window.bind_request(memory.mr, READ_WRITE)])
        b.sent()
    assert write_through(a, window.rkey, memory) is WCStatus.SUCCESS


@requires(Capability.INVALIDATE)
def test_the_key_of_a_region_cannot_be_invalidated(bench: Bench, b: Side) -> None:
    """Rule mw.invalidate."""
    b.post(Opcode.LOCAL_INV, invalidate_rkey=b.buffer().mr.rkey)
    b.sent(WCStatus.MW_BIND_ERR)
    bench.broke("mw.invalidate")


@requires(Capability.INVALIDATE)
def test_a_send_that_invalidates_a_bad_key_fails(bench: Bench, a: Side, b: Side) -> None:
    """rdma-unit-test, SendWithInvalidateBadRkey."""
    b.receive()
    a.post(Opcode.SEND_WITH_INV, invalidate_rkey=0xBAD)
    a.sent(WCStatus.REM_INV_REQ_ERR)
    bench.broke("mw.invalidate")
