"""Each mistake in a driver is caught by the rule that names it. `test_traffic` shows that the right one breaks none."""

import pytest
from attrs import evolve

import hcaframe
from hcaframe import EventType, QPCap, QPState, QPType, RecvWR, SendFlags, WCStatus
from hcaframe.toolkit import InlineHeader, SRQNext
from hcaframe_mlx4.driver import encoding, sizing
from hcaframe_mlx4.driver.lineage import KERNEL, LINEAGES
from hcaframe_mlx4.driver.send import FixedRing
from hcaframe_mlx4.driver.shrinking import ShrinkingRing
from hcaframe_mlx4.driver.special import SpecialRing
from hcaframe_mlx4.segments import CHUNK, MLX, STAMPS, Control, Counter
from hcaframe_mlx4.variants import CONNECTX
from tests.mlx4.link import Link, with_fixed_ring, with_rings, with_shrinking_ring

#: Requests of three blocks. The 42nd leaves two blocks of the ring for a NOP.
PAST_THE_END = [8] * 50


def with_control(wqe, **changes):
    return bytes(Control(**vars(Control.unpack(wqe)) | changes)) + wqe[Control.size :]


def one_inline_segment(data, at=None):
    return InlineHeader.pack(inline=1, byte_count=len(data)) + data + bytes(-len(data) % 4)


def test_a_wqe_that_wraps_with_no_nop():
    class NeverPads(ShrinkingRing):
        def pad(self, blocks):
            pass

        def publish(self, at, wqe):
            room = self.ring.layout.size - at
            self.ring.view[: max(len(wqe) - room, 0)] = wqe[room:]
            super().publish(at, wqe[:room])

    link = Link(with_shrinking_ring(NeverPads))
    failed = link.send(*[8] * 43)[-1]
    assert (failed.wr_id, failed.status, failed.reason.id) == (42, WCStatus.LOC_QP_OP_ERR, "mlx4.wqe_wraps")
    assert link.broken == ["mlx4.wqe_wraps"]


class PadsWithoutNEC(ShrinkingRing):
    def nop(self, size):
        return with_control(super().nop(size), nec=0)


def test_a_nop_without_nec():
    link = Link(with_shrinking_ring(PadsWithoutNEC))
    assert len(link.send(*PAST_THE_END)) == len(PAST_THE_END)
    assert link.broken == ["mlx4.nop_nec"]


def test_a_nop_without_nec_earns_a_flush_of_its_own():
    link = Link(with_shrinking_ring(PadsWithoutNEC))
    link.send(*[8] * 41)
    with link.fabric.paused():
        link.post(link.request(8), link.request(8))
        link.a.modify(QPState.ERR)
    assert len(link.send_cq.poll()) == 3


def test_a_signalled_nop_makes_the_poll_fail_and_loses_nothing():
    class SignalsNOPs(ShrinkingRing):
        def nop(self, size):
            return with_control(super().nop(size), completion=3)

    link = Link(with_shrinking_ring(SignalsNOPs))
    link.send(*[8] * 41)
    link.post(link.request(8, wr_id=41))
    with pytest.raises(hcaframe.VerbsError, match="names no request"):
        link.send_cq.poll()
    assert [wc.wr_id for wc in link.send_cq.poll()] == [41]
    assert link.broken == ["mlx4.nop_nec"]


@pytest.fixture
def always_shrinks(monkeypatch):
    monkeypatch.setattr(sizing, "why_not_shrink", lambda spec, options: "")


@pytest.mark.usefixtures("always_shrinks")
def test_a_nop_on_old_firmware():
    link = Link(firmware="2.2.231")
    link.send(*PAST_THE_END)
    assert link.broken == ["mlx4.nop_firmware"]


@pytest.mark.usefixtures("always_shrinks")
@pytest.mark.parametrize("unsignalled_first", [True, False])
def test_shrinking_with_selective_signalling(unsignalled_first):
    link = Link(sq_sig_all=False)
    requests = [link.request(1, flags=0), link.request(8)]
    link.post(*(requests if unsignalled_first else reversed(requests)))
    assert link.device.violations.ids == ["mlx4.shrinking_signals"]


