"""Faults on demand: what they are, and which one a message meets."""

from __future__ import annotations

import math
from collections.abc import Mapping
from enum import StrEnum
from random import Random
from typing import TYPE_CHECKING, Any

from attrs import define, field, fields

from hcaframe.abi.enums import WCStatus
from hcaframe.engine import checks
from hcaframe.engine.clock import Timer
from hcaframe.errors import ConfigError, unknown
from hcaframe.rules import RuleBroken

if TYPE_CHECKING:
    from hcaframe.engine.fabric import Fabric
    from hcaframe.engine.hca import Hca


class FaultKind(StrEnum):
    #: A message is lost; or only its acknowledgement is.
    DROP = "drop"
    DROP_ACK = "drop_ack"
    #: A message arrives `seconds` late; or twice.
    DELAY = "delay"
    DUPLICATE = "duplicate"
    #: A request completes with `status`.
    FAIL = "fail"
    #: An RC receiver says that it is not ready.
    RNR = "rnr"
    #: Ports go down, until `seconds` have passed or the fault is ended.
    PORT_DOWN = "port_down"
    #: QPs fail and stop answering, as if their process had died.
    KILL = "kill"
    #: A device raises DEVICE_FATAL, fails all its QPs and makes nothing new.
    FATAL = "fatal"
    #: An rdma_cm connection request is rejected; or never answered.
    CONNECT_REJECT = "connect_reject"
    CONNECT_TIMEOUT = "connect_timeout"


#: These happen once, to a device or a QP. The others happen to messages.
_EVENTS = {FaultKind.PORT_DOWN, FaultKind.KILL, FaultKind.FATAL}
#: The statuses that an error CQE can carry for a send.
_STATUSES = {
    name: WCStatus[name]
    for name in (
        *("LOC_LEN_ERR", "LOC_QP_OP_ERR", "LOC_PROT_ERR", "LOC_ACCESS_ERR", "MW_BIND_ERR", "BAD_RESP_ERR"),
        *("REM_INV_REQ_ERR", "REM_ACCESS_ERR", "REM_OP_ERR", "REM_ABORT_ERR"),
        *("RETRY_EXC_ERR", "RNR_RETRY_EXC_ERR", "WR_FLUSH_ERR", "GENERAL_ERR"),
    )
}


@define(eq=False, kw_only=True)
class Fault:
    """A fault, and once it is injected, its handle. Make one with `Fault.parse` or `fabric.inject`."""

    kind: FaultKind
    #: Whose messages or ports; by default everybody's. For messages this is the sender; for `rnr`, either end.
    device: str | None = None
    qp: frozenset[int] | None = None
    port: int | None = None
    #: It starts at this matching message, counted from 1. Without it, an event needs no message.
    nth: int | None = None
    #: How many messages it hits. By default one; with `probability` or `seconds`, all. 0 is all.
    count: int | None = None
    probability: float = 1.0
    #: For `delay`, the delay. For the rest, how long the fault lasts.
    seconds: float | None = None
    #: Seconds on the fabric's clock from the injection to the start.
    at: float = 0.0
    status: WCStatus = WCStatus.GENERAL_ERR

    #: How many times it has struck.
    fired: int = field(default=0, init=False)
    _seen: int = field(default=0, init=False, repr=False)
    _faults: Faults | None = field(default=None, init=False, repr=False)
    _timer: Timer | None = field(default=None, init=False, repr=False)

    @classmethod
    def parse(cls, settings: Mapping[str, Any]) -> Fault:
        """Check and convert a table from a configuration file, or keywords. Raises `ConfigError`."""
        names = [attribute.name for attribute in fields(cls) if attribute.init]
        values = {name: value for name, value in settings.items() if value is not None}
        for name in values.keys() - set(names):
            raise ConfigError(unknown("fault setting", name, names))
        values["kind"] = _choice("fault kind", values.get("kind", ""), {kind.value: kind for kind in FaultKind})
        if "status" in values:
            values["status"] = _choice("status", getattr(values["status"], "name", values["status"]), _STATUSES)
        if "device" in values:
            values["device"] = str(getattr(values["device"], "name", values["device"]))
        if "qp" in values:
            qps = values["qp"] if isinstance(values["qp"], list | tuple | set | frozenset) else [values["qp"]]
            values["qp"] = frozenset(_number("qp", getattr(qp, "qp_num", qp), int, 0, 0xFFFFFF) for qp in qps)
        for name, (kind, lowest, highest) in _RANGES.items():
            if name in values:
                _number(name, values[name], kind, lowest, highest)
        if values["kind"] is FaultKind.DELAY and "seconds" not in values:
            raise ConfigError("a delay fault needs `seconds`")
        return cls(**values)

    def end(self) -> None:
        """Stop it; a port that it took down comes up."""
        if self._faults:
            self._faults.end(self)

    def broken(self) -> RuleBroken:
        """The reason that the completions which it causes will carry."""
        broken = checks.INJECTED.broken(fault=str(self))
        broken.status = self.status
        return broken

    def __str__(self) -> str:
        qps = [f"QP {number:#08x}" for number in sorted(self.qp or ())]
        scope = ", ".join(filter(None, [self.device, f"port {self.port}" if self.port else None, *qps[:4]]))
        return f"{self.kind} on {scope or 'any device'}" + (f" from message {self.nth}" if self.nth else "")


