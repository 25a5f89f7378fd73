"""The bytes that an InfiniHost and its driver exchange. Data, remote address and atomic segments are the toolkit's.

"PRM" stands for Mellanox's generated register headers, MT23108_PRM.h and MT25218_PRM.h.
"""

from enum import IntEnum
from functools import lru_cache

from hcaframe.toolkit import STATUS_OF_SYNDROME as COMMON_SYNDROMES
from hcaframe.toolkit import InlineHeader, Opcode, Segment, WCStatus, bits, flag, raw, uint

#: Sizes count units of this many bytes.
UNIT = 16
#: A link holds a WQE's offset in its buffer without these low bits, which are zero.
ADDRESS_SHIFT = 6

#: Offsets in the doorbell page.
SEND_DOORBELL = 0x10
RECEIVE_DOORBELL = 0x18
CQ_DOORBELL = 0x20

#: The most requests that one doorbell announces.
ARBEL_SEND_BATCH = 255
TAVOR_RECEIVE_BATCH = 256

#: Keys of a layout's `extra`: where a QP's send ring starts in its buffer, and the address of a CQ's arm record.
SEND_OFFSET = "send_offset"
ARM_RECORD = "arm_record"

#: The room for each packet header of a special QP.
HEADER_SLOT = 72

#: Each port's share of the adapter's GID table.
GIDS_PER_PORT = 32

#: For the codecs of bytes that come back with every lap of a ring: looking them up is quicker than working them out.
recurring = lru_cache(maxsize=8192)


class WireOpcode(IntEnum):
    NOP = 0x00
    RDMA_WRITE = 0x08
    RDMA_WRITE_WITH_IMM = 0x09
    SEND = 0x0A
    SEND_WITH_IMM = 0x0B
    RDMA_READ = 0x10
    ATOMIC_CMP_AND_SWP = 0x11
    ATOMIC_FETCH_AND_ADD = 0x12
    BIND_MW = 0x18


#: No driver posts a NOP or a bind, and the model executes neither.
WIRE_OPCODES = {
    Opcode[wire.name]: wire.value for wire in WireOpcode if wire not in (WireOpcode.NOP, WireOpcode.BIND_MW)
}
OPCODES = {wire: opcode for opcode, wire in WIRE_OPCODES.items()}


class PacketOpcode(IntEnum):
    """The BTH opcode of a message's last packet, without the bits that name the transport."""

    SEND_LAST = 0x02
    SEND_LAST_WITH_IMM = 0x03
    SEND_ONLY = 0x04
    SEND_ONLY_WITH_IMM = 0x05
    RDMA_WRITE_LAST_WITH_IMM = 0x09
    RDMA_WRITE_ONLY_WITH_IMM = 0x0B


class ErrorOpcode(IntEnum):
    RECEIVE_ERROR = 0xFE
    SEND_ERROR = 0xFF


class Owner(IntEnum):
    SOFTWARE = 0
    HARDWARE = 1


class RecordKind(IntEnum):
    CQ_CONSUMER = 1
    CQ_ARM = 2
    SQ = 3
    RQ = 4
    SRQ = 5


class TavorCQCommand(IntEnum):
    CONSUME = 1
    ARM = 2
    ARM_SOLICITED = 3


class ArbelCQCommand(IntEnum):
    ARM_SOLICITED = 1
    ARM = 2


STATUS_OF_SYNDROME = COMMON_SYNDROMES | {
    0x03: WCStatus.LOC_EEC_OP_ERR,
    0x20: WCStatus.LOC_RDD_VIOL_ERR,
    0x21: WCStatus.REM_INV_RD_REQ_ERR,
    0x23: WCStatus.INV_EECN_ERR,
    0x24: WCStatus.INV_EEC_STATE_ERR,
}


class Link(Segment, size=8):
    """The first half of a next segment. It describes the following WQE. Source: mthca_wqe.h, `nda_op` and `ee_nds`."""

    next_address = bits(0x00, 31, 6, doc="its offset in the buffer, in units of 64 bytes")
    next_opcode = bits(0x00, 4, 0, enum=WireOpcode, doc="on receive rings 0, or 1 on Tavor and in an SRQ")
    dbd = flag(0x04, 7, doc="on Tavor, a doorbell announces it; Arbel sends always set this")
    next_fence = flag(0x04, 6)
    next_size = bits(0x04, 5, 0, doc="in 16-byte units; 0 ends the chain")