@pytest.mark.parametrize("check_stores", [False, True])
@pytest.mark.parametrize(("derive", "ring"), [(with_shrinking_ring, ShrinkingRing), (with_fixed_ring, FixedRing)])
def test_no_stamps(derive, ring, check_stores):
    class NeverStamps(ring):
        def stamp_block(self, block):
            pass

    link = Link(derive(NeverStamps), check_stores=check_stores)
    link.send(*[8] * 36)
    assert link.broken == ["mlx4.stamp_missing"]


def test_a_stamping_loop_that_stops_one_short():
    """DPDK's mlx4 driver had this fault, until its commit 46d7b08b9162."""

    class StopsShort(ShrinkingRing):
        def stamp_block(self, block):
            if block != self.next_block + self.spare - 1:
                super().stamp_block(block)

    link = Link(with_shrinking_ring(StopsShort))
    link.send(*[8] * 40)
    assert link.broken == ["mlx4.stamp_missing"]


@pytest.mark.parametrize("check_stores", [False, True])
def test_a_stamp_that_ignores_the_lap(check_stores):
    class OneStamp(ShrinkingRing):
        def stamp_block(self, block):
            super().stamp_block(block & self.mask)

    link = Link(with_shrinking_ring(OneStamp), check_stores=check_stores)
    link.send(*[8] * 36)
    assert link.broken == ["mlx4.stamp_owner"]
    assert link.a.state is QPState.RTS


def test_a_stamp_that_passes_for_a_wqe_fails_the_qp():
    class WrongFirstStamps(ShrinkingRing):
        def fresh_slot(self):
            return dict(enumerate(STAMPS[1]))

    link = Link(with_shrinking_ring(WrongFirstStamps))
    assert link.broken == ["mlx4.stamp_owner"]
    assert link.a.state is QPState.ERR
    assert link.device.get_async_event().event_type is EventType.QP_FATAL


def test_stamping_before_the_nop_is_valid():
    class StampsFirst(ShrinkingRing):
        def pad(self, blocks):
            for block in range(self.stamped, self.stamped + blocks):
                self.stamp_block(block)
            super().pad(blocks)

    link = Link(with_shrinking_ring(StampsFirst), check_stores=True)
    link.send(*PAST_THE_END)
    assert link.broken == ["mlx4.stamp_before_nop"]


class OwnerFirst(FixedRing):
    def publish(self, at, wqe):
        self.ring.window[at : at + 4] = wqe[:4]
        super().publish(at, wqe)


class OneCopy(FixedRing):
    def publish(self, at, wqe):
        self.ring.window[at : at + len(wqe)] = wqe


class LastChunkLate(FixedRing):
    def publish(self, at, wqe):
        super().publish(at, wqe[:CHUNK])
        super().publish(at, wqe)


class CountFirst(FixedRing):
    def publish(self, at, wqe):
        self.ring.window[at + CHUNK : at + CHUNK + 4] = wqe[CHUNK : CHUNK + 4]
        super().publish(at, wqe)


@pytest.mark.parametrize(
    ("ring", "entries", "flags", "rule"),
    [
        (OwnerFirst, 1, 0, "mlx4.owner_before_data"),
        (OneCopy, 1, 0, "mlx4.owner_before_data"),
        (LastChunkLate, 5, 0, "mlx4.owner_before_data"),
        (CountFirst, 5, 0, "mlx4.count_before_data"),
        (CountFirst, 8, SendFlags.INLINE, "mlx4.count_before_data"),
    ],
)
def test_a_wrong_order_of_stores_shows_only_when_stores_are_checked(ring, entries, flags, rule):
    for check_stores, expected in ((False, []), (True, [rule])):
        link = Link(with_fixed_ring(ring), check_stores=check_stores)
        assert [wc.status for wc in link.send(entries, flags=flags)] == [WCStatus.SUCCESS]
        assert link.broken == expected


