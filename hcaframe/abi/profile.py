"""What a kind of adapter is: its identity, its limits and what it can do."""

from enum import Flag, auto

from attrs import frozen

from hcaframe.abi.enums import MTU, DeviceCapFlags, LinkLayer, Opcode, QPType
from hcaframe.abi.opcodes import ALLOWED_OPCODES, ATOMICS, WITH_INVALIDATE
from hcaframe.errors import unsupported


class Capability(Flag):
    """What a variant offers beyond RC send, write and read. The core refuses whatever is not claimed."""

    UC = auto()
    UD = auto()
    SRQ = auto()
    ATOMICS = auto()
    INLINE_DATA = auto()
    MULTICAST = auto()
    #: QP0 and QP1.
    SPECIAL_QP = auto()
    #: LOCAL_INV and SEND_WITH_INV.
    INVALIDATE = auto()
    MW_TYPE_1 = auto()
    MW_TYPE_2 = auto()
    CQ_RESIZE = auto()
    TIMESTAMPS = auto()
    #: It takes the option `link_layer=ethernet`.
    ROCE = auto()
    #: Raw packet QPs and flow rules.
    RAW_PACKET = auto()
    #: Receive WQs and indirection tables.
    WQ = auto()
    END_PADDING = auto()


WINDOWS = Capability.MW_TYPE_1 | Capability.MW_TYPE_2
QP_TYPE_NEEDS = {
    QPType.SMI: Capability.SPECIAL_QP,
    QPType.GSI: Capability.SPECIAL_QP,
    QPType.RC: Capability(0),
    QPType.UC: Capability.UC,
    QPType.UD: Capability.UD,
    QPType.RAW_PACKET: Capability.RAW_PACKET,
}
_OPCODES_NEED = {
    Capability.ATOMICS: ATOMICS,
    Capability.INVALIDATE: WITH_INVALIDATE,
    WINDOWS: frozenset({Opcode.BIND_MW}),
}
_CAP_FLAGS = {
    WINDOWS: DeviceCapFlags.MEM_WINDOW,
    Capability.MW_TYPE_2: DeviceCapFlags.MEM_WINDOW_TYPE_2B,
    Capability.INVALIDATE: DeviceCapFlags.MEM_MGT_EXTENSIONS,
    Capability.RAW_PACKET: DeviceCapFlags.MANAGED_FLOW_STEERING,
    Capability.END_PADDING: DeviceCapFlags.PCI_WRITE_END_PADDING,
}


@frozen(kw_only=True)
class Profile:
    """What `ibv_query_device` would say, under its names, and a little more."""

    #: Devices are named by this and a number.
    name_prefix: str
    hca_type: str
    pci_vendor: int
    vendor_id: int
    vendor_part_id: int
    fw_ver: str
    capabilities: Capability
    max_qp_wr: int
    max_sge: int
    max_cqe: int
    max_srq_wr: int = 0
    max_srq_sge: int = 0
    #: Where send requests may have more entries than `max_sge` says; else 0.
    max_send_sge: int = 0
    max_qp: int = 1 << 16
    max_cq: int = 1 << 16
    max_srq: int = 1 << 16
    max_pd: int = 1 << 16
    max_mr: int = 1 << 20
    max_mw: int = 1 << 20
    max_ah: int = 1 << 20
    max_mcast_grp: int = 8192
    max_qp_rd_atom: int = 16
    max_msg_sz: int = 1 << 30
    max_mtu: MTU = MTU.MTU_4096
    phys_port_cnt: int = 1
    gid_tbl_len: int = 32
    link_layer: LinkLayer = LinkLayer.INFINIBAND
    #: The adapter's number for QP0 of port 1. Port 2's follows, then the two for QP1.
    special_qpn_base: int = 0x40

    @property
    def device_cap_flags(self) -> DeviceCapFlags:
        flags = DeviceCapFlags.CURR_QP_STATE_MOD | DeviceCapFlags.PORT_ACTIVE_EVENT
        flags |= DeviceCapFlags.SYS_IMAGE_GUID | DeviceCapFlags.RC_RNR_NAK_GEN
        for capability, flag in _CAP_FLAGS.items():
            if capability & self.capabilities:
                flags |= flag
        return flags

    def opcodes(self, qp_type: QPType) -> frozenset[Opcode]:
        """The opcodes that a QP of this type may post here."""
        lacking = (opcodes for needed, opcodes in _OPCODES_NEED.items() if not needed & self.capabilities)
        return ALLOWED_OPCODES[qp_type].difference(*lacking)

    def require(self, capability: Capability) -> None:
        """Refuse with EOPNOTSUPP unless the device has `capability`."""
        if capability not in self.capabilities:
            raise unsupported(f"this {self.hca_type} lacks the capability {capability.name}")
