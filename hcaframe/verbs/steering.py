"""Flow rules, indirection tables and the QPs that spread frames over them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from ipaddress import ip_address
from typing import TYPE_CHECKING, Any, TypeAlias

from hcaframe.engine import ethernet
from hcaframe.engine.frames import FIELD_SIZES
from hcaframe.errors import invalid
from hcaframe.verbs.handle import Handle, as_list, expect
from hcaframe.verbs.receive_queues import WQ

if TYPE_CHECKING:
    from hcaframe.verbs.device import Device
    from hcaframe.verbs.pd import PD

FieldValue: TypeAlias = bytes | int | str
FieldMatch: TypeAlias = FieldValue | tuple[FieldValue, FieldValue]
#: The key of Microsoft's RSS specification, which most programs use.
DEFAULT_HASH_KEY = bytes.fromhex("6d5a56da255b0ec24167253d43a38fb0d0ca2bcbae7b30b477cb2da38030f20c6a42b73bbeac01fa")


class Flow(Handle[ethernet.Flow]):
    def __init__(self, qp: Handle[Any], match: Mapping[str, FieldMatch], priority: int, port_num: int) -> None:
        pairs = {}
        for name, wanted in match.items():
            size = FIELD_SIZES.get(name, 16)
            value, mask = wanted if isinstance(wanted, tuple) and len(wanted) == 2 else (wanted, b"\xff" * size)
            pairs[name] = (_field_bytes(name, value, size), _field_bytes(name, mask, size))
        with qp.device.fabric.lock:
            super().__init__(qp.device, ethernet.Flow(qp.context, pairs, priority, port_num))


class RwqIndTable(Handle[ethernet.IndirectionTable]):
    def __init__(self, device: Device, wqs: Sequence[WQ]) -> None:
        contexts = [expect("an entry of the table", wq, WQ).context for wq in as_list(wqs)]
        super().__init__(device, ethernet.IndirectionTable(device.context, contexts))


class RssQP(Handle[ethernet.HashQP]):
    """A raw packet QP that has no queues of its own. It is ready as soon as it is made."""

    def __init__(self, pd: PD, table: RwqIndTable, hash_fields: int, hash_key: bytes, create_flags: int) -> None:
        super().__init__(pd.device, ethernet.HashQP(pd.context, table.context, hash_fields, hash_key, create_flags))
        self.qp_num = self.context.number

    def create_flow(self, *, priority: int = 0, port_num: int = 1, **match: FieldMatch) -> Flow:
        """As `QP.create_flow`."""
        return Flow(self, match, priority, port_num)


def _field_bytes(name: str, value: FieldValue, size: int) -> bytes:
    try:
        if isinstance(value, str):
            return bytes.fromhex(value.replace(":", "")) if name.endswith("_mac") else ip_address(value).packed
        return value.to_bytes(size) if isinstance(value, int) else bytes(value)
    except (ValueError, OverflowError, TypeError) as error:
        raise invalid(f"the flow field {name} cannot be {value!r}: {error}") from None
