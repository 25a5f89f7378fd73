"""Queue pairs, address handles and multicast."""

from collections.abc import Callable
from typing import Annotated, Any

from attrs import asdict, evolve

from hcaframe.abi.attributes import AHAttr, GlobalRoute, QPCap
from hcaframe.abi.enums import QPAttrMask, QPType
from hcaframe.abi.opcodes import SPECIAL_QP_TYPES
from hcaframe.engine.context import AHContext
from hcaframe.engine.cq import CQContext
from hcaframe.engine.ethernet import HashQP, IndirectionTable
from hcaframe.engine.keys import PDContext
from hcaframe.engine.layouts import QPLayout, QPSpec
from hcaframe.engine.qp import QPContext
from hcaframe.engine.resource import Resource
from hcaframe.engine.shared_queues import SRQContext
from hcaframe.engine.states import ATTRIBUTE_OF_MASK
from hcaframe.errors import invalid, unsupported
from hcaframe.uverbs import wire
from hcaframe.uverbs.cstruct import CStruct, bytes16, u8, u16, u32, u64
from hcaframe.uverbs.device import OpenDevice
from hcaframe.uverbs.transport import Request

_WITH_TABLE = 1
_ROUTE_FIELDS = ("dgid", "flow_label", "sgid_index", "hop_limit", "traffic_class")
_LOCAL_FIELDS = ("dlid", "sl", "src_path_bits", "static_rate", "port_num")
# Drivers hand the adapter the low bits of these, and programs rely on that for a random PSN.
_CUT_TO_24_BITS = ("rq_psn", "sq_psn")


class CreateQp(CStruct):
    user_handle: u64
    pd_handle: u32
    send_cq_handle: u32
    recv_cq_handle: u32
    srq_handle: u32
    cap: wire.Cap
    sq_sig_all: u8
    qp_type: u8
    is_srq: u8
    reserved: u8


class ExtendedCreateQp(CreateQp):
    comp_mask: u32
    create_flags: u32
    rwq_ind_tbl_handle: u32
    source_qpn: u32


class QpResponse(wire.Handle):
    qpn: u32
    cap: wire.Cap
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
    cap: wire.Cap
    attr: QpAttributes
    sq_sig_all: u8
    reserved: Annotated[bytes, "5s"]


class CreateAh(CStruct):
    user_handle: u64
    pd_handle: u32
    reserved: u32
    attr: wire.AddressVector


class Membership(CStruct):
    gid: bytes16
    qp_handle: u32
    mlid: u16
    reserved: u16


def create_qp(device: OpenDevice, command: CreateQp, request: Request) -> ExtendedQpResponse:
    extended = ExtendedCreateQp.unpack(bytes(command))
    if extended.comp_mask & ~_WITH_TABLE or command.qp_type in SPECIAL_QP_TYPES:
        raise invalid(f"a program cannot make a QP of type {command.qp_type} with comp_mask {extended.comp_mask:#x}")
    if command.qp_type not in set(QPType):
        raise unsupported(f"the QP type {command.qp_type} is not modelled")
    if command.qp_type == QPType.RAW_PACKET and not device.hca.ports[0].is_ethernet:
        raise unsupported("a raw packet QP needs an Ethernet port")
    pd = device.get(PDContext, command.pd_handle)
    if extended.comp_mask:
        table = device.get(IndirectionTable, extended.rwq_ind_tbl_handle)
        key, fields, request.vendor_response = device.provider.create_hashing_qp(request.vendor)
        hashing = HashQP(pd, table, fields, key, extended.create_flags)
        return ExtendedQpResponse(handle=device.add(hashing, command.user_handle), qpn=hashing.number)
    cap = QPCap(**vars(command.cap))
    ask: Callable[[QPSpec], QPLayout] = request.asking(device.provider.create_qp)
    qp = device.context.create_qp(
        pd,
        command.qp_type,
        device.get(CQContext, command.send_cq_handle),
        device.get(CQContext, command.recv_cq_handle),
        # Only the provider uses the inline size, and it may pass a negative one for a QP that cannot send.
        evolve(cap, max_inline_data=0),
        lambda spec: ask(evolve(spec, cap=cap)),
        srq=device.get(SRQContext, command.srq_handle) if command.is_srq else None,
        sq_sig_all=bool(command.sq_sig_all),
        create_flags=extended.create_flags,
    )
    return ExtendedQpResponse(handle=device.add(qp, command.user_handle), qpn=qp.number, cap=_granted(qp))


def modify_qp(device: OpenDevice, command: ModifyQp, request: Request) -> wire.ExtendedResponse:
    qp = device.get(QPContext, command.qp_handle)
    if unknown := command.attr_mask & ~sum(QPAttrMask):
        raise unsupported(f"the attributes {unknown:#x} are not modelled")
    values: dict[str, Any] = {**vars(command.attr), "ah_attr": _address(command.dest), "alt_ah_attr": None, "cap": None}
    values |= {name: values[name] & 0xFFFFFF for name in _CUT_TO_24_BITS}
    request.vendor_response = device.provider.modify_qp(qp, request.vendor)
    qp.modify({name: values[name] for bit, name in ATTRIBUTE_OF_MASK.items() if command.attr_mask & bit.value})
    return wire.ExtendedResponse()


def query_qp(device: OpenDevice, command: wire.Handle, _request: Request) -> QueryQpResponse:
    qp = device.get(QPContext, command.handle)
    values = asdict(qp.query(), recurse=False)
    av = values.pop("ah_attr")
    values |= {"cur_qp_state": qp.state, "en_sqd_async_notify": values.pop("sq_draining")}
    return QueryQpResponse(
        dest=Path(is_global=av.is_global, **_pick(av, _LOCAL_FIELDS), **_pick(av.grh, _ROUTE_FIELDS)),
        cap=_granted(qp),
        attr=QpAttributes(**values),
        sq_sig_all=qp.spec.sq_sig_all,
    )


def destroy_qp(device: OpenDevice, command: wire.Handle, _request: Request) -> wire.EventsReported:
    return wire.EventsReported(events_reported=device.destroy(type(any_qp(device, command.handle)), command.handle))


def any_qp(device: OpenDevice, handle: int) -> QPContext | HashQP:
    qp = device.get(Resource, handle)
    return qp if isinstance(qp, HashQP) else device.get(QPContext, handle)


def attach_mcast(device: OpenDevice, command: Membership, _request: Request) -> None:
    device.get(QPContext, command.qp_handle).attach_mcast(command.gid, command.mlid)


def detach_mcast(device: OpenDevice, command: Membership, _request: Request) -> None:
    device.get(QPContext, command.qp_handle).detach_mcast(command.gid)


def create_ah(device: OpenDevice, command: CreateAh, request: Request) -> wire.Handle:
    ah = device.context.create_ah(device.get(PDContext, command.pd_handle), _address(command.attr))
    request.vendor_response = device.provider.create_ah(ah.attr)
    return wire.Handle(handle=device.add(ah))


def destroy_ah(device: OpenDevice, command: wire.Handle, _request: Request) -> None:
    device.destroy(AHContext, command.handle)


def _granted(qp: QPContext) -> wire.Cap:
    return wire.Cap(**asdict(qp.layout.cap))


def _address(path: Path | wire.AddressVector) -> AHAttr:
    path.flow_label &= 0xFFFFF  # Drivers cut it too, and UCX passes all ones.
    route: dict[str, Any] = {"grh": GlobalRoute(**_pick(path, _ROUTE_FIELDS))} if path.is_global else {}
    return AHAttr(**_pick(path, _LOCAL_FIELDS), **route)


def _pick(source: object, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}
