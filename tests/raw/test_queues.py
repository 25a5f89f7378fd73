"""Raw queues."""

import errno

import pytest

import hcaframe
from hcaframe import Access, QPCap, QPCreateFlags, QPState, QPType, RecvWR, SendFlags, SendWR, VerbsError
from hcaframe.raw import RawCQ, RawQP, RawSRQ
from tests.raw.hand import PATTERN, QPN, REQUESTER, REQUESTER_ERROR, SEND, Hand, data, wqe

VARIANTS = ["tavor", "arbel", "sinai", "connectx", "connectx3", "connectx5"]


def open_device(variant="connectx5", **options):
    return hcaframe.open_device(variant, config=hcaframe.Config(), **options)


def test_hand_written_wqes_reach_an_ordinary_qp_over_many_laps():
    with open_device() as device:
        hand = Hand(device)
        for index in range(40):
            hand.peer.post_recv(RecvWR(index, [hand.target.sge()]))
            hand.post(wqe(index, data(index + 1), SEND))
            assert [(wc.wr_id, wc.byte_len) for wc in hand.peer.recv_cq.poll()] == [(index, index + 1)]
            assert hand.cqe(index) == (REQUESTER, index)
        assert hand.received[:40] == PATTERN[:40]
        assert not device.violations


def test_a_bad_wqe_gets_an_error_cqe_and_its_rule():
    with open_device() as device:
        hand = Hand(device)
        hand.post(wqe(0, data(), SEND, qpn=QPN + 1))
        assert device.violations.ids[0] == "doorbell.queue"
        hand.ring(wqe(0, data(), SEND))
        assert hand.cqe(0) == (REQUESTER_ERROR, 0)
        assert (device.violations.ids[-1], hand.qp.state) == ("mlx5.wqe_qpn", QPState.ERR)


def test_a_doorbell_before_rts_is_named():
    with open_device() as device:
        hand = Hand(device)
        hand.qp.modify(QPState.RESET)
        hcaframe.bring_up(hand.qp, hand.peer, QPState.RTR)
        hand.post()
        assert (device.violations.ids, any(hand.received)) == (["qp.state"], False)


@pytest.mark.parametrize("shared", [False, True], ids=["rq", "srq"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_the_bytes_of_a_driver_have_the_same_effect_on_raw_queues(variant, shared):
    """Tap a driver on one device, and give its rings, records and doorbells to raw queues on another."""
    cap, message = QPCap(max_send_wr=4, max_recv_wr=4), b"hello"
    with open_device(variant) as tapped, open_device(variant) as device:
        doorbells, pd = [], tapped.alloc_pd()
        tapped.host.doorbell = lambda *write: doorbells.append(write)
        srq = pd.create_srq(4, number=7) if shared else None
        qp = pd.create_qp(QPType.RC, tapped.create_cq(4), cap=cap, srq=srq, number=0x77)
        hcaframe.bring_up(qp)
        (srq or qp).post_recv(RecvWR(1, [hcaframe.SGE(0x5008, 8, 0x42)]))
        qp.post_send(SendWR(2, sg_list=[hcaframe.SGE(0x5000, 5, 0x42)], flags=SendFlags.SIGNALED))

        pd, cq, memory = device.alloc_pd(), RawCQ(device, 4), bytearray(message.ljust(16))
        pd.reg_mr(memory, Access.LOCAL_WRITE, iova=0x5000, keys=(0x42, 0x43))
        raw_srq = RawSRQ(pd, 4, number=7) if shared else None
        raw = RawQP(pd, QPType.RC, cq, cap=cap, srq=raw_srq, number=0x77)
        hcaframe.bring_up(raw)
        empty_cq = bytes(cq.ring.view)
        receives = (raw_srq.ring, srq.queue.ring) if shared else (raw.rq, qp.queues.rq.ring)
        for ours, theirs in ((raw.sq, qp.queues.sq.ring), receives):
            ours.view[:], ours.record[:] = theirs.view, theirs.record
        for write in doorbells:
            raw.doorbell(*write)
        assert memory[8:13] == message
        assert bytes(cq.ring.view) != empty_cq
        assert not device.violations


def test_an_armed_cq_counts_its_event():
    with open_device() as device:
        hand = Hand(device)
        hand.post()
        request = (1).to_bytes(4)
        device.memory.window(hand.cq.ring.layout.record + 4, 4)[:] = request
        hand.qp.doorbell(0x20, request + hand.cq.number.to_bytes(4))
        assert hand.cq.events == 0
        hand.post()
        hand.post()
        assert hand.cq.events == 1


def test_the_firmware_may_be_told_what_a_driver_would_not_ask():
    with open_device() as padded, open_device(end_padding=False) as device:
        flags = QPCreateFlags.PCI_WRITE_END_PADDING
        firmware = RawQP(padded.alloc_pd(), QPType.RC, RawCQ(padded, 1), create_flags=flags).firmware
        RawQP(device.alloc_pd(), QPType.RC, RawCQ(device, 1), firmware=firmware)
        assert device.violations.ids == ["padding.capability"]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"sq": (0, 64)}, "the number of slots of sq is 0"),
        ({"rq": (4, 24)}, "must be a multiple of 16"),
        ({"sq": (1 << 30, 64)}, "must be an integer from 1 to 4194304"),
        ({"number": 1 << 24}, "the number is 16777216"),
        ({"recv_cq": "cq"}, "recv_cq is a str, not a RawCQ"),
    ],
)
def test_bad_arguments_are_refused(settings, reason):
    with open_device() as device, pytest.raises(VerbsError, match=reason):
        RawQP(device.alloc_pd(), QPType.RC, RawCQ(device, 1), **settings)


@pytest.mark.parametrize("shape", [(6, 64), (8, 16), (8, 48)])
@pytest.mark.parametrize("variant", VARIANTS[1:])
def test_a_shape_that_the_adapter_cannot_have_is_refused(variant, shape):
    with open_device(variant) as device, pytest.raises(VerbsError, match="ring"):
        RawQP(device.alloc_pd(), QPType.RC, RawCQ(device, 1), sq=shape)


def test_raw_queues_close_like_any_others():
    with open_device() as device:
        cq = RawCQ(device, 1)
        with RawQP(device.alloc_pd(), QPType.RC, cq) as qp, pytest.raises(VerbsError) as busy:
            cq.close()
        assert busy.value.errno == errno.EBUSY
        cq.close()
        with pytest.raises(VerbsError, match="destroyed"):
            qp.doorbell(0x800, bytes(8))


@pytest.mark.parametrize(
    ("given", "reason"),
    [({"firmware": {"send_ofset": 0}}, "Did you mean 'send_offset'"), ({"sq": 64}, r"must be \(slots, stride\)")],
)
def test_a_slip_in_describing_a_qp_is_refused(given, reason):
    with hcaframe.open_device("arbel") as device, pytest.raises(hcaframe.VerbsError, match=reason):
        RawQP(device.alloc_pd(), QPType.RC, RawCQ(device, 4), **given)
