"""Each scenario's description, as calls. A name that starts with `uc_` or `ud_` has that transport; the rest are RC."""

import sys

from hcaframe import MTU, Access, Opcode, QPState, SendFlags, path_to
from tests.semantics.loopback import ALL_RIGHTS, SIZE

SEND, SEND_IMM, READ = Opcode.SEND, Opcode.SEND_WITH_IMM, Opcode.RDMA_READ
WRITE, WRITE_IMM = Opcode.RDMA_WRITE, Opcode.RDMA_WRITE_WITH_IMM
ADD, SWAP = Opcode.ATOMIC_FETCH_AND_ADD, Opcode.ATOMIC_CMP_AND_SWP
RESET, INIT, RTR, RTS, SQD, SQE, ERR = QPState
SOLICITED = SendFlags.SIGNALED | SendFlags.SOLICITED
SWAPPED = 0x1122334455667788


def into_receive(s, *arguments, receives=1, **fields):
    for _ in range(receives):
        s.recv()
    s.post(*arguments, **fields)


def send_into(s, *lengths, **fields):
    for length in lengths:
        s.recv(length=length, **fields)
    s.post()


def second_mr(s, end, access=ALL_RIGHTS, *, other_pd=False, deregistered=False):
    mr = (s.device.alloc_pd() if other_pd else end.pd).reg_mr(end.memory, access, iova=end.mr.addr)
    if deregistered:
        s.call("dereg_mr", mr.close)
    return mr


def lacking(s, opcode, right):
    s.post(opcode, rkey=second_mr(s, s.b, ALL_RIGHTS & ~right).rkey)


def writes(s, number, *, only_last_signalled=False, spoil=None, **bad):
    s.post_list(
        [
            s.request(
                WRITE,
                to=1024 * index,
                flags=SendFlags.SIGNALED * (not only_last_signalled or index == number - 1),
                **bad if index == spoil else {},
            )
            for index in range(number)
        ]
    )


def two_sends(s):
    s.post_list([s.request(SEND), s.request(SEND)])


def scatter_gather(s):
    s.recv(pieces=[(0, 100), (1024, 100)])
    s.post(pieces=[(0, 64), (1024, 64)])


def late_receive(s):
    s.post()
    s.note_progress("before_recv", 0.3)
    s.recv()


def no_receive(s):
    s.post()
    s.wait()
    into_receive(s, SEND, 32)


def bad_lkey_with_receives(s):
    s.recv(s.a)
    into_receive(s, lkey=s.a.bad_lkey)


def deregistered_lkey(s):
    s.recv()
    s.post(lkey=second_mr(s, s.a, deregistered=True).lkey)


def bad_write_then_good(s):
    s.post(WRITE, rkey=s.b.bad_rkey)
    s.wait()
    s.post(WRITE, to=1024)


def empty_send(s):
    s.recv(pieces=[])
    s.post(pieces=[])


def flush_after_error(s, ends, **bad):
    for end in ends:
        s.recv(end)
        s.recv(end)
    writes(s, 4, spoil=1, **bad)


def flush_on_modify(s):
    s.recv(s.a)
    s.recv(s.a)
    s.post_list([s.request(SEND, flags=flags) for flags in (SendFlags.SIGNALED, 0, SendFlags.SIGNALED)])
    s.wait(0.2)
    s.modify(s.a, ERR)


def reset_and_reuse(s):
    s.recv()
    for end in (s.a, s.b):
        s.modify(end, RESET)
    for end in (s.a, s.b):
        s.bring_up(end)
    s.recv(offset=1024)
    s.post()


def post_both(s):
    s.recv(s.a)
    s.post(WRITE)


def after_err(s, end, then):
    s.modify(end, ERR)
    s.wait()
    then()


def too_many_entries(s):
    s.post_list([s.request(WRITE), s.request(WRITE, to=1024, pieces=[(0, 1)] * (s.a.qp.cap.max_send_sge + 1))])


def never_signalled(s):
    granted, accepted = s.a.qp.cap.max_send_wr, 0
    while accepted < 4 * granted:
        s.calls.clear()
        if s.call("last post_send A", lambda: s.a.qp.post_send(s.request(WRITE, flags=0)))["errno"] != "0":
            break
        accepted += 1
    s.notes["accepted_more_than_max_send_wr"] = accepted > granted


