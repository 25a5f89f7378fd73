"""An open device."""

from __future__ import annotations

import os
import weakref
from collections import deque
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

from attrs import frozen

from hcaframe.abi.enums import MTU, EventType, GidType, LinkLayer, PortState
from hcaframe.abi.profile import Profile
from hcaframe.abi.work import SGE
from hcaframe.buffers.memory import HostMemory
from hcaframe.config import Config, Selection, load_config
from hcaframe.engine.fabric import Fabric
from hcaframe.engine.hca import Hca
from hcaframe.engine.port import Port
from hcaframe.engine.resource import Resource
from hcaframe.errors import require_range
from hcaframe.registry import Registry, installed
from hcaframe.toolkit.host import Host
from hcaframe.toolkit.variant import Variant
from hcaframe.verbs.cq import CQ, CompChannel
from hcaframe.verbs.handle import expect
from hcaframe.verbs.pd import PD
from hcaframe.verbs.receive_queues import WQ
from hcaframe.verbs.steering import RwqIndTable

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

#: Beyond this many unread asynchronous events, the oldest are dropped.
MAX_EVENTS = 1 << 16


@frozen
class AsyncEvent:
    event_type: EventType
    #: The QP, CQ, SRQ or WQ; the port's number; or None for the device.
    element: Any


@frozen(kw_only=True)
class PortAttr:
    state: PortState
    link_layer: LinkLayer
    active_mtu: MTU
    max_msg_sz: int
    lid: int
    lmc: int
    mac: bytes
    #: The entries of the tables that are in use.
    gids: tuple[bytes, ...]
    gid_types: tuple[GidType, ...]
    pkeys: tuple[int, ...]


class Device:
    """Made by `open_device`. `driver` is the driver half, and `context.adapter` the adapter half."""

    def __init__(
        self, selection: Selection, fabric: Fabric, registry: Registry, plugins: Iterable[object], owns_fabric: bool
    ) -> None:
        self.variant = selection.variant
        self.options = selection.options
        self.profile = selection.profile
        self.capabilities = self.profile.capabilities
        self.fabric = fabric
        self.registry = registry
        self._owns_fabric = owns_fabric
        self._events: deque[AsyncEvent] = deque(maxlen=MAX_EVENTS)
        self.memory = HostMemory()
        self.hca = Hca(fabric, self.profile, self.variant.adapter, self.options)
        self.name = self.hca.name
        self.violations = self.hca.violations
        try:
            self.context = self.hca.open(self.memory)
            self.context.on_event = self._queue_event
            self.host = Host(self.context, self.memory)
            self.driver = self.variant.driver(self.host)
            self.hooks = registry.bind(self.driver, plugins)
        except BaseException:
            self.hca.close()
            raise

    def query_device(self) -> Profile:
        return self.profile

    def query_port(self, port_num: int = 1) -> PortAttr:
        port = self.hca.port(port_num)
        return PortAttr(
            state=port.state,
            link_layer=port.link_layer,
            active_mtu=port.active_mtu,
            max_msg_sz=self.profile.max_msg_sz,
            lid=port.lid,
            lmc=port.lmc,
            mac=port.mac,
            gids=tuple(port.gids),
            gid_types=tuple(port.gid_types),
            pkeys=tuple(port.pkeys),
        )

    def query_gid(self, port_num: int = 1, index: int = 0) -> bytes:
        """An entry that is not in use reads as zeros."""
        gids = self.hca.port(port_num).gids
        require_range("index", index, self.profile.gid_tbl_len - 1)
        return gids[index] if index < len(gids) else bytes(16)

    def query_pkey(self, port_num: int = 1, index: int = 0) -> int:
        pkeys = self.hca.port(port_num).pkeys
        require_range("index", index, len(pkeys) - 1)
        return pkeys[index]

    def alloc_pd(self, *, number: int | None = None) -> PD:
        with self.fabric.lock:
            return PD(self, self.context.alloc_pd(number))

    def create_comp_channel(self) -> CompChannel:
        self.context.require_usable()
        return CompChannel(self)

    def create_cq(self, cqe: int, channel: CompChannel | None = None, *, number: int | None = None) -> CQ:
        with self.fabric.lock:
            return CQ(self, cqe, None if channel is None else expect("channel", channel, CompChannel), number)

    def create_rwq_ind_table(self, wqs: Sequence[WQ]) -> RwqIndTable:
        with self.fabric.lock:
            return RwqIndTable(self, wqs)

    def sge(self, buffer: ReadableBuffer) -> SGE:
        """An entry for an INLINE send from a buffer that is not registered. Its address lasts as long as it does."""
        with self.fabric.lock:
            self.context.require_usable(even_if_fatal=True)
            block = self.memory.map(buffer)
        entry = SGE(block.addr, len(block.view), 0)
        weakref.finalize(entry, self.memory.abandon, block.addr)
        return entry

    def get_async_event(self) -> AsyncEvent | None:
        """The oldest unread event, or None. It does not wait, and events need no acknowledgement."""
        with self.fabric.lock:
            return self._events.popleft() if self._events else None

    def async_events(self) -> list[AsyncEvent]:
        """Take all the unread events."""
        return list(iter(self.get_async_event, None))

    @property
    def closed(self) -> bool:
        return self.hca.is_closed

    def close(self) -> None:
        """Destroy everything that was made on the device, and take it off the fabric."""
        with self.fabric.lock:
            if self._owns_fabric and self.fabric.hcas == [self.hca]:
                self.fabric.close()
            self.hca.close()
            self.memory.clear()

    def _queue_event(self, event: EventType, subject: Resource | Port | None) -> None:
        element = subject.number if isinstance(subject, Port) else subject and subject.owner
        self._events.append(AsyncEvent(event, element))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Device {self.name}, {self.variant.name}{', closed' * self.closed}>"


def open_device(
    driver: str | Variant | None = None,
    *,
    fabric: Fabric | None = None,
    config: Config | str | os.PathLike[str] | None = None,
    registry: Registry | None = None,
    plugins: Iterable[object] = (),
    **options: object,
) -> Device:
    """Open a new adapter.

    :param driver: a variant, or the name of one or of a plugin. By default the configuration decides.
    :param fabric: the fabric to join. By default a new one, with the configuration's seed and faults.
    :param config: the file to read in place of the nearest one. `Config()` reads none.
    :param registry: the plugins to choose from, in place of the installed ones.
    :param plugins: objects that wrap hooks on this device alone.
    :param options: the variant's options; `hcaframe drivers` lists them.
    """
    registry = installed() if registry is None else expect("registry", registry, Registry)
    config = config if isinstance(config, Config) else load_config(config)
    selection = config.select(driver, options, registry)
    if fabric is not None:
        with expect("fabric", fabric, Fabric).lock:
            return Device(selection, fabric, registry, plugins, owns_fabric=False)
    device = Device(selection, Fabric(config.seed), registry, plugins, owns_fabric=True)
    for fault in config.faults():
        device.fabric.inject(fault)
    return device
