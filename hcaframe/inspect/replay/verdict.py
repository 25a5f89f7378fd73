"""Compares what a case recorded with what the driver does, and finds the first difference."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any

from attrs import frozen

from hcaframe.inspect.families import family_of
from hcaframe.inspect.replay import cases
from hcaframe.inspect.replay.changes import Image
from hcaframe.inspect.replay.claim import CaseError, Json, Stage
from hcaframe.inspect.replay.naming import Difference, as_part, in_bytes, locate, stamp_at
from hcaframe.inspect.replay.player import Player, Refused, naming_errors
from hcaframe.inspect.replay.work import completion_fields
from hcaframe.registry import Registry

_ABSENT: Any = ...
_LONGEST_SHOWN = 200
_WITH_DEFAULTS = {"errno": 0, "bad_wr": None, "doorbell": _ABSENT, "earlier_doorbells": []}


def _is_refused_as_recorded(recorded: Json, produced: Json) -> bool:
    return bool(recorded.get("errno") and produced.get("errno"))


def _is_refused_only_here(recorded: Json, produced: Json) -> bool:
    return bool(produced.get("errno")) and produced["bad_wr"] != recorded.get("bad_wr")


#: For each fault of the real drivers: whether a step can show it, and what happens here instead.
QUIRKS: dict[str, tuple[Callable[[Json, Json], bool], str]] = {
    "rejected_request_leaves_traces": (_is_refused_as_recorded, "here a refused request leaves no trace"),
    "opcode_not_checked": (_is_refused_only_here, "here an opcode that the QP type forbids is refused"),
    "request_overruns_slot": (_is_refused_only_here, "here an atomic with more than one entry is refused"),
    "size_field_overflows": (lambda recorded, _: True, "here no WQE is granted a size that its field cannot hold"),
    "wc_flags_not_cleared": (lambda recorded, _: "wcs" in recorded, "here wc_flags starts from zero"),
    "scatter_from_wrong_offset": (lambda recorded, _: "wcs" in recorded, "here the data comes from where it lies"),
}


class Outcome(Enum):
    MATCHES = "matches"
    #: It differs where this driver means to differ from the real one.
    DEPARTS = "departs"
    DIFFERS = "differs"


@frozen
class Verdict:
    name: str
    #: The step that was compared last. Those after a difference are not.
    step: int
    op: str
    difference: Difference | None = None
    reason: str | None = None

    @property
    def outcome(self) -> Outcome:
        return Outcome.MATCHES if self.difference is None else Outcome.DEPARTS if self.reason else Outcome.DIFFERS

    def __str__(self) -> str:
        if self.difference is None:
            return f"{self.name}: matches"
        how = f"departs on purpose in step {self.step}" if self.reason else f"differs in step {self.step}"
        found = self.difference
        lines = {"at": found.place, "field": found.field, "recorded": found.recorded, "produced": found.produced}
        lines["why"] = self.reason or ""
        return "\n".join(
            [f"{self.name}: {how} ({self.op})", *(f"  {label:8}  {text}" for label, text in lines.items() if text)]
        )


def replay_case(
    case: Json, registry: Registry | None = None, after_step: Callable[[Stage, int, Json], None] | None = None
) -> Verdict:
    """Play a case up to its first difference. Raises `CaseError` if it cannot be played."""
    with naming_errors(f"case {case['name']!r}"):
        if "granted" not in case and "layout" not in case:
            raise CaseError("it holds no results to compare; `--record` fills them in")
        try:
            player = Player(case, registry)
        except Refused as error:
            return Verdict(case["name"], 0, "create", Difference("granted", "", "a QP", str(error)))
        with player:
            comparison, reason = _Comparison(player), None
            for index, step in enumerate(case["steps"]):
                with naming_errors(f"step {index}"):
                    produced = player.play(cases.inputs_of(step))
                    difference = next(comparison.differences(step, produced), None)
                    reason = player.claim.departure(step) or _quirk_shown(case, step, produced) or reason
                if after_step:
                    after_step(player.stage, index, step)
                if difference:
                    break
    return Verdict(case["name"], index, step["op"], difference, reason)


def _quirk_shown(case: Json, recorded: Json, produced: Json) -> str | None:
    known = (quirk for quirk in case.get("quirks", ()) if quirk in QUIRKS)
    return next((f"{quirk}: {QUIRKS[quirk][1]}" for quirk in known if QUIRKS[quirk][0](recorded, produced)), None)


class _Comparison:
    def __init__(self, player: Player) -> None:
        self._player = player
        #: The recorded and the produced contents of each ring and buffer.
        self._images = {
            name: (Image(player.ignored.get(name, ())), Image(player.ignored.get(name, ())))
            for name in (*player.watchers, "memory")
        }

    def differences(self, step: Json, produced: Json) -> Iterator[Difference]:
        """In the order in which one explains the next."""
        inputs = cases.inputs_of(step)
        recorded = {key: value for key, value in step.items() if key not in inputs}
        if step["op"] == "create":
            yield from self._in_sizes()
        recorded, produced = _WITH_DEFAULTS | recorded, _WITH_DEFAULTS | produced
        if bool(recorded.pop("errno")) != bool(produced["errno"]):
            yield from _in_values("errno", step.get("errno", 0), produced["errno"])
        produced["wcs"] = [completion_fields(wc) for wc in self._player.completions]
        for key in ("bad_wr", "result", "wcs"):
            if key in recorded:
                yield from _in_values(key, recorded.pop(key), produced.get(key, _ABSENT))
        for name, images in self._images.items():
            for image, results in zip(images, (recorded, produced), strict=True):
                if name == "cq":
                    image.apply(inputs.get("cqes") or results.pop("cqes", []))
                changes = results.pop(name, [])
                cases.changes(changes, name)
                image.apply(changes)
            if (offset := images[0].first_difference(images[1])) is not None:
                yield self._in_memory(name, offset)
        yield from self._in_doorbell(recorded["doorbell"], produced["doorbell"])
        for key, value in recorded.items():
            yield from _in_values(key, value, produced.get(key, _ABSENT))

    def _in_sizes(self) -> Iterator[Difference]:
        case = self._player.case
        for key, value in self._player.results.items():
            if key in case and key != "ignore":
                yield from _in_values(key, case[key], value)

    def _in_memory(self, name: str, offset: int) -> Difference:
        family = family_of(self._player.variant, self._player.registry)
        what, start, parts = locate(family, self._player.stage, name, offset)
        ring = self._player.rings.get(name)
        # A WQE may wrap round the end of its ring.
        size = ring.layout.size if ring and parts else 1 << 65

        def read(at: int, length: int) -> tuple[bytes, bytes]:
            places = [(start + at + index) % size for index in range(length)]
            recorded, produced = (b"".join(image.read(place, 1) for place in places) for image in self._images[name])
            return recorded, produced

        place = ", ".join(filter(None, (name, f"offset {offset:#x}", what)))
        at = (offset - start) % size
        return in_bytes(place, parts + stamp_at(family, at, read) * (name == "sq"), at, read)

    def _in_doorbell(self, recorded: Json, produced: Json) -> Iterator[Difference]:
        if _ABSENT in (recorded, produced) or recorded["offset"] != produced["offset"]:
            return
        theirs, ours = bytes.fromhex(recorded["data"]), bytes.fromhex(produced["data"])
        if len(theirs) == len(ours) and theirs != ours:
            offset = next(at for at in range(len(ours)) if theirs[at] != ours[at])
            layout = self._player.claim.doorbells.get(produced["offset"])
            parts = as_part(layout if layout and layout.size <= len(ours) else None)
            place = f"doorbell, byte {offset}"
            yield in_bytes(place, parts, offset, lambda at, size: (theirs[at : at + size], ours[at : at + size]))


def _in_values(path: str, recorded: Any, produced: Any) -> Iterator[Difference]:
    """Of an object, only the keys that were recorded are compared."""
    if isinstance(recorded, dict) and isinstance(produced, dict):
        for key, value in recorded.items():
            yield from _in_values(f"{path}.{key}", value, produced.get(key, _ABSENT))
    elif isinstance(recorded, list) and isinstance(produced, list) and len(recorded) == len(produced):
        for index, pair in enumerate(zip(recorded, produced, strict=True)):
            yield from _in_values(f"{path}[{index}]", *pair)
    elif _shown(recorded).lower() != _shown(produced).lower():
        yield Difference("", path, _shown(recorded)[:_LONGEST_SHOWN], _shown(produced)[:_LONGEST_SHOWN])


def _shown(value: Any) -> str:
    return "nothing" if value is _ABSENT else value if isinstance(value, str) else json.dumps(value)