def normal_masks(s):
    """What each state needs on the way up, as {mask bit: (attribute, value)}."""
    return {
        INIT: {"PKEY_INDEX": ("pkey_index", 0), "PORT": ("port_num", 1), "ACCESS_FLAGS": ("qp_access_flags", 0)},
        RTR: {
            "AV": ("ah_attr", path_to(s.b.qp)),
            "PATH_MTU": ("path_mtu", MTU.MTU_1024),
            "DEST_QPN": ("dest_qp_num", s.b.qp.qp_num),
            "RQ_PSN": ("rq_psn", 0),
            "MAX_DEST_RD_ATOMIC": ("max_dest_rd_atomic", 1),
            "MIN_RNR_TIMER": ("min_rnr_timer", 12),
        },
        RTS: {
            "SQ_PSN": ("sq_psn", 0),
            "TIMEOUT": ("timeout", 14),
            "RETRY_CNT": ("retry_cnt", 7),
            "RNR_RETRY": ("rnr_retry", 7),
            "MAX_QP_RD_ATOMIC": ("max_rd_atomic", 1),
        },
    }


def try_modify(s, start, target, remark="", without=None, **extra):
    s.a.qp.modify(RESET)
    s.bring_up(s.a, min(start, RTS))
    if start is ERR:
        s.a.qp.modify(ERR)
    attributes = dict(pair for bit, pair in normal_masks(s).get(target, {}).items() if bit != without)
    s.modify(s.a, target, remark, **attributes, **extra)["state"] = s.a.state


def illegal_transitions(s):
    refused = {RESET: (RTR, RTS, ERR), INIT: (RTS, SQD), RTR: (INIT, RTR), RTS: (INIT, RTR, SQE), ERR: (INIT, RTS)}
    for start, targets in refused.items():
        for target in targets:
            try_modify(s, start, target)


def missing_mask_bits(s):
    for target, bits in normal_masks(s).items():
        for bit in bits:
            try_modify(s, QPState(target - 1), target, f"without {bit}", without=bit)


def extra_mask_bits(s):
    for target, name in ((INIT, "qkey"), (RTR, "sq_psn"), (RTS, "path_mtu")):
        try_modify(s, QPState(target - 1), target, f"with {name.upper()}", **{name: 1})


def sqd_and_back(s):
    s.modify(s.a, SQD, en_sqd_async_notify=1)
    s.post(WRITE)
    s.note_progress("in_sqd")
    s.modify(s.a, RTS)


def peer_destroyed(s):
    s.call("destroy_qp B", s.b.qp.close)
    two_sends(s)


def srq_limit(s):
    for _ in range(4):
        s.recv()
    s.call("modify_srq", lambda: s.b.srq.modify(srq_limit=3))
    for left in (3, 2, 1):
        s.post()
        s.note_progress(f"{left}_left")
    s.call("query_srq", lambda: s.notes.update(srq_limit=s.b.srq.srq_limit))


def srq_qp_to_err(s):
    s.recv()
    s.recv()
    s.modify(s.b, ERR)


def arm(s, *, solicited_only):
    s.call("req_notify_cq", lambda: s.b.recv_cq.req_notify(solicited_only))


def notify_solicited(s):
    for _ in range(3):
        s.recv()
    arm(s, solicited_only=True)
    for name, flags in (("plain", SendFlags.SIGNALED), ("solicited", SOLICITED), ("solicited_not_rearmed", SOLICITED)):
        s.post(flags=flags)
        s.note_cq_events(name)


def notify_on_error(s):
    s.recv(length=63)
    arm(s, solicited_only=True)
    s.post()
    s.note_cq_events("error")


def armed_late(s):
    into_receive(s)
    s.device.fabric.advance(0.3)
    arm(s, solicited_only=False)
    s.note_cq_events("already_there")


def destroy_in_use(s):
    used = {
        "destroy_cq": s.a.send_cq,
        "dealloc_pd": s.a.pd,
        "destroy_srq": s.b.srq,
        "destroy_comp_channel": s.b.channel,
    }
    for verb, handle in used.items():
        s.call(verb, handle.close)
    into_receive(s)


def remote_rights_alone(s):
    for right in (Access.REMOTE_WRITE, Access.REMOTE_ATOMIC, Access.REMOTE_READ):
        s.call(f"reg_mr {right.name}", lambda right=right: s.a.pd.reg_mr(s.a.memory, right))


def mtu(s):
    return s.device.query_port().active_mtu.bytes


