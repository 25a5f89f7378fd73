"""The adapter half: a ConnectX-5 as its rings, records and doorbell pages show it."""

from __future__ import annotations

from typing import Any

from hcaframe.toolkit import (
    Adapter,
    Capability,
    CQContext,
    QPContext,
    ReceiveReader,
    SendReader,
    SRQContext,
    Window,
    WQContext,
    checks,
    require_shape,
)
from hcaframe_mlx5 import rules
from hcaframe_mlx5.adapter.completion import Mlx5CompletionWriter
from hcaframe_mlx5.adapter.doorbell import PolledSendReader, RungSendReader
from hcaframe_mlx5.adapter.receive import Mlx5ReceiveReader, Mlx5SharedReader, SharedQueueView
from hcaframe_mlx5.adapter.records import count_in, describe
from hcaframe_mlx5.firmware import END_PADDING, SCATTER_RECEIVES
from hcaframe_mlx5.segments import (
    BLOCK,
    CQ_DOORBELL,
    MAX_RECEIVE_WQE,
    SEND_DOORBELLS,
    UNIT,
    ArmRequest,
    CqDoorbell,
    SendDoorbell,
)

#: What end padding writes. Hardware's value is not documented, and a program that relies on zeros should find out.
PAD_BYTE = b"\xa5"
_read_qpn = SendDoorbell.reader("qpn")
_SEND_DOORBELLS = frozenset(SEND_DOORBELLS)


class Mlx5Adapter(Adapter):
    def doorbell(self, offset: int, data: bytes) -> None:
        if offset in _SEND_DOORBELLS and len(data) >= SendDoorbell.size:
            (qpn,) = _read_qpn(data)
            qp: Any = self.context.qps.get(qpn) or self.qp(qpn)
            qp.sender.heard = data
            qp.wake()
        elif offset == CQ_DOORBELL and len(data) == CqDoorbell.size:
            self._arm(data)
        else:
            raise checks.DOORBELL_QUEUE.broken(doorbell=f"{len(data)} bytes at {offset:#x} fill no register")

    def open_send_queue(self, qp: QPContext) -> SendReader:
        require_shape("send", qp.layout.sq, BLOCK, BLOCK)
        reader = RungSendReader(qp) if self.context.sees_doorbells else PolledSendReader(qp)
        self._check_cleared(qp, reader.record)
        return reader

    def open_receive_queue(self, qp: QPContext) -> ReceiveReader:
        require_shape("receive", qp.layout.rq, UNIT, MAX_RECEIVE_WQE)
        return self._set_modes(qp, Mlx5ReceiveReader(qp, qp.layout.rq))

    def attach_srq(self, qp: QPContext, srq: SRQContext) -> ReceiveReader:
        return self._set_modes(qp, SharedQueueView(srq))

    def open_wq(self, wq: WQContext) -> ReceiveReader:
        require_shape("receive", wq.layout.ring, UNIT, MAX_RECEIVE_WQE)
        return self._set_modes(wq, Mlx5ReceiveReader(wq, wq.layout.ring))

    def open_srq(self, srq: SRQContext) -> ReceiveReader:
        reader = Mlx5SharedReader(srq, srq.layout.ring)
        self._check_cleared(srq, reader.record)
        return reader

    def open_cq(self, cq: CQContext) -> Mlx5CompletionWriter:
        writer = Mlx5CompletionWriter(cq)
        self._check_cleared(cq, writer.record)
        return writer

    def _set_modes(self, queue: QPContext | WQContext, reader: ReceiveReader) -> ReceiveReader:
        """A padded queue takes no message in its CQE, so that even the smallest shows the padding."""
        self._check_cleared(queue, reader.record)
        modes = queue.layout.extra
        if modes.get(END_PADDING) and Capability.END_PADDING not in self.context.profile.capabilities:
            queue.report(checks.END_PADDING.broken(context="has end_padding_mode set"), "nothing is padded")
        elif modes.get(END_PADDING):
            options: Any = self.context.options
            reader.padding = PAD_BYTE * options.cache_line
        elif modes.get(SCATTER_RECEIVES):
            reader.cqe_room = queue.recv_cq.layout.ring.stride // 2
        return reader

    def _check_cleared(self, queue: QPContext | WQContext | SRQContext | CQContext, record: Window) -> None:
        # Only a new queue is checked: libmlx5 clears the record of one that returns to RESET a little later.
        if queue not in self.context.resources and (count := count_in(record)):
            queue.report(rules.RECORD_ZERO.broken(record=describe(count)))

    def _arm(self, data: bytes) -> None:
        request = CqDoorbell.unpack(data)
        cq = self.cq(request.cqn)
        assert isinstance(cq.writer, Mlx5CompletionWriter)
        if (recorded := cq.writer.arm_request()) != data[: ArmRequest.size]:
            cq.report(rules.ARM_RECORD.broken(doorbell=repr(request), record=repr(ArmRequest.unpack(recorded))))
        cq.arm(bool(request.solicited_only))
