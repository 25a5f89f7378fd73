"""The structures of the uverbs commands. Source: Linux, rdma/ib_user_verbs.h and rdma/rdma_user_ioctl_cmds.h.

A first-generation command that has a response opens with the response's address, which is left out here. That makes
it the start of its extended form, where it has one.
"""

from typing import Annotated

from hcaframe.uverbs.cstruct import CStruct, bytes8, bytes16, s32, u8, u16, u32, u64

ABI_VERSION = 6
VERBS_IOCTL = 0xC0181B01
NETLINK_RDMA = 20


class Empty(CStruct):
    pass


class Handle(CStruct):
    handle: u32


class PaddedHandle(Handle):
    reserved: u32


class ExtendedHandle(CStruct):
    comp_mask: u32
    handle: u32


class ExtendedResponse(CStruct):
    comp_mask: u32
    response_length: u32


class Extension(CStruct):
    comp_mask: u32
    reserved: u32


class AsyncEvent(CStruct):
    element: u64
    event_type: u32
    reserved: u32


class ContextResponse(CStruct):
    async_fd: u32
    num_comp_vectors: u32


class DeviceResponse(CStruct):
    fw_ver: u64
    node_guid: bytes8
    sys_image_guid: bytes8
    max_mr_size: u64
    page_size_cap: u64
    vendor_id: u32
    vendor_part_id: u32
    hw_ver: u32
    max_qp: u32
    max_qp_wr: u32
    device_cap_flags: u32
    max_sge: u32
    max_sge_rd: u32
    max_cq: u32
    max_cqe: u32
    max_mr: u32
    max_pd: u32
    max_qp_rd_atom: u32
    max_ee_rd_atom: u32
    max_res_rd_atom: u32
    max_qp_init_rd_atom: u32
    max_ee_init_rd_atom: u32
    atomic_cap: u32
    max_ee: u32
    max_rdd: u32
    max_mw: u32
    max_raw_ipv6_qp: u32
    max_raw_ethy_qp: u32
    max_mcast_grp: u32
    max_mcast_qp_attach: u32
    max_total_mcast_qp_attach: u32
    max_ah: u32
    max_fmr: u32
    max_map_per_fmr: u32
    max_srq: u32
    max_srq_wr: u32
    max_srq_sge: u32
    max_pkeys: u16
    local_ca_ack_delay: u8
    phys_port_cnt: u8
    reserved: u32


class ExtendedDeviceResponse(DeviceResponse):
    comp_mask: u32
    response_length: u32
    odp_caps: Annotated[bytes, "24s"]
    timestamp_mask: u64
    hca_core_clock: u64
    device_cap_flags_ex: u64
    rss_qp_types: u32
    max_rwq_indirection_tables: u32
    max_rwq_indirection_table_size: u32
    rss_reserved: u32
    max_wq_type_rq: u32
    raw_packet_caps: u32


class QueryPort(CStruct):
    port_num: u8
    reserved: Annotated[bytes, "7s"]


class PortResponse(CStruct):
    port_cap_flags: u32
    max_msg_sz: u32
    bad_pkey_cntr: u32
    qkey_viol_cntr: u32
    gid_tbl_len: u32
    pkey_tbl_len: u16
    lid: u16
    sm_lid: u16
    state: u8
    max_mtu: u8
    active_mtu: u8
    lmc: u8
    max_vl_num: u8
    sm_sl: u8
    subnet_timeout: u8
    init_type_reply: u8
    active_width: u8
    active_speed: u8
    phys_state: u8
    link_layer: u8
    flags: u8
    reserved: u8


class GidEntry(CStruct):
    gid: bytes16
    gid_index: u32
    port_num: u32
    gid_type: u32
    netdev_ifindex: u32


class RegMr(CStruct):
    start: u64
    length: u64
    hca_va: u64
    pd_handle: u32
    access_flags: u32


class ReregMr(CStruct):
    mr_handle: u32
    flags: u32
    region: RegMr


class Keys(CStruct):
    lkey: u32
    rkey: u32


class MrResponse(Handle):
    lkey: u32
    rkey: u32


class AllocMw(CStruct):
    pd_handle: u32
    mw_type: u8
    reserved: Annotated[bytes, "3s"]


class MwResponse(Handle):
    rkey: u32


class CreateCq(CStruct):
    user_handle: u64
    cqe: u32
    comp_vector: u32
    comp_channel: s32
    comp_mask: u32


class ExtendedCreateCq(CreateCq):
    flags: u32
    reserved: u32


class CqSize(Handle):
    cqe: u32


class ExtendedCqResponse(CqSize):
    comp_mask: u32
    response_length: u32


class ResizeCqResponse(CStruct):
    cqe: u32
    reserved: u32


class DestroyCqResponse(CStruct):
    comp_events_reported: u32
    async_events_reported: u32


class EventsReported(CStruct):
    events_reported: u32


class Cap(CStruct):
    max_send_wr: u32
    max_recv_wr: u32
    max_send_sge: u32
    max_recv_sge: u32
    max_inline_data: u32