PLAYS = {
    **dict.fromkeys(("rc_send", "uc_send", "ud_send", "rc_peer_in_init", "rc_peer_in_rtr"), into_receive),
    "rc_send_imm": lambda s: into_receive(s, SEND_IMM),
    "rc_send_multi_packet": lambda s: into_receive(s, SEND, 4099),
    "rc_send_scatter_gather": scatter_gather,
    "rc_send_inline_bad_lkey": lambda s: into_receive(
        s, SEND, 32, lkey=s.a.bad_lkey, flags=SendFlags.SIGNALED | SendFlags.INLINE
    ),
    "rc_write": lambda s: into_receive(s, WRITE),
    **dict.fromkeys(("rc_write_imm", "uc_write_imm"), lambda s: into_receive(s, WRITE_IMM, to=8192)),
    "rc_read": lambda s: s.post(READ, 4099),
    **dict.fromkeys(("rc_fetch_add", "uc_fetch_add"), lambda s: s.post(ADD)),
    "rc_cmp_swap_match": lambda s: s.post(
        SWAP, compare_add=int.from_bytes(s.b.memory[:8], sys.byteorder), swap=SWAPPED
    ),
    "rc_cmp_swap_mismatch": lambda s: s.post(SWAP, compare_add=0, swap=SWAPPED),
    **dict.fromkeys(("uc_write", "ud_write", "rc_write_no_qp_right"), lambda s: s.post(WRITE)),
    "ud_send_imm_grh": lambda s: into_receive(s, SEND_IMM, ah=s.a.pd.create_ah(path_to(s.b.qp, is_global=True))),
    "uc_read": lambda s: s.post(READ),
    **dict.fromkeys(("rc_recv_too_small", "uc_recv_too_small"), lambda s: send_into(s, 63, 8192)),
    "ud_recv_exact": lambda s: send_into(s, 104),
    "ud_recv_no_room_for_grh": lambda s: send_into(s, 103, 8192),
    **dict.fromkeys(("rc_rnr_retry_0", "rc_rnr_retry_3"), lambda s: s.post()),
    "rc_rnr_retry_7_late_recv": late_receive,
    "rc_write_imm_no_recv": lambda s: s.post(WRITE_IMM),
    **dict.fromkeys(("uc_no_recv", "ud_no_recv"), no_receive),
    "rc_send_bad_lkey": lambda s: into_receive(s, lkey=s.a.bad_lkey),
    **dict.fromkeys(("uc_send_bad_lkey", "ud_send_bad_lkey"), bad_lkey_with_receives),
    "rc_recv_bad_lkey": lambda s: send_into(s, 8192, lkey=s.b.bad_lkey),
    "rc_read_bad_lkey": lambda s: s.post(READ, lkey=s.a.bad_lkey),
    "rc_recv_no_local_write": lambda s: send_into(s, 8192, lkey=second_mr(s, s.b, 0).lkey),
    "rc_read_no_local_write": lambda s: s.post(READ, lkey=second_mr(s, s.a, 0).lkey),
    "rc_send_past_end": lambda s: into_receive(s, offset=SIZE - 63),
    "rc_send_lkey_other_pd": lambda s: into_receive(s, lkey=second_mr(s, s.a, other_pd=True).lkey),
    "rc_send_lkey_deregistered": deregistered_lkey,
    "rc_write_bad_rkey": lambda s: s.post(WRITE, rkey=s.b.bad_rkey),
    "rc_write_bad_rkey_recv_posted": lambda s: into_receive(s, WRITE, receives=2, rkey=s.b.bad_rkey),
    "rc_write_imm_bad_rkey": lambda s: into_receive(s, WRITE_IMM, receives=2, rkey=s.b.bad_rkey),
    "rc_read_bad_rkey": lambda s: s.post(READ, rkey=s.b.bad_rkey),
    "uc_write_bad_rkey": bad_write_then_good,
    "rc_write_no_mr_right": lambda s: lacking(s, WRITE, Access.REMOTE_WRITE),
    "rc_read_no_mr_right": lambda s: lacking(s, READ, Access.REMOTE_READ),
    "rc_atomic_no_mr_right": lambda s: lacking(s, ADD, Access.REMOTE_ATOMIC),
    "rc_write_last_bytes": lambda s: s.post(WRITE, to=SIZE - 64),
    "rc_write_past_end": lambda s: s.post(WRITE, to=SIZE - 63),
    "rc_write_multi_packet_past_end": lambda s: s.post(WRITE, 4096, to=SIZE - 4095),
    "rc_read_before_start": lambda s: s.post(READ, to=-1),
    "rc_atomic_misaligned": lambda s: s.post(ADD, to=4),
    "rc_write_rkey_other_pd": lambda s: s.post(WRITE, rkey=second_mr(s, s.b, other_pd=True).rkey),
    "rc_write_rkey_deregistered": lambda s: s.post(WRITE, rkey=second_mr(s, s.b, deregistered=True).rkey),
    "rc_zero_send": empty_send,
    "rc_zero_write_bad_rkey": lambda s: s.post(WRITE, pieces=[], rkey=s.b.bad_rkey),
    "rc_zero_write_imm_bad_rkey": lambda s: into_receive(s, WRITE_IMM, pieces=[], rkey=s.b.bad_rkey),
    "rc_zero_read_bad_rkey": lambda s: s.post(READ, pieces=[], rkey=s.b.bad_rkey),
    "rc_zero_sge_bad_lkey": lambda s: into_receive(s, pieces=[(0, 0)], lkey=s.a.bad_lkey),
    "rc_unsignaled": lambda s: writes(s, 3, only_last_signalled=True),
    "rc_sq_sig_all": lambda s: s.post(WRITE, flags=0),
    "rc_unsignaled_around_error": lambda s: writes(s, 5, only_last_signalled=True, spoil=2, rkey=s.b.bad_rkey),
    "rc_flush_after_local_error": lambda s: flush_after_error(s, [s.a], lkey=s.a.bad_lkey),
    "rc_flush_after_remote_error": lambda s: flush_after_error(s, [s.a, s.b], rkey=s.b.bad_rkey),
    "rc_flush_on_modify_to_err": flush_on_modify,
    "rc_reset_and_reuse": reset_and_reuse,
    **dict.fromkeys(("post_in_reset", "post_in_init", "post_in_rtr"), post_both),
    "post_send_in_err": lambda s: after_err(s, s.a, lambda: s.post(WRITE)),
    "post_recv_in_err": lambda s: after_err(s, s.a, lambda: s.recv(s.a)),
    "post_too_many_sges": too_many_entries,
    "sq_never_signaled": never_signalled,
    "modify_illegal_transitions": illegal_transitions,
    "modify_missing_mask_bits": missing_mask_bits,
    "modify_extra_mask_bits": extra_mask_bits,
    "modify_sqd_and_back": sqd_and_back,
    "rc_peer_destroyed": peer_destroyed,
    "rc_peer_in_err": lambda s: after_err(s, s.b, lambda: two_sends(s)),
    "ud_wrong_qkey": lambda s: into_receive(s, remote_qkey=0x22222222),
    "ud_qkey_high_bit": lambda s: into_receive(s, remote_qkey=0x80000000),
    "ud_full_mtu": lambda s: into_receive(s, SEND, mtu(s)),
    "ud_over_mtu": lambda s: into_receive(s, SEND, mtu(s) + 1),
    "srq_limit": srq_limit,
    "srq_qp_to_err": srq_qp_to_err,
    "cq_overrun": lambda s: s.post_list([s.request(WRITE) for _ in range(s.a.send_cq.cqe + 4)]),
    "cq_notify_solicited_only": notify_solicited,
    "cq_notify_solicited_only_error": notify_on_error,
    "cq_notify_armed_late": armed_late,
    "destroy_in_use": destroy_in_use,
    "reg_mr_remote_without_local_write": remote_rights_alone,
}

#: Where a scenario departs from the shared set-up.
SETUPS = {
    "rc_send_inline_bad_lkey": {"inline": 64},
    **{name: {"rnr_retry": 0} for name in ("rc_rnr_retry_0", "rc_write_imm_no_recv")},
    "rc_rnr_retry_3": {"rnr_retry": 3},
    "rc_write_no_qp_right": {"qp_access_flags": 0},
    "rc_sq_sig_all": {"sq_sig_all": True},
    **{f"post_in_{state.name.lower()}": {"a_state": state} for state in (RESET, INIT, RTR)},
    **{name: {"retry_cnt": 2} for name in ("rc_peer_destroyed", "rc_peer_in_err")},
    "rc_peer_in_init": {"retry_cnt": 2, "b_state": INIT},
    "rc_peer_in_rtr": {"b_state": RTR},
    **{name: {"srq": True} for name in ("srq_limit", "srq_qp_to_err", "destroy_in_use")},
    "cq_overrun": {"send_cqe": 4},
}