class StampsAsLinuxDoes(ShrinkingRing):
    def stamp(self):
        for block in range(self.stamped, self.next_block + self.spare):
            self.stamp_block(block)
        self.stamped = self.next_block + self.spare


@pytest.mark.parametrize(
    ("ring", "is_paused", "expected"),
    [
        (StampsAsLinuxDoes, True, ["mlx4.stamp_over_request", "wqe.rewritten"]),
        (StampsAsLinuxDoes, False, []),
        (ShrinkingRing, True, []),
    ],
)
def test_linuxs_stamp_over_the_oldest_request_matters_until_it_has_run(ring, is_paused, expected):
    link = Link(with_shrinking_ring(ring))
    link.send(*[8] * 14)
    if is_paused:
        link.fabric.pause()
    link.post(*(link.request(8, wr_id) for wr_id in range(30)))
    link.post(link.request(8, 30))
    link.fabric.resume()
    assert link.broken == expected


def test_a_chunk_that_is_still_stamped_in_a_valid_wqe():
    class FirstChunkOnly(FixedRing):
        def publish(self, at, wqe):
            super().publish(at, wqe[:CHUNK])

    (failed,) = Link(with_fixed_ring(FirstChunkOnly)).send(5)
    assert (failed.status, failed.reason.id) == (WCStatus.LOC_QP_OP_ERR, "mlx4.stamp_over_request")


@pytest.mark.parametrize(("length", "expected"), [(44, []), (45, ["mlx4.inline_boundary"])])
def test_an_inline_segment_across_64_bytes(monkeypatch, length, expected):
    """libmlx4 had this fault, until rdma-core's commit 722356de9e2d."""
    monkeypatch.setattr(encoding, "inline_segments", one_inline_segment)
    link = Link("connectx3")
    (completion,) = link.send(1, sg_list=[link.source.sge(0, length)], flags=SendFlags.INLINE)
    assert link.broken == expected
    assert completion.status is (WCStatus.LOC_QP_OP_ERR if expected else WCStatus.SUCCESS)


def test_a_header_on_qp1_that_is_not_split():
    class OneSegment(SpecialRing):
        header_segments = staticmethod(one_inline_segment)

    link = Link(with_rings(CONNECTX, special_ring=OneSegment), QPType.GSI)
    assert [wc.status for wc in link.send(1)] == [WCStatus.LOC_QP_OP_ERR]
    assert link.broken == ["mlx4.inline_boundary"]


@pytest.mark.parametrize("changes", [{"dlid": 0x1234}, {"vl15": 1}, {"units": 7}])
def test_an_mlx_segment_that_disagrees_with_its_wqe(changes):
    class Disagrees(SpecialRing):
        def post(self, wr_id, wqe):
            super().post(wr_id, bytes(MLX(**vars(MLX.unpack(wqe)) | changes)) + wqe[MLX.size :])

    link = Link(with_rings(CONNECTX, special_ring=Disagrees), QPType.GSI)
    link.send(1)
    assert link.broken == ["mlx4.mlx_segment"]


@pytest.mark.parametrize(
    ("qp_type", "changes", "rule"),
    [
        (QPType.RC, {"opcode": 0x07}, "wqe.opcode"),
        (QPType.UC, {"opcode": 0x10}, "wqe.opcode"),
        (QPType.RC, {"units": 0}, "wqe.size"),
        (QPType.RC, {"opcode": 0x11, "units": 2}, "wqe.size"),
        (QPType.UD, {"units": 3}, "wqe.size"),
    ],
)
def test_a_wrong_control_segment(qp_type, changes, rule):
    class Miscounts(FixedRing):
        def post(self, wr_id, wqe):
            super().post(wr_id, with_control(wqe, **changes))

    link = Link(with_fixed_ring(Miscounts), qp_type)
    assert [wc.status for wc in link.send(1)] == [WCStatus.LOC_QP_OP_ERR]
    assert link.broken == [rule]


def test_an_address_of_another_protection_domain():
    link = Link(qp_type=QPType.UD)
    link.send(1, ah=link.device.alloc_pd().create_ah(hcaframe.path_to(link.b)))
    assert link.broken == ["mlx4.datagram_pd"]


