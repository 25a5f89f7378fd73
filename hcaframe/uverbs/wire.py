"""The structures that frame a uverbs command, and those that several commands share.

Source: Linux, rdma/ib_user_verbs.h and rdma/rdma_user_ioctl_cmds.h.
"""

from hcaframe.uverbs.cstruct import CStruct, bytes16, u8, u16, u32, u64

ABI_VERSION = 6
VERBS_IOCTL = 0xC0181B01
NETLINK_RDMA = 20


class Empty(CStruct):
    pass


class Handle(CStruct):
    handle: u32


class PaddedHandle(Handle):
    reserved: u32


class ExtendedResponse(CStruct):
    comp_mask: u32
    response_length: u32


class AsyncEvent(CStruct):
    element: u64
    event_type: u32
    reserved: u32


class EventsReported(CStruct):
    events_reported: u32


class Cap(CStruct):
    max_send_wr: u32
    max_recv_wr: u32
    max_send_sge: u32
    max_recv_sge: u32
    max_inline_data: u32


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
