"""One end of an RC connection, in pyverbs. The scripts of this folder run under the system's Python."""

import json
import time

import pyverbs.enums as e
from pyverbs.addr import AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context, get_device_list
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttrEx
from pyverbs.wr import SGE, RecvWR, SendWR

ALL_RIGHTS = e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_REMOTE_WRITE | e.IBV_ACCESS_REMOTE_READ


def open_device(index=0):
    return Context(name=get_device_list()[index].name.decode())


class Endpoint:
    def __init__(self, context=None, *, size=4096, channel=None, create_flags=0, beside=None):
        """With `beside`, it is one more QP on that endpoint's PD, region and CQ."""
        if beside:
            self.context, self.pd, self.mr, self.cq = beside.context, beside.pd, beside.mr, beside.cq
        else:
            self.context = context or open_device()
            self.pd = PD(self.context)
            self.mr = MR(self.pd, size, ALL_RIGHTS)
            self.cq = CQ(self.context, 1024, None, channel, 0)
        mask = e.IBV_QP_INIT_ATTR_PD | (e.IBV_QP_INIT_ATTR_CREATE_FLAGS if create_flags else 0)
        cap = QPCap(max_send_wr=64, max_recv_wr=64)
        attr = QPInitAttrEx(
            e.IBV_QPT_RC, scq=self.cq, rcq=self.cq, cap=cap, pd=self.pd, comp_mask=mask, create_flags=create_flags
        )
        self.qp = QP(self.context, attr)

    @property
    def address(self):
        lid = self.context.query_port(1).lid
        return json.dumps({"lid": lid, "qpn": self.qp.qp_num, "addr": self.mr.buf, "rkey": self.mr.rkey})

    def connect(self, address, timeout=14):
        """The retry budget is eight times 4.096 us << `timeout`."""
        self.peer = json.loads(address)
        attr = QPAttr()
        attr.qp_access_flags, attr.dest_qp_num = ALL_RIGHTS, self.peer["qpn"]
        attr.path_mtu, attr.timeout, attr.retry_cnt, attr.rnr_retry = e.IBV_MTU_1024, timeout, 7, 7
        attr.min_rnr_timer, attr.max_rd_atomic, attr.max_dest_rd_atomic = 12, 1, 1
        route = GlobalRoute(dgid=self.context.query_gid(1, 0))
        attr.ah_attr = AHAttr(dlid=self.peer["lid"], is_global=not self.peer["lid"], gr=route)
        self.qp.to_rts(attr)

    def receive(self, length=64, offset=0):
        self.qp.post_recv(RecvWR(num_sge=1, sg=[SGE(self.mr.buf + offset, length, self.mr.lkey)]))

    def post(self, opcode=e.IBV_WR_SEND, length=64, offset=0, lkey=None, flags=e.IBV_SEND_SIGNALED):
        entry = SGE(self.mr.buf + offset, length, lkey or self.mr.lkey)
        request = SendWR(opcode=opcode, num_sge=1, sg=[entry], send_flags=flags)
        request.set_wr_rdma(self.peer["rkey"], self.peer["addr"] + offset)
        self.qp.post_send(request)

    def completion(self):
        while not (completions := self.cq.poll(1)[1]):
            time.sleep(0.0005)
        return completions[0]

    def status(self):
        return status_name(self.completion())


def status_name(completion):
    return e.ibv_wc_status(completion.status).name.removeprefix("IBV_WC_")


def connected_pair(first=None, second=None):
    first, second = first or Endpoint(), second or Endpoint()
    first.connect(second.address)
    second.connect(first.address)
    return first, second
