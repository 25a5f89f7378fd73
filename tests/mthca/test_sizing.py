"""Limits and grants that the vectors do not reach."""

import errno

import pytest

import hcaframe
from hcaframe import AHAttr, Capability, PostError, QPCap, QPType, SendFlags, VerbsError
from hcaframe.config import Config
from hcaframe.raw import RawCQ, RawQP
from hcaframe_mthca.segments import AddressVector
from tests.mthca.pair import NAMES, Pair, outcomes


def create_qp(name, qp_type=QPType.RC, **cap):
    device = hcaframe.open_device(name, config=Config(), lineage="rdma-core")
    return device.alloc_pd().create_qp(qp_type, device.create_cq(1), cap=QPCap(**cap))


@pytest.mark.parametrize(
    ("name", "qp_type", "most"),
    [("tavor", QPType.RC, 972), ("tavor", QPType.UD, 940), ("arbel", QPType.RC, 460), ("arbel", QPType.UD, 428)],
)
def test_inline_data_is_limited_by_the_largest_descriptor(name, qp_type, most):
    assert create_qp(name, qp_type, max_inline_data=most).cap.max_inline_data == most
    with pytest.raises(VerbsError, match="a send WQE would take") as refusal:
        create_qp(name, qp_type, max_inline_data=most + 1)
    assert refusal.value.errno == errno.EINVAL


@pytest.mark.parametrize("name", NAMES)
def test_the_longest_lists_fit_the_size_field(name):
    count = hcaframe.open_device(name, config=Config()).profile.max_sge
    pair = Pair(name, QPType.UD, sge=count)
    pair.b.post_recv(hcaframe.RecvWR(1, [pair.target.sge(2 * index, 2) for index in range(count)]))
    pair.send(sg_list=[pair.source.sge(index, index % 5 == 0) for index in range(count)])
    assert pair.received.poll()[0].byte_len == 40 + -(-count // 5)


@pytest.mark.parametrize(("name", "depth"), [("tavor", 65535), ("arbel", 16384)])
def test_the_deepest_qp(name, depth):
    assert create_qp(name, max_send_wr=depth, max_recv_wr=depth).cap.max_recv_wr == depth
    with pytest.raises(VerbsError):
        create_qp(name, max_send_wr=depth + 1)


@pytest.mark.parametrize("name", NAMES)
def test_a_queue_with_no_slots_is_always_full(name):
    pair = Pair(name, slots=0)
    for post in (lambda: pair.write(1), lambda: pair.receive(8)):
        with pytest.raises(PostError) as refusal:
            post()
        assert refusal.value.errno == errno.ENOMEM
    assert outcomes(pair.sent) == []


def test_the_kernel_lineage_grants_no_inline_data():
    pair = Pair("arbel", inline=64)
    assert (pair.a.cap.max_inline_data, Capability.INLINE_DATA in pair.device.capabilities) == (0, False)
    with pytest.raises(PostError, match="granted 0"):
        pair.write(1, flags=SendFlags.INLINE)


@pytest.mark.parametrize(("lineage", "codes"), [("kernel", [0, 1, 0, 3]), ("rdma-core", [0, 2, 3, 5])])
def test_only_the_kernel_translates_a_static_rate(lineage, codes):
    pd = hcaframe.open_device("arbel", config=Config(), lineage=lineage).alloc_pd()
    vectors = [pd.create_ah(AHAttr(dlid=1, static_rate=rate)).vector[0] for rate in (0, 2, 3, 5)]
    assert [AddressVector.unpack(vector).static_rate for vector in vectors] == codes


def test_only_tavor_takes_a_ring_that_is_no_power_of_two():
    def raw_qp(name, shape):
        device = hcaframe.open_device(name, config=Config())
        return RawQP(device.alloc_pd(), QPType.RC, RawCQ(device, 1), rq=shape)

    assert raw_qp("tavor", (6, 192)).rq.slots == 6
    for name, shape in (("tavor", (8, 48)), ("arbel", (6, 64)), ("sinai", (8, 192)), ("sinai", (8, 32))):
        with pytest.raises(VerbsError, match="a receive ring cannot have"):
            raw_qp(name, shape)
