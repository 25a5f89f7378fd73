"""RDMA writes and reads."""

from hcaframe import Opcode, QPCap, WCFlags, WCOpcode
from hcaframe.conformance.marks import RC, UC, linked, over
from hcaframe.conformance.side import BLANK, FULL_ACCESS, Side, drain, outcomes, pattern, payloads, successes

connected = over(RC, UC)
with_three_entries = linked(cap=QPCap(max_send_sge=3))


@connected
def test_a_write_lands_at_the_remote_address_alone(a: Side, b: Side) -> None:
    """ibv_post_send(3), IBV_WR_RDMA_WRITE."""
    target = b.buffer(64)
    a.write(a.buffer(pattern(21)), **target.at(9))
    wc = a.sent()
    assert (wc.wr_id, wc.opcode, wc.qp_num) == (1, WCOpcode.RDMA_WRITE, a.qp.qp_num)
    assert target == BLANK * 9 + pattern(21) + BLANK * 34


@connected
def test_a_write_uses_no_receive(a: Side, b: Side) -> None:
    """rdma-unit-test, BasicWrite."""
    posted = b.receive()
    a.write(a.buffer(pattern(64)), **b.buffer().at())
    a.sent()
    assert drain(b.recv_cq) == drain(b.send_cq) == []
    assert posted.is_blank


@connected
def test_a_write_with_immediate_completes_a_receive(a: Side, b: Side) -> None:
    """ibv_post_send(3), IBV_WR_RDMA_WRITE_WITH_IMM."""
    posted, target = b.receive(), b.buffer(40)
    a.write(a.buffer(pattern(40)), **target.at(), imm_data=0xF1020304)
    assert a.sent().opcode is WCOpcode.RDMA_WRITE
    wc = b.received()
    assert (wc.wr_id, wc.opcode, wc.byte_len, wc.imm_data) == (101, WCOpcode.RECV_RDMA_WITH_IMM, 40, 0xF1020304)
    assert wc.wc_flags & WCFlags.WITH_IMM
    assert target == pattern(40)
    assert posted.is_blank


def test_a_write_with_immediate_may_exceed_its_receive(a: Side, b: Side) -> None:
    """rdma-unit-test, WriteImmData."""
    b.post_recv()
    a.write(a.buffer(500), **b.buffer(500).at(), imm_data=1)
    assert b.received().byte_len == 500


def test_an_empty_write_needs_no_key(a: Side) -> None:
    """rdma-unit-test, WriteZeroByteInvalidRKey."""
    a.write(remote_addr=0xDEAD0000, rkey=0xBAD)
    assert a.sent().opcode is WCOpcode.RDMA_WRITE


def test_an_empty_write_delivers_its_immediate(a: Side, b: Side) -> None:
    """rdma-unit-test, WriteZeroByteWithImmData."""
    b.post_recv()
    a.write(imm_data=77)
    wc = b.received()
    assert (wc.opcode, wc.byte_len, wc.imm_data) == (WCOpcode.RECV_RDMA_WITH_IMM, 0, 77)


@connected
@with_three_entries
def test_a_write_gathers_its_entries(a: Side, b: Side) -> None:
    """ibv_post_send(3), sg_list."""
    target = b.buffer(8)
    a.write(a.buffer(b"ga"), a.buffer(b"there"), a.buffer(b"d"), **target.at())
    a.sent()
    assert target == b"gathered"


def test_a_write_may_end_at_the_last_byte_of_the_region(a: Side, b: Side) -> None:
    """Rule remote.bounds."""
    target = b.buffer(100)
    a.write(a.buffer(b"end"), **target.at(97))
    a.sent()
    assert target == BLANK * 97 + b"end"


@connected
def test_a_large_write_arrives_whole(a: Side, b: Side) -> None:
    """rdma-unit-test, BasicWriteLargePayload."""
    source, target = a.buffer(pattern(0x20003)), b.buffer(0x20003)
    a.write(source, **target.at())
    a.sent()
    assert target == source


