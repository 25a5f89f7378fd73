"""The layouts that the driver and the adapter share, with their codes.

The data, inline, remote address and atomic segments are the toolkit's.
"""

from enum import IntEnum

from hcaframe.toolkit import InlineHeader, Opcode, Segment, bits, flag, raw, uint

#: Sizes in a control segment count units of this many bytes.
UNIT = 16
#: The size field has six bits.
LONGEST_WQE = 63 * UNIT
#: The adapter prefetches chunks of this many bytes, and judges each by its first word.
CHUNK = 64
#: How far past the last request the adapter may prefetch.
PREFETCH = 2048
#: What marks a chunk as not yet written, by the owner bit of the lap that will use it next.
STAMPS = (b"\xff\xff\xff\xff", b"\x7f\xff\xff\xff")
#: The first firmware that knows the NEC bit.
NEC_FIRMWARE = (2, 2, 232)
#: Ends a WQE on QP0 and QP1. The adapter sends the ICRC in place of its four bytes.
ICRC_SEGMENT = InlineHeader.pack(inline=1, byte_count=4) + bytes(4)
#: `Control.completion` of a signalled request.
CQ_UPDATE = 3

SEND_DOORBELL = 0x14
CQ_DOORBELL = 0x20
#: The BlueFlame register is two buffers of this size, used in turn.
BLUEFLAME = 0x1000
BLUEFLAME_BUFFER = 256


class WireOpcode(IntEnum):
    """The opcode of a send WQE, and of its CQE."""

    NOP = 0x00
    SEND_INVAL = 0x01
    RDMA_WRITE = 0x08
    RDMA_WRITE_IMM = 0x09
    SEND = 0x0A
    SEND_IMM = 0x0B
    RDMA_READ = 0x10
    ATOMIC_CS = 0x11
    ATOMIC_FA = 0x12
    BIND_MW = 0x18
    LOCAL_INVAL = 0x1B


class ReceiveOpcode(IntEnum):
    """The opcode of a receive's CQE."""

    RDMA_WRITE_IMM = 0x00
    SEND = 0x01
    SEND_IMM = 0x02
    SEND_INVAL = 0x03


class CQEOpcode(IntEnum):
    """The opcodes of entries that report no transfer."""

    RESIZE = 0x16
    ERROR = 0x1E


class ArmCommand(IntEnum):
    SOLICITED = 1
    ANY = 2


WIRE_OPCODES = {
    Opcode.RDMA_WRITE: WireOpcode.RDMA_WRITE,
    Opcode.RDMA_WRITE_WITH_IMM: WireOpcode.RDMA_WRITE_IMM,
    Opcode.SEND: WireOpcode.SEND,
    Opcode.SEND_WITH_IMM: WireOpcode.SEND_IMM,
    Opcode.RDMA_READ: WireOpcode.RDMA_READ,
    Opcode.ATOMIC_CMP_AND_SWP: WireOpcode.ATOMIC_CS,
    Opcode.ATOMIC_FETCH_AND_ADD: WireOpcode.ATOMIC_FA,
    Opcode.LOCAL_INV: WireOpcode.LOCAL_INVAL,
    Opcode.BIND_MW: WireOpcode.BIND_MW,
    Opcode.SEND_WITH_INV: WireOpcode.SEND_INVAL,
}
OPCODE_OF_WIRE: dict[int, Opcode] = {wire: opcode for opcode, wire in WIRE_OPCODES.items()}
RECEIVE_OPCODES = {
    Opcode.RDMA_WRITE_WITH_IMM: ReceiveOpcode.RDMA_WRITE_IMM,
    Opcode.SEND: ReceiveOpcode.SEND,
    Opcode.SEND_WITH_IMM: ReceiveOpcode.SEND_IMM,
    Opcode.SEND_WITH_INV: ReceiveOpcode.SEND_INVAL,
}


class _Opening(Segment, size=16):
    """What the first segment of every send WQE holds."""

    owner = flag(0x00, 31, doc="the WQE is valid when this equals the low bit of the ring's lap")
    opcode = bits(0x00, 4, 0, enum=WireOpcode)
    fence = flag(0x04, 6)
    units = bits(0x04, 5, 0, doc="length of the WQE in 16-byte units")
    completion = bits(0x08, 3, 2, doc="3 asks for a CQE")


class Control(_Opening):
    """Opens a send WQE. Source: rdma-core, mlx4dv.h, mlx4_wqe_ctrl_seg; for NEC, Linux, mlx4/qp.h."""

    nec = flag(0x00, 29, doc="no error completion; from firmware 2.2.232")
    index = bits(0x00, 23, 8, doc="BlueFlame only: the producer counter, modulo 2**16")
    qpn = bits(0x04, 31, 8, doc="BlueFlame only; other requests leave what was there")
    strong_order = flag(0x08, 7)
    solicited = flag(0x08, 1)
    imm = uint(0x0C, 4, doc="the immediate, or the key that the receiver invalidates")


