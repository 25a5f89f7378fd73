"""What all the identifiers of a fabric share."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from random import Random
from typing import TYPE_CHECKING

from hcaframe.engine.fabric import Fabric
from hcaframe.uverbs.cm.addresses import Attachment, Endpoint, port_of
from hcaframe.uverbs.cm.services import Binding, Services

if TYPE_CHECKING:
    from hcaframe.uverbs.cm.identifier import Identifier


class Manager:
    """`on_listeners` is given all that listen, whenever one starts or stops.

    Without `ip_based_gids`, Ethernet paths run between link-local GIDs, which are all that some providers can send to.
    """

    def __init__(
        self,
        fabric: Fabric,
        on_listeners: Callable[[Iterable[Binding]], None] = lambda _: None,
        ip_based_gids: bool = True,
    ) -> None:
        self.fabric = fabric
        self.services: Services[Identifier] = Services(on_listeners)
        self.fresh_groups = itertools.count(1)
        self._ip_based_gids = ip_based_gids
        self._random = Random(fabric.seed or 0)

    def attach(self, endpoint: Endpoint) -> Attachment | None:
        """Where an address is, if anywhere."""
        port = port_of(self.fabric, endpoint)
        return Attachment.of(port, endpoint.ip if self._ip_based_gids else None) if port else None

    def pick_psn(self) -> int:
        return self._random.getrandbits(24)
