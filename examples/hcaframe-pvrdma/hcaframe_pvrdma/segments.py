"""The bytes that both halves share. Source: rdma-core, vmw_pvrdma-abi.h and providers/vmw_pvrdma.

Opcodes, flags and statuses have the values of libibverbs, so they need no tables.
"""

from hcaframe.toolkit import Segment, Window, bits, flag, next_power_of_two, raw, uint

QP_DOORBELL, CQ_DOORBELL, SRQ_DOORBELL = 0, 4, 8
#: A queue's buffer opens with a page of indices: a pair for sends, then a pair for receives or completions.
SEND_INDICES, RECEIVE_INDICES = 0, 8


class QueueDoorbell(Segment, size=4, byteorder="little"):
    """For a QP or an SRQ."""

    receives = flag(0, 31)
    posted = flag(0, 30, doc="sends on a QP, receives on an SRQ")
    handle = bits(0, 23, 0)


class CQDoorbell(Segment, size=4, byteorder="little"):
    poll = flag(0, 31)
    arm = flag(0, 30)
    arm_solicited = flag(0, 29)
    handle = bits(0, 23, 0)


class ReceiveHeader(Segment, size=16, byteorder="little"):
    wr_id = uint(0, 8)
    num_sge = uint(8, 4)


class SendHeader(ReceiveHeader, size=80):
    """Opens every send. The three that follow are its forms for each kind of request."""

    opcode = uint(16, 4)
    flags = uint(20, 4)
    imm = raw(24, 4, doc="in wire order")


class RdmaHeader(SendHeader):
    remote_addr = uint(32, 8)
    rkey = uint(40, 4)


class AtomicHeader(SendHeader):
    remote_addr = uint(32, 8)
    compare_add = uint(40, 8)
    swap = uint(48, 8)
    rkey = uint(56, 4)


class DatagramHeader(SendHeader):
    remote_qpn = uint(32, 4)
    remote_qkey = uint(36, 4)
    av = raw(40, 40)


class AddressVector(Segment, size=40, byteorder="little"):
    port = bits(0, 31, 24)
    pdn = bits(0, 23, 0)
    traffic_class = bits(4, 27, 20)
    flow_label = bits(4, 19, 0)
    dgid = raw(8, 16)
    is_global = flag(24, 7)
    gid_index = uint(25, 1)
    hop_limit = uint(27, 1)
    dmac = raw(28, 6)


class Sge(Segment, size=16, byteorder="little"):
    addr = uint(0, 8)
    length = uint(8, 4)
    lkey = uint(12, 4)


class Cqe(Segment, size=64, byteorder="little"):
    wr_id = uint(0, 8)
    qp = uint(8, 8)
    opcode = uint(16, 4)
    status = uint(20, 4)
    byte_len = uint(24, 4)
    imm = raw(28, 4, doc="in wire order")
    src_qp = uint(32, 4)
    wc_flags = uint(36, 4)
    pkey_index = uint(44, 2)
    slid = uint(46, 2)
    sl = uint(48, 1)
    dlid_path_bits = uint(49, 1)


class Indices:
    """A ring's producer and consumer. Each counts to twice the slots, so that a full ring differs from an empty one."""

    SIZE = 8

    def __init__(self, window: Window, slots: int) -> None:
        self._window = window
        self.modulus = 2 * slots

    def read(self) -> tuple[int, int]:
        both = self._window[0 : self.SIZE]
        return int.from_bytes(both[:4], "little"), int.from_bytes(both[4:], "little")

    def backlog(self) -> int:
        producer, consumer = self.read()
        return (producer - consumer) % self.modulus

    def produce_to(self, count: int) -> None:
        self._window[0:4] = (count % self.modulus).to_bytes(4, "little")

    def consume_to(self, count: int) -> None:
        self._window[4:8] = (count % self.modulus).to_bytes(4, "little")


def ring_shape(header: type[Segment], max_wr: int, max_sge: int) -> tuple[int, int]:
    """The slots and the stride."""
    return next_power_of_two(max_wr), next_power_of_two(header.size + Sge.size * max(max_sge, 1))
