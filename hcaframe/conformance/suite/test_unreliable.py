"""What UC and UD drop, where RC would wait or refuse."""

from hcaframe import Fabric, Opcode, QPState, WCOpcode, WCStatus
from hcaframe.conformance.bench import Bench
from hcaframe.conformance.marks import UC, UD, over
from hcaframe.conformance.side import Side, drain, outcomes, pattern, spoiled, successes


@over(UC, UD)
def test_a_message_that_finds_no_receive_is_dropped(a: Side, b: Side) -> None:
    """rdma-unit-test, SendRnr."""
    a.send(a.buffer())
    a.sent()
    assert drain(b.recv_cq) == []
    a.exchange()


@over(UC, UD)
def test_a_send_to_a_peer_that_has_gone_succeeds(a: Side, b: Side) -> None:
    """ibv_post_send(3): nothing is acknowledged."""
    request = a.request(Opcode.SEND)
    b.qp.close()
    a.qp.post_send(request)
    assert outcomes(a.send_cq) == successes(1)


@over(UC, UD)
def test_a_lost_message_is_not_sent_again(a: Side, b: Side, fabric: Fabric) -> None:
    """ibv_post_send(3): nothing is acknowledged."""
    fabric.inject("drop")
    target = b.receive(4)
    a.send(a.buffer(b"lost"))
    a.send(a.buffer(b"next"))
    assert outcomes(a.send_cq) + outcomes(b.recv_cq) == successes(1, 2, 101)
    assert target.payload == b"next"


@over(UC)
def test_a_write_with_a_bad_rkey_is_dropped(bench: Bench, a: Side, b: Side) -> None:
    """Rule remote.key."""
    target = b.buffer()
    a.write(a.buffer(pattern(8)), remote_addr=target.mr.addr, rkey=spoiled(target.mr.rkey))
    a.sent()
    bench.broke("remote.key")
    assert target.is_blank
    a.exchange()


@over(UC)
def test_a_dropped_write_with_immediate_leaves_its_receive_posted(bench: Bench, a: Side, b: Side) -> None:
    """Rule remote.key."""
    b.receive()
    a.write(a.buffer(), rkey=0xBAD, imm_data=1)
    a.send()
    assert [(wc.wr_id, wc.opcode) for wc in drain(b.recv_cq)] == [(101, WCOpcode.RECV)]
    bench.broke("remote.key")


@over(UC)
def test_a_receive_that_is_too_small_fails_only_the_receiver(bench: Bench, a: Side, b: Side) -> None:
    """Rule recv.length."""
    b.receive(63)
    a.send(a.buffer(64))
    a.sent()
    b.received(WCStatus.LOC_LEN_ERR)
    assert (a.qp.state, b.qp.state) == (QPState.RTS, QPState.ERR)
    bench.broke("recv.length")