class MLX(_Opening):
    """Opens a send WQE on QP0 and QP1. Source: Linux v2.6.25, mlx4/qp.h, mlx4_wqe_mlx_seg."""

    vl15 = flag(0x08, 17, doc="set on QP0")
    slr = flag(0x08, 16, doc="send the header's source LID, and not the port's")
    static_rate = bits(0x08, 15, 12)
    sl = bits(0x08, 11, 8)
    dlid = uint(0x0C, 2, doc="must equal the header's")
    leftover = uint(0x0E, 2, doc="Linux leaves the low half of the immediate here")


class Datagram(Segment, size=48):
    """Addresses a UD send. Source: rdma-core, mlx4dv.h, mlx4_av and mlx4_wqe_datagram_seg."""

    force_loopback = flag(0x00, 31)
    has_vlan = flag(0x00, 29)
    port = bits(0x00, 25, 24)
    pdn = bits(0x00, 23, 0)
    is_global = flag(0x04, 23)
    path_bits = bits(0x04, 22, 16)
    dlid = bits(0x04, 15, 0)
    gid_index = bits(0x08, 23, 16)
    static_rate = bits(0x08, 15, 8, doc="0, or the verbs rate plus 5")
    hop_limit = bits(0x08, 7, 0)
    sl = bits(0x0C, 31, 28, doc="on Ethernet, the priority in the upper three bits")
    traffic_class = bits(0x0C, 27, 20)
    flow_label = bits(0x0C, 19, 0)
    dgid = raw(0x10, 16)
    remote_qpn = bits(0x20, 23, 0)
    qkey = uint(0x24, 4)
    vlan = uint(0x28, 2, doc="Ethernet only")
    mac = raw(0x2A, 6, doc="Ethernet only")


#: What `Datagram.static_rate` adds to a verbs rate.
RATE_OFFSET = 5


class Bind(Segment, size=32):
    """Binds a memory window. Source: rdma-core, mlx4dv.h, mlx4_wqe_bind_seg."""

    atomic = flag(0x00, 31)
    remote_write = flag(0x00, 30)
    remote_read = flag(0x00, 29)
    type_2 = flag(0x04, 31)
    zero_based = flag(0x04, 30)
    rkey = uint(0x08, 4, doc="the window's new key")
    lkey = uint(0x0C, 4, doc="the region's key")
    addr = uint(0x10, 8)
    length = uint(0x18, 8)


class LocalInvalidate(Segment, size=32):
    """Names the key to invalidate. Source: rdma-core, mlx4dv.h, mlx4_wqe_local_inval_seg."""

    key = uint(0x08, 4)


class _Completion(Segment, size=32):
    """What every CQE holds."""

    qpn = bits(0x00, 23, 0)
    wqe_index = uint(0x18, 2, doc="the WQE's first block, modulo 2**16; on an SRQ, its slot")
    owner = flag(0x1C, 7, doc="the entry is valid when this equals the low bit of the ring's lap")
    is_send = flag(0x1C, 6)


class CQE(_Completion):
    """A successful completion. Source: rdma-core, mlx4dv.h, mlx4_cqe."""

    imm = uint(0x04, 4, doc="the immediate or the invalidated key; else the P_Key index")
    grh = flag(0x08, 31)
    path_bits = bits(0x08, 30, 24)
    remote_qpn = bits(0x08, 23, 0)
    sl = bits(0x0C, 31, 28, doc="on Ethernet, the priority in the upper three bits")
    slid = bits(0x0C, 15, 0)
    byte_count = uint(0x14, 4)
    opcode = bits(0x1C, 4, 0, doc="a send's is its WQE's; receives: 0 write with immediate, 1 send, 2 and 3 with more")


class ErrorCQE(_Completion):
    """A failed completion. Source: rdma-core, mlx4dv.h, mlx4_err_cqe."""

    vendor_syndrome = uint(0x1A, 1)
    syndrome = uint(0x1B, 1)
    opcode = bits(0x1C, 4, 0, enum=CQEOpcode)


class SendDoorbell(Segment, size=4):
    """Says that a send ring has work. Source: rdma-core, providers/mlx4/qp.c."""

    qpn = bits(0x00, 31, 8)


class Arm(Segment, size=4):
    """Asks for a CQ event: the second word of a CQ's record. Source: rdma-core, providers/mlx4/cq.c."""

    sequence = bits(0x00, 29, 28, doc="one more than the events that the driver has seen, modulo 4")
    command = bits(0x00, 25, 24, enum=ArmCommand)
    value = bits(0x00, 23, 0, doc="in the record, the consumer index; in the doorbell, the CQ's number")


class Counter(Segment, size=4):
    """A doorbell record. Source: rdma-core, providers/mlx4."""

    count = uint(0x00, 4, doc="receives posted, modulo 2**16; or CQEs polled, modulo 2**24")


def cqe_offset(stride: int) -> int:
    """Where the 32 bytes of a CQE lie in its slot."""
    return 32 if stride == 64 else 0
