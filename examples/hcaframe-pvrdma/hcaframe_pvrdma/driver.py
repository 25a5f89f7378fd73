"""The driver half. The core has checked each request before it comes here."""

from collections.abc import Sequence

from hcaframe.toolkit import (
    ATOMICS,
    PAGE,
    REMOTE,
    SGE,
    WC,
    AHAttr,
    Block,
    CompletionQueue,
    CQSpec,
    Driver,
    Host,
    QPCap,
    QPSpec,
    QueuePair,
    ReceiveQueue,
    RecvWR,
    Ring,
    RQSpec,
    Segment,
    SendQueue,
    SendWR,
    WCFlags,
    WCOpcode,
    WCStatus,
    WorkQueue,
    next_power_of_two,
)
from hcaframe_pvrdma.segments import (
    CQ_DOORBELL,
    QP_DOORBELL,
    RECEIVE_INDICES,
    SEND_INDICES,
    SRQ_DOORBELL,
    AddressVector,
    AtomicHeader,
    CQDoorbell,
    Cqe,
    DatagramHeader,
    Indices,
    QueueDoorbell,
    RdmaHeader,
    ReceiveHeader,
    SendHeader,
    Sge,
    ring_shape,
)

_pack_sge = Sge.packer()


def _new_ring(host: Host, shape: tuple[int, int], page: Block, at: int) -> tuple[Ring, Indices]:
    """A ring whose indices lie `at` bytes into `page`."""
    slots, stride = shape
    ring = Ring(host.allocate(slots * stride), slots, stride, records=page, record_offset=at)
    return ring, Indices(page.view[at : at + Indices.SIZE], slots)


class _IndexedQueue(WorkQueue):
    def __init__(self, host: Host, ring: Ring, indices: Indices, max_sge: int, doorbell: tuple[int, bytes]) -> None:
        super().__init__(ring, ring.slots, max(max_sge, 1))
        self._host, self._indices, self._doorbell = host, indices, doorbell

    def reclaim(self) -> None:
        """Here the adapter frees slots, and polling does not."""
        self.tail = self.head - (self.head - self._indices.read()[1]) % self._indices.modulus

    def put(self, header: bytes, sg_list: Sequence[SGE]) -> None:
        wqe = header + b"".join(_pack_sge(sge.addr, sge.length, sge.lkey) for sge in sg_list)
        at = self.head % self.ring.slots * self.ring.stride
        self.ring.view[at : at + len(wqe)] = wqe

    def announce(self, count: int) -> None:
        self._indices.produce_to(self.head)
        self._host.doorbell(*self._doorbell)

    def reset(self) -> None:
        super().reset()
        self._indices.produce_to(0)
        self._indices.consume_to(0)


class Sends(_IndexedQueue, SendQueue):
    def write(self, wr: SendWR, flags: int, inline: bytes | None) -> None:
        header: type[Segment] = SendHeader
        fields: dict[str, int | bytes] = {"opcode": wr.opcode, "flags": flags, "imm": wr.imm_data.to_bytes(4)}
        if wr.opcode in REMOTE:
            header = RdmaHeader
            fields |= {"remote_addr": wr.remote_addr, "rkey": wr.rkey}
        if wr.opcode in ATOMICS:
            header = AtomicHeader
            fields |= {"compare_add": wr.compare_add, "swap": wr.swap}
        if wr.ah and header is SendHeader:
            header = DatagramHeader
            fields |= {"remote_qpn": wr.remote_qpn, "remote_qkey": wr.remote_qkey, "av": wr.ah.vector}
        self.put(header.pack(wr_id=wr.wr_id, num_sge=len(wr.sg_list), **fields), wr.sg_list)


class Receives(_IndexedQueue, ReceiveQueue):
    def write(self, wr: RecvWR) -> None:
        self.put(ReceiveHeader.pack(wr_id=wr.wr_id, num_sge=len(wr.sg_list)), wr.sg_list)


