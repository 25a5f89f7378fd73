"""The adapter half: it decodes doorbells, follows rings and writes CQEs."""

from typing import Any

from hcaframe.toolkit import (
    Adapter,
    CQContext,
    QPContext,
    SRQContext,
    SRQNext,
    checks,
    require_shape,
)
from hcaframe_mlx4 import rules
from hcaframe_mlx4.adapter.completion import RingWriter
from hcaframe_mlx4.adapter.receive import RingReceiver, SharedReceiver
from hcaframe_mlx4.adapter.send import RingFollower
from hcaframe_mlx4.adapter.stores import StoreChecker
from hcaframe_mlx4.segments import (
    BLUEFLAME,
    BLUEFLAME_BUFFER,
    CHUNK,
    CQ_DOORBELL,
    CQE,
    SEND_DOORBELL,
    UNIT,
    Arm,
    ArmCommand,
    Control,
    Counter,
    SendDoorbell,
)

_read_doorbell = SendDoorbell.reader()
_read_blueflame = Control.reader("index", "qpn", "units")


class Mlx4Adapter(Adapter):
    def doorbell(self, offset: int, data: bytes) -> None:
        if offset == SEND_DOORBELL and len(data) == 4:
            follower: Any = self.qp(_read_doorbell(data)[0]).sender
            follower.rung()
        elif offset in (BLUEFLAME, BLUEFLAME + BLUEFLAME_BUFFER) and len(data) >= UNIT:
            self._take_blueflame(data)
        elif offset == CQ_DOORBELL and len(data) == Arm.size + Counter.size:
            arm = Arm.unpack(data)
            self.cq(arm.value).arm(arm.command == ArmCommand.SOLICITED)
        else:
            raise checks.DOORBELL_QUEUE.broken(doorbell=f"is {len(data)} bytes at {offset:#x}, which is no register")

    def _take_blueflame(self, copy: bytes) -> None:
        """Hardware may run either the copy or the WQE in the ring, so the two must agree."""
        index, qpn, units = _read_blueflame(copy)
        qp = self.qp(qpn)
        sender: Any = qp.sender
        size = units * UNIT
        at = index % sender.slots * sender.stride
        if bytes(sender.ring[at : at + size]) != copy[:size]:
            qp.report(rules.BLUEFLAME_COPY.broken(copy=f"has the index {index}, and differs from that block"))
        sender.rung()

    def open_send_queue(self, qp: QPContext) -> RingFollower:
        require_shape("send", qp.layout.sq, CHUNK)
        follower = RingFollower(qp)
        if self.context.options.check_stores:
            self.context.watch(qp.layout.sq, StoreChecker(follower).stored)
        return follower

    def open_receive_queue(self, qp: QPContext) -> RingReceiver:
        require_shape("receive", qp.layout.rq, UNIT)
        return RingReceiver(qp, qp.layout.rq)

    def open_srq(self, srq: SRQContext) -> SharedReceiver:
        require_shape("shared receive", srq.layout.ring, SRQNext.size + UNIT)
        return SharedReceiver(srq, srq.layout.ring)

    def open_cq(self, cq: CQContext) -> RingWriter:
        require_shape("completion", cq.layout.ring, CQE.size)
        return RingWriter(cq)
