"""The names of the `hcaframe` package, which loads this module when one is first used."""

from hcaframe.abi.attributes import AHAttr, GlobalRoute, QPAttr, QPCap
from hcaframe.abi.enums import (
    MTU,
    Access,
    DeviceCapFlags,
    EventType,
    GidType,
    LinkLayer,
    MWType,
    Opcode,
    PortState,
    QPAttrMask,
    QPCreateFlags,
    QPState,
    QPType,
    RxHashFields,
    SendFlags,
    WCFlags,
    WCOpcode,
    WCStatus,
    WQFlags,
    WQState,
)
from hcaframe.abi.profile import Capability, Profile
from hcaframe.abi.work import SGE, WC, MWBind, RecvWR, SendWR
from hcaframe.config import Config, load_config
from hcaframe.engine.fabric import Fabric
from hcaframe.engine.faults import Fault, FaultKind
from hcaframe.errors import ConfigError, FieldError, HcaError, PostError, VerbsError
from hcaframe.hookspecs import hookimpl
from hcaframe.registry import Registry, installed
from hcaframe.rules import Blame, Rule, Violation
from hcaframe.toolkit.variant import Variant
from hcaframe.verbs.connection import DEFAULT_QKEY, GSI_QKEY, bring_up, connect, path_to
from hcaframe.verbs.cq import CQ, CompChannel
from hcaframe.verbs.device import AsyncEvent, Device, PortAttr, open_device
from hcaframe.verbs.memory import MR, MW
from hcaframe.verbs.pd import AH, PD
from hcaframe.verbs.qp import QP
from hcaframe.verbs.receive_queues import SRQ, WQ
from hcaframe.verbs.steering import Flow, RssQP, RwqIndTable

__all__ = [
    "AH",
    "CQ",
    "DEFAULT_QKEY",
    "GSI_QKEY",
    "MR",
    "MTU",
    "MW",
    "PD",
    "QP",
    "SGE",
    "SRQ",
    "WC",
    "WQ",
    "AHAttr",
    "Access",
    "AsyncEvent",
    "Blame",
    "Capability",
    "CompChannel",
    "Config",
    "ConfigError",
    "Device",
    "DeviceCapFlags",
    "EventType",
    "Fabric",
    "Fault",
    "FaultKind",
    "FieldError",
    "Flow",
    "GidType",
    "GlobalRoute",
    "HcaError",
    "LinkLayer",
    "MWBind",
    "MWType",
    "Opcode",
    "PortAttr",
    "PortState",
    "PostError",
    "Profile",
    "QPAttr",
    "QPAttrMask",
    "QPCap",
    "QPCreateFlags",
    "QPState",
    "QPType",
    "RecvWR",
    "Registry",
    "RssQP",
    "Rule",
    "RwqIndTable",
    "RxHashFields",
    "SendFlags",
    "SendWR",
    "Variant",
    "VerbsError",
    "Violation",
    "WCFlags",
    "WCOpcode",
    "WCStatus",
    "WQFlags",
    "WQState",
    "bring_up",
    "connect",
    "hookimpl",
    "installed",
    "load_config",
    "open_device",
    "path_to",
]
