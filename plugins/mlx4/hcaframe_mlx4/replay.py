"""What `hcaframe replay` needs to know of mlx4's cases."""

import errno
from collections.abc import Mapping
from typing import Any, cast

from attrs import evolve

from hcaframe.inspect.replay import CaseError, Claim, Json, Stage
from hcaframe.toolkit import SPECIAL_QP_TYPES, QPType, Variant
from hcaframe_mlx4.driver.address import LINK_ADDRESS
from hcaframe_mlx4.driver.send import FixedRing
from hcaframe_mlx4.options import Mlx4Options
from hcaframe_mlx4.segments import (
    BLUEFLAME,
    BLUEFLAME_BUFFER,
    SEND_DOORBELL,
    UNIT,
    Control,
    Datagram,
    SendDoorbell,
)
from hcaframe_mlx4.variants import CONNECTX, CONNECTX3

#: The keys of a case's `device` that are options under the same names.
_OPTIONS = ("lineage", "firmware", "host_bits", "cqe_size", "max_wqes", "max_sq_sg", "max_rq_sg", "max_sq_desc_sz")


class Mlx4Claim(Claim):
    doorbells = {SEND_DOORBELL: SendDoorbell, BLUEFLAME: Control, BLUEFLAME + BLUEFLAME_BUFFER: Control}  # noqa: RUF012

    @property
    def _is_kernel(self) -> bool:
        return self.told("device.lineage", "rdma-core") == "kernel"

    def select(self) -> tuple[Variant, Mapping[str, object]]:
        variant = CONNECTX if self._is_kernel else CONNECTX3
        defaults = Mlx4Options(**variant.defaults)  # type: ignore[arg-type]
        options = {name: self.told(f"device.{name}", getattr(defaults, name)) for name in _OPTIONS}
        options["max_rq_sg"] = self.told("device.max_sge", options["max_rq_sg"])
        options["blueflame"] = self.told("device.blueflame", False)
        register = 2 * BLUEFLAME_BUFFER
        if options["blueflame"] and self.told("device.bf_reg_size", register) != register:
            raise CaseError(f"device.bf_reg_size must be {register}, the size of a ConnectX's BlueFlame register")
        profile = evolve(variant.profile, max_qp_wr=self.told("device.max_qp_wr", options["max_wqes"]))
        return evolve(variant, profile=profile), options

    def amend_case(self, stage: Stage, results: Json) -> None:
        geometry = _send_ring(stage).geometry
        if self._is_kernel:
            results["layout"]["sq"] |= {"max_blocks_per_wr": geometry.blocks_per_request, "spare": geometry.spare}
        elif stage.qp.qp_type is QPType.UD:
            # rdma-core copies the VLAN and the MAC from memory that it never initialised.
            slots = range(0, geometry.slots * geometry.block, geometry.block)
            results["ignore"] = {"sq": [[at + UNIT + LINK_ADDRESS, Datagram.size - LINK_ADDRESS] for at in slots]}

    def amend_step(self, stage: Stage, step: Mapping[str, Any], results: Json) -> None:
        if self._is_kernel and step["op"] in ("create", "post_send"):
            results["sq_next_block"] = _send_ring(stage).next_block

    def departure(self, step: Mapping[str, Any]) -> str | None:
        if step.get("clobbered"):
            return "Linux stamps over an outstanding request, and this driver puts that stamp off"
        is_special = self.told("qp.type", "") in {qp_type.name for qp_type in SPECIAL_QP_TYPES}
        if is_special and step.get("errno") == errno.EINVAL:
            return "Linux refuses an opcode after it has begun to write the WQE, and this driver before"
        return None


def _send_ring(stage: Stage) -> FixedRing:
    return cast(FixedRing, stage.qp.queues.sq)
