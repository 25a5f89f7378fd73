"""The commands of /dev/infiniband/rdma_cm. Source: Linux, rdma/rdma_user_cm.h and rdma/ib_user_sa.h."""

from typing import Annotated

from hcaframe.uverbs.cstruct import CStruct, bytes8, bytes16, s32, u8, u16, u32, u64
from hcaframe.uverbs.wire import AddressVector, Cap

#: A `sockaddr_in6`, or a `sockaddr_in` and padding.
sockaddr = Annotated[bytes, "28s"]
private = Annotated[bytes, "256s"]
big16 = Annotated[bytes, "2s"]


class Header(CStruct):
    command: u32
    in_size: u16
    out_size: u16


class Answered(CStruct):
    """A command that has a response, which goes to this address."""

    response: u64


class Subject(CStruct):
    id: u32


class Question(Answered):
    id: u32
    #: A QP state, a descriptor or nothing, as the command has it.
    argument: u32


class Order(Subject):
    #: A backlog, a timeout or an event, as the command has it.
    argument: u32


class Number(CStruct):
    """A response that is a new handle, or a count of events."""

    value: u32


class CreateId(CStruct):
    uid: u64
    response: u64
    port_space: u16
    qp_type: u8
    reserved: Annotated[bytes, "5s"]


class Bind(Answered):
    address: sockaddr
    id: u32


class Resolve(CStruct):
    source: sockaddr
    destination: sockaddr
    id: u32
    timeout_ms: u32


class PathRecord(CStruct):
    dgid: bytes16
    sgid: bytes16
    dlid: big16
    slid: big16
    raw_traffic: u32
    flow_label: u32
    reversible: u32
    mtu: u32
    pkey: big16
    hop_limit: u8
    traffic_class: u8
    numb_path: u8
    sl: u8
    mtu_selector: u8
    rate_selector: u8
    rate: u8
    packet_life_time_selector: u8
    packet_life_time: u8
    preference: u8


class RouteResponse(CStruct):
    """It ends before `ibdev_index`, so librdmacm finds the device by its GUID."""

    node_guid: bytes8
    primary: PathRecord
    alternate: PathRecord
    source: sockaddr
    destination: sockaddr
    num_paths: u32
    port_num: u8
    reserved: Annotated[bytes, "3s"]


class ConnParam(CStruct):
    qp_num: u32
    qkey: u32
    private_data: private
    private_data_len: u8
    srq: u8
    responder_resources: u8
    initiator_depth: u8
    flow_control: u8
    retry_count: u8
    rnr_retry_count: u8
    valid: u8


class UdParam(CStruct):
    qp_num: u32
    qkey: u32
    ah_attr: AddressVector
    private_data: private
    private_data_len: u8


class Connect(CStruct):
    param: ConnParam
    id: u32
    reserved: u32
    ece_vendor: u32
    ece_options: u32


class Accept(CStruct):
    uid: u64
    terms: Connect


class Reject(Subject):
    private_data_len: u8
    reason: u8
    reserved: u16
    private_data: private


class QpAttributes(CStruct):
    mask: u32
    qp_state: u32
    cur_qp_state: u32
    path_mtu: u32
    path_mig_state: u32
    qkey: u32
    rq_psn: u32
    sq_psn: u32
    dest_qp_num: u32
    qp_access_flags: u32
    ah_attr: AddressVector
    alt_ah_attr: AddressVector
    cap: Cap
    pkey_index: u16
    alt_pkey_index: u16
    en_sqd_async_notify: u8
    sq_draining: u8
    max_rd_atomic: u8
    max_dest_rd_atomic: u8
    min_rnr_timer: u8
    port_num: u8
    timeout: u8
    retry_cnt: u8
    rnr_retry: u8
    alt_port_num: u8
    alt_timeout: u8
    reserved: Annotated[bytes, "5s"]


class EventResponse(CStruct):
    uid: u64
    id: u32
    kind: u32
    status: s32
    #: A `ConnParam` or a `UdParam`.
    param: Annotated[bytes, "308s"]
    ece_vendor: u32
    ece_options: u32


class SetOption(CStruct):
    value_at: u64
    id: u32
    level: u32
    name: u32
    size: u32


class Join(Answered):
    uid: u64
    address: sockaddr
    id: u32