def test_an_owner_bit_that_never_changes():
    class AlwaysFirstLap(FixedRing):
        def post(self, wr_id, wqe):
            super().post(wr_id, with_control(wqe, owner=0))

    link = Link(with_fixed_ring(AlwaysFirstLap))
    assert len(link.send(*[1] * 35)) == link.a.queues.sq.slots
    assert link.device.violations.ids == ["mlx4.owner_bit"]


def test_a_doorbell_for_each_request_of_a_list_is_no_mistake():
    class RingsForEach(FixedRing):
        def announce(self, count):
            for _ in range(count):
                super().announce(count)

    link = Link(with_fixed_ring(RingsForEach))
    for _ in range(10):
        link.post(*[link.request()] * 5)
        assert len(link.send_cq.poll()) == 5
    assert not link.device.violations


def test_a_ring_that_is_left_as_zeros():
    class NeverInitialises(FixedRing):
        def invalidate_ring(self):
            pass

    assert Link(with_fixed_ring(NeverInitialises)).broken == ["mlx4.stamp_owner"]


def test_a_request_with_no_doorbell():
    class NeverRings(FixedRing):
        def announce(self, count):
            pass

    link = Link(with_fixed_ring(NeverRings))
    link.post(link.request())
    assert [link.send_cq.poll() for _ in range(4)] == [[]] * 4
    assert link.device.violations.ids == ["mlx4.doorbell_missing"]


def test_a_blueflame_copy_that_differs_from_the_ring():
    link = Link("connectx3")
    ring = link.device.host.doorbell
    link.device.host.doorbell = lambda offset, data: ring(offset, with_control(data, index=1))
    link.send(1, flags=SendFlags.INLINE)
    assert link.broken == ["mlx4.blueflame_copy"]


@pytest.mark.parametrize(("offset", "data"), [(0x14, b"\x48\0\0\0"), (0x10, b"\0\0\x48\0"), (0x14, bytes(8))])
def test_a_doorbell_that_names_nothing(offset, data):
    link = Link()
    link.device.host.doorbell(offset, data)
    assert link.broken == ["doorbell.queue"]


def test_a_receive_counter_in_host_byte_order():
    link = Link()
    link.b.queues.rq.ring.record[:] = (1 << 8).to_bytes(4)
    link.a.post_send(link.request())
    assert link.broken[0] == "doorbell.record"


def test_a_scatter_list_with_no_terminator():
    link = Link(cap=QPCap(max_recv_sge=2))
    link.b.post_recv(RecvWR(0, [link.target.sge(0, 4)]))
    link.b.queues.rq.ring.view[16:32] = bytes(16)
    link.a.post_send(link.request())
    assert link.broken[0] == "rq.terminator"


def test_a_consumer_index_past_the_producer():
    link = Link()
    Counter.pack_into(link.send_cq.queue.ring.record, 0, count=3)
    link.post(link.request())
    assert link.broken[0] == "cq.consumer"


@pytest.mark.parametrize("slot", [0, 8])
def test_an_srq_link_that_leads_nowhere(slot):
    link = Link()
    srq = link.pd.create_srq(4)
    receiver = link.pd.create_qp(QPType.RC, link.recv_cq, srq=srq)
    hcaframe.connect(link.a, receiver)
    srq.post_recv(RecvWR(0, [link.target.sge()]))
    SRQNext.pack_into(srq.queue.ring.view, 0, next_index=slot)
    link.a.post_send(link.request())
    assert link.broken[0] == "mlx4.srq_link"


def test_a_ring_that_firmware_cannot_be_told_of(monkeypatch):
    def three_slots(spec, options):
        return evolve(sizing.size_kernel_ring(spec, options), slots=3)

    monkeypatch.setitem(LINEAGES, "kernel", evolve(KERNEL, size_send_ring=three_slots))
    with pytest.raises(hcaframe.VerbsError, match="3 slots"):
        Link()
