"""What a plugin tells the replayer about one case. docs/replay.md has the format of cases."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeAlias, TypeVar

from attrs import frozen

from hcaframe.buffers.memory import Bytes
from hcaframe.buffers.ring import Ring
from hcaframe.buffers.segment import Segment
from hcaframe.errors import HcaError
from hcaframe.toolkit.queues import WorkQueue
from hcaframe.toolkit.variant import Variant
from hcaframe.verbs.cq import CQ
from hcaframe.verbs.device import Device
from hcaframe.verbs.qp import QP
from hcaframe.verbs.receive_queues import SRQ

Json: TypeAlias = dict[str, Any]
T = TypeVar("T", int, str, bool)


class CaseError(HcaError, ValueError):
    """A case that is malformed, or that cannot be set up."""


@frozen
class Stage:
    """The verbs objects of a case that is being played. `qp.queues`, `cq.queue` and `srq.queue` are the driver's."""

    device: Device
    qp: QP
    cq: CQ
    srq: SRQ | None

    @property
    def queues(self) -> dict[str, WorkQueue]:
        """The work queues that exist, by their names in a case."""
        queues = {"sq": self.qp.queues.sq, "rq": self.qp.queues.rq, "srq": self.srq and self.srq.queue}
        return {name: queue for name, queue in queues.items() if queue}

    @property
    def rings(self) -> dict[str, Ring]:
        return {name: queue.ring for name, queue in self.queues.items()} | {"cq": self.cq.queue.ring}


class Claim(ABC):
    """A subclass needs only `select`. The other methods are for what a family's cases have beyond the common keys.

    The replayer forces the numbers of the PD, QP, CQ and SRQ, and applies `sqp_start`, `port`, `port_num`,
    `pkey_index`, `qkey` and `sq_psn`. It fills in `granted`, `layout`, `hw_qpn`, `errno`, `bad_wr`, `wr_ids`, the ring
    changes, `dbrec` for each ring that has a record, the doorbells, `result`, `wcs` and `memory`.
    """

    #: The layouts of doorbell writes, by their offset, for naming a field that differs.
    doorbells: ClassVar[Mapping[int, type[Segment]]] = {}
    #: The fields of `ibv_wc` that the real driver sets in a failed completion.
    error_fields: ClassVar[Sequence[str]] = ("wr_id", "status", "vendor_err", "qp_num")

    def __init__(self, case: Mapping[str, Any]) -> None:
        """The common keys of `case` have been checked. It may hold no results."""
        self.case = case

    def told(self, path: str, default: T) -> T:
        """The value at a path such as "device.max_wqes", or `default`. One of another type raises `CaseError`."""
        section, key = path.split(".")
        value: T = self.case.get(section, {}).get(key, default)
        if type(value) is not type(default) or (isinstance(value, int) and value >> 64):
            raise CaseError(f"{path} is {value!r}, and must be a value like {default!r}")
        return value

    @abstractmethod
    def select(self) -> tuple[Variant, Mapping[str, object]]:
        """Translate the case's `device` into a variant, evolved if its limits differ, and that variant's options."""

    def opened(self, device: Device) -> None:  # noqa: B027
        """Runs before any queue is made."""

    def created(self, stage: Stage) -> None:  # noqa: B027
        """Runs once the queues are made, before the QP leaves RESET."""

    def buffers(self, stage: Stage) -> Mapping[str, Bytes]:
        """Further memory whose changes each step records like a ring's, by its key."""
        return {}

    def amend_case(self, stage: Stage, results: Json) -> None:  # noqa: B027
        """Add to the case's own `results`, such as to its `layout`. Bytes listed under `ignore` are then left out."""

    def amend_step(self, stage: Stage, step: Mapping[str, Any], results: Json) -> None:  # noqa: B027
        """Add to the `results` of the `step` that has just run."""

    def departure(self, step: Mapping[str, Any]) -> str | None:
        """Why this driver differs on purpose from the recorded `step`, or None if it must not.

        Asked of each step up to the first that differs; the caps and the layout count as part of `create`. Give a
        reason only for the very step in which the two drivers part ways. A case's `quirks` are handled for you.
        """
        return None
