"""Where the model is meant to differ from Soft-RoCE, and why. Each function edits Soft-RoCE's record into ours.

[G] is what google/rdma-unit-test, developed on ConnectX-4, expects. [K] is the Linux source.
"""

from collections import defaultdict

DIFFERENCES = defaultdict(list)
FIRST_64_BYTES = {"offset": 0, "len": 64, "head": "0102030405060708", "is_peer_data": True}


def differs(*scenarios):
    def register(edit):
        for scenario in scenarios:
            DIFFERENCES[scenario].append(edit)

    return register


def restate(record, old, new):
    for completions in record["completions"].values():
        for wc in completions:
            wc["status"] = new if wc["status"] == old else wc["status"]


def add_event(record, event, on="B.qp"):
    record["async_events"].append({"event": event, "on": on})


@differs(
    *("rc_send_bad_lkey", "uc_send_bad_lkey", "ud_send_bad_lkey", "rc_send_lkey_other_pd", "rc_send_lkey_deregistered"),
    *("rc_recv_bad_lkey", "rc_recv_no_local_write", "rc_flush_after_local_error"),
)
def a_bad_lkey_is_a_protection_error(record, s):
    """[G] SendInvalidLkey, BadRecvLkey."""
    restate(record, "LOC_QP_OP_ERR", "LOC_PROT_ERR")


@differs("rc_recv_too_small", "uc_recv_too_small", "cq_notify_solicited_only_error")
def a_short_receive_is_a_length_error_and_an_invalid_request(record, s):
    """[G] SendWithTooSmallRecv."""
    restate(record, "LOC_QP_OP_ERR", "LOC_LEN_ERR")
    restate(record, "REM_OP_ERR", "REM_INV_REQ_ERR")


@differs("ud_recv_no_room_for_grh")
def a_datagram_that_does_not_fit_is_dropped(record, s):
    """[G] SendWithTooSmallRecv on UD."""
    record["completions"]["B_recv"] = []
    record["qp_state"]["B"] = "RTS"


@differs("ud_over_mtu")
def a_datagram_over_the_mtu_is_a_length_error(record, s):
    """[G] SendLargerThanMtu."""
    restate(record, "SUCCESS", "LOC_LEN_ERR")


@differs("uc_send_bad_lkey", "ud_send_bad_lkey", "ud_over_mtu")
def a_send_error_on_uc_or_ud_leads_to_sqe_and_spares_the_receives(record, s):
    """[K] rxe never enters SQE."""
    record["qp_state"]["A"] = "SQE"
    record["completions"]["A_recv"] = []


@differs("uc_read", "uc_fetch_add", "ud_write")
def an_opcode_that_the_transport_lacks_is_refused_when_posted(record, s):
    """The drivers' own choice, from the table in ibv_post_send(3)."""
    record["calls"][0] |= {"errno": "EINVAL", "bad_wr": 1}
    record["completions"]["A_send"] = []
    record["qp_state"]["A"] = "RTS"


@differs("rc_atomic_misaligned")
def an_unaligned_atomic_is_posted_and_then_refused_by_the_responder(record, s):
    """[G] FetchAddUnaligned."""
    record["calls"][0]["errno"] = "0"
    del record["calls"][0]["bad_wr"]
    record["completions"]["A_send"] = [{"wr_id": 1, "status": "REM_INV_REQ_ERR"}]
    record["qp_state"] = {"A": "ERR", "B": "ERR"}


@differs(
    *("rc_write_bad_rkey", "rc_write_bad_rkey_recv_posted", "rc_read_bad_rkey"),
    *("rc_write_no_mr_right", "rc_read_no_mr_right", "rc_atomic_no_mr_right"),
    *("rc_write_past_end", "rc_write_multi_packet_past_end", "rc_read_before_start"),
    *("rc_write_rkey_other_pd", "rc_write_rkey_deregistered"),
    *("rc_unsignaled_around_error", "rc_flush_after_remote_error"),
)
def a_remote_access_error_raises_an_event_at_the_responder(record, s):
    """[G] WriteRKeyViolation, ReadRKeyViolation."""
    add_event(record, "QP_ACCESS_ERR")


@differs("rc_write_no_qp_right", "rc_atomic_misaligned")
def an_invalid_request_raises_an_event_at_the_responder(record, s):
    """ibv_get_async_event(3). [K] rxe never raises QP_REQ_ERR."""
    add_event(record, "QP_REQ_ERR")


@differs("rc_peer_in_rtr")
def the_first_message_in_rtr_raises_comm_est(record, s):
    """ibv_get_async_event(3). [K] rxe never raises it."""
    add_event(record, "COMM_EST")


@differs("srq_qp_to_err")
def a_qp_with_an_srq_says_when_it_has_taken_its_last_receive(record, s):
    """ibv_get_async_event(3), and Soft-RoCE in Linux 6.12."""
    add_event(record, "QP_LAST_WQE_REACHED")


@differs("ud_qkey_high_bit")
def a_qkey_with_its_high_bit_set_stands_for_the_senders_own(record, s):
    """[K] mthca_qp.c and mlx4/qp.c, for special QPs."""
    arrival = {"wr_id": 101, "status": "SUCCESS", "opcode": "RECV", "byte_len": 104, "wc_flags": 0, "src_qp": "A"}
    record["completions"]["B_recv"] = [arrival]
    record["memory_changed"]["B"] = [FIRST_64_BYTES | {"offset": 40}]


@differs("sq_never_signaled")
def only_a_polled_completion_frees_send_slots(record, s):
    """[K] mthca_cq.c."""
    record["calls"][0]["errno"] = "ENOMEM"
    record["notes"]["accepted_more_than_max_send_wr"] = False


@differs("cq_notify_solicited_only_error")
def an_error_counts_as_solicited(record, s):
    """ibv_req_notify_cq(3)."""
    record["notes"]["error"] = 1


@differs("cq_overrun")
def an_overrun_cq_cannot_be_used(record, s):
    """ibv_poll_cq(3). How many entries were granted is the driver's affair."""
    granted = s.a.send_cq.cqe
    record["calls"][0]["count"] = granted + 4
    record["completions"]["A_send"] = [record["completions"]["A_send"][0] | {"wr_id": n + 1} for n in range(granted)]
    del record["async_events"][1:]
    add_event(record, "QP_FATAL", on="A.qp")
    record["qp_state"]["A"] = "ERR"
    record["notes"]["poll A_send"] = "EOVERFLOW"


@differs("post_recv_in_err")
def a_receive_posted_in_err_is_flushed(record, s):
    """[G] PostRecvErr."""
    record["completions"]["A_recv"] = [{"wr_id": 101, "status": "WR_FLUSH_ERR"}]


@differs("modify_sqd_and_back")
def a_send_posted_in_sqd_starts_on_the_return_to_rts(record, s):
    """Inferred: rxe leaves it waiting for the next post."""
    record["completions"]["A_send"] = [{"wr_id": 1, "status": "SUCCESS", "opcode": "RDMA_WRITE"}]
    record["memory_changed"]["B"] = [FIRST_64_BYTES]


@differs("post_in_reset", "post_in_init", "post_in_rtr")
def a_post_before_rts_names_the_request_that_it_refuses(record, s):
    """ibv_post_send(3), bad_wr. rxe leaves it unset."""
    record["calls"][1]["bad_wr"] = 1