class CreateQp(CStruct):
    user_handle: u64
    pd_handle: u32
    send_cq_handle: u32
    recv_cq_handle: u32
    srq_handle: u32
    cap: Cap
    sq_sig_all: u8
    qp_type: u8
    is_srq: u8
    reserved: u8


class ExtendedCreateQp(CreateQp):
    comp_mask: u32
    create_flags: u32
    rwq_ind_tbl_handle: u32
    source_qpn: u32


class QpResponse(Handle):
    qpn: u32
    cap: Cap
    reserved: u32


class ExtendedQpResponse(QpResponse):
    comp_mask: u32
    response_length: u32


class Path(CStruct):
    dgid: bytes16
    flow_label: u32
    dlid: u16
    reserved: u16
    sgid_index: u8
    hop_limit: u8
    traffic_class: u8
    sl: u8
    src_path_bits: u8
    static_rate: u8
    is_global: u8
    port_num: u8


class QpAttributes(CStruct):
    qkey: u32
    rq_psn: u32
    sq_psn: u32
    dest_qp_num: u32
    qp_access_flags: u32
    pkey_index: u16
    alt_pkey_index: u16
    qp_state: u8
    cur_qp_state: u8
    path_mtu: u8
    path_mig_state: u8
    #: A query gives `sq_draining` here.
    en_sqd_async_notify: u8
    max_rd_atomic: u8
    max_dest_rd_atomic: u8
    min_rnr_timer: u8
    port_num: u8
    timeout: u8
    retry_cnt: u8
    rnr_retry: u8
    alt_port_num: u8
    alt_timeout: u8


class ModifyQp(CStruct):
    dest: Path
    alt_dest: Path
    qp_handle: u32
    attr_mask: u32
    attr: QpAttributes
    reserved: u16


class ExtendedModifyQp(ModifyQp):
    rate_limit: u32
    rate_reserved: u32


class QueryQpResponse(CStruct):
    dest: Path
    alt_dest: Path
    cap: Cap
    attr: QpAttributes
    sq_sig_all: u8
    reserved: Annotated[bytes, "5s"]


class AddressVector(CStruct):
    dgid: bytes16
    flow_label: u32
    sgid_index: u8
    hop_limit: u8
    traffic_class: u8
    grh_reserved: u8
    dlid: u16
    sl: u8
    src_path_bits: u8
    static_rate: u8
    is_global: u8
    port_num: u8
    reserved: u8


class CreateAh(CStruct):
    user_handle: u64
    pd_handle: u32
    reserved: u32
    attr: AddressVector


class Membership(CStruct):
    gid: bytes16
    qp_handle: u32
    mlid: u16
    reserved: u16


class CreateSrq(CStruct):
    user_handle: u64
    pd_handle: u32
    max_wr: u32
    max_sge: u32
    srq_limit: u32


class CreateTypedSrq(CStruct):
    user_handle: u64
    srq_type: u32
    pd_handle: u32
    max_wr: u32
    max_sge: u32
    srq_limit: u32
    max_num_tags: u32
    xrcd_handle: u32
    cq_handle: u32


class SrqResponse(Handle):
    max_wr: u32
    max_sge: u32
    srqn: u32


class ModifySrq(Handle):
    attr_mask: u32
    max_wr: u32
    srq_limit: u32


class QuerySrqResponse(CStruct):
    max_wr: u32
    max_sge: u32
    srq_limit: u32
    reserved: u32


class CreateWq(CStruct):
    comp_mask: u32
    wq_type: u32
    user_handle: u64
    pd_handle: u32
    cq_handle: u32
    max_wr: u32
    max_sge: u32
    create_flags: u32
    reserved: u32


class WqResponse(ExtendedResponse):
    handle: u32
    max_wr: u32
    max_sge: u32
    wqn: u32


class ModifyWq(CStruct):
    attr_mask: u32
    handle: u32
    wq_state: u32
    curr_wq_state: u32
    flags: u32
    flags_mask: u32


class DestroyWqResponse(ExtendedResponse):
    events_reported: u32
    reserved: u32


class CreateTable(CStruct):
    """The handles of the WQs follow."""

    comp_mask: u32
    log_size: u32


class TableResponse(ExtendedResponse):
    handle: u32
    number: u32


class CreateFlow(CStruct):
    """The specifications follow."""

    comp_mask: u32
    qp_handle: u32
    type: u32
    size: u16
    priority: u16
    num_of_specs: u8
    reserved: Annotated[bytes, "2s"]
    port: u8
    flags: u32


class FlowSpecHeader(CStruct):
    """A value and its mask follow, of equal size."""

    type: u32
    size: u16
    reserved: u16


class WriteHeader(CStruct):
    command: u32
    in_words: u16
    out_words: u16


class ExtendedWriteHeader(WriteHeader):
    response: u64
    provider_in_words: u16
    provider_out_words: u16
    reserved: u32


class IoctlHeader(CStruct):
    length: u16
    object_id: u16
    method_id: u16
    num_attrs: u16
    reserved1: u64
    driver_id: u32
    reserved2: u32


class IoctlAttribute(CStruct):
    attr_id: u16
    length: u16
    flags: u16
    element: u16
    data: u64
