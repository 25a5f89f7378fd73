"""What the mlx5 adapter checks, beyond the engine's rules."""

from hcaframe.toolkit import Blame, Rule, WCStatus

WQE_INDEX = Rule(
    id="mlx5.wqe_index",
    summary="the index in a control segment must be the WQE's place in the send ring, in blocks, modulo 2**16",
    blame=Blame.DRIVER,
    fix="give each WQE the producer counter as it stood before that WQE, and count 64-byte blocks, not WQEs",
    source="rdma-core, mlx5dv.h, mlx5dv_set_ctrl_seg; https://github.com/deepseek-ai/DeepEP/pull/305",
)
WQE_QPN = Rule(
    id="mlx5.wqe_qpn",
    summary="a control segment must name the QP whose ring it is in",
    blame=Blame.DRIVER,
    fix="write qp_num << 8 | ds, big-endian, in the second word",
    source="rdma-core, mlx5dv.h, mlx5dv_set_ctrl_seg",
)
WQE_WRAP = Rule(
    id="mlx5.wqe_wrap",
    summary="a WQE that meets the end of the ring must carry on at its start",
    blame=Blame.DRIVER,
    fix="test for the end of the ring before each segment and within inline data; the memory after it was overwritten",
    source="https://github.com/DPDK/dpdk/commit/57c0e2494c51; https://github.com/linux-rdma/rdma-core/commit/c4344e46f0e5",
)
INLINE_OPCODE = Rule(
    id="mlx5.inline_opcode",
    summary="only sends and RDMA writes may carry inline data",
    blame=Blame.DRIVER,
    fix="give a read or an atomic a data segment, whose byte count has bit 31 clear",
    source="ibv_post_send(3)",
)
AV_EXTENDED = Rule(
    id="mlx5.av_extended",
    summary="a UD address vector must have its extension bit set",
    blame=Blame.DRIVER,
    fix="write MLX5_EXTENDED_UD_AV | remote_qpn in dqp_dct",
    source="rdma-core, providers/mlx5/qp.c, _set_datagram_seg",
    inferred=True,
)
UMR_ALIGNMENT = Rule(
    id="mlx5.umr_alignment",
    summary="a UMR's translation list must be a multiple of 64 bytes long",
    blame=Blame.DRIVER,
    fix="round klm_octowords up to a multiple of 4, and fill the rest with zeros",
    source="Linux kernel mailing lists, 2022-11-22; rdma-core, providers/mlx5/qp.c, get_klm_octo",
)
UMR_FORM = Rule(
    id="mlx5.umr_form",
    summary="a UMR must bind a window to one range, or free a key; no other use is modelled",
    blame=Blame.DRIVER,
    fix="write the UMR as ibv_wr_bind_mw or ibv_wr_local_inv does",
    source="rdma-core, providers/mlx5/qp.c, set_bind_wr",
    inferred=True,
    status=WCStatus.MW_BIND_ERR,
)
SEND_COUNTER_WORD = Rule(
    id="mlx5.send_counter_word",
    summary="the send counter belongs in word 1 of the doorbell record; word 0 is the receive queue's",
    blame=Blame.DRIVER,
    fix="store the counter in dbrec[MLX5_SND_DBR]",
    source="https://github.com/ROCm/rocm-xio/pull/100; https://github.com/DPDK/dpdk/commit/31625e62882a",
)
DOORBELL_LAST = Rule(
    id="mlx5.doorbell_last",
    summary="a send doorbell must carry the start of the last WQE that the record announces",
    blame=Blame.DRIVER,
    fix="write the first 8 bytes of the last WQE's control segment to the register",
    source="https://github.com/FDio/vpp/commit/3ef653aa886e",
)
DOORBELL_MISSING = Rule(
    id="mlx5.doorbell_missing",
    summary="a WQE runs only after a doorbell, so waiting for one that had none can never end",
    blame=Blame.DRIVER,
    fix="after the record, write the first 8 bytes of the last WQE to the BlueFlame register",
    source="https://github.com/deepseek-ai/DeepEP/pull/677",
)
BLUEFLAME_COPY = Rule(
    id="mlx5.blueflame_copy",
    summary="a BlueFlame write must be a copy of the WQE in the ring, since the adapter may run either",
    blame=Blame.DRIVER,
    fix="finish the WQE in the ring, then copy whole blocks of it, wrapping at the ring's end",
    source="rdma-core, providers/mlx5/qp.c, mlx5_bf_copy",
    inferred=True,
)
SLOT_REUSE = Rule(
    id="mlx5.slot_reuse",
    summary="a block of the send ring may be written again only after a completion has covered it",
    blame=Blame.DRIVER,
    fix="count every block that a WQE takes, signal some WQEs, and free blocks only up to a valid CQE's wqe_counter",
    source="https://github.com/ROCm/mori/pull/622; https://github.com/DPDK/dpdk/commit/f04f1d51564b",
)
RING_OVERRUN = Rule(
    id="mlx5.ring_overrun",
    summary="a doorbell record must not announce more than its ring holds",
    blame=Blame.DRIVER,
    fix="store the low 16 bits of a counter that only grows, as a big-endian word, and post only into free slots",
    source="https://github.com/DPDK/dpdk/commit/f04f1d51564b",
    inferred=True,
)
RECORD_ZERO = Rule(
    id="mlx5.record_zero",
    summary="a doorbell record must be zero when its queue is created",
    blame=Blame.DRIVER,
    fix="clear the record before creating the queue",
    source="https://github.com/openucx/ucx/pull/5034",
)
SRQ_LINK = Rule(
    id="mlx5.srq_link",
    summary="a posted SRQ WQE must link to another slot of its ring",
    blame=Blame.DRIVER,
    fix="chain the free WQEs through next_wqe_index, and keep one of them unposted",
    source="rdma-core, providers/mlx5/srq.c",
    inferred=True,
)
CQ_INVALID = Rule(
    id="mlx5.cq_invalid",
    summary="every entry of a new CQ must be marked invalid, since zeros pass the owner test on the first lap",
    blame=Blame.DRIVER,
    fix="set each op_own to MLX5_CQE_INVALID << 4 before creating the CQ",
    source="https://github.com/ROCm/rocm-xio/pull/100",
)
ARM_RECORD = Rule(
    id="mlx5.arm_record",
    summary="a CQ's doorbell must repeat the request in word 1 of its record",
    blame=Blame.DRIVER,
    fix="store the request in dbrec[MLX5_CQ_ARM_DB] before ringing",
    source="rdma-core, providers/mlx5/cq.c, mlx5_arm_cq",
    inferred=True,
)

RULES = tuple(rule for rule in vars().copy().values() if isinstance(rule, Rule))
