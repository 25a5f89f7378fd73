"""What an adapter is told when a queue is created: numbers, sizes and addresses, as firmware is."""

from __future__ import annotations

from collections.abc import Mapping

from attrs import Factory, frozen

from hcaframe.abi.attributes import QPCap
from hcaframe.abi.enums import QPType
from hcaframe.buffers.ring import RingLayout


@frozen(kw_only=True)
class CQSpec:
    """A CQ that is about to be made."""

    number: int
    cqe: int


@frozen(kw_only=True)
class RQSpec:
    """An SRQ or a WQ that is about to be made. `flags` are a WQ's."""

    number: int
    pd_num: int
    max_wr: int
    max_sge: int
    flags: int = 0


@frozen(kw_only=True)
class QPSpec:
    """A QP that is about to be made. What the device lacks, or cannot hold, has already been refused."""

    #: The number in doorbells and CQEs.
    number: int
    #: The number that programs and peers see. It differs from `number` on QP0 and QP1.
    qp_num: int
    qp_type: QPType
    pd_num: int
    #: What was asked for. The receive sizes are 0 with an SRQ.
    cap: QPCap
    sq_sig_all: bool = False
    create_flags: int = 0
    srq_num: int | None = None
    port_num: int = 1


@frozen(kw_only=True)
class CQLayout:
    #: The granted number of entries.
    cqe: int
    ring: RingLayout
    #: Whatever else this family's firmware is told, by name.
    extra: Mapping[str, int] = Factory(dict)


@frozen(kw_only=True)
class RQLayout:
    """An SRQ or a WQ, with the granted sizes."""

    max_wr: int
    max_sge: int
    ring: RingLayout
    extra: Mapping[str, int] = Factory(dict)


@frozen(kw_only=True)
class QPLayout:
    #: What was granted.
    cap: QPCap
    sq: RingLayout
    rq: RingLayout
    #: True where the adapter itself applies `sq_sig_all`, and not the driver in each WQE.
    signal_all: bool = False
    extra: Mapping[str, int] = Factory(dict)
