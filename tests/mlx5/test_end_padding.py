import errno

import pytest
from attrs import evolve

import hcaframe
from hcaframe import DeviceCapFlags, Opcode, QPCreateFlags, QPType, RecvWR, SendWR, VerbsError, WQFlags, WQState
from hcaframe_mlx5.driver import Mlx5Driver
from hcaframe_mlx5.variants import CONNECTX5
from tests.mlx5.bench import PATTERN

PADDED = QPCreateFlags.PCI_WRITE_END_PADDING
PAD = b"\xa5"


def expected(*runs):
    return b"".join(runs).ljust(len(PATTERN), b"\0")


@pytest.mark.parametrize("srq", [False, True])
@pytest.mark.parametrize(
    ("line", "length", "padding"), [(64, 5, 59), (64, 64, 0), (64, 65, 63), (128, 5, 123), (128, 64, 64), (64, 0, 0)]
)
def test_a_message_is_padded_to_the_line_and_its_length_is_not(open_bench, srq, line, length, padding):
    bench = open_bench(options={"cache_line": line, "scatter_to_cqe": True}, srq=srq, create_flags=PADDED)
    bench.receive()
    bench.send(length)
    assert [wc.byte_len for wc in bench.recv_cq.poll()] == [length]
    assert bench.target.buffer == expected(PATTERN[:length], PAD * padding)


def test_the_line_is_counted_from_the_address(open_bench):
    bench = open_bench(create_flags=PADDED)
    bench.receive(bench.target.sge(60))
    bench.send(8)
    assert bench.target.buffer == expected(bytes(60), PATTERN[:8], PAD * 60)


def test_padding_stops_at_the_end_of_the_last_entry_used(open_bench):
    bench = open_bench(create_flags=PADDED)
    bench.receive(bench.target.sge(0, 4), bench.target.sge(16, 10), bench.target.sge(26, 100))
    bench.send(8)
    assert bench.target.buffer == expected(PATTERN[:4], bytes(12), PATTERN[4:8], PAD * 6)


def test_a_datagram_is_padded_after_its_40_bytes_and_payload(open_bench):
    bench = open_bench(QPType.UD, create_flags=PADDED)
    bench.receive()
    ah = bench.pd.create_ah(hcaframe.path_to(bench.b))
    bench.send(8, ah=ah, remote_qpn=bench.b.qp_num, remote_qkey=bench.b.query().qkey)
    assert bench.target.buffer == expected(bytes(40), PATTERN[:8], PAD * 16)


def test_an_rdma_write_is_not_padded(open_bench):
    bench = open_bench(create_flags=PADDED)
    bench.send(5, opcode=Opcode.RDMA_WRITE, remote_addr=bench.target.addr, rkey=bench.target.rkey)
    assert bench.target.buffer == expected(PATTERN[:5])


def test_without_the_flag_nothing_is_padded(bench):
    bench.receive()
    bench.send(5)
    assert bench.target.buffer == expected(PATTERN[:5])


@pytest.mark.parametrize(("flags", "padding"), [(WQFlags.PCI_WRITE_END_PADDING, 63), (0, 0)])
def test_a_wq_pads_by_its_own_flag(open_bench, flags, padding):
    bench = open_bench(QPType.RAW_PACKET, options={"link_layer": "ethernet"})
    wq = bench.pd.create_wq(bench.recv_cq, 4, create_flags=flags)
    wq.modify(WQState.RDY)
    wq.post_recv(RecvWR(wr_id=3, sg_list=[bench.target.sge()]))
    bench.pd.create_rss_qp(bench.device.create_rwq_ind_table([wq])).create_flow(dst_mac=PATTERN[:6])
    bench.a.post_send(SendWR(sg_list=[bench.source.sge(0, 65)]))
    assert [(wc.wr_id, wc.byte_len, wc.qp_num) for wc in bench.recv_cq.poll()] == [(3, 65, wq.wq_num)]
    assert bench.target.buffer == expected(PATTERN[:65], PAD * padding)


@pytest.mark.parametrize("offered", [True, False])
def test_the_capability_bit_follows_the_option(offered):
    with hcaframe.open_device("connectx5", end_padding=offered) as device:
        assert (DeviceCapFlags.PCI_WRITE_END_PADDING in device.query_device().device_cap_flags) is offered


def pad_a_wq(bench):
    return bench.pd.create_wq(bench.recv_cq, 4, create_flags=WQFlags.PCI_WRITE_END_PADDING)


def pad_an_rss_qp(bench):
    return bench.pd.create_rss_qp(bench.device.create_rwq_ind_table([pad_a_wq(bench)]), create_flags=PADDED)


@pytest.mark.parametrize(
    ("offered", "attempt", "code"),
    [
        (False, lambda bench: bench.pd.create_qp(QPType.RC, bench.send_cq, create_flags=PADDED), errno.EOPNOTSUPP),
        (False, pad_a_wq, errno.EOPNOTSUPP),
        (True, pad_an_rss_qp, errno.EINVAL),
        (True, lambda bench: pad_a_wq(bench).modify(flags_mask=WQFlags.PCI_WRITE_END_PADDING), errno.EOPNOTSUPP),
        (True, lambda bench: bench.pd.create_qp(QPType.RC, bench.send_cq, create_flags=1 << 12), errno.EINVAL),
        (True, lambda bench: bench.pd.create_wq(bench.recv_cq, 4, create_flags=WQFlags.RESERVED), errno.EOPNOTSUPP),
    ],
)
def test_refusals(open_bench, offered, attempt, code):
    bench = open_bench(options={"end_padding": offered, "link_layer": "ethernet"})
    with pytest.raises(VerbsError) as refusal:
        attempt(bench)
    assert refusal.value.errno == code


class AlwaysAsksForPadding(Mlx5Driver):
    def alloc_qp(self, spec):
        return super().alloc_qp(evolve(spec, create_flags=PADDED))


def test_a_driver_that_asks_an_adapter_without_the_capability_is_named(open_bench):
    bench = open_bench(variant=evolve(CONNECTX5, driver=AlwaysAsksForPadding), options={"end_padding": False})
    bench.receive()
    bench.send(5)
    assert set(bench.take_violations()) == {"padding.capability"}
    assert bench.target.buffer == expected(PATTERN[:5])
