"""Multicast groups."""

from __future__ import annotations

import errno
from typing import TYPE_CHECKING

from hcaframe.abi.attributes import check_gid
from hcaframe.abi.enums import QPCreateFlags, QPType
from hcaframe.abi.profile import Capability
from hcaframe.engine.port import is_multicast_gid, is_multicast_lid
from hcaframe.errors import VerbsError, invalid, require_range

if TYPE_CHECKING:
    from hcaframe.engine.qp import QPContext
    from hcaframe.engine.routes import Route


class MulticastGroups:
    """The QPs that are attached to each GID, with the LID that each gave."""

    def __init__(self) -> None:
        self._groups: dict[bytes, dict[QPContext, int]] = {}

    def attach(self, qp: QPContext, gid: bytes, lid: int) -> None:
        profile = qp.context.profile
        profile.require(Capability.MULTICAST)
        if qp.qp_type is not QPType.UD:
            raise invalid(f"only a UD QP can join a multicast group, and this is {qp.qp_type.name}")
        check_gid("gid", gid)
        require_range("lid", lid, 0xFFFF)
        if not is_multicast_gid(gid):
            raise invalid(f"{gid.hex(':', 2)} is not a multicast GID")
        if not qp.port.is_ethernet and not is_multicast_lid(lid):
            raise invalid(f"{lid:#x} is not a multicast LID (0xc000 to 0xfffe)")
        if gid not in self._groups and len(self._groups) >= profile.max_mcast_grp:
            raise VerbsError(errno.ENOMEM, f"the fabric has reached max_mcast_grp of {profile.max_mcast_grp}")
        self._groups.setdefault(gid, {})[qp] = lid
        qp.groups.add(gid)

    def detach(self, qp: QPContext, gid: bytes) -> None:
        check_gid("gid", gid)
        if gid not in qp.groups:
            raise invalid(f"{qp} is not attached to {gid.hex(':', 2)}")
        qp.groups.remove(gid)
        del self._groups[gid][qp]
        if not self._groups[gid]:
            del self._groups[gid]

    def members(self, route: Route) -> list[QPContext]:
        """The QPs that get a copy."""
        source = route.source
        blocks_itself = route.sender.spec.create_flags & QPCreateFlags.BLOCK_SELF_MCAST_LB
        return [
            qp
            for qp, lid in self._groups.get(route.dgid if route.is_global else b"", {}).items()
            if qp.port.is_active
            and qp.port.link_layer is source.link_layer
            and (source.is_ethernet or lid == route.dlid)
            and not (blocks_itself and qp is route.sender)
        ]