def test_later_writes_overwrite_earlier_ones(a: Side, b: Side) -> None:
    """ibv_post_send(3): a send queue is ordered."""
    target = b.buffer(6)
    pieces = enumerate((b"aaaaaa", b"bbbb", b"cc"))
    a.qp.post_send([a.request(Opcode.RDMA_WRITE, a.buffer(data), **target.at(offset)) for offset, data in pieces])
    assert outcomes(a.send_cq) == successes(1, 2, 3)
    assert target == b"abccba"


def test_addresses_keep_all_64_bits(a: Side, b: Side) -> None:
    """ibv_reg_mr(3), ibv_reg_mr_iova."""
    source = a.pd.reg_mr(bytearray(pattern(100)), iova=0xFEDCBA9876543000)
    target = b.pd.reg_mr(written := bytearray(200), FULL_ACCESS, iova=0x89ABCDEF01234000)
    a.write(source.sge(), remote_addr=target.addr, rkey=target.rkey)
    b.post_recv(target.sge(100))
    a.send(source.sge())
    b.received()
    assert written == pattern(100) * 2


def test_a_read_brings_back_the_remote_bytes(a: Side, b: Side) -> None:
    """ibv_post_send(3), IBV_WR_RDMA_READ."""
    remote, local = b.buffer(pattern(64)), a.buffer(64)
    a.read(local.sge(3, 20), **remote.at(11))
    a.sent()
    assert local == BLANK * 3 + pattern(64)[11:31] + BLANK * 41
    assert remote == pattern(64)


def test_the_read_completion_counts_the_bytes(a: Side, b: Side) -> None:
    """ibv_poll_cq(3), byte_len."""
    a.read(a.buffer(45), **b.buffer().at())
    wc = a.sent()
    assert (wc.wr_id, wc.opcode, wc.byte_len, wc.qp_num) == (1, WCOpcode.RDMA_READ, 45, a.qp.qp_num)


def test_a_read_goes_unseen_by_the_responder(a: Side, b: Side) -> None:
    """rdma-unit-test, BasicRead."""
    b.receive()
    a.read(a.buffer(), **b.buffer().at())
    a.sent()
    assert drain(b.recv_cq) == []
    assert b.events() == []


@with_three_entries
def test_a_read_scatters_to_its_entries(a: Side, b: Side) -> None:
    """ibv_post_send(3), sg_list."""
    targets = [a.buffer(length) for length in (4, 1, 4)]
    a.read(*targets, **b.buffer(b"scattered").at())
    assert a.sent().byte_len == 9
    assert payloads(*targets) == [b"scat", b"t", b"ered"]


def test_an_empty_read_needs_no_key(a: Side) -> None:
    """rdma-unit-test, ReadZeroByteInvalidRKey."""
    a.read(remote_addr=0xDEAD0000, rkey=0xBAD)
    wc = a.sent()
    assert (wc.opcode, wc.byte_len) == (WCOpcode.RDMA_READ, 0)


def test_a_large_read_arrives_whole(a: Side, b: Side) -> None:
    """rdma-unit-test, BasicReadLargePayload."""
    remote, local = b.buffer(pattern(0x20003)), a.buffer(0x20003)
    a.read(local, **remote.at())
    assert a.sent().byte_len == 0x20003
    assert local == remote


def test_a_read_sees_the_write_before_it(a: Side, b: Side) -> None:
    """ibv_post_send(3): a send queue is ordered."""
    remote, local = b.buffer(5), a.buffer(5)
    write = a.request(Opcode.RDMA_WRITE, a.buffer(b"fresh"), **remote.at())
    a.qp.post_send([write, a.request(Opcode.RDMA_READ, local, **remote.at())])
    assert [wc.opcode for wc in drain(a.send_cq)] == [WCOpcode.RDMA_WRITE, WCOpcode.RDMA_READ]
    assert local == b"fresh"


@linked(attributes={"max_rd_atomic": 1, "max_dest_rd_atomic": 1})
def test_reads_beyond_max_rd_atomic_wait_their_turn(a: Side, b: Side) -> None:
    """ibv_modify_qp(3), max_rd_atomic."""
    remote, local = b.buffer(pattern(8)), a.buffer(8)
    a.qp.post_send([a.request(Opcode.RDMA_READ, local.sge(at, 1), **remote.at(at)) for at in range(8)])
    assert outcomes(a.send_cq) == successes(*range(1, 9))
    assert local == remote