#: `pack_link(*fields)` and `read_link(eight_bytes)`.
pack_link = recurring(Link.packer())
read_link = recurring(Link.reader())


class Control(Segment, size=8):
    """The second half of a next segment. It describes this WQE. Source: mthca_wqe.h; PRM, wqe_segment_ctrl_send."""

    completion = flag(0x00, 3)
    event = flag(0x00, 2)
    solicited = flag(0x00, 1)
    always_one = flag(0x00, 0, doc="on sends")
    imm = uint(0x04, 4, doc="stale unless the opcode has an immediate")


class MlxControl(Segment, size=8):
    """Stands for `Control` on QP0 and QP1. Source: mthca_wqe.h; PRM, wqe_segment_ctrl_mlx."""

    vl15 = flag(0x00, 17)
    slr = flag(0x00, 16, doc="take the source LID from the header, not from the port")
    static_rate = bits(0x00, 14, 12)
    sl = bits(0x00, 11, 8)
    completion = flag(0x00, 3)
    event = flag(0x00, 2)
    dlid = bits(0x04, 31, 16, doc="must match the header")
    vcrc = bits(0x04, 15, 0, doc="0 has the adapter compute it")


#: The start of a special QP's last segment: a zero word, which the adapter replaces with the checksum.
ICRC = InlineHeader.pack(inline=1, byte_count=4) + bytes(4)


class FreeLink(Segment, size=8, byteorder="little"):
    """Stands for `Control` in an SRQ, where the driver keeps its free list. Source: mthca_srq.c, `wqe_to_link`."""

    next_free = uint(0x04, 4, doc="a slot number in the host's byte order; all ones ends the list")


#: Where `Control` and its stand-ins lie in a WQE, and where the other segments begin.
CONTROL = Link.size
BODY = Link.size + Control.size


class AddressVector(Segment, size=32):
    """The path of a datagram. Source: mthca_av.c; PRM, ud_address_vector."""

    port = bits(0x00, 31, 24)
    pd = bits(0x00, 23, 0)
    is_global = flag(0x04, 23)
    path_bits = bits(0x04, 22, 16)
    dlid = bits(0x04, 15, 0)
    gid_index = bits(0x08, 23, 16, doc="counted across the tables of both ports")
    message_size = bits(0x08, 13, 12, doc="256 bytes, doubled this many times")
    static_rate = bits(0x08, 11, 8)
    hop_limit = bits(0x08, 7, 0)
    sl = bits(0x0C, 31, 28)
    traffic_class = bits(0x0C, 27, 20)
    flow_label = bits(0x0C, 19, 0)
    dgid = raw(0x10, 16, doc="2 when the path is not global")


class _Datagram(Segment, size=48):
    dest_qpn = bits(0x20, 23, 0)
    qkey = uint(0x24, 4)


class TavorDatagram(_Datagram):
    """Tavor's UD segment, which points at an address vector. Source: mthca_wqe.h, `mthca_tavor_ud_seg`."""

    av_lkey = uint(0x04, 4)
    av_addr = uint(0x08, 8)


class ArbelDatagram(_Datagram):
    """Arbel's UD segment, which holds an address vector. Source: mthca_wqe.h, `mthca_arbel_ud_seg`."""

    av = raw(0x00, AddressVector.size)


class CQE(Segment, size=32):
    """A successful completion. Source: mthca_cq.c; PRM, completion_queue_entry."""

    qpn = uint(0x00, 4)
    source_qpn = bits(0x08, 23, 0, doc="datagrams only, like the next four")
    sl = bits(0x0C, 31, 28)
    has_grh = flag(0x0C, 23)
    path_bits = bits(0x0C, 22, 16)
    slid = bits(0x0C, 15, 0)
    imm = uint(0x10, 4, doc="without an immediate, the P_Key index is in the upper half")
    byte_count = uint(0x14, 4)
    wqe_address = uint(0x18, 4, doc="the WQE's offset in its buffer")
    opcode = uint(0x1C, 1, doc="a send's own opcode, or the BTH opcode of the last packet received")
    is_send = flag(0x1C, 23)
    owner = bits(0x1C, 7, 7, enum=Owner)


