"""A libibverbs program: resizes a CQ that holds entries, at each place in two laps, and checks that none is lost."""

from contextlib import suppress

from pyverbs import enums
from pyverbs.addr import AHAttr
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, SendWR

context = Context(name="mlx4_0")
cq = CQ(context, 7)
qp = QP(PD(context), QPInitAttr(enums.IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap(max_send_wr=8)))
attr = QPAttr()
attr.dest_qp_num, attr.qp_access_flags = qp.qp_num, enums.IBV_ACCESS_REMOTE_WRITE
attr.ah_attr = AHAttr(dlid=context.query_port(1).lid)
qp.to_rts(attr)


def post(wr_ids):
    for wr_id in wr_ids:
        qp.post_send(SendWR(wr_id, enums.IBV_WR_RDMA_WRITE, num_sge=1, sg=[SGE(0, 0, 0)]))


for turn in range(32):
    post(range(turn % 5))
    cq.resize(7 if turn % 2 else 15)
    post(range(turn % 5, 6))
    with suppress(PyverbsRDMAError):
        cq.resize(1)
    assert cq.cqe >= 7, "it shrank below what it holds"
    completions = []
    while len(completions) < 6:
        completions += cq.poll(6)[1]
    assert [(wc.wr_id, wc.status) for wc in completions] == [(wr_id, 0) for wr_id in range(6)]
    assert cq.poll(1)[0] == 0
