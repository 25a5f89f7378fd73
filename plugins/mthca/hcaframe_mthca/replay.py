"""Translates the recorded cases of Tavor and Arbel, and supplies the keys that only they have."""

import errno
from collections.abc import Mapping
from typing import Any, ClassVar

from attrs import evolve

from hcaframe.inspect.replay import Claim, Json, Stage
from hcaframe.toolkit import Block, Bytes, QPCap, QPType, Segment, Variant
from hcaframe_mthca.driver import ArbelDriver
from hcaframe_mthca.driver.sizing import MemFreeSizing, QPPlan
from hcaframe_mthca.driver.special import SpecialQP
from hcaframe_mthca.options import MthcaProfile
from hcaframe_mthca.segments import (
    BODY,
    CQ_DOORBELL,
    RECEIVE_DOORBELL,
    SEND_DOORBELL,
    AddressVector,
    ArbelCQDoorbell,
    ArbelSendDoorbell,
    Record,
    RecordKind,
    TavorCQDoorbell,
    TavorDatagram,
    TavorReceiveDoorbell,
    TavorSendDoorbell,
)
from hcaframe_mthca.variants import ARBEL, SINAI, TAVOR

_COUNTER_BYTES = Record.number.offset


class Sizing2005(MemFreeSizing):
    """Linux then granted entries as they were asked for, and left room for an atomic beside all of them."""

    def qp(self, qp_type: QPType, asked: QPCap, *, inline: bool) -> QPPlan:
        atomic = qp_type in (QPType.RC, QPType.UC)
        plan = super().qp(qp_type, evolve(asked, max_send_sge=asked.max_send_sge + atomic), inline=inline)
        return evolve(plan, cap=evolve(plan.cap, max_send_sge=asked.max_send_sge, max_recv_sge=asked.max_recv_sge))


class ArbelDriver2005(ArbelDriver):
    sizing_class = Sizing2005


class MthcaClaim(Claim):
    variant: ClassVar[Variant]

    @property
    def is_userspace(self) -> bool:
        return self.told("device.lineage", "kernel") != "kernel"

    def select(self) -> tuple[Variant, Mapping[str, object]]:
        profile = self.variant.profile
        assert isinstance(profile, MthcaProfile)
        profile = evolve(
            profile,
            max_qp_wr=self.told("device.max_wqes", profile.max_qp_wr),
            max_sge=self.told("device.max_sg", profile.max_sge),
            max_desc_sz=self.told("device.max_desc_sz", profile.max_desc_sz),
        )
        options = {"lineage": self.told("device.lineage", "kernel"), "rq_init": self.told("device.rq_init", "sentinel")}
        return evolve(self.variant, profile=profile), options

    def created(self, stage: Stage) -> None:
        """Move a special QP's header buffer to where the case had it."""
        if isinstance(qp := stage.qp.queues, SpecialQP):
            addr, lkey = self.told("qp.header_addr", qp.headers.addr), self.told("qp.header_lkey", qp.headers_lkey)
            if lkey != qp.headers_lkey:
                stage.qp.pd.reg_mr(qp.headers.view, 0, iova=addr, keys=(lkey, lkey ^ 1))
            qp.headers, qp.headers_lkey = Block(addr, qp.headers.view), lkey

    def buffers(self, stage: Stage) -> Mapping[str, Bytes]:
        return {"headers": qp.headers.view} if isinstance(qp := stage.qp.queues, SpecialQP) else {}

    def departure(self, step: Mapping[str, Any]) -> str | None:
        if not self.is_userspace and step.get("errno") == errno.EINVAL:
            return "Linux writes to a request's slot before it refuses it, and this driver leaves no trace"
        return None


class TavorClaim(MthcaClaim):
    variant = TAVOR
    doorbells: ClassVar[Mapping[int, type[Segment]]] = {
        SEND_DOORBELL: TavorSendDoorbell,
        RECEIVE_DOORBELL: TavorReceiveDoorbell,
        CQ_DOORBELL: TavorCQDoorbell,
    }

    def amend_case(self, stage: Stage, results: Json) -> None:
        """A UD send's pointer to its address vector differs from run to run."""
        if stage.qp.qp_type is QPType.UD and (ring := stage.rings["sq"]).slots:
            start, length = BODY + TavorDatagram.av_lkey.offset, TavorDatagram.av_lkey.word + TavorDatagram.av_addr.word
            results["ignore"] = {"sq": [[slot * ring.stride + start, length] for slot in range(ring.slots)]}

    def amend_step(self, stage: Stage, step: Mapping[str, Any], results: Json) -> None:
        if stage.qp.qp_type is not QPType.UD or step["op"] != "post_send":
            return
        sq = stage.qp.queues.sq
        accepted = len(step["wrs"]) if results["bad_wr"] is None else results["bad_wr"]
        starts = (number % sq.ring.slots * sq.ring.stride for number in range(sq.head - accepted, sq.head))
        pointers = (TavorDatagram.unpack(sq.ring.view, start + BODY).av_addr for start in starts)
        results["avs"] = [stage.device.memory.window(addr, AddressVector.size).hex() for addr in pointers]


class ArbelClaim(MthcaClaim):
    variant = ARBEL
    doorbells: ClassVar[Mapping[int, type[Segment]]] = {SEND_DOORBELL: ArbelSendDoorbell, CQ_DOORBELL: ArbelCQDoorbell}

    def select(self) -> tuple[Variant, Mapping[str, object]]:
        variant, options = super().select()
        # The drivers from around the change of ring initialisation were not yet told any limits.
        is_from_2005 = self.told("device.rq_init", "") and not self.told("device.max_desc_sz", 0)
        return evolve(variant, driver=ArbelDriver2005) if is_from_2005 else variant, options

    def amend_step(self, stage: Stage, step: Mapping[str, Any], results: Json) -> None:
        # The real drivers give a QP a receive record even when it has an SRQ. It is never used.
        records = {"rq": Record.pack(number=stage.qp.context.number, kind=RecordKind.RQ)}
        for name, ring in stage.rings.items():
            if name in results["dbrec"] and ring.layout.record is not None:
                records[name] = bytes(stage.device.memory.window(ring.layout.record, Record.size))
        results["dbrec"].setdefault("rq", records["rq"][:_COUNTER_BYTES].hex())
        if step["op"] == "create" and self.is_userspace:
            results["dbrec_tags"] = {name: record[_COUNTER_BYTES:].hex() for name, record in records.items()}


class SinaiClaim(ArbelClaim):
    variant = SINAI


CLAIMS = {claim.variant.name: claim for claim in (TavorClaim, ArbelClaim, SinaiClaim)}
