"""Faults on demand: their kinds, and the settings that each takes."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from enum import StrEnum
from typing import Any

from attrs import define, field, fields
from attrs.converters import optional

from hcaframe.abi.enums import WCStatus
from hcaframe.engine import checks
from hcaframe.engine.clock import LONGEST_WAIT
from hcaframe.errors import ConfigError, unknown
from hcaframe.rules import RuleBroken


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
EVENTS = (FaultKind.PORT_DOWN, FaultKind.KILL, FaultKind.FATAL)
#: The settings that only some kinds take.
_TAKEN_BY = {
    "port": {FaultKind.PORT_DOWN},
    "status": {FaultKind.FAIL},
    "count": set(FaultKind).difference(EVENTS),
    "seconds": set(FaultKind) - {FaultKind.KILL, FaultKind.FATAL},
}
_RANGES: dict[str, tuple[Any, int, int]] = {
    "port": (int, 1, 255),
    "nth": (int, 1, sys.maxsize),
    "count": (int, 0, sys.maxsize),
    "probability": (int | float, 0, 1),
    "seconds": (int | float, 0, LONGEST_WAIT),
    "at": (int | float, 0, LONGEST_WAIT),
}
#: The statuses that an error CQE can carry for a send.
_STATUSES = (
    *("LOC_LEN_ERR", "LOC_QP_OP_ERR", "LOC_PROT_ERR", "LOC_ACCESS_ERR", "MW_BIND_ERR", "BAD_RESP_ERR"),
    *("REM_INV_REQ_ERR", "REM_ACCESS_ERR", "REM_OP_ERR", "REM_ABORT_ERR"),
    *("RETRY_EXC_ERR", "RNR_RETRY_EXC_ERR", "WR_FLUSH_ERR", "GENERAL_ERR"),
)


def _choice(what: str, given: object, choices: Iterable[str]) -> str:
    name = str(given).strip().lower().replace("-", "_").removeprefix("ibv_wc_")
    for choice in choices:
        if choice.lower() == name:
            return choice
    raise ConfigError(unknown(what, str(given), choices))


def _kind(given: str) -> FaultKind:
    return FaultKind(_choice("fault kind", given, [kind.value for kind in FaultKind]))


def _status(given: int | str) -> WCStatus:
    name = next((status.name for status in WCStatus if status == given), given)
    return WCStatus[_choice("status", name, _STATUSES)]


def _device_name(given: Any) -> str:
    if not isinstance(name := getattr(given, "name", given), str):
        raise ConfigError(f"the fault's device is {given!r}, and must be a device or its name")
    return name


def _qp_numbers(given: Any) -> frozenset[int]:
    qps = given if isinstance(given, list | tuple | set | frozenset) and given else [given]
    numbers: list[Any] = [getattr(qp, "qp_num", qp) for qp in qps]
    for number in numbers:
        _check_number("qp", number, int, 0, 0xFFFFFF)
    return frozenset(numbers)


def _check_number(name: str, value: Any, kind: Any, lowest: int, highest: int) -> None:
    if isinstance(value, bool) or not isinstance(value, kind) or not lowest <= value <= highest:
        what = "an integer" if kind is int else "a number"
        span = f"from {lowest} to {highest}" if highest < sys.maxsize else f"from {lowest}"
        raise ConfigError(f"the fault's {name} is {value!r}, and must be {what} {span}")


@define(eq=False, kw_only=True)
class Fault:
    """A fault, and once it is injected, its handle. A setting that cannot be used raises `ConfigError`."""

    kind: FaultKind = field(converter=_kind)
    #: Whose messages or ports; by default everybody's. For messages this is the sender; for `rnr`, either end.
    device: str | None = field(default=None, converter=optional(_device_name))
    qp: frozenset[int] | None = field(default=None, converter=optional(_qp_numbers))
    port: int | None = None
    #: It starts at this matching message, counted from 1. Without it or `probability`, an event needs no message.
    nth: int | None = None
    #: How many messages it hits. By default one; with `probability` or a duration, all. 0 is all.
    count: int | None = None
    probability: float | None = None
    #: For `delay`, the delay. For the rest, how long the fault lasts.
    seconds: float | None = None
    #: Seconds on the fabric's clock from the injection to the start.
    at: float | None = None
    #: For `fail`; by default GENERAL_ERR.
    status: WCStatus | None = field(default=None, converter=optional(_status))

    #: How many times it has struck.
    fired: int = field(default=0, init=False)
    #: Set by the fabric that it is injected into.
    on_end: Callable[[Fault], None] | None = field(default=None, init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        for name, limits in _RANGES.items():
            if (value := getattr(self, name)) is not None:
                _check_number(name, value, *limits)
        for name, kinds in _TAKEN_BY.items():
            if getattr(self, name) is not None and self.kind not in kinds:
                raise ConfigError(f"a {self.kind} fault takes no `{name}`")
        if self.kind is FaultKind.DELAY and self.seconds is None:
            raise ConfigError("a delay fault needs `seconds`")

    @classmethod
    def parse(cls, settings: Mapping[str, Any]) -> Fault:
        """From a table whose keys may be wrong."""
        names = [attribute.name for attribute in fields(cls) if attribute.init]
        for name in settings.keys() - set(names):
            raise ConfigError(unknown("fault setting", name, names))
        return cls(**{"kind": "", **settings})

    @property
    def duration(self) -> float | None:
        return None if self.kind is FaultKind.DELAY else self.seconds

    @property
    def most_strikes(self) -> int:
        """0 where there is no limit."""
        if self.count is not None:
            return self.count
        return int(self.kind in EVENTS or (self.probability is None and self.duration is None))

    @property
    def is_steady(self) -> bool:
        """Once it has struck, it hits every matching message until it ends."""
        return not self.most_strikes and self.probability in (None, 1)

    def end(self) -> None:
        """Stop it; a port that it took down comes up."""
        if self.on_end:
            self.on_end(self)

    def broken(self) -> RuleBroken:
        """The reason that the completions which it causes will carry."""
        broken = checks.INJECTED.broken(fault=str(self))
        broken.status = self.status or WCStatus.GENERAL_ERR
        return broken

    def __str__(self) -> str:
        qps = [f"QP {number:#08x}" for number in sorted(self.qp or ())]
        scope = ", ".join(filter(None, [self.device, f"port {self.port}" if self.port else None, *qps[:4]]))
        return f"{self.kind} on {scope or 'any device'}" + (f" from message {self.nth}" if self.nth else "")
