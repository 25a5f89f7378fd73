"""The fabric: the devices that can reach one another, with their clock, schedule and faults."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import RLock
from typing import TYPE_CHECKING, Any, Self

from hcaframe.abi.enums import LinkLayer
from hcaframe.engine.clock import LONGEST_WAIT, Clock
from hcaframe.engine.faults import Fault
from hcaframe.engine.hazards import Hazards
from hcaframe.engine.injector import Injector
from hcaframe.engine.multicast import MulticastGroups
from hcaframe.engine.port import Port
from hcaframe.engine.resource import Numbers
from hcaframe.engine.schedule import Schedule
from hcaframe.engine.wire import Tap, Wire
from hcaframe.errors import invalid, require_range
from hcaframe.rules import Violations, log

if TYPE_CHECKING:
    from hcaframe.engine.hca import Hca

_LAST_UNICAST_LID = 0xBFFF
# After this many timers a wait lengthens its stride, so that endless RNR retries reach the timeout quickly.
_FINE_STEPS = 64


class Fabric:
    """Pass one to several `open_device` calls, and those devices can talk.

    Without a `seed`, a doorbell runs the adapter at once. With one, work is delayed and interleaved as hardware may,
    the same way on every run. `fault_seed` drives the faults that have a probability; by default it is `seed`.
    """

    def __init__(self, seed: int | None = None, *, fault_seed: int | None = None) -> None:
        if not isinstance(seed, int | None) or not isinstance(fault_seed, int | None):
            raise invalid(f"the seeds are {seed!r} and {fault_seed!r}, and each must be an integer or None")
        self.seed = seed
        #: Held during every verbs call on the fabric's devices.
        self.lock = RLock()
        self.clock = Clock()
        self.schedule = Schedule(seed)
        self.faults = Injector(self, (seed or 0) if fault_seed is None else fault_seed)
        self.hazards = Hazards()
        self.multicast = MulticastGroups()
        self.wire = Wire(self)
        self.taps: list[Tap] = []
        self.hcas: list[Hca] = []
        #: The violations of each device by its name, kept after the device closes.
        self.violations: dict[str, Violations] = {}
        #: How many messages have been sent, retries included.
        self.messages = 0
        # Shared by all devices, so that a number used on the wrong one is an error and not a coincidence.
        self.qp_numbers = Numbers(0x48)
        self.key_numbers = Numbers(0x10)
        self._device_counts: Counter[str] = Counter()
        self._port_count = 0

    @property
    def now(self) -> float:
        """Virtual seconds since the fabric was made."""
        return self.clock.now

    @property
    def next_timer(self) -> float | None:
        """Seconds until the next timer is due."""
        due = self.clock.next_due
        return None if due is None else max(due - self.now, 0.0)

    def advance(self, seconds: float | None = None) -> None:
        """Finish the work that is ready, unless paused. Then let `seconds` pass, by default up to the next timer."""
        if seconds is not None:
            _check_duration("seconds", seconds)
        with self.lock:
            self.schedule.settle()
            if seconds is None:
                self.clock.fire_next()
                self.schedule.settle()
            else:
                self.clock.advance(seconds, self.schedule.settle)

    def pause(self) -> None:
        """Stop the adapters. Doorbells are still heard."""
        with self.lock:
            self.schedule.set_paused(True)

    def resume(self) -> None:
        with self.lock:
            self.schedule.set_paused(False)

    @contextmanager
    def paused(self) -> Iterator[Self]:
        was_paused = self.schedule.is_paused
        self.pause()
        try:
            yield self
        finally:
            if not was_paused:
                self.resume()

    def step(self) -> bool:
        """Run one request, even while paused; under a seed, one stage of one. False if none can run."""
        with self.lock:
            return self.schedule.step()

    def idle(self) -> bool:
        """The program is waiting: take a step, or else fire the next timer. False if nothing can happen."""
        with self.lock:
            return not self.schedule.is_paused and (self.schedule.step() or self.clock.fire_next())

    def run_until(self, is_done: Callable[[], object], timeout: float) -> bool:
        """Let work and time go on until `is_done()`. False if that does not happen in `timeout` virtual seconds."""
        _check_duration("timeout", timeout)
        with self.lock:
            start = self.now
            while not is_done():
                if self.schedule.is_paused:
                    return False
                if not self.schedule.step():
                    wait, waited = self.next_timer, self.now - start
                    if wait is None or waited + wait > timeout:
                        self.advance(max(timeout - waited, 0.0))
                        return False
                    if waited > _FINE_STEPS * wait:
                        self.advance(min(waited / _FINE_STEPS, timeout - waited))
                    else:
                        self.clock.fire_next()
            return True

    def inject(self, kind: str | Fault, **settings: Any) -> Fault:
        """Start a fault. The kinds are those of `FaultKind`, and the settings the fields of `Fault`."""
        if isinstance(kind, Fault) and (settings or kind in self.faults.injected):
            raise invalid("a Fault is injected once, and takes no further settings")
        fault = kind if isinstance(kind, Fault) else Fault.parse({"kind": kind, **settings})
        with self.lock:
            self.faults.inject(fault)
        return fault

    @property
    def unfired_faults(self) -> list[Fault]:
        return [fault for fault in self.faults.injected if not fault.fired]

    def ports_on(self, link_layer: LinkLayer) -> list[Port]:
        return [port for hca in self.hcas for port in hca.ports if port.link_layer is link_layer]

    def forget_routes(self) -> None:
        """A port has changed, so each route must be looked at again."""
        for hca in self.hcas:
            for qp in hca.qps.values():
                qp.responder.reconsider()

    def name_device(self, prefix: str) -> str:
        self._device_counts[prefix] += 1
        return f"{prefix}{self._device_counts[prefix] - 1}"

    def number_port(self) -> int:
        require_range("the number of ports on the fabric", self._port_count + 1, _LAST_UNICAST_LID)
        self._port_count += 1
        return self._port_count

    def close(self) -> None:
        """Close every device, and log the faults that never fired."""
        with self.lock:
            for fault in self.unfired_faults if self.hcas else ():
                log.warning("a fault never fired: %s", fault)
            for hca in list(self.hcas):
                hca.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _check_duration(name: str, seconds: object) -> None:
    if not isinstance(seconds, int | float) or not 0 <= seconds <= LONGEST_WAIT:
        raise invalid(f"{name} is {seconds!r}, and must be a number of seconds from 0 to {LONGEST_WAIT}")
