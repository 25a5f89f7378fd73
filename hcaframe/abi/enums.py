"""The constants of libibverbs, with its values and without its prefixes. Source: rdma-core, verbs.h."""

from enum import IntEnum, IntFlag


class QPType(IntEnum):
    # Only the kernel can create the two special QPs, so their values are its own (ib_verbs.h).
    SMI = 0
    GSI = 1
    RC = 2
    UC = 3
    UD = 4
    RAW_PACKET = 8


class QPState(IntEnum):
    RESET = 0
    INIT = 1
    RTR = 2
    RTS = 3
    SQD = 4
    SQE = 5
    ERR = 6


class Opcode(IntEnum):
    RDMA_WRITE = 0
    RDMA_WRITE_WITH_IMM = 1
    SEND = 2
    SEND_WITH_IMM = 3
    RDMA_READ = 4
    ATOMIC_CMP_AND_SWP = 5
    ATOMIC_FETCH_AND_ADD = 6
    LOCAL_INV = 7
    BIND_MW = 8
    SEND_WITH_INV = 9
    TSO = 10
    DRIVER1 = 11
    FLUSH = 14
    ATOMIC_WRITE = 15


class SendFlags(IntFlag):
    FENCE = 1 << 0
    SIGNALED = 1 << 1
    SOLICITED = 1 << 2
    INLINE = 1 << 3


class Access(IntFlag):
    LOCAL_WRITE = 1 << 0
    REMOTE_WRITE = 1 << 1
    REMOTE_READ = 1 << 2
    REMOTE_ATOMIC = 1 << 3
    MW_BIND = 1 << 4
    ZERO_BASED = 1 << 5
    ON_DEMAND = 1 << 6
    HUGETLB = 1 << 7
    RELAXED_ORDERING = 1 << 20


class WCStatus(IntEnum):
    SUCCESS = 0
    LOC_LEN_ERR = 1
    LOC_QP_OP_ERR = 2
    LOC_EEC_OP_ERR = 3
    LOC_PROT_ERR = 4
    WR_FLUSH_ERR = 5
    MW_BIND_ERR = 6
    BAD_RESP_ERR = 7
    LOC_ACCESS_ERR = 8
    REM_INV_REQ_ERR = 9
    REM_ACCESS_ERR = 10
    REM_OP_ERR = 11
    RETRY_EXC_ERR = 12
    RNR_RETRY_EXC_ERR = 13
    LOC_RDD_VIOL_ERR = 14
    REM_INV_RD_REQ_ERR = 15
    REM_ABORT_ERR = 16
    INV_EECN_ERR = 17
    INV_EEC_STATE_ERR = 18
    FATAL_ERR = 19
    RESP_TIMEOUT_ERR = 20
    GENERAL_ERR = 21


class WCOpcode(IntEnum):
    SEND = 0
    RDMA_WRITE = 1
    RDMA_READ = 2
    COMP_SWAP = 3
    FETCH_ADD = 4
    BIND_MW = 5
    LOCAL_INV = 6
    TSO = 7
    RECV = 1 << 7
    RECV_RDMA_WITH_IMM = RECV + 1


class WCFlags(IntFlag):
    GRH = 1 << 0
    WITH_IMM = 1 << 1
    IP_CSUM_OK = 1 << 2
    WITH_INV = 1 << 3


class QPAttrMask(IntFlag):
    STATE = 1 << 0
    CUR_STATE = 1 << 1
    EN_SQD_ASYNC_NOTIFY = 1 << 2
    ACCESS_FLAGS = 1 << 3
    PKEY_INDEX = 1 << 4
    PORT = 1 << 5
    QKEY = 1 << 6
    AV = 1 << 7
    PATH_MTU = 1 << 8
    TIMEOUT = 1 << 9
    RETRY_CNT = 1 << 10
    RNR_RETRY = 1 << 11
    RQ_PSN = 1 << 12
    MAX_QP_RD_ATOMIC = 1 << 13
    ALT_PATH = 1 << 14
    MIN_RNR_TIMER = 1 << 15
    SQ_PSN = 1 << 16
    MAX_DEST_RD_ATOMIC = 1 << 17
    PATH_MIG_STATE = 1 << 18
    CAP = 1 << 19
    DEST_QPN = 1 << 20


class QPCreateFlags(IntFlag):
    BLOCK_SELF_MCAST_LB = 1 << 1
    SCATTER_FCS = 1 << 8
    CVLAN_STRIPPING = 1 << 9
    SOURCE_QPN = 1 << 10
    PCI_WRITE_END_PADDING = 1 << 11


class WQFlags(IntFlag):
    CVLAN_STRIPPING = 1 << 0
    SCATTER_FCS = 1 << 1
    DELAY_DROP = 1 << 2
    PCI_WRITE_END_PADDING = 1 << 3
    RESERVED = 1 << 4


class WQState(IntEnum):
    RESET = 0
    RDY = 1
    ERR = 2


class RxHashFields(IntFlag):
    SRC_IPV4 = 1 << 0
    DST_IPV4 = 1 << 1
    SRC_IPV6 = 1 << 2
    DST_IPV6 = 1 << 3
    SRC_PORT_TCP = 1 << 4
    DST_PORT_TCP = 1 << 5
    SRC_PORT_UDP = 1 << 6
    DST_PORT_UDP = 1 << 7


class DeviceCapFlags(IntFlag):
    """`device_cap_flags`, and above bit 31 `device_cap_flags_ex`."""

    CURR_QP_STATE_MOD = 1 << 7
    PORT_ACTIVE_EVENT = 1 << 10
    SYS_IMAGE_GUID = 1 << 11
    RC_RNR_NAK_GEN = 1 << 12
    MEM_WINDOW = 1 << 17
    MEM_MGT_EXTENSIONS = 1 << 21
    MEM_WINDOW_TYPE_2B = 1 << 24
    MANAGED_FLOW_STEERING = 1 << 29
    PCI_WRITE_END_PADDING = 1 << 36


class MTU(IntEnum):
    MTU_256 = 1
    MTU_512 = 2
    MTU_1024 = 3
    MTU_2048 = 4
    MTU_4096 = 5

    @property
    def bytes(self) -> int:
        return 128 << self


class MWType(IntEnum):
    TYPE_1 = 1
    TYPE_2 = 2


class PortState(IntEnum):
    DOWN = 1
    ACTIVE = 4


class LinkLayer(IntEnum):
    INFINIBAND = 1
    ETHERNET = 2


class GidType(IntEnum):
    IB = 0
    ROCE_V1 = 1
    ROCE_V2 = 2


class EventType(IntEnum):
    CQ_ERR = 0
    QP_FATAL = 1
    QP_REQ_ERR = 2
    QP_ACCESS_ERR = 3
    COMM_EST = 4
    SQ_DRAINED = 5
    PATH_MIG = 6
    PATH_MIG_ERR = 7
    DEVICE_FATAL = 8
    PORT_ACTIVE = 9
    PORT_ERR = 10
    LID_CHANGE = 11
    PKEY_CHANGE = 12
    SM_CHANGE = 13
    SRQ_ERR = 14
    SRQ_LIMIT_REACHED = 15
    QP_LAST_WQE_REACHED = 16
    CLIENT_REREGISTER = 17
    GID_CHANGE = 18
    WQ_FATAL = 19
