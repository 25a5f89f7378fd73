"""How a message finds its responder, and what its headers tell that responder."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from hcaframe.abi.attributes import AHAttr
from hcaframe.abi.enums import GidType
from hcaframe.engine import checks
from hcaframe.engine.headers import PERMISSIVE_LID
from hcaframe.engine.operation import Destination, Operation
from hcaframe.engine.port import Port, is_multicast_gid, is_multicast_lid
from hcaframe.engine.replies import ACK, Reply, silence
from hcaframe.rules import RuleBroken

if TYPE_CHECKING:
    from hcaframe.engine.qp import QPContext

_PARTITION = 0x7FFF
_FULL_MEMBER = 0x8000
_USE_OWN_QKEY = 1 << 31


class Route:
    """From one QP to one destination. Its attributes are what the packet headers would hold."""

    is_unicast = True

    def __init__(self, sender: QPContext, destination: Destination) -> None:
        self.sender = sender
        self.destination = destination
        self.av = av = destination.av
        self.source = source = sender.port
        #: Found when first needed, since the destination may not exist yet.
        self.target: Port | None = None
        #: Set by a responder that has checked the route, for as long as nothing changes. It stands in for `deliver`.
        self.shortcut: Callable[[Operation], Reply] | None = None
        self.source_qpn = sender.spec.qp_num
        self.dest_qpn = destination.qpn
        self.qkey = sender.attr.qkey if destination.qkey & _USE_OWN_QKEY else destination.qkey
        self.pkey = source.pkeys[sender.attr.pkey_index] if destination.pkey is None else destination.pkey
        self.sl = av.sl
        self.dlid = av.dlid
        self.slid = PERMISSIVE_LID if av.dlid == PERMISSIVE_LID else source.lid | av.src_path_bits % (1 << source.lmc)
        self.is_global = av.is_global
        self.dgid = av.grh.dgid
        if av.is_global and av.grh.sgid_index >= len(source.gids):
            raise checks.PATH_ADDRESS.broken(source=f"{source} has no GID at index {av.grh.sgid_index}")
        index = av.grh.sgid_index if av.is_global else 0
        self.sgid = source.gids[index]
        self.gid_type: GidType = source.gid_types[index]
        #: As the receiver counts them. It sets them when it accepts the route.
        self.pkey_index = self.dlid_path_bits = 0

    def deliver(self, op: Operation) -> Reply:
        qp = self.receiver()
        return silence(self._explain_loss()) if qp is None else qp.responder.accept(op)

    def receiver(self) -> QPContext | None:
        """The QP that a message would reach now."""
        target = self.target or self._find_target()
        if target is None or not (target.is_active and self.source.is_active):
            return None
        return target.hca.qps.get(self.dest_qpn) if self.dest_qpn > 1 else target.special_qps.get(self.dest_qpn)

    def reaches(self, port: Port) -> bool:
        return self.dlid == PERMISSIVE_LID or port.answers_to(self.av)

    def shares_partition(self, pkey: int) -> bool:
        return not (pkey ^ self.pkey) & _PARTITION and bool((pkey | self.pkey) & _FULL_MEMBER)

    def _find_target(self) -> Port | None:
        ports = self.source.hca.fabric.ports_on(self.source.link_layer)
        if self.dlid == PERMISSIVE_LID and not self.source.is_ethernet:
            # Directed routes are not modelled: the link's far end is the first other device that has the QP.
            ports.sort(key=lambda port: port.hca is self.source.hca)
            return next((port for port in ports if self.dest_qpn in port.special_qps), None)
        # Several ports may hold one of the host's IP addresses; then the QP number decides.
        ports = [port for port in ports if port.answers_to(self.av)]
        for port in ports:
            if (qp := port.hca.qps.get(self.dest_qpn)) and qp.port is port:
                self.target = port
                return port
        return ports[0] if ports else None

    def _explain_loss(self) -> RuleBroken:
        target = self.target or self._find_target()
        for port in (self.source, target):
            if port is not None and not port.is_active and not port.hca.is_closed:
                return checks.LINK_DOWN.broken(port=f"{port} is down")
        if self.source.hca.fabric.qp_numbers.was_released(self.dest_qpn):
            return checks.PEER_GONE.broken(peer=f"QP {self.dest_qpn:#08x} has been destroyed")
        if target is not None:
            return checks.PATH_ADDRESS.broken(destination=f"{target} has no QP {self.dest_qpn:#08x}")
        lid = "" if self.source.is_ethernet else f"LID {self.dlid:#x}"
        gid = f"GID {self.dgid.hex(':', 2)}" if self.is_global else ""
        return checks.PATH_ADDRESS.broken(destination=f"no port has {' and '.join(filter(None, (lid, gid)))}")


class MulticastRoute(Route):
    is_unicast = False

    def reaches(self, port: Port) -> bool:
        return True

    def deliver(self, op: Operation) -> Reply:
        if self.source.is_active:
            for qp in self.source.hca.fabric.multicast.members(self):
                reply = qp.responder.accept(op)
                if isinstance(reply.reason, RuleBroken):
                    self.sender.report(reply.reason, f"{qp} drops its copy, and shows no sign")
        return ACK


def route_to(sender: QPContext, destination: Destination) -> Route:
    return (MulticastRoute if _is_multicast(sender.port, destination.av) else Route)(sender, destination)


def _is_multicast(source: Port, av: AHAttr) -> bool:
    return is_multicast_gid(av.grh.dgid) if source.is_ethernet else is_multicast_lid(av.dlid)
