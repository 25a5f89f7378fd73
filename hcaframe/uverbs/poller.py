"""Finds the work that programs post. A doorbell is a plain store to shared memory, so we have to look for it."""

import struct
from collections import deque
from collections.abc import Callable
from itertools import compress
from operator import ne
from time import monotonic

from hcaframe.abi.enums import QPState
from hcaframe.engine.fabric import Fabric
from hcaframe.engine.qp import QPContext
from hcaframe.rules import RuleBroken
from hcaframe.uverbs.memory import Bus
from hcaframe.uverbs.provider import Provider, Register

# A nap is this share of the time since the last doorbell, between these bounds in seconds. In a VM a shorter one is
# used up by the switch, and a program on our core never gets to run.
_NAP_SHARE, _SHORTEST_NAP, _LONGEST_NAP = 1 / 8, 16e-6, 2e-3
# While doorbells keep coming, rings that nobody rang for get this share of our time, in slices of at most this long.
_SWEEP_SHARE, _SWEEP_SLICE = 0.1, 40e-6
# Zeros would not do: a provider can ring with the bytes of a slot that it never filled.
_QUIET = b"\xff"
_LULL = 500e-6
_RECENT_QPS, _RECENT_FOR = 8, 0.05


class Doorbells:
    """The registers of one open device, and the QPs whose doorbells they may have lost.

    A register keeps only its last write. So after any doorbell each QP is owed a look: at once if it was lately
    busy, and otherwise by a sweep that is paced so that idle QPs cannot slow the busy ones much.
    """

    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self.pages = provider.pages
        self.recent: dict[QPContext, float] = {}
        self.owed = 0
        self._unswept: deque[QPContext] = deque()
        self.registers: list[Register] = []
        self.quiet: tuple[bytes, ...] = ()
        #: Reads all the registers from `pages` in one call.
        self.read: Callable[[memoryview], tuple[bytes, ...]] = struct.Struct("").unpack_from

    def update(self) -> None:
        """Follow the provider's list of registers."""
        registers = sorted(self.provider.registers)
        if registers == self.registers:
            return
        for offset, size in set(registers) - set(self.registers):
            self.pages[offset : offset + size] = _QUIET * size
        self.registers = registers
        self.quiet = tuple(_QUIET * size for _, size in registers)
        end, codes = 0, ""
        for offset, size in registers:
            end, codes = offset + size, f"{codes}{offset - end}x{size}s"
        self.read = struct.Struct(codes).unpack_from

    def take(self, values: tuple[bytes, ...]) -> list[tuple[int, bytes]]:
        """Reset the registers that were found written, and return their offsets with what they held."""
        rung = []
        for index in compress(range(len(values)), map(ne, values, self.quiet)):
            offset, size = self.registers[index]
            self.pages[offset : offset + size] = self.quiet[index]
            rung.append((offset, values[index]))
        return rung

    def next_owed(self) -> QPContext | None:
        self.owed -= 1
        if not self._unswept:
            self._unswept.extend(self.provider.context.qps.values())
        return self._unswept.popleft() if self._unswept else None

    def owe_all(self) -> None:
        count = len(self.provider.context.qps)
        # What is left of the last round may include destroyed QPs, and lack new ones.
        self.owed = count + len(self._unswept) if count > len(self.recent) else 0


class Poller:
    """Wakes QPs, keeps the fabric's clock on wall time, and says how long the supervisor may sleep."""

    def __init__(self, fabric: Fabric, bus: Bus) -> None:
        self.devices: list[Doorbells] = []
        self._fabric = fabric
        self._bus = bus
        self._epoch = monotonic() - fabric.now
        self._last_work = self._next_sweep = 0.0
        self._is_owing = False

    def look(self) -> float | None:
        """Do the work that can be seen, and return the seconds until the next look."""
        if self._answer_all():
            self._answer_all()  # A program on another core has replied by now.
        now = monotonic()
        due = self._fabric.clock.next_due
        if (due is not None and due <= now - self._epoch) or self._fabric.schedule.waiting:
            self._keep_time(now)
            self.publish()
            return 0.0
        quiet = now - self._last_work
        if self._is_owing and (quiet > _LULL or now > self._next_sweep):
            self._sweep(now + _SWEEP_SLICE)
            if quiet > _LULL:
                return 0.0
        nap = min(max(quiet * _NAP_SHARE, _SHORTEST_NAP), _LONGEST_NAP) if self.devices else None
        if due is not None:
            return min(due + self._epoch - now, nap or float("inf"))
        return nap

    def drain(self) -> None:
        """Run all that has been posted, as hardware would have by the time that a command reaches it."""
        self._keep_time(monotonic())
        self.look()
        while self._is_owing:
            self._sweep(float("inf"))

    def expect_work(self) -> None:
        """A command often comes just before a doorbell."""
        self._last_work = monotonic() - 2 * _LULL

    def publish(self) -> None:
        """Make what the engine has stored visible, and only then raise completion events."""
        self._bus.flush()
        for bells in self.devices:
            context = bells.provider.context
            if context.unannounced:
                context.notify_cqs()

    def _keep_time(self, now: float) -> None:
        self._fabric.advance(max(now - self._epoch - self._fabric.now, 0.0))

    def _answer_all(self) -> bool:
        was_rung = False
        for bells in self.devices:
            if (values := bells.read(bells.pages)) != bells.quiet:
                self._answer(bells, values)
                was_rung = True
        return was_rung

    def _answer(self, bells: Doorbells, values: tuple[bytes, ...]) -> None:
        now = monotonic()
        self._fabric.clock.now = now - self._epoch  # `look` goes on to fire the timers that this makes due.
        recent, woken = bells.recent, []
        for offset, value in bells.take(values):
            self._bus.bursting = True
            try:
                qp = bells.provider.doorbell(offset, value)
            except RuleBroken as broken:
                bells.provider.context.report(broken, f"the write of {value.hex()} at {offset:#x} has no effect")
                qp = None
            if qp is not None and qp not in woken:
                woken.append(qp)
                self._wake(qp)
                recent[qp] = now
            else:
                self._bus.end_burst()
        if len(recent) > len(woken):
            self._revisit(recent, woken, now)
        if woken:
            bells.owe_all()
            self._is_owing = self._is_owing or bells.owed > 0
        self._last_work = monotonic()

    def _revisit(self, recent: dict[QPContext, float], woken: list[QPContext], now: float) -> None:
        for qp, last in list(recent.items()):
            if qp in woken:
                continue
            if self._wake(qp):
                recent[qp] = now
            elif qp.is_destroyed or now - last > _RECENT_FOR:
                del recent[qp]
        while len(recent) > _RECENT_QPS:
            del recent[next(iter(recent))]

    def _sweep(self, until: float) -> None:
        start = now = monotonic()
        for bells in self.devices:
            while bells.owed and now < until:
                qp = bells.next_owed()
                if qp is not None and qp.state is not QPState.RESET and self._wake(qp):
                    # Where one doorbell was lost, so were others: carry on.
                    bells.recent[qp] = self._last_work = monotonic()
                    start = until = self._last_work + _SWEEP_SLICE
                now = monotonic()
        self._next_sweep = now + (now - start) / _SWEEP_SHARE
        self._is_owing = any(bells.owed for bells in self.devices)

    def _wake(self, qp: QPContext) -> bool:
        """Run a QP's send ring as one burst. True if it had work."""
        fabric, bus = self._fabric, self._bus
        before = fabric.messages
        bus.bursting = True
        qp.wake()
        bus.end_burst()
        if bus.dirty or fabric.messages != before:
            self.publish()
            return True
        return False
