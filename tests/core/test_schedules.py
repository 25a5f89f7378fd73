import pytest

from hcaframe import Opcode, SendFlags, VerbsError
from tests.core.rig import VARIANTS, Rig


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_paused_fabric_runs_one_request_a_step(variant):
    rig = Rig(variant)
    rig.fabric.pause()
    for wr_id in range(3):
        rig.write(wr_id=wr_id)
    assert (rig.a.cq.poll(), any(rig.b.buffer)) == ([], False)
    assert rig.fabric.step()
    assert [wc.wr_id for wc in rig.a.cq.poll()] == [0]
    rig.fabric.resume()
    assert [wc.wr_id for wc in rig.a.cq.poll()] == [1, 2]
    assert not rig.fabric.step()


def test_advance_alone_goes_to_the_next_timer():
    rig = Rig(attrs={"timeout": 20, "retry_cnt": 1})
    rig.b.qp.close()
    rig.write()
    rig.fabric.advance()
    assert (rig.fabric.now, rig.a.qp.state.name) == (pytest.approx(4.295, 1e-3), "RTS")
    rig.fabric.advance()
    assert (rig.fabric.now, rig.a.qp.state.name) == (pytest.approx(8.590, 1e-3), "ERR")


def read_then_write_back(seed, flags):
    """Read the peer's zeros over our data, and write that buffer to another place. Gives what the write carried."""
    rig = Rig(seed=seed)
    back = rig.request(Opcode.RDMA_WRITE, remote_addr=rig.b.mr.addr + 64, flags=flags)
    rig.a.qp.post_send([rig.request(Opcode.RDMA_READ), back])
    assert (rig.a.statuses(2), rig.violations) == (["SUCCESS"] * 2, [])
    return bytes(rig.b.buffer[64:72])


def test_only_a_fence_orders_a_write_after_a_read():
    assert {read_then_write_back(seed, 0) for seed in range(20)} == {bytes(8), bytes(range(8))}
    assert {read_then_write_back(seed, SendFlags.FENCE) for seed in range(20)} == {bytes(8)}


def arrivals(seed):
    rig = Rig(seed=seed)
    trace = []
    for wr_id in range(8):
        rig.b.receive(wr_id=wr_id)
        rig.post(wr_id=wr_id)
    while len(trace) < 16:
        trace += [(name, wc.wr_id) for name, end in (("sent", rig.a), ("got", rig.b)) for wc in end.cq.poll()]
    return trace


def test_a_seed_repeats_its_run_and_seeds_differ():
    assert arrivals(3) == arrivals(3)
    assert len({tuple(arrivals(seed)) for seed in range(10)}) > 5


def test_empty_polls_run_a_long_timeout_in_virtual_time():
    rig = Rig(attrs={"timeout": 20})
    rig.b.qp.close()
    rig.write()
    polls = [rig.a.cq.poll() for _ in range(8)]
    assert [len(completions) for completions in polls] == [0] * 7 + [1]
    assert rig.fabric.now == pytest.approx(8 * 4.096e-6 * 2**20)


def test_endless_rnr_retries_do_not_cost_a_step_each():
    rig = Rig(attrs={"min_rnr_timer": 1})
    rig.post()
    rig.fabric.advance(3600)
    with pytest.raises(VerbsError, match="0 of 1 completions"):
        rig.a.cq.wait(timeout=3600)
    assert rig.fabric.messages < 5000
    rig.b.receive()
    assert rig.a.statuses() == ["SUCCESS"]


def test_short_waits_that_time_out_add_up():
    rig = Rig()
    rig.fabric.inject("drop")
    rig.write()
    for _ in range(6):
        with pytest.raises(VerbsError, match="ETIMEDOUT"):
            rig.a.cq.wait(timeout=0.01)
    assert rig.a.cq.wait(timeout=0.01)[0].status == 0
