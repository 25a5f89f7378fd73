"""Opening a device, and asking what it is."""

import re
from typing import Annotated

from hcaframe.abi.enums import QPType
from hcaframe.abi.profile import WINDOWS, Capability
from hcaframe.engine.ethernet import MAX_TABLE_SIZE
from hcaframe.errors import invalid
from hcaframe.uverbs import sysfs, wire
from hcaframe.uverbs.cstruct import CStruct, bytes8, u8, u16, u32, u64
from hcaframe.uverbs.device import OpenDevice
from hcaframe.uverbs.events import EventFile
from hcaframe.uverbs.transport import Request

COMP_VECTORS = 4
_ATOMIC_HCA = 1
_WIDTH_4X, _SPEED_SDR, _ONE_DATA_LANE = 2, 1, 1
_CM_SUPPORTED, _IP_BASED_GIDS = 1 << 16, 1 << 26
_GRH_REQUIRED = 1
_ALL_BITS = (1 << 64) - 1


class Extension(CStruct):
    comp_mask: u32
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


def get_context(device: OpenDevice, _command: wire.Empty, request: Request) -> ContextResponse:
    if device.events:
        raise invalid("this file already has a context")
    device.context.require_usable()
    request.vendor_response = device.provider.get_context(request.vendor)
    events = EventFile(device.supervisor.loop, wire.AsyncEvent.sizeof())
    fd = device.supervisor.hand_over(request.call, events)
    device.events = events
    return ContextResponse(async_fd=fd, num_comp_vectors=COMP_VECTORS)


def query_device(device: OpenDevice, _command: wire.Empty, request: Request) -> ExtendedDeviceResponse:
    hca, profile = device.hca, device.hca.profile

    def given(capability: Capability, value: int) -> int:
        return value if capability & profile.capabilities else 0

    major, minor, patch = (*map(int, re.findall(r"\d+", profile.fw_ver)), 0, 0, 0)[:3]
    same = ["vendor_id", "vendor_part_id", "max_qp", "max_qp_wr", "max_sge", "max_cq", "max_cqe", "max_mr", "max_pd"]
    same += ("max_qp_rd_atom", "max_ah", "max_srq_wr", "max_srq_sge", "phys_port_cnt")
    groups = given(Capability.MULTICAST, profile.max_mcast_grp)
    request.vendor_response = device.provider.query_device()
    return ExtendedDeviceResponse(
        **{name: getattr(profile, name) for name in same},
        fw_ver=major << 32 | minor << 16 | patch,
        node_guid=hca.node_guid,
        sys_image_guid=hca.node_guid,
        max_mr_size=_ALL_BITS,
        page_size_cap=_ALL_BITS & ~0xFFF,
        device_cap_flags=profile.device_cap_flags & 0xFFFFFFFF,
        device_cap_flags_ex=profile.device_cap_flags,
        max_sge_rd=profile.max_sge,
        max_qp_init_rd_atom=profile.max_qp_rd_atom,
        max_res_rd_atom=profile.max_qp_rd_atom * profile.max_qp,
        atomic_cap=given(Capability.ATOMICS, _ATOMIC_HCA),
        max_mw=given(WINDOWS, profile.max_mw),
        max_srq=given(Capability.SRQ, profile.max_srq),
        max_mcast_grp=groups,
        max_mcast_qp_attach=given(Capability.MULTICAST, profile.max_qp),
        max_total_mcast_qp_attach=min(groups * profile.max_qp, 0x7FFFFFFF),
        max_pkeys=len(hca.ports[0].pkeys),
        timestamp_mask=given(Capability.TIMESTAMPS, _ALL_BITS >> 1),
        hca_core_clock=given(Capability.TIMESTAMPS, device.provider.clock_khz),
        rss_qp_types=given(Capability.WQ, 1 << QPType.RAW_PACKET),
        max_rwq_indirection_tables=given(Capability.WQ, profile.max_srq),
        max_rwq_indirection_table_size=given(Capability.WQ, MAX_TABLE_SIZE),
        max_wq_type_rq=given(Capability.WQ, profile.max_qp),
    )


def query_port(device: OpenDevice, command: QueryPort, _request: Request) -> PortResponse:
    port = device.hca.port(command.port_num)
    return PortResponse(
        port_cap_flags=_CM_SUPPORTED | _IP_BASED_GIDS * (port.is_ethernet and device.provider.ip_based_gids),
        max_msg_sz=device.hca.profile.max_msg_sz,
        gid_tbl_len=sysfs.gid_table_length(port),
        pkey_tbl_len=len(port.pkeys),
        lid=port.lid,
        sm_lid=sysfs.sm_lid(port),
        state=port.state,
        max_mtu=device.hca.profile.max_mtu,
        active_mtu=port.active_mtu,
        lmc=port.lmc,
        max_vl_num=_ONE_DATA_LANE,
        active_width=_WIDTH_4X,
        active_speed=_SPEED_SDR,
        phys_state=sysfs.LINK_UP if port.is_active else sysfs.POLLING,
        link_layer=port.link_layer,
        flags=_GRH_REQUIRED * port.is_ethernet,
    )
