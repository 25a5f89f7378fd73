"""One adapter on a fabric: its ports, and the tables that all the processes which open it share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hcaframe.abi.enums import EventType
from hcaframe.abi.profile import Profile
from hcaframe.buffers.memory import Memory
from hcaframe.engine.adapter import Adapter
from hcaframe.engine.context import Context
from hcaframe.engine.fabric import Fabric
from hcaframe.engine.port import Port
from hcaframe.engine.resource import Numbers
from hcaframe.errors import require_range
from hcaframe.rules import Violation, Violations

if TYPE_CHECKING:
    from hcaframe.engine.ethernet import Flow
    from hcaframe.engine.keys import Grant, Region
    from hcaframe.engine.qp import QPContext
    from hcaframe.engine.windows import MemoryWindow


class Hca:
    def __init__(self, fabric: Fabric, profile: Profile, adapter: Callable[[Context], Adapter], options: Any) -> None:
        self.fabric = fabric
        self.profile = profile
        self.options = options
        self.adapter_class = adapter
        self.name = fabric.name_device(profile.name_prefix)
        self.violations = fabric.violations[self.name] = Violations()
        self.is_closed = False
        self.is_fatal = False
        self.contexts: list[Context] = []
        self.counts: Counter[str] = Counter()
        self.qps: dict[int, QPContext] = {}
        self.lkeys: dict[int, Region] = {}
        self.rkeys: dict[int, Grant] = {}
        self.windows: dict[int, MemoryWindow] = {}
        self.flows: dict[Flow, None] = {}
        self.pd_numbers = Numbers(1)
        self.cq_numbers = Numbers(0x80)
        self.srq_numbers = Numbers(0x10)
        self.table_numbers = Numbers(1)
        self.ports = [Port(self, number + 1, fabric.number_port()) for number in range(profile.phys_port_cnt)]
        self.node_guid = self.ports[0].guid
        fabric.hcas.append(self)
        fabric.faults.update_ports()

    def open(self, memory: Memory, *, sees_doorbells: bool = True) -> Context:
        """Open the device for one address space."""
        context = Context(self, memory, sees_doorbells)
        self.contexts.append(context)
        return context

    def port(self, number: int) -> Port:
        require_range("port_num", number, len(self.ports), 1)
        return self.ports[number - 1]

    def pick_qp_number(self, forced: int | None = None) -> int:
        base = self.profile.special_qpn_base
        return self.fabric.qp_numbers.pick(forced, avoid=range(base, base + 4))

    def raise_event(self, event: EventType, port: Port | None = None) -> None:
        for context in self.contexts:
            context.on_event(event, port)

    def fail(self, cause: Violation) -> None:
        """A catastrophic error: everything outstanding is flushed, and nothing new can be made."""
        if not self.is_fatal:
            self.is_fatal = True
            self.raise_event(EventType.DEVICE_FATAL)
            for context in self.contexts:
                for qp in context.qps.values():
                    qp.enter_error(cause)
                for wq in context.wqs.values():
                    wq.enter_error(cause)

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            for context in list(self.contexts):
                context.close()
            for port in self.ports:
                port.is_active = False
            self.fabric.hcas.remove(self)
