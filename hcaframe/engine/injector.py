"""A fabric's faults: when each starts and ends, and which one a message meets."""

from __future__ import annotations

from random import Random
from typing import TYPE_CHECKING

from hcaframe.engine.clock import Timer
from hcaframe.engine.faults import EVENTS, Fault, FaultKind

if TYPE_CHECKING:
    from hcaframe.engine.fabric import Fabric
    from hcaframe.engine.hca import Hca


class Injector:
    def __init__(self, fabric: Fabric, seed: int) -> None:
        self._fabric = fabric
        self._random = Random(seed)
        self.injected: list[Fault] = []
        #: Those that are waiting for a message, with how many matching ones each has seen.
        self.armed: dict[Fault, int] = {}
        self._outages: list[Fault] = []
        self._timers: dict[Fault, Timer] = {}

    def inject(self, fault: Fault) -> None:
        fault.on_end = self._end
        self.injected.append(fault)
        if fault.at:
            self._timers[fault] = self._fabric.clock.call_later(fault.at, lambda: self._start(fault))
        else:
            self._start(fault)

    def take(self, kind: FaultKind, *ends: tuple[Hca, int | None]) -> Fault | None:
        """Count a message between these (device, QP number) ends, and give the fault of `kind` that hits it."""
        hit = None
        for fault in self.armed:
            if fault.kind is kind and any(_covers(fault, hca, qpn) for hca, qpn in ends):
                self.armed[fault] += 1
                if hit is None and self.armed[fault] >= (fault.nth or 1) and self._is_unlucky(fault):
                    hit = fault
        if hit:
            self._strike(hit)
        return hit

    def trigger_events(self, hca: Hca, qpn: int) -> None:
        """Count a message for the events that wait for one."""
        for kind in EVENTS:
            self.take(kind, (hca, qpn))

    def update_ports(self) -> None:
        """A port is down while any outage covers it, even one that began before its device was opened."""
        for hca in self._fabric.hcas:
            for port in hca.ports:
                outages = [f for f in self._outages if _covers_device(f, hca) and f.port in (None, port.number)]
                port.set_active(not outages)
                for fault in outages:
                    fault.fired = 1

    def _is_unlucky(self, fault: Fault) -> bool:
        return fault.probability is None or self._random.random() < fault.probability

    def _start(self, fault: Fault) -> None:
        if fault.kind not in EVENTS:
            self.armed[fault] = 0
            self._end_in_time(fault)
        elif fault.nth or fault.probability is not None:
            self.armed[fault] = 0
        else:
            self._happen(fault)

    def _end(self, fault: Fault) -> None:
        with self._fabric.lock:
            if timer := self._timers.pop(fault, None):
                timer.cancel()
            self.armed.pop(fault, None)
            if fault in self._outages:
                self._outages.remove(fault)
                self.update_ports()

    def _end_in_time(self, fault: Fault) -> None:
        if fault.duration is not None:
            self._timers[fault] = self._fabric.clock.call_later(fault.duration, fault.end)

    def _strike(self, fault: Fault) -> None:
        if fault.fired + 1 == fault.most_strikes:
            del self.armed[fault]
        if fault.kind in EVENTS:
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


def _covers(fault: Fault, hca: Hca, qpn: int | None) -> bool:
    return fault.device in (None, hca.name) and (fault.qp is None or qpn in fault.qp)


def _covers_device(fault: Fault, hca: Hca) -> bool:
    return any(_covers(fault, hca, qpn) for qpn in (None, *(fault.qp or set()) & hca.qps.keys()))
