"""Devices, their limits, and the life of the objects that are made on them."""

from errno import EBADF, EBUSY, EFAULT, EINVAL

from attrs import astuple

from hcaframe import Device, Fabric, PortState, QPCap, path_to
from hcaframe.conformance.bench import Bench, Subject, join
from hcaframe.conformance.marks import RC, UC, UD, over
from hcaframe.conformance.side import Side, drain, pattern, refused


def test_the_device_reports_its_limits(device: Device) -> None:
    """ibv_query_device(3)."""
    profile = device.query_device()
    assert min(profile.max_qp_wr, profile.max_sge, profile.max_cqe, profile.max_qp, profile.phys_port_cnt) > 0
    assert device.name.startswith(profile.name_prefix)


def test_every_port_is_active_and_has_its_own_address(bench: Bench) -> None:
    """ibv_query_port(3)."""
    devices = bench.open(), bench.open()
    ports = [device.query_port(n + 1) for device in devices for n in range(device.profile.phys_port_cnt)]
    assert {port.state for port in ports} == {PortState.ACTIVE}
    assert len({port.gids[0] for port in ports}) == len(ports)


def test_a_port_that_does_not_exist_is_refused(device: Device) -> None:
    """ibv_query_port(3), port_num."""
    for number in (0, device.profile.phys_port_cnt + 1):
        with refused(EINVAL):
            device.query_port(number)


def test_the_first_pkey_is_the_default_partition(device: Device) -> None:
    """ibv_query_pkey(3)."""
    assert device.query_pkey(1, 0) == 0xFFFF


@over(RC, UC, UD)
def test_a_qp_is_granted_at_least_what_it_asks_for(bench: Bench, device: Device) -> None:
    """ibv_create_qp(3): the values will be greater than or equal to those requested."""
    for depth, entries in ((1, 1), (3, 2), (17, 3), (100, 4)):
        cap = QPCap(max_send_wr=depth, max_recv_wr=depth + 1, max_send_sge=entries, max_recv_sge=entries)
        granted = bench.side(device, cap=cap).qp.cap
        assert all(got >= asked for got, asked in zip(astuple(granted), astuple(cap), strict=True)), granted


def test_a_qp_beyond_the_limits_is_refused(device: Device) -> None:
    """rdma-unit-test, MaxQpWr."""
    profile, pd, cq = device.profile, device.alloc_pd(), device.create_cq(1)
    limits = dict.fromkeys(("max_send_wr", "max_recv_wr"), profile.max_qp_wr)
    limits |= {"max_send_sge": profile.max_send_sge or profile.max_sge, "max_recv_sge": profile.max_sge}
    for name, limit in limits.items():
        with refused(EINVAL):
            pd.create_qp(RC, cq, cap=QPCap(**{name: limit + 1}))
    cq.close()
    pd.close()


def test_qp_numbers_are_distinct_and_fit_24_bits(bench: Bench) -> None:
    """ibv_create_qp(3), qp_num."""
    side = bench.side()
    numbers = {side.sibling().qp.qp_num for _ in range(10)}
    assert len(numbers) == 10
    assert all(1 < number < 0xFFFFFF for number in numbers)


def test_a_qp_number_may_use_all_24_bits(a: Side, b: Side) -> None:
    """ibv_poll_cq(3), qp_num."""
    for side in join(a.sibling(number=0xFEDCBA), b.sibling(number=0xABCDEF)):
        side.exchange()


def test_a_cq_is_granted_at_least_what_it_asks_for(device: Device) -> None:
    """ibv_create_cq(3)."""
    assert all(device.create_cq(cqe).cqe >= cqe for cqe in (1, 2, 3, 4, 31, 32, 33))


def test_a_cq_of_no_entries_or_too_many_is_refused(device: Device) -> None:
    """rdma-unit-test, ZeroCqe."""
    for cqe in (-1, 0, device.profile.max_cqe + 1):
        with refused(EINVAL):
            device.create_cq(cqe)


def test_a_cq_of_another_device_is_refused(a: Side, b: Side) -> None:
    """rdma-unit-test, CreateWithInvalidSendCq."""
    with refused(EINVAL):
        a.pd.create_qp(RC, b.send_cq)


def test_a_pd_outlives_its_users(a: Side) -> None:
    """ibv_alloc_pd(3): deallocation fails while a resource uses the PD."""
    pd = a.device.alloc_pd()
    for user in (pd.reg_mr(bytearray(1)), pd.create_ah(path_to(a.qp)), pd.create_qp(RC, a.send_cq)):
        with refused(EBUSY):
            pd.close()
        user.close()
    pd.close()


def test_a_cq_outlives_its_qps(a: Side) -> None:
    """ibv_create_cq(3): destruction fails while a QP uses the CQ."""
    with refused(EBUSY):
        a.send_cq.close()
    a.exchange()
    a.qp.close()
    a.send_cq.close()


def test_a_channel_outlives_its_cqs(device: Device) -> None:
    """rdma-unit-test, DestroyChannelWithCqRef."""
    with device.create_comp_channel() as channel, device.create_cq(1, channel), refused(EBUSY):
        channel.close()


def test_a_destroyed_qp_takes_no_request(a: Side) -> None:
    """ibv_create_qp(3), ibv_destroy_qp."""
    a.qp.close()
    for post in (a.send, a.post_recv):
        with refused(EINVAL):
            post()


def test_a_qp_can_be_destroyed_with_work_outstanding(a: Side, b: Side, fabric: Fabric) -> None:
    """rdma-unit-test, QpDestroyTargetWhileActive."""
    target = b.buffer()
    with fabric.paused():
        a.receive()
        a.write(a.buffer(pattern(64)), **target.at())
        a.qp.close()
    assert drain(a.send_cq) == drain(a.recv_cq) == []
    assert target.is_blank


def test_qps_can_come_and_go_on_one_cq(a: Side, b: Side) -> None:
    """rdma-unit-test, QpLifecycle."""
    for _ in range(8):
        near, far = join(a.sibling(), b.sibling())
        near.exchange()
        near.qp.close()
        far.qp.close()
    a.exchange()


def test_a_closed_device_makes_nothing(a: Side) -> None:
    """ibv_open_device(3), ibv_close_device."""
    a.device.close()
    assert a.qp.closed
    with refused(EBADF):
        a.device.alloc_pd()


def test_a_driver_frees_the_memory_of_a_destroyed_qp(a: Side) -> None:
    """Hook alloc_qp: what was allocated is freed with the QP."""
    ring = a.qp.queues.layout.sq
    a.qp.close()
    with refused(EFAULT):
        a.device.memory.window(ring.addr, ring.size)


def test_expected_failures_name_tests_of_the_kit(subject: Subject, test_names: set[str]) -> None:
    """Hook offer_variants."""
    assert subject.selection.expected_failures.keys() <= test_names
