"""Receive WQs, and the indirection tables that feed them."""

from errno import EBUSY, EINVAL, ENOMEM, EOPNOTSUPP

from hcaframe import WQ, Capability, QPCreateFlags, QPType, RecvWR, RxHashFields, WQFlags, WQState
from hcaframe.conformance.frames import udp_frame
from hcaframe.conformance.marks import on_ethernet, over, requires
from hcaframe.conformance.side import BLANK, Buffer, Side, flushes, outcomes, refused

pytestmark = [requires(Capability.WQ), over(QPType.RAW_PACKET), on_ethernet]
PADDING = WQFlags.PCI_WRITE_END_PADDING


def ready_wqs(b: Side, number: int = 1, hash_fields: int = 0, flags: int = 0) -> list[WQ]:
    """WQs that share every frame which reaches `b`'s port."""
    wqs = [b.pd.create_wq(b.recv_cq, 4, 2, create_flags=flags) for _ in range(number)]
    for wq in wqs:
        wq.modify(WQState.RDY)
    b.pd.create_rss_qp(b.device.create_rwq_ind_table(wqs), hash_fields).create_flow()
    return wqs


def deliver(a: Side, wq: WQ, length: int = 100) -> Buffer:
    request = a.peer.receive_request(target := a.peer.buffer(256))
    wq.post_recv(request)
    a.send(a.buffer(udp_frame(length)))
    a.sent()
    wc = a.peer.received()
    assert (wc.wr_id, wc.qp_num, wc.byte_len) == (request.wr_id, wq.wq_num, length)
    assert target.startswith(udp_frame(length))
    return target


def test_a_wq_receives_through_a_table_lap_after_lap(a: Side, b: Side) -> None:
    """ibv_create_rwq_ind_table(3)."""
    (wq,) = ready_wqs(b)
    for length in range(60, 80):
        assert deliver(a, wq, length)[length:] == BLANK * (256 - length)


def test_a_wq_holds_just_what_was_granted(b: Side) -> None:
    """ibv_create_wq(3), max_wr."""
    (wq,) = ready_wqs(b)
    assert wq.max_wr >= 4
    with refused(ENOMEM, index=wq.max_wr):
        wq.post_recv([RecvWR()] * (wq.max_wr + 1))


def test_a_wq_follows_its_state_table(b: Side) -> None:
    """ibv_modify_wq(3), wq_state."""
    wq = b.pd.create_wq(b.recv_cq, 4)
    for allowed, forbidden in ((WQState.RESET, WQState.ERR), (WQState.RDY, None), (WQState.ERR, WQState.RDY)):
        wq.modify(allowed)
        if forbidden:
            with refused(EINVAL):
                wq.modify(forbidden)
        assert wq.state is allowed


def test_a_wq_in_err_flushes_and_works_again_after_a_reset(a: Side, b: Side) -> None:
    """ibv_modify_wq(3), IBV_WQS_ERR."""
    (wq,) = ready_wqs(b)
    wq.post_recv([RecvWR(1), RecvWR(2)])
    wq.modify(WQState.ERR)
    assert outcomes(b.recv_cq) == flushes(1, 2)
    wq.modify(WQState.RESET)
    wq.modify(WQState.RDY)
    deliver(a, wq)


def test_the_toeplitz_hash_picks_the_wq(a: Side, b: Side) -> None:
    """ibv_create_qp_ex(3), IBV_RX_HASH_FUNC_TOEPLITZ; the values are from Microsoft's RSS verification suite."""
    wqs = ready_wqs(b, 8, RxHashFields.SRC_IPV4 | RxHashFields.DST_IPV4)
    for wq in wqs:
        wq.post_recv([b.receive_request(b.buffer(100)) for _ in range(2)])
    for source, target, value in (
        ("66.9.149.187", "161.142.100.80", 0x323E8FC2),
        ("24.19.198.95", "12.22.207.184", 0xD2D0A5DE),
        ("153.39.163.191", "202.188.127.2", 0x5D1809C5),
    ):
        a.send(a.buffer(udp_frame(source=(source, 1), target=(target, 2))))
        assert b.received().qp_num == wqs[value % 8].wq_num


def test_a_table_needs_a_power_of_two_of_wqs(b: Side) -> None:
    """ibv_create_rwq_ind_table(3), log_ind_tbl_size."""
    with refused(EINVAL):
        ready_wqs(b, 3)


def test_a_wq_outlives_its_table(b: Side) -> None:
    """ibv_create_wq(3), ibv_destroy_wq."""
    with refused(EBUSY):
        ready_wqs(b)[0].close()


def test_a_reserved_wq_flag_is_refused(b: Side) -> None:
    """ibv_create_wq(3), IBV_WQ_FLAGS_RESERVED."""
    with refused(EOPNOTSUPP):
        ready_wqs(b, flags=WQFlags.RESERVED)


@requires(Capability.END_PADDING)
def test_a_wq_pads_when_it_asks(a: Side, b: Side) -> None:
    """ibv_create_wq(3), IBV_WQ_FLAGS_PCI_WRITE_END_PADDING."""
    (wq,) = ready_wqs(b, flags=PADDING)
    assert len(deliver(a, wq).rstrip(BLANK)) == 128


@requires(Capability.END_PADDING)
def test_padding_is_chosen_on_the_wq_and_only_when_it_is_made(b: Side) -> None:
    """ibv_modify_wq(3), flags_mask."""
    (wq,) = ready_wqs(b)
    with refused(EOPNOTSUPP):
        wq.modify(flags=PADDING, flags_mask=PADDING)
    with refused(EINVAL):
        b.pd.create_rss_qp(b.device.create_rwq_ind_table([wq]), create_flags=QPCreateFlags.PCI_WRITE_END_PADDING)
