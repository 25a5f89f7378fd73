import pytest

from hcaframe import Fabric, Fault, Opcode, PortState, QPState, QPType, VerbsError, connect, open_device
from tests.core.rig import Rig

TIMEOUT = 4.096e-6 * 2**14
pytestmark = pytest.mark.parametrize("variant", ["tavor", "connectx", "connectx5"])


@pytest.mark.parametrize(("kind", "delay"), [("drop", TIMEOUT), ("drop_ack", TIMEOUT), ("duplicate", 0)])
def test_rc_executes_a_request_once_whatever_the_wire_does(variant, kind, delay):
    rig = Rig(variant)
    fault = rig.fabric.inject(kind, nth=2)
    for n in range(3):
        rig.post(Opcode.ATOMIC_FETCH_AND_ADD, sg_list=[rig.a.mr.sge(8 * n, 8)], compare_add=5)
    assert rig.a.statuses(3) == ["SUCCESS"] * 3
    assert memoryview(rig.a.buffer).cast("Q")[:3].tolist() == [0, 5, 10]
    assert memoryview(rig.b.buffer).cast("Q")[0] == 15
    assert (fault.fired, rig.fabric.now, rig.violations) == (1, pytest.approx(delay), [])


@pytest.mark.parametrize(("seconds", "arrival"), [(0.01, 0.01), (1.0, TIMEOUT)])
def test_a_delayed_send_arrives_once(variant, seconds, arrival):
    rig = Rig(variant)
    rig.b.receive()
    rig.b.receive()
    rig.fabric.inject("delay", seconds=seconds)
    rig.post()
    assert (rig.a.statuses(), rig.fabric.now) == (["SUCCESS"], pytest.approx(arrival))
    rig.fabric.advance(5)
    assert (len(rig.b.cq.poll()), rig.violations) == (1, [])


def test_datagrams_are_lost_doubled_and_reordered(variant):
    rig = Rig(variant, QPType.UD)
    for _ in range(6):
        rig.b.receive()
    faults = [("drop", {}), ("delay", {"seconds": 1}), ("duplicate", {})]
    for length, (kind, settings) in enumerate(faults, 1):
        rig.fabric.inject(kind, **settings)
        rig.post(length=length)
    assert rig.a.statuses(3) == ["SUCCESS"] * 3
    assert ([wc.byte_len - 40 for wc in rig.b.cq.wait(3)], rig.violations) == ([3, 3, 2], [])


def test_the_nth_request_fails_with_the_chosen_status(variant):
    rig = Rig(variant)
    rig.fabric.inject("fail", qp=rig.a.qp, nth=2, status="rem_op_err")
    for _ in range(3):
        rig.write()
    assert (rig.a.statuses(3), rig.violations) == (["SUCCESS", "REM_OP_ERR", "WR_FLUSH_ERR"], [])


@pytest.mark.parametrize(("count", "status"), [(3, "SUCCESS"), (4, "RNR_RETRY_EXC_ERR")])
def test_forced_rnr_uses_up_retries(variant, count, status):
    rig = Rig(variant, attrs={"rnr_retry": 3})
    rig.b.receive()
    rig.fabric.inject("rnr", qp=rig.b.qp, count=count)
    rig.post()
    assert (rig.a.statuses(), rig.violations) == ([status], [])


def test_an_hour_of_forced_rnr_takes_few_retries(variant):
    rig = Rig(variant)
    rig.b.receive()
    fault = rig.fabric.inject("rnr", seconds=3600)
    rig.post()
    assert rig.a.cq.wait(timeout=4000)[0].status.name == "SUCCESS"
    assert (3600 <= rig.fabric.now < 3700, fault.fired < 2000) == (True, True)


@pytest.mark.parametrize(("probability", "fired"), [(0, 0), (0.2, 1)])
def test_an_event_with_a_probability_waits_for_its_message(variant, probability, fired):
    rig = Rig(variant)
    fault = rig.fabric.inject(Fault(kind="port_down", probability=probability, seconds=0.1))
    assert not fault.fired
    for _ in range(30):
        rig.write()
    assert (rig.a.statuses(30), fault.fired) == (["SUCCESS"] * 30, fired)


@pytest.mark.parametrize(("seconds", "status"), [(6.5 * TIMEOUT, "SUCCESS"), (7.5 * TIMEOUT, "RETRY_EXC_ERR")])
def test_an_outage_is_noticed_only_past_the_retry_budget(variant, seconds, status):
    rig = Rig(variant)
    rig.fabric.inject("port_down", device=rig.b.device, port=1, seconds=seconds)
    rig.write()
    assert rig.a.statuses() == [status]
    assert (rig.b.events(), rig.violations) == (["PORT_ERR", "PORT_ACTIVE"], [])


def test_a_killed_peer_can_be_reconnected(variant):
    rig = Rig(variant)
    rig.fabric.inject("kill", qp=rig.b.qp)
    rig.write()
    assert rig.a.statuses() == ["RETRY_EXC_ERR"]
    connect(rig.a.qp, rig.b.qp)
    rig.write()
    assert (rig.a.statuses(), rig.violations) == (["SUCCESS"], [])


def test_a_fatal_event_flushes_and_refuses_new_objects(variant):
    rig = Rig(variant)
    rig.fabric.inject("fatal", device=rig.a.device, nth=2)
    for _ in range(3):
        rig.write()
    assert rig.a.statuses(3) == ["SUCCESS", "WR_FLUSH_ERR", "WR_FLUSH_ERR"]
    assert (rig.a.events(), rig.a.qp.state, rig.violations) == (["DEVICE_FATAL"], QPState.ERR, [])
    with pytest.raises(VerbsError, match="EIO"):
        rig.a.device.alloc_pd()


def test_random_faults_repeat_with_their_seed(variant):
    def run(seed):
        rig = Rig(variant, seed=seed)
        fault = rig.fabric.inject("drop", probability=0.3)
        for _ in range(30):
            rig.write()
        return rig.a.statuses(30), fault.fired, rig.fabric.now

    assert run(1) == run(1) != run(2)


def test_a_fault_that_never_fired_is_reported(variant, caplog):
    rig = Rig(variant)
    idle = [rig.fabric.inject("drop", qp=rig.b.qp), rig.fabric.inject("port_down", device="absent0")]
    rig.write()
    assert rig.fabric.unfired_faults == idle
    rig.fabric.close()
    assert caplog.text.count("never fired") == 2


def test_an_outage_covers_a_device_that_is_opened_during_it(variant):
    fabric = Fabric()
    fault = fabric.inject("port_down")
    device = open_device(variant, fabric=fabric)
    assert (device.query_port().state, fault.fired) == (PortState.DOWN, 1)
    fault.end()
    assert device.query_port().state is PortState.ACTIVE
