"""Messages through the Python API."""

from collections.abc import Iterator, Sequence

from attrs import frozen

import hcaframe
from benchmarks import floor
from benchmarks.timing import Loop, print_table, race
from hcaframe import Access, Capability, Config, Opcode, QPCap, QPType, RecvWR, SendFlags, SendWR

_RIGHTS = Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC
_GRH = 40
KIB, MIB = 1 << 10, 1 << 20


@frozen
class Workload:
    opcode: Opcode = Opcode.SEND
    size: int = 64
    batch: int = 1
    qp_type: QPType = QPType.RC
    inline: bool = False
    srq: bool = False

    def __str__(self) -> str:
        unit, name = next(pair for pair in ((MIB, "MiB"), (KIB, "KiB"), (1, "B")) if self.size >= pair[0])
        notes = ["inline"] * self.inline + ["UD"] * (self.qp_type is QPType.UD) + ["SRQ"] * self.srq
        notes += [f"lists of {self.batch}"] * (self.batch > 1)
        return ", ".join([f"{self.size // unit} {name} {self.opcode.name.removeprefix('ATOMIC_')}", *notes])


SMALL = [
    Workload(**settings, batch=batch)
    for settings in (
        {},
        {"size": 8},
        {"size": 4 * KIB},
        {"inline": True},
        {"qp_type": QPType.UD},
        {"srq": True},
        {"opcode": Opcode.RDMA_WRITE},
        {"opcode": Opcode.RDMA_READ},
        {"opcode": Opcode.ATOMIC_FETCH_AND_ADD, "size": 8},
        {"opcode": Opcode.ATOMIC_CMP_AND_SWP, "size": 8},
    )
    for batch in (1, 32)
]
LARGE = [
    Workload(opcode, size)
    for size in (64 * KIB, MIB, 16 * MIB)
    for opcode in (Opcode.RDMA_WRITE, Opcode.RDMA_READ, Opcode.SEND)
]


def message_loop(device: hcaframe.Device, work: Workload) -> Loop:
    """A turn posts `work.batch` requests and their receives, and polls every completion. Requests are made once."""
    pd, send_cq, recv_cq = device.alloc_pd(), device.create_cq(256), device.create_cq(256)
    cap = QPCap(max_send_wr=128, max_recv_wr=128, max_send_sge=2, max_recv_sge=2, max_inline_data=64 * work.inline)
    srq = pd.create_srq(128) if work.srq else None
    a = pd.create_qp(work.qp_type, send_cq, send_cq, cap, sq_sig_all=True)
    b = pd.create_qp(work.qp_type, recv_cq, recv_cq, cap, srq=srq)
    hcaframe.connect(a, b)
    source, target = (pd.reg_mr(floor.pages(size), _RIGHTS) for size in (work.size, work.size + _GRH))
    flags = SendFlags.SIGNALED | (SendFlags.INLINE if work.inline else 0)
    send = SendWR(1, work.opcode, [source.sge()], flags, remote_addr=target.addr, rkey=target.rkey)
    send.ah, send.remote_qpn, send.remote_qkey = pd.create_ah(hcaframe.path_to(b)), b.qp_num, hcaframe.DEFAULT_QKEY
    receive = RecvWR(2, [target.sge()])
    sends, receives = (send, receive) if work.batch == 1 else ([send] * work.batch, [receive] * work.batch)
    receiver = (srq or b) if work.opcode is Opcode.SEND else None

    def run(count: int) -> None:
        for _ in range(count):
            if receiver:
                receiver.post_recv(receives)
            a.post_send(sends)
            last = send_cq.poll(32)
            if receiver:
                last = recv_cq.poll(32)
        if len(last) != work.batch or last[-1].status or device.violations:
            raise RuntimeError(f"{work} failed: {last} {device.violations}")

    return run


def main(variants: Sequence[str]) -> None:
    print_table("Small messages, in floors", ["one message", "floor, µs", *variants], _rows(SMALL, variants))
    print_table("Large messages, in bare copies", ["one message", "copy, µs", *variants], _rows(LARGE, variants))


def _rows(workloads: Sequence[Workload], variants: Sequence[str]) -> Iterator[list[str]]:
    for work in workloads:
        with hcaframe.Fabric() as fabric:
            devices = {variant: hcaframe.open_device(variant, fabric=fabric, config=Config()) for variant in variants}
            loops = {
                variant: message_loop(device, work)
                for variant, device in devices.items()
                if not work.inline or Capability.INLINE_DATA in device.capabilities
            }
            times = race({"": floor.copy_loop(work.size) if work in LARGE else floor.send_loop(), **loops})
        ratios = (f"{times[name] / work.batch / times['']:.1f}" if name in times else "-" for name in variants)
        yield [str(work), f"{times[''] * 1e6:.2f}", *ratios]
