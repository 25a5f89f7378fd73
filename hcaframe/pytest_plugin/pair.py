"""The connected pair that most tests start from."""

from __future__ import annotations

from typing import NamedTuple

from hcaframe.api import QP, Capability, Device, QPCap, QPType, connect

_DEPTH, _ENTRIES, _INLINE = 128, 4, 64


class Pair(NamedTuple):
    a: QP
    b: QP


def connected_pair(near: Device, far: Device) -> Pair:
    pair = Pair(_create_qp(near), _create_qp(far))
    connect(*pair)
    return pair


def _create_qp(device: Device) -> QP:
    depth, entries = min(_DEPTH, device.profile.max_qp_wr), min(_ENTRIES, device.profile.max_sge)
    inline = _INLINE if Capability.INLINE_DATA in device.capabilities else 0
    cap = QPCap(
        max_send_wr=depth, max_recv_wr=depth, max_send_sge=entries, max_recv_sge=entries, max_inline_data=inline
    )
    # Twice the depth, since a driver may grant more slots than were asked for.
    send_cq, recv_cq = (device.create_cq(min(2 * depth, device.profile.max_cqe)) for _ in range(2))
    return device.alloc_pd().create_qp(QPType.RC, send_cq, recv_cq, cap)
