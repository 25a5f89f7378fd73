"""The mlx5 tails of the uverbs commands. Source: rdma-core, kernel-headers/rdma/mlx5-abi.h."""

from enum import IntEnum, IntFlag
from typing import Annotated

from hcaframe.uverbs.provider import CStruct, u8, u16, u32, u64

ABI_VERSION = 1
# Values for the responses to `get_context` and `query_device`.
HAS_CORE_CLOCK = 1 << 0
HAS_QUERY_DEVICE_AND_CREATE_AH = 1 << 0 | 1 << 1
INLINE_MODE_NONE = 1
CLOCK_INFO_V1 = 1 << 0
TOEPLITZ = 1 << 0


class Mapping(IntEnum):
    """A page of the device file is numbered by one of these, times 256, plus an index."""

    DOORBELLS = 0
    UNCACHED_DOORBELLS = 3
    CORE_CLOCK = 5
    DYNAMIC_DOORBELLS = 6
    CLOCK_INFO = 7


class QPFlags(IntFlag):
    SIGNATURE = 1 << 0
    SCATTER_CQE = 1 << 1
    BFREG_INDEX = 1 << 3
    ALLOW_SELF_LOOPBACK_UNICAST = 1 << 6
    ALLOW_SELF_LOOPBACK_MULTICAST = 1 << 7
    ALLOW_SCATTER_CQE = 1 << 8


class GetContext(CStruct):
    total_num_bfregs: u32
    num_low_latency_bfregs: u32
    flags: u32
    comp_mask: u32
    max_cqe_version: u8


class GetContextResponse(CStruct):
    qp_tab_size: u32
    bf_reg_size: u32
    tot_bfregs: u32
    cache_line_size: u32
    max_sq_desc_sz: u16
    max_rq_desc_sz: u16
    max_send_wqebb: u32
    max_recv_wr: u32
    max_srq_recv_wr: u32
    num_ports: u16
    flow_action_flags: u16
    comp_mask: u32
    response_length: u32
    cqe_version: u8
    cmds_supp_uhw: u8
    eth_min_inline: u8
    clock_info_versions: u8
    hca_core_clock_offset: u64
    log_uar_size: u32
    num_uars_per_page: u32
    num_dyn_bfregs: u32
    dump_fill_mkey: u32


class QueryDeviceResponse(CStruct):
    """Its start. The rest describes offloads that the model lacks, and is zero."""

    comp_mask: u32
    response_length: u32
    max_tso: u32
    tso_qp_types: u32
    rx_hash_fields_mask: u64
    rx_hash_function: u8


class Number(CStruct):
    """The response that gives a PD, a CQ or an SRQ its number, or a QP its BlueFlame register."""

    number: u32


class Buffers(CStruct):
    buf_addr: u64
    db_addr: u64


class CreateCq(Buffers):
    cqe_size: u32
    cqe_comp_en: u8
    cqe_comp_res_format: u8
    flags: u16


class ResizeCq(CStruct):
    buf_addr: u64
    cqe_size: u16


class CreateSrq(Buffers):
    flags: u32


class CreateQp(Buffers):
    sq_wqe_count: u32
    rq_wqe_count: u32
    rq_wqe_shift: u32
    flags: u32
    uidx: u32
    bfreg_index: u32
    sq_buf_addr: u64


class CreateHashingQp(CStruct):
    rx_hash_fields_mask: u64
    rx_hash_function: u8
    rx_key_len: u8
    reserved: Annotated[bytes, "6s"]
    rx_hash_key: Annotated[bytes, "128s"]
    comp_mask: u32
    flags: u32


class CreateWq(Buffers):
    rq_wqe_count: u32
    rq_wqe_shift: u32
    user_index: u32
    flags: u32
    comp_mask: u32


class CreateAhResponse(CStruct):
    response_length: u32
    dmac: Annotated[bytes, "6s"]


class ClockInfo(CStruct):
    """Turns a timestamp into the time of day: `nsec + ((timestamp - cycles) & mask) * mult >> shift`."""

    sign: u32
    reserved: u32
    nsec: u64
    cycles: u64
    frac: u64
    mult: u32
    shift: u32
    mask: u64
    overflow_period: u64