_RANGES: dict[str, tuple[Any, float, float]] = {
    "port": (int, 1, 255),
    "nth": (int, 1, math.inf),
    "count": (int, 0, math.inf),
    "probability": (int | float, 0, 1),
    "seconds": (int | float, 0, 1e9),
    "at": (int | float, 0, 1e9),
}


def _number(name: str, value: Any, kind: Any, lowest: float, highest: float) -> Any:
    if isinstance(value, bool) or not isinstance(value, kind) or not lowest <= value <= highest:
        what = "an integer" if kind is int else "a number"
        raise ConfigError(f"the fault's {name} is {value!r}, and must be {what} from {lowest:g} to {highest:g}")
    return value


def _choice(what: str, given: object, choices: Mapping[str, Any]) -> Any:
    name = str(given).strip().lower().replace("-", "_").removeprefix("ibv_wc_")
    for known, value in choices.items():
        if known.lower() == name:
            return value
    raise ConfigError(unknown(what, str(given), choices))


class Faults:
    """A fabric's faults."""

    def __init__(self, fabric: Fabric, seed: int) -> None:
        self._fabric = fabric
        self._random = Random(seed)
        self.injected: list[Fault] = []
        #: Those that are waiting for a message.
        self.armed: list[Fault] = []
        self._outages: list[Fault] = []

    def inject(self, fault: Fault) -> None:
        fault._faults = self
        self.injected.append(fault)
        if fault.at:
            fault._timer = self._fabric.clock.call_later(fault.at, lambda: self._start(fault))
        else:
            self._start(fault)

    def end(self, fault: Fault) -> None:
        with self._fabric.lock:
            if fault._timer:
                fault._timer.cancel()
            for faults in (self.armed, self._outages):
                if fault in faults:
                    faults.remove(fault)
            self.update_ports()

    def take(self, kind: FaultKind, *ends: tuple[Hca, int | None]) -> Fault | None:
        """Count a message between these (device, QP number) ends, and give the fault of `kind` that hits it."""
        hit = None
        for fault in [fault for fault in self.armed if fault.kind is kind]:
            if not any(_covers(fault, hca, qpn) for hca, qpn in ends):
                continue
            fault._seen += 1
            if hit is None and fault._seen >= (fault.nth or 1) and self._random.random() < fault.probability:
                hit = fault
                self._strike(fault)
        return hit

    def trigger_events(self, hca: Hca, qpn: int) -> None:
        """Count a message for the events that wait for one."""
        for kind in sorted(_EVENTS):
            self.take(kind, (hca, qpn))

    def _start(self, fault: Fault) -> None:
        if fault.kind in _EVENTS and fault.nth is None:
            self._strike(fault)
            return
        self.armed.append(fault)
        if fault.kind not in _EVENTS and fault.kind is not FaultKind.DELAY:
            self._end_in_time(fault)

    def _end_in_time(self, fault: Fault) -> None:
        if fault.seconds is not None:
            fault._timer = self._fabric.clock.call_later(fault.seconds, fault.end)

    def _strike(self, fault: Fault) -> None:
        lasts = fault.probability < 1 or (fault.seconds is not None and fault.kind is not FaultKind.DELAY)
        count = (0 if lasts else 1) if fault.count is None else fault.count
        if fault in self.armed and (fault.kind in _EVENTS or fault.fired + 1 == count):
            self.armed.remove(fault)
        if fault.kind in _EVENTS:
            self._happen(fault)
        else:
            fault.fired += 1

    def _happen(self, fault: Fault) -> None:
        """Carry out an event. It has fired only if there is something for it to happen to."""
        hcas = [hca for hca in self._fabric.hcas if _covers_device(fault, hca)]
        cause = fault.broken().violation(str(fault), "the QP moves to ERR")
        if fault.kind is FaultKind.KILL:
            for qp in [qp for hca in hcas for qp in hca.qps.values() if _covers(fault, hca, qp.spec.qp_num)]:
                qp.enter_error(cause)
                fault.fired = 1
        elif fault.kind is FaultKind.FATAL:
            for hca in hcas:
                hca.fail(cause)
                fault.fired = 1
        else:
            self._outages.append(fault)
            self.update_ports()
            self._end_in_time(fault)

    def update_ports(self) -> None:
        """A port is down while any outage covers it, even one that began before its device was opened."""
        for hca in self._fabric.hcas:
            for port in hca.ports:
                outages = [f for f in self._outages if _covers_device(f, hca) and f.port in (None, port.number)]
                port.set_active(not outages)
                for fault in outages:
                    fault.fired = 1


def _covers(fault: Fault, hca: Hca, qpn: int | None) -> bool:
    return fault.device in (None, hca.name) and (fault.qp is None or qpn in fault.qp)


def _covers_device(fault: Fault, hca: Hca) -> bool:
    return any(_covers(fault, hca, qpn) for qpn in (None, *(fault.qp or set()) & hca.qps.keys()))