class Completions(CompletionQueue):
    def __init__(self, host: Host, ring: Ring, indices: Indices, number: int) -> None:
        super().__init__(ring, ring.slots)
        self._host, self._indices, self._number = host, indices, number

    def poll(self, limit: int) -> list[WC]:
        first, count = self._indices.read()[1], min(self._indices.backlog(), limit)
        slots = (index % self.ring.slots for index in range(first, first + count))
        completions = [_completion(Cqe.unpack(self.ring.view, slot * Cqe.size)) for slot in slots]
        self._indices.consume_to(first + count)
        return completions

    def arm(self, solicited_only: bool) -> None:
        request = CQDoorbell.pack(arm=not solicited_only, arm_solicited=solicited_only, handle=self._number)
        self._host.doorbell(CQ_DOORBELL, request)


def _completion(cqe: Cqe) -> WC:
    return WC(
        cqe.wr_id,
        WCStatus(cqe.status),
        WCOpcode(cqe.opcode),
        cqe.byte_len,
        cqe.qp,
        WCFlags(cqe.wc_flags),
        int.from_bytes(cqe.imm),
        cqe.src_qp,
        cqe.slid,
        cqe.sl,
        cqe.dlid_path_bits,
        cqe.pkey_index,
    )


class PvrdmaDriver(Driver):
    def alloc_qp(self, spec: QPSpec) -> QueuePair:
        host, cap = self.host, spec.cap
        page = host.allocate(PAGE)
        ring = _new_ring(host, ring_shape(SendHeader, cap.max_send_wr, cap.max_send_sge), page, SEND_INDICES)
        sq = Sends(host, *ring, cap.max_send_sge, (QP_DOORBELL, QueueDoorbell.pack(posted=1, handle=spec.number)))
        rq = None
        if spec.srq_num is None:
            doorbell = (QP_DOORBELL, QueueDoorbell.pack(receives=1, handle=spec.number))
            rq = self._receives(page, cap.max_recv_wr, cap.max_recv_sge, doorbell)
        granted = QPCap(
            max_send_wr=sq.capacity,
            max_send_sge=sq.max_sge,
            max_recv_wr=rq.capacity if rq else 0,
            max_recv_sge=rq.max_sge if rq else 0,
        )
        return QueuePair(spec, granted, sq, rq, signal_all=spec.sq_sig_all)

    def alloc_srq(self, spec: RQSpec) -> Receives:
        doorbell = (SRQ_DOORBELL, QueueDoorbell.pack(posted=1, handle=spec.number))
        return self._receives(self.host.allocate(PAGE), spec.max_wr, spec.max_sge, doorbell)

    def alloc_cq(self, spec: CQSpec) -> Completions:
        shape = (next_power_of_two(spec.cqe), Cqe.size)
        return Completions(
            self.host, *_new_ring(self.host, shape, self.host.allocate(PAGE), RECEIVE_INDICES), spec.number
        )

    def alloc_ah(self, pd_num: int, attr: AHAttr) -> bytes:
        route = attr.grh
        return AddressVector.pack(
            port=attr.port_num,
            pdn=pd_num,
            traffic_class=route.traffic_class,
            flow_label=route.flow_label,
            dgid=route.dgid,
            is_global=1,
            gid_index=route.sgid_index,
            hop_limit=route.hop_limit,
            dmac=self.host.port(attr.port_num).resolve_mac(route.dgid),
        )

    def post_send(self, qp: QueuePair, requests: Sequence[SendWR]) -> int:
        assert isinstance(qp.sq, Sends)
        qp.sq.reclaim()
        return super().post_send(qp, requests)

    def post_recv(self, rq: ReceiveQueue, requests: Sequence[RecvWR]) -> int:
        assert isinstance(rq, Receives)
        rq.reclaim()
        return super().post_recv(rq, requests)

    def _receives(self, page: Block, max_wr: int, max_sge: int, doorbell: tuple[int, bytes]) -> Receives:
        ring = _new_ring(self.host, ring_shape(ReceiveHeader, max_wr, max_sge), page, RECEIVE_INDICES)
        return Receives(self.host, *ring, max_sge, doorbell)
