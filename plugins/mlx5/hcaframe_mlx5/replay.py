"""Sets the device up as libmlx5 found it in a recorded case."""

from collections.abc import Mapping
from typing import Any, ClassVar

from attrs import evolve

from hcaframe import Device
from hcaframe.inspect.replay import CaseError, Claim, Json, Stage
from hcaframe.toolkit import Segment, Variant
from hcaframe_mlx5.driver import Mlx5Driver
from hcaframe_mlx5.segments import (
    CQ_DOORBELL,
    MAX_RECEIVE_WQE,
    MAX_SEND_WQE,
    REGISTER_SIZE,
    SEND_DOORBELLS,
    UNIT,
    Counter,
    CqDoorbell,
    SendDoorbell,
)
from hcaframe_mlx5.variants import CONNECTX5

#: What would change the bytes, and has only one value here.
_FIXED: dict[str, Any] = {"signatures": False, "bf_reg_size": REGISTER_SIZE}


class Mlx5Claim(Claim):
    doorbells: ClassVar[Mapping[int, type[Segment]]] = {
        CQ_DOORBELL: CqDoorbell,
        **dict.fromkeys(SEND_DOORBELLS, SendDoorbell),
    }
    error_fields = (*Claim.error_fields, "wc_flags")

    def select(self) -> tuple[Variant, Mapping[str, object]]:
        for name, value in _FIXED.items():
            if self.told(f"device.{name}", value) != value:
                raise CaseError(f"device.{name} must be {value}: no other is modelled")
        usual = CONNECTX5.profile
        profile = evolve(
            usual,
            max_qp_wr=max(self.told(f"device.{name}", usual.max_qp_wr) for name in ("max_send_wqebb", "max_recv_wr")),
            max_srq_wr=self.told("device.max_srq_recv_wr", usual.max_srq_wr),
            max_sge=self.told("device.max_rq_desc_sz", MAX_RECEIVE_WQE) // UNIT,
            max_send_sge=self.told("device.max_sq_desc_sz", MAX_SEND_WQE) // UNIT,
        )
        options = {
            "lineage": self.told("device.lineage", "rdma-core"),
            "blueflame": self.told("device.blueflame", False),
            "scatter_to_cqe": self.told("device.scatter_to_cqe", False),
            "cqe_size": self.told("device.cqe_size", 64),
            "cqe_version": self.told("device.cqe_version", 1),
        }
        return evolve(CONNECTX5, profile=profile), options

    def opened(self, device: Device) -> None:
        assert isinstance(device.driver, Mlx5Driver)
        if (user_index := self.told("qp.user_index", 0)) >> 24:
            raise CaseError(f"qp.user_index is {user_index}, and must fit in 24 bits")
        device.driver.spare_indices.append(user_index)

    def amend_step(self, stage: Stage, step: Mapping[str, Any], results: Json) -> None:
        # A QP on an SRQ has the word for a receive counter all the same.
        results["dbrec"].setdefault("rq", bytes(Counter.size).hex())
