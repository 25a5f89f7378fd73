"""Plays a case's steps on the real driver half, and says what each did in the form that cases have."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from attrs import asdict, evolve

from hcaframe.abi.attributes import QPCap
from hcaframe.abi.enums import GidType, QPType
from hcaframe.abi.opcodes import SPECIAL_QP_TYPES
from hcaframe.abi.work import WC
from hcaframe.buffers.memory import HostMemory
from hcaframe.buffers.ring import Ring
from hcaframe.config import Config
from hcaframe.errors import HcaError, PostError, VerbsError
from hcaframe.hookspecs import hookimpl
from hcaframe.inspect.replay.cases import POSTS, RINGS, inputs_of
from hcaframe.inspect.replay.changes import Image, Watcher, offsets_in
from hcaframe.inspect.replay.claim import CaseError, Claim, Json, Stage
from hcaframe.inspect.replay.stopped import StoppedAdapter
from hcaframe.inspect.replay.work import completion_record, receive_request, send_request
from hcaframe.registry import Registry, installed
from hcaframe.toolkit.queues import CompletionQueue
from hcaframe.verbs.connection import bring_up
from hcaframe.verbs.device import Device, open_device

#: What `ibv_poll_cq` returns for an entry that names no queue.
_POLL_ERROR = -2
_GID_TABLE = 256
_QP_ATTRIBUTES = ("port_num", "pkey_index", "qkey", "sq_psn")
_KEY_ORDER = ("name", "variant", "source", "device", "qp", "srq", "cq", "granted", "layout", "ignore", "quirks")


class Refused(CaseError):  # noqa: N818
    """The driver will not make the queues that a case asks for."""


class Player:
    """Makes a case's queues. `results` has what that gave; then `play` each step, from the `create` on."""

    def __init__(self, case: Json, registry: Registry | None = None) -> None:
        self.case = case
        self.registry = registry or installed()
        self.claim = _find_claim(case, self.registry)
        self.variant, options = self.claim.select()
        self._is_kernel = case.get("device", {}).get("lineage") == "kernel"
        self._new_cq = _NewCQ()
        self.device = self._open(options)
        try:
            self.stage = self._create()
        except BaseException:
            self.device.close()
            raise
        self._adapter = StoppedAdapter(self.stage)
        self._memory = _HostBytes()
        #: The completions of the last `poll` step.
        self.completions: list[WC] = []
        self.rings = {name: self.stage.rings.get(name) for name in RINGS if name in ("sq", "rq", *case)}
        self.results = self._describe()
        ignores = (case.get("ignore", {}), self.results.get("ignore", {}))
        #: The offsets in each ring whose bytes are left out.
        self.ignored = {name: offsets_in(span for one in ignores for span in one.get(name, ())) for name in RINGS}
        buffers = {name: ring.view if ring else b"" for name, ring in self.rings.items()}
        self.watchers = {
            name: Watcher(buffer, self.ignored.get(name, ()))
            for name, buffer in {**buffers, **self.claim.buffers(self.stage)}.items()
        }

    def play(self, step: Json) -> Json:
        """Run one step, and return its results."""
        op = step["op"]
        if op == "create":
            results = self._show_new_cq()
        elif op in POSTS:
            results = self._post(POSTS[op], step["wrs"])
        else:
            results = self._complete(step) if op == "complete" else self._poll(step)
        for name, watcher in self.watchers.items():
            results.setdefault(name, watcher.take_changes())
        if records := {name: ring.record.hex() for name, ring in self.rings.items() if ring and _has_record(ring)}:
            results["dbrec"] = records
        if doorbells := self._adapter.doorbells:
            results["doorbell"] = doorbells.pop()
            if doorbells:
                results["earlier_doorbells"] = doorbells.copy()
                doorbells.clear()
        if memory := self._memory.take_changes():
            results["memory"] = memory
        self.claim.amend_step(self.stage, step, results)
        return results

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.device.close()

    def _open(self, options: Mapping[str, Any]) -> Device:
        told, profile = self.case.get("device", {}), self.variant.profile
        profile = evolve(profile, phys_port_cnt=2, special_qpn_base=told.get("sqp_start", profile.special_qpn_base))
        variant = evolve(self.variant, profile=profile)
        device = open_device(variant, config=Config(), registry=self.registry, plugins=[self._new_cq], **options)
        tables = told.get("port", {})
        for port in device.hca.ports:
            port.gids = [bytes.fromhex(gid) for gid in tables.get("gids") or ["00" * 16] * _GID_TABLE]
            port.gid_types = [GidType.IB] * len(port.gids)
            port.pkeys = tables.get("pkeys") or port.pkeys
            port.lid, port.lmc = tables.get("lid", port.lid), tables.get("lmc", port.lmc)
        return device

    def _create(self) -> Stage:
        device, asked = self.device, self.case["qp"]
        cq_asked, srq_asked = self.case.get("cq", {"cqn": None, "cqe": 3}), self.case.get("srq")
        self.claim.opened(device)
        try:
            pd = device.alloc_pd(number=asked.get("pdn"))
            cq = device.create_cq(cq_asked["cqe"], number=cq_asked["cqn"])
            srq = pd.create_srq(**srq_asked["attr"], number=srq_asked["srqn"]) if srq_asked else None
            qp = pd.create_qp(
                QPType[asked["type"]],
                cq,
                cap=QPCap(**asked["cap"]),
                srq=srq,
                sq_sig_all=asked.get("sq_sig_all", False),
                port_num=asked.get("port_num", 1),
                number=asked["qpn"],
            )
        except VerbsError as error:
            raise Refused(f"the driver refuses to make its queues: {error}") from None
        stage = Stage(device, qp, cq, srq)
        self.claim.created(stage)
        bring_up(qp, **{name: asked[name] for name in _QP_ATTRIBUTES if name in asked})
        return stage

    def _describe(self) -> Json:
        qp, srq = self.stage.qp, self.stage.srq
        results: Json = {"granted": asdict(qp.cap), "layout": {name: _shape(ring) for name, ring in self.rings.items()}}
        if qp.qp_type in SPECIAL_QP_TYPES:
            results["qp"] = self.case["qp"] | {"hw_qpn": qp.context.number}
        if srq:
            results["srq"] = self.case["srq"] | {"granted": {"max_wr": srq.max_wr, "max_sge": srq.max_sge}}
        self.claim.amend_case(self.stage, results)
        return results

    def _show_new_cq(self) -> Json:
        """What the driver put in the CQ, and what the adapter then added."""
        if not (watcher := self.watchers.get("cq")):
            return {}
        results = {"cq": watcher.take_changes(self._new_cq.contents), "cqes": watcher.take_changes()}
        return results if results["cqes"] else {"cq": results["cq"]}

    def _post(self, ring: str, requests: list[Json]) -> Json:
        qp, srq = self.stage.qp, self.stage.srq
        results: Json = {"errno": 0, "bad_wr": None}
        try:
            if ring == "sq":
                qp.post_send([send_request(request, qp.pd) for request in requests])
            else:
                (srq if srq and ring == "srq" else qp).post_recv(map(receive_request, requests))
        except PostError as error:
            results = {"errno": error.errno, "bad_wr": error.index}
        self._adapter.posted[ring].extend(requests[: results["bad_wr"]])
        return results

    def _complete(self, step: Json) -> Json:
        ring, count, order = step["ring"], step["count"], inputs_of(step).get("wr_ids")
        if ring == "sq" and self.case.get("quirks"):
            # The real driver may have accepted sends that this one refused.
            count = min(count, len(self._adapter.posted[ring]))
        polled = self._adapter.complete(ring, count, order, signal_all=not self._is_kernel)
        return {"wr_ids": polled} if self._is_kernel else {}

    def _poll(self, step: Json) -> Json:
        queue, host = self.stage.cq.queue, self.device.host
        for offset, data in step["cqes"]:
            if offset + len(data) // 2 > len(queue.ring.view):
                raise CaseError(f"the entry at {offset} lies outside the CQ's {len(queue.ring.view)} bytes")
            queue.ring.view[offset : offset + len(data) // 2] = bytes.fromhex(data)
        self.watchers["cq"].take_changes()
        host.memory = self._memory
        try:
            self.completions = self.device.hooks["poll_cq"](queue, step["num_entries"])
            result = len(self.completions)
        except VerbsError:
            queue.kept.clear()  # A C program never sees the completions before the bad entry.
            self.completions, result = [], _POLL_ERROR
        finally:
            host.memory = self.device.memory
        return {"result": result, "wcs": [completion_record(wc, self.claim.error_fields) for wc in self.completions]}


def record_case(case: Json, registry: Registry | None = None) -> Json:
    """The case with its results filled in, from its inputs alone."""
    with naming_errors(f"case {case['name']!r}"), Player(case, registry) as player:
        steps = []
        for index, step in enumerate(map(inputs_of, case["steps"])):
            with naming_errors(f"step {index}"):
                steps.append(step | player.play(step))
    whole = case | player.results
    del whole["steps"]
    return {key: whole[key] for key in _KEY_ORDER if key in whole} | whole | {"steps": steps}


@contextmanager
def naming_errors(place: str) -> Iterator[None]:
    try:
        yield
    except HcaError as error:
        raise CaseError(f"{place}: {error}") from None


class _NewCQ:
    """Keeps a CQ's ring as the driver left it, before the adapter was told of it."""

    contents = b""

    @hookimpl(wrapper=True)
    def alloc_cq(self) -> Generator[None, CompletionQueue, CompletionQueue]:
        queue = yield
        self.contents = bytes(queue.ring.view)
        return queue


class _HostBytes(HostMemory):
    """The memory that a case's entries name, for a driver that copies data out of a CQE. It has every address."""

    def __init__(self) -> None:
        super().__init__()
        self._image = Image()
        self._opened: list[tuple[int, memoryview]] = []

    def window(self, addr: int, length: int) -> memoryview:
        self._opened.append((addr, memoryview(bytearray(self._image.read(addr, length)))))
        return self._opened[-1][1]

    def take_changes(self) -> list[list[Any]]:
        for addr, window in self._opened:
            self._image.write(addr, window)
        self._opened.clear()
        return self._image.take_changes()


def _find_claim(case: Json, registry: Registry) -> Claim:
    claim: Claim | None = registry.first_answer("claim_case", case=case)
    if claim is None:
        failures = "".join(f" Also, {failure}." for failure in registry.failures)
        raise CaseError(f"no installed plugin replays cases of the variant {case['variant'][:200]!r}.{failures}")
    return claim


def _has_record(ring: Ring) -> bool:
    return ring.layout.record is not None


def _shape(ring: Ring | None) -> Json:
    if ring is None or not ring.slots:
        return {"offset": 0, "slots": 0, "stride": 0}
    return {"offset": ring.offset, "slots": ring.slots, "stride": ring.stride}
