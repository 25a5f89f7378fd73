"""Every mlx5 layout, shared by the driver half, the adapter half and the decoder.

The data, inline, remote address and atomic segments are the toolkit's.
"""

from enum import IntEnum

from hcaframe.toolkit import PAGE, Opcode, Segment, bits, flag, raw, uint

#: The send ring is made of basic blocks, and a WQE takes a whole number of them.
BLOCK = 64
#: Every WQE is measured in these.
UNIT = 16

#: Places in a doorbell page. Each BlueFlame register is two buffers, which are written in turn.
CQ_DOORBELL = 0x20
FIRST_REGISTER = 0x800
REGISTER_SIZE = 512
SEND_DOORBELLS = range(FIRST_REGISTER, PAGE, REGISTER_SIZE // 2)

#: The largest WQEs.
MAX_SEND_WQE = 1024
MAX_RECEIVE_WQE = 512

#: A QP's two counters share one doorbell record, and so do a CQ's.
RECORD_SIZE = 8
RECEIVE_COUNTER, SEND_COUNTER = 0, 4
CONSUMER_COUNTER, ARM_REQUEST = 0, 4


class WireOpcode(IntEnum):
    NOP = 0x00
    SEND_INVAL = 0x01
    RDMA_WRITE = 0x08
    RDMA_WRITE_IMM = 0x09
    SEND = 0x0A
    SEND_IMM = 0x0B
    TSO = 0x0E
    RDMA_READ = 0x10
    ATOMIC_CS = 0x11
    ATOMIC_FA = 0x12
    ATOMIC_MASKED_CS = 0x14
    ATOMIC_MASKED_FA = 0x15
    FMR = 0x19
    LOCAL_INVAL = 0x1B
    CONFIG_CMD = 0x1F
    SET_PSV = 0x20
    UMR = 0x25
    TAG_MATCHING = 0x28
    FLOW_TBL_ACCESS = 0x2C
    MMO = 0x2F


WIRE_OPCODES = {
    Opcode.SEND: WireOpcode.SEND,
    Opcode.SEND_WITH_IMM: WireOpcode.SEND_IMM,
    Opcode.SEND_WITH_INV: WireOpcode.SEND_INVAL,
    Opcode.RDMA_WRITE: WireOpcode.RDMA_WRITE,
    Opcode.RDMA_WRITE_WITH_IMM: WireOpcode.RDMA_WRITE_IMM,
    Opcode.RDMA_READ: WireOpcode.RDMA_READ,
    Opcode.ATOMIC_CMP_AND_SWP: WireOpcode.ATOMIC_CS,
    Opcode.ATOMIC_FETCH_AND_ADD: WireOpcode.ATOMIC_FA,
    Opcode.LOCAL_INV: WireOpcode.UMR,
    Opcode.BIND_MW: WireOpcode.UMR,
}
#: The reverse. A UMR's segments say whether it binds or invalidates.
VERBS_OPCODES = {wire: opcode for opcode, wire in WIRE_OPCODES.items()}


class Fence(IntEnum):
    NONE = 0
    #: Waits for earlier local operations. Drivers put it on the request after a UMR.
    INITIATOR_SMALL = 1
    FENCE = 2
    STRONG_ORDERING = 3
    SMALL_AND_FENCE = 4


class Report(IntEnum):
    ON_ERROR = 0
    ON_FIRST_ERROR = 1
    ALWAYS = 2
    ALWAYS_WITH_EVENT = 3


class Counter(Segment, size=4):
    """One word of a doorbell record. Source: rdma-core, mlx5dv.h and qp.c."""

    count = uint(0x00, 4, doc="work queues use the low 16 bits, and CQs the low 24")


class SendDoorbell(Segment, size=8):
    """What a send doorbell carries: the start of the last WQE. Source: rdma-core, qp.c, post_send_db."""

    opmod = uint(0x00, 1)
    index = uint(0x01, 2, doc="the WQE's first block, counted modulo 2**16")
    opcode = uint(0x03, 1, enum=WireOpcode)
    qpn = bits(0x04, 31, 8)
    ds = uint(0x07, 1, doc="length of the WQE in 16-byte units, at most 64")


class Control(SendDoorbell, size=16):
    """Opens every send WQE. Source: rdma-core, mlx5dv.h, mlx5_wqe_ctrl_seg."""

    signature = uint(0x08, 1)
    stream = uint(0x09, 2)
    fence = bits(0x08, 7, 5, enum=Fence)
    completion = bits(0x08, 3, 2, enum=Report)
    solicited = flag(0x08, 1)
    imm = uint(0x0C, 4, doc="the immediate, the key to invalidate, or the key that a UMR changes")


class ControlWithMode(SendDoorbell, size=16):
    """A control segment with its three flag fields as one byte, as in mlx5dv.h, where that is fm_ce_se."""

    mode = uint(0x0B, 1)
    imm = uint(0x0C, 4)


class AddressVector(Segment, size=48):
    """Says where a datagram goes. Source: rdma-core, mlx5dv.h, mlx5_wqe_av, and verbs.c, mlx5_create_ah."""

    qkey = uint(0x00, 4)
    extended = flag(0x08, 31, doc="the vector has all 48 bytes")
    dest_qpn = bits(0x08, 23, 0)
    static_rate = bits(0x0C, 31, 28)
    sl = bits(0x0C, 27, 24, doc="on Ethernet, twice the priority")
    force_loopback = flag(0x0C, 23)
    src_path_bits = bits(0x0C, 22, 16)
    rlid = bits(0x0C, 15, 0, doc="on RoCE v2, the UDP source port")
    rmac = raw(0x14, 6)
    traffic_class = uint(0x1A, 1)
    hop_limit = uint(0x1B, 1)
    grh = flag(0x1C, 30, doc="clear on Ethernet, where every packet is global")
    sgid_index = bits(0x1C, 27, 20)
    flow_label = bits(0x1C, 19, 0)
    rgid = raw(0x20, 16)


class Ethernet(Segment, size=16):
    """Follows the control segment on a raw packet QP. Source: rdma-core, mlx5dv.h, mlx5_wqe_eth_seg."""

    l4_checksum = flag(0x04, 31)
    l3_checksum = flag(0x04, 30)
    mss = uint(0x06, 2)
    inline_header_size = uint(0x0C, 2)
    inline_header_start = raw(0x0E, 2, doc="the rest follows, padded to 16 bytes")


class UmrControl(Segment, size=48):
    """Says which parts of a memory key a UMR changes. Source: rdma-core, mlx5dv.h, mlx5_wqe_umr_ctrl_seg."""

    inline = flag(0x00, 31, doc="the translation list is in the WQE")
    check_free = flag(0x00, 29, doc="fail unless the key is free")
    offset_enabled = flag(0x00, 28)
    check_qpn = flag(0x00, 27, doc="fail unless the key is bound to this QP")
    translation_size = uint(0x04, 2, doc="length of the translation list in 16-byte units")
    translation_offset = uint(0x06, 2)
    mkey_mask = uint(0x08, 8)


class MkeyMask(IntEnum):
    """The bits of `UmrControl.mkey_mask`."""

    LENGTH = 1 << 0
    START_ADDR = 1 << 6
    TAG = 1 << 13
    QPN = 1 << 14
    ACCESS = 0xF << 18
    FREE = 1 << 29


class MkeyContext(Segment, size=64):
    """The new state of the key that a UMR changes. Source: rdma-core, mlx5dv.h, mlx5_wqe_mkey_context_seg."""

    free = flag(0x00, 30)
    access = bits(0x00, 14, 11, doc="atomic, remote write, remote read, local write")
    local_read = flag(0x00, 10)
    qpn = bits(0x04, 31, 8, doc="the QP of a type 2 window, else all ones")
    tag = bits(0x04, 7, 0, doc="the new low byte of the key")
    pd = bits(0x0C, 23, 0)
    start_addr = uint(0x10, 8)
    length = uint(0x18, 8)
    bsf_size = uint(0x20, 4)
    translation_size = uint(0x34, 4)
    log_page_size = uint(0x3B, 1)


def translate_access(access: int) -> int:
    """Turn verbs access flags into `MkeyContext.access`, or back: remote read and remote write change places."""
    return access & 0b1001 | (access & 0b0010) << 1 | (access & 0b0100) >> 1


class CQEOpcode(IntEnum):
    REQ = 0
    RESP_WR_IMM = 1
    RESP_SEND = 2
    RESP_SEND_IMM = 3
    RESP_SEND_INV = 4
    RESIZE_CQ = 5
    NO_PACKET = 6
    SIG_ERR = 12
    REQ_ERR = 13
    RESP_ERR = 14
    INVALID = 15


class CQEFormat(IntEnum):
    PLAIN = 0
    #: The first 32 bytes of the CQE are the message.
    DATA_32 = 1
    #: The first half of a 128-byte entry is the message.
    DATA_64 = 2
    COMPRESSED = 3


class PacketType(IntEnum):
    """What `CQE.sl` holds for a datagram on Ethernet. Source: Linux, mlx5/device.h; UCX needs bit 3."""

    GRH = 0
    UDP_IPV6 = 8 | 1
    UDP_IPV4 = 8 | 2


class CQETail(Segment, size=64):
    """What every CQE holds. A 128-byte entry has it in its second half. Source: rdma-core, mlx5dv.h, mlx5_cqe64."""

    user_index = bits(0x20, 23, 0, doc="with CQE version 0, the SRQ's number or 0")
    wqe_opcode = bits(0x38, 31, 24, enum=WireOpcode, doc="requester only")
    qpn = bits(0x38, 23, 0)
    wqe_counter = uint(0x3C, 2)
    signature = uint(0x3E, 1)
    opcode = bits(0x3C, 7, 4, enum=CQEOpcode)
    format = bits(0x3C, 3, 2, enum=CQEFormat)
    solicited = flag(0x3C, 1)
    owner = flag(0x3C, 0, doc="0 on the first lap of the ring, 1 on the second, and so on")


class CQE(CQETail):
    """A successful completion. Source: rdma-core, mlx5dv.h, mlx5_cqe64."""

    wqe_id = uint(0x02, 2)
    path_bits = bits(0x10, 22, 16)
    slid = uint(0x16, 2)
    grh = bits(0x18, 29, 28, doc="not 0 if the packet had a GRH")
    sl = bits(0x18, 27, 24, doc="for a datagram on Ethernet: 0 RoCE v1, 9 UDP over IPv6, 10 UDP over IPv4")
    src_qp = bits(0x18, 23, 0)
    headers_ok = uint(0x1C, 1)
    header_types = uint(0x1D, 1)
    vlan = uint(0x1E, 2)
    imm = uint(0x24, 4, doc="the immediate, the invalidated key, or the P_Key index")
    byte_count = uint(0x2C, 4)
    timestamp = uint(0x30, 8)


class ErrorCQE(CQETail):
    """A failed completion. Source: rdma-core, mlx5dv.h, mlx5_err_cqe; NVSHMEM's mlx5_err_cqe_ex."""

    hw_syndrome = uint(0x34, 1)
    hw_syndrome_type = uint(0x35, 1)
    vendor_syndrome = uint(0x36, 1)
    syndrome = uint(0x37, 1)


class ArmRequest(Segment, size=4):
    """The second word of a CQ's record, which asks for an event. Source: rdma-core, cq.c, mlx5_arm_cq."""

    sequence = bits(0x00, 29, 28, doc="how many events the program has taken, modulo 4")
    solicited_only = flag(0x00, 24)
    consumer = bits(0x00, 23, 0)


class CqDoorbell(ArmRequest, size=8):
    """Arms a CQ. Source: rdma-core, cq.c, mlx5_arm_cq."""

    cqn = bits(0x04, 23, 0)
