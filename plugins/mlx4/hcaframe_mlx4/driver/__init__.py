"""The driver half: it sizes rings, writes WQEs and reads CQEs."""

from hcaframe.toolkit import (
    SPECIAL_QP_TYPES,
    AHAttr,
    CountedQueue,
    CQSpec,
    Driver,
    Host,
    QPAttr,
    QPCap,
    QPSpec,
    QueuePair,
    Ring,
    RQSpec,
    next_power_of_two,
)
from hcaframe_mlx4.driver.address import address_vector
from hcaframe_mlx4.driver.blueflame import BlueFlame
from hcaframe_mlx4.driver.completion import CompletionRing
from hcaframe_mlx4.driver.lineage import KERNEL, LINEAGES
from hcaframe_mlx4.driver.receive import SharedRing
from hcaframe_mlx4.driver.send import FixedRing
from hcaframe_mlx4.driver.shrinking import ShrinkingRing
from hcaframe_mlx4.driver.special import SpecialRing
from hcaframe_mlx4.geometry import place_rings, receive_ring, shared_ring
from hcaframe_mlx4.segments import UNIT, Arm, Counter


class Mlx4QP(QueuePair):
    sq: FixedRing

    def modified(self, before: QPAttr, attr: QPAttr) -> None:
        self.sq.modified(before, attr)


class Mlx4Driver(Driver):
    """A derived driver can replace any of the three kinds of send ring."""

    fixed_ring: type[FixedRing] = FixedRing
    shrinking_ring: type[FixedRing] = ShrinkingRing
    special_ring: type[FixedRing] = SpecialRing

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._blueflame = BlueFlame(host) if host.options.blueflame else None

    def alloc_qp(self, spec: QPSpec) -> QueuePair:
        host = self.host
        is_special = spec.qp_type in SPECIAL_QP_TYPES
        lineage = KERNEL if is_special else LINEAGES[host.options.lineage]
        geometry = lineage.size_send_ring(spec, host.options)
        slots, stride = receive_ring(spec)
        send_bytes = geometry.slots * geometry.block
        send_offset, receive_offset = place_rings(geometry.slots, geometry.block, slots, stride)
        block = host.allocate(send_bytes + slots * stride)

        kind = self.special_ring if is_special else self.fixed_ring if geometry.why_fixed else self.shrinking_ring
        ring = Ring(block, geometry.slots, geometry.block, offset=send_offset)
        if host.options.check_stores:
            host.watch(ring)
        sq = kind(ring, geometry, spec, lineage, host, self._blueflame)
        rq = None
        if slots:
            ring = Ring(block, slots, stride, offset=receive_offset, records=host.allocate(Counter.size))
            rq = CountedQueue(ring, slots, stride // UNIT)
        cap = QPCap(
            max_send_wr=geometry.capacity,
            max_recv_wr=slots,
            max_send_sge=geometry.max_sge,
            max_recv_sge=stride // UNIT,
            max_inline_data=geometry.max_inline,
        )
        qp = Mlx4QP(spec, cap, sq, rq)
        qp.info = {
            "shrinks": not geometry.why_fixed,
            "why_not": geometry.why_fixed,
            "block_bytes": geometry.block,
            "blocks_per_request": geometry.blocks_per_request,
            "spare_blocks": geometry.spare,
            "send_ring_bytes": send_bytes,
        }
        return qp

    def alloc_cq(self, spec: CQSpec) -> CompletionRing:
        host = self.host
        slots, stride = next_power_of_two(spec.cqe + 1), host.options.cqe_size
        records = host.allocate(Counter.size + Arm.size)
        ring = Ring(host.allocate(slots * stride), slots, stride, records=records)
        return CompletionRing(ring, records.view[Counter.size :], spec.number, host, self.qps)

    def alloc_srq(self, spec: RQSpec) -> SharedRing:
        slots, stride = shared_ring(spec)
        ring = Ring(self.host.allocate(slots * stride), slots, stride, records=self.host.allocate(Counter.size))
        return SharedRing(ring, spec.max_sge)

    def alloc_ah(self, pd_num: int, attr: AHAttr) -> tuple[bytes, bytes]:
        return address_vector(pd_num, attr, self.host.port(attr.port_num))
