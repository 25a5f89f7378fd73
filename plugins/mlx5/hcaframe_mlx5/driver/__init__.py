"""The driver half: it sizes rings, writes WQEs and reads CQEs as libmlx5 does."""

import heapq
from itertools import cycle

from hcaframe.toolkit import (
    AHAttr,
    CountedQueue,
    CQSpec,
    Driver,
    Host,
    QPCap,
    QPSpec,
    QueuePair,
    Ring,
    RQSpec,
    invalid,
    next_power_of_two,
)
from hcaframe_mlx5.driver.address import address_vector
from hcaframe_mlx5.driver.completion import Mlx5CompletionQueue
from hcaframe_mlx5.driver.receive import Mlx5ReceiveQueue, Mlx5SharedQueue
from hcaframe_mlx5.driver.send import Mlx5SendQueue
from hcaframe_mlx5.driver.sizing import Shape, receive_shape, send_shape, srq_shape
from hcaframe_mlx5.firmware import USER_INDEX, qp_modes, wq_modes
from hcaframe_mlx5.segments import RECORD_SIZE, SEND_COUNTER, SEND_DOORBELLS


class Mlx5Driver(Driver):
    #: A derived driver may put its own subclasses here.
    send_queue = Mlx5SendQueue
    receive_queue = Mlx5ReceiveQueue
    completion_queue = Mlx5CompletionQueue

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        #: The queues, by the name that CQEs give them: the user index, or with version 0 the number.
        self.senders: dict[int, Mlx5SendQueue] = {}
        self.receivers: dict[int, CountedQueue] = {}
        #: A heap of the user indices to give out before any new one.
        self.spare_indices: list[int] = []
        # All QPs share BlueFlame register 1, since register 0 takes no whole WQEs.
        self._buffers = cycle(SEND_DOORBELLS[2:4])

    def alloc_qp(self, spec: QPSpec) -> QueuePair:
        send = send_shape(spec.qp_type, spec.cap, self.host.profile.max_qp_wr)
        receive = receive_shape(spec.cap.max_recv_wr, spec.cap.max_recv_sge)
        block, records = self.host.allocate(receive.size + send.size), self.host.allocate(RECORD_SIZE)
        send_ring = Ring(
            block, send.slots, send.stride, offset=receive.size, records=records, record_offset=SEND_COUNTER
        )
        sq = self.send_queue(self.host, self._buffers, spec, send_ring, send)
        rq = self.receive_queue(Ring(block, receive.slots, receive.stride, records=records), receive)
        name, extra = self._enrol(spec.number, rq if spec.srq_num is None else self.srqs[spec.srq_num])
        self.senders[name] = sq
        extra |= qp_modes(spec, scatter=self.host.options.scatter_to_cqe)
        cap = QPCap(
            max_send_wr=send.max_wr,
            max_recv_wr=receive.max_wr,
            max_send_sge=send.max_sge,
            max_recv_sge=receive.max_sge,
            max_inline_data=send.max_inline,
        )
        return QueuePair(spec, cap, sq, rq if spec.srq_num is None else None, extra=extra)

    def alloc_cq(self, spec: CQSpec) -> Mlx5CompletionQueue:
        slots, stride = next_power_of_two(spec.cqe + 1), self.host.options.cqe_size
        records = self.host.allocate(RECORD_SIZE)
        ring = Ring(self.host.allocate(slots * stride), slots, stride, records=records)
        return self.completion_queue(self, spec.number, ring, records)

    def alloc_srq(self, spec: RQSpec) -> Mlx5SharedQueue:
        shape = srq_shape(spec.max_wr, spec.max_sge, self.host.profile.max_srq_wr)
        return Mlx5SharedQueue(self._own_ring(shape), shape)

    def alloc_wq(self, spec: RQSpec) -> Mlx5ReceiveQueue:
        if not spec.max_wr:
            raise invalid("max_wr is 0, and a WQ holds at least one request")
        shape = receive_shape(spec.max_wr, spec.max_sge)
        wq = self.receive_queue(self._own_ring(shape), shape)
        _, extra = self._enrol(spec.number, wq)
        wq.extra = extra | wq_modes(spec)
        return wq

    def alloc_ah(self, pd_num: int, attr: AHAttr) -> bytes:
        return address_vector(attr, self.host.port(attr.port_num))

    def _own_ring(self, shape: Shape) -> Ring:
        return Ring(self.host.allocate(shape.size), shape.slots, shape.stride, records=self.host.allocate(RECORD_SIZE))

    def _enrol(self, number: int, rq: CountedQueue) -> tuple[int, dict[str, int]]:
        """Choose the name that a QP or WQ has in CQEs. Returns it, and what the firmware must be told of it."""
        name, extra = number, {}
        if self.host.options.cqe_version == 1:
            name = extra[USER_INDEX] = heapq.heappop(self.spare_indices) if self.spare_indices else len(self.receivers)
            self.host.on_release(lambda: heapq.heappush(self.spare_indices, name))
        self.receivers[name] = rq
        self.host.on_release(lambda: self._forget(name))
        return name, extra

    def _forget(self, name: int) -> None:
        del self.receivers[name]
        self.senders.pop(name, None)
