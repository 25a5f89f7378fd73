"""What the adapter half checks, beyond the engine's rules."""

from functools import partial

from hcaframe.toolkit import Blame, Rule, WCStatus

_rule = partial(Rule, blame=Blame.DRIVER)
_QP_C = "Linux v2.6.25, hw/mthca/mthca_qp.c"
_ARBEL_PRM = "Mellanox's MT25218_PRM.h"

SELF_LINK = _rule(
    id="mthca.self_link",
    summary="in a ring of several slots, a WQE must not be linked to itself",
    fix="move the pointer to the previous WQE only once a request can no longer be refused",
    source=_QP_C,
    inferred=True,
)
LINK = _rule(
    id="mthca.link",
    summary="the slot before a WQE must hold its address and its size",
    fix="link each slot to the next, and the last to the first; a size of 0 ends the chain",
    source=f"{_ARBEL_PRM}, wqe_segment_next",
)
LINK_ORDER = _rule(
    id="mthca.link_order",
    summary="Tavor may follow a link as soon as it has a size, so the size must be stored last",
    fix="write the WQE and clear its own link; then store the address in the previous slot; then the size",
    source=f"{_QP_C}, the barriers in mthca_tavor_post_send",
    inferred=True,
)
DOORBELL_LINK = _rule(
    id="mthca.doorbell_link",
    summary="a doorbell and the link to its first WQE must agree, since a busy adapter goes by the link",
    fix="describe the WQE in both, its fence included, and set DBD in the link",
    source=f"Linux commit e54b82d739d4; {_QP_C}",
)
DOORBELL_POSITION = _rule(
    id="mthca.doorbell_position",
    summary="a doorbell must point at the first WQE not yet announced, and announce at least that one",
    fix="advance the index with every doorbell, also with one in the middle of a list",
    source=f"rdma-core commit 0295ef772f4d; {_ARBEL_PRM}, send_doorbell",
)
DOORBELL_MISSING = _rule(
    id="mthca.doorbell_missing",
    summary="an idle send queue starts only at a doorbell, so waiting for a WQE that had none can never end",
    fix="ring the doorbell after storing the record",
    source=_QP_C,
    inferred=True,
)
CONTROL_BIT = _rule(
    id="mthca.control_bit",
    summary="bit 0 of a send WQE's flags must be set",
    fix="set it, and check that the WQE was written in this slot",
    source=f"{_ARBEL_PRM}, wqe_segment_ctrl_send",
)
RQ_OVERRUN = _rule(
    id="mthca.rq_overrun",
    summary="no more receives can be outstanding than the ring holds",
    fix="count each receive once, and reuse its slot only after its completion",
    source=_QP_C,
    inferred=True,
)
RQ_INIT = _rule(
    id="mthca.rq_init",
    summary="an MT25204's receive ring must start with the lkey 0x100 in every entry, to the end of each slot",
    fix="fill the entries with terminators when the ring is made",
    source="Linux commit ddf841f052fa, which records no symptom: failing the QP is this model's choice",
)
RQ_SIZE = _rule(
    id="mthca.rq_size",
    summary="the size in a receive's link must cover every entry that a message needs",
    fix="libmthca links only as many entries as were asked for, so ask for all that you will post",
    source="rdma-core, providers/mthca/qp.c, mthca_alloc_qp_buf",
    inferred=True,
    status=WCStatus.LOC_LEN_ERR,
)
MLX_SEGMENT = _rule(
    id="mthca.mlx_segment",
    summary="a special QP's WQE must repeat its header's DLID and virtual lane, and end with a zero word for the ICRC",
    fix="fill in the MLX segment from the header, and add four inline zero bytes",
    source=f"{_ARBEL_PRM}, wqe_segment_ctrl_mlx",
)
AV_PD = _rule(
    id="mthca.av_pd",
    summary="an address vector must name the protection domain of the QP that uses it",
    fix="create the address handle in the QP's PD",
    source=f"{_ARBEL_PRM}, ud_address_vector",
    blame=Blame.CALLER,
    inferred=True,
)
CQE_OWNER = _rule(
    id="mthca.cqe_owner",
    summary="every free entry of a CQ must have its owner bit set, or it is polled as a completion",
    fix="store 0x80 in the last byte of each entry when the CQ is made, and again after polling it",
    source="Linux v2.6.25, hw/mthca/mthca_cq.c",
)

RULES = [rule for rule in list(globals().values()) if isinstance(rule, Rule)]