class ErrorCQE(Segment, size=32):
    """A failed completion. On Tavor it may stand for many. Source: mthca_cq.c; PRM, completion_with_error."""

    qpn = uint(0x00, 4)
    syndrome = uint(0x10, 1)
    vendor_syndrome = uint(0x11, 1)
    doorbell_count = uint(0x12, 2, doc="Tavor: how many later doorbells this entry also covers")
    wqe_address = uint(0x18, 4, doc="the WQE's offset in its buffer; Tavor puts its size in the low six bits")
    opcode = uint(0x1C, 1, enum=ErrorOpcode)
    owner = bits(0x1C, 7, 7, enum=Owner)


class Record(Segment, size=8):
    """A doorbell record of a mem-free adapter. Source: mthca_memfree.c; PRM, qp_db_record and cq_ci_db_record."""

    counter = uint(0x00, 4, doc="requests posted, modulo 2**16; or entries polled")
    number = bits(0x04, 31, 8)
    kind = bits(0x04, 7, 5, enum=RecordKind)


class ArmRecord(Record):
    """The record of a CQ's last request for an event. Source: PRM, cq_arm_db_record."""

    sequence = bits(0x04, 4, 3, doc="steps with each event taken")
    command = bits(0x04, 2, 0, enum=ArbelCQCommand)


class TavorSendDoorbell(Segment, size=8):
    """Announces a chain of sends by describing its first WQE. Source: MT23108_PRM.h, send_doorbell."""

    address = bits(0x00, 31, 6, doc="in units of 64 bytes")
    fence = flag(0x00, 5)
    opcode = bits(0x00, 4, 0, enum=WireOpcode)
    qpn = bits(0x04, 31, 8)
    wqe_size = bits(0x04, 5, 0)


class ArbelSendDoorbell(Segment, size=8):
    """Announces a batch of sends, and describes its first WQE. Source: MT25218_PRM.h, send_doorbell."""

    count = bits(0x00, 31, 24, doc="never 0")
    counter = bits(0x00, 23, 8, doc="requests posted before these, modulo 2**16")
    fence = flag(0x00, 5)
    opcode = bits(0x00, 4, 0, enum=WireOpcode)
    qpn = bits(0x04, 31, 8)
    wqe_size = bits(0x04, 5, 0)


class TavorReceiveDoorbell(Segment, size=8):
    """Announces a chain of receives. Source: MT23108_PRM.h, receive_doorbell."""

    address = bits(0x00, 31, 6, doc="of the first WQE, in units of 64 bytes")
    wqe_size = bits(0x00, 5, 0, doc="of the first WQE; 0 says that `number` is an SRQ's")
    number = bits(0x04, 31, 8)
    count = bits(0x04, 7, 0, doc="0 stands for 256")


class TavorCQDoorbell(Segment, size=8):
    """Hands entries back, or asks for an event. Source: MT23108_PRM.h, cq_cmd_doorbell."""

    command = bits(0x00, 31, 24, enum=TavorCQCommand)
    cqn = bits(0x00, 23, 0)
    parameter = uint(0x04, 4, doc="with CONSUME, one less than the number of entries")


class ArbelCQDoorbell(Segment, size=8):
    """Asks for an event. Source: MT25218_PRM.h, cq_cmd_doorbell."""

    sequence = bits(0x00, 29, 28, doc="steps with each event taken")
    command = bits(0x00, 26, 24, enum=ArbelCQCommand)
    cqn = bits(0x00, 23, 0)
    consumed = uint(0x04, 4)


def locate(segment: type[Segment], name: str) -> tuple[int, int]:
    """The byte that holds a one-bit field, and its mask."""
    at, _ = segment.fields[name].span(segment.byteorder)
    return at, segment.pack(**{name: 1})[at]
