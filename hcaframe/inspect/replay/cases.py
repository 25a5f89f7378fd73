"""Reads files of cases, and checks the keys that every family shares. docs/replay.md describes them."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from typing import Any

from attrs import fields_dict

from hcaframe.abi.attributes import QPCap
from hcaframe.abi.enums import Opcode, QPType, SendFlags
from hcaframe.inspect.files import read_input
from hcaframe.inspect.replay.claim import CaseError, Json
from hcaframe.inspect.replay.shapes import (
    boolean,
    hex_bytes,
    integer,
    list_of,
    one_of,
    record,
    row,
    text,
    unsigned,
    up_to,
)

MAX_FILE_SIZE = 64 << 20
#: The most requests or completions that a case may ask a queue to hold.
MAX_ENTRIES = 1 << 17
MAX_IGNORED_RANGE = 64
WORK_RINGS = ("sq", "rq", "srq")
RINGS = (*WORK_RINGS, "cq")
#: The ring that each posting step fills.
POSTS = {"post_send": "sq", "post_recv": "rq", "post_srq_recv": "srq"}
_SPACE = re.compile(r"\s*")

changes = list_of(row(offset=unsigned(64), hex=hex_bytes()))
_entries, _sge_count, _number = up_to(MAX_ENTRIES), unsigned(8), unsigned(24)
_GRH = record(
    {"dgid": hex_bytes(16)},
    {"flow_label": unsigned(20), **dict.fromkeys(("sgid_index", "hop_limit", "traffic_class"), unsigned(8))},
)
_AH = record(
    {},
    {
        "dlid": unsigned(16),
        "sl": unsigned(4),
        "src_path_bits": unsigned(7),
        "static_rate": unsigned(8),
        "port_num": up_to(2),
        "is_global": boolean,
        "grh": _GRH,
    },
)
_SG_LIST = {"sg_list": list_of(row(addr=unsigned(64), length=unsigned(32), lkey=unsigned(32)))}
_RECEIVE = record({"wr_id": unsigned(64)}, _SG_LIST)
_SEND = record(
    {"wr_id": unsigned(64), "opcode": one_of("opcode", Opcode.__members__)},
    {
        **_SG_LIST,
        **dict.fromkeys(("remote_addr", "compare_add", "swap"), unsigned(64)),
        **dict.fromkeys(("rkey", "invalidate_rkey", "remote_qpn", "remote_qkey"), unsigned(32)),
        "flags": list_of(one_of("flag", SendFlags.__members__)),
        "data": list_of(hex_bytes()),
        "imm": hex_bytes(4),
        "ah": _AH,
        "pkey_index": unsigned(16),
    },
)
_INPUTS = {
    "create": {},
    "post_send": {"wrs": list_of(_SEND)},
    "post_recv": {"wrs": list_of(_RECEIVE)},
    "post_srq_recv": {"wrs": list_of(_RECEIVE)},
    "complete": {"ring": one_of("ring", WORK_RINGS), "count": _entries},
    "poll": {"cqes": changes, "num_entries": unsigned(31)},
}
_DOORBELL = record({"offset": unsigned(32), "data": hex_bytes()})
_RESULTS = {
    **dict.fromkeys((*RINGS, "cqes", "memory"), changes),
    "errno": integer,
    "wr_ids": list_of(unsigned(64)),
    "doorbell": _DOORBELL,
    "earlier_doorbells": list_of(_DOORBELL),
    "wcs": list_of(record({}, is_open=True)),
}
_STEPS = {op: record(inputs, _RESULTS, is_open=True) for op, inputs in _INPUTS.items()}
_CAP = record(
    {},
    {name: _entries if name.endswith("wr") else _sge_count for name in fields_dict(QPCap)}
    | {"max_inline_data": up_to(4096)},
)
_QP = record(
    {"type": one_of("QP type", QPType.__members__), "qpn": _number, "cap": _CAP},
    {"pdn": _number, "sq_sig_all": boolean, **dict.fromkeys(("port_num", "pkey_index", "qkey", "sq_psn"), integer)},
    is_open=True,
)
_PORT = record(
    {}, {"lid": unsigned(16), "lmc": unsigned(3), "gids": list_of(hex_bytes(16)), "pkeys": list_of(unsigned(16))}
)
_CASE = record(
    {
        "name": text,
        "variant": text,
        "qp": _QP,
        "steps": list_of(record({"op": one_of("op", _INPUTS)}, is_open=True)),
    },
    {
        "source": text,
        "device": record({}, {"lineage": text, "sqp_start": unsigned(23), "port": _PORT}, is_open=True),
        "srq": record({"srqn": _number, "attr": record({"max_wr": _entries, "max_sge": _sge_count})}, is_open=True),
        "cq": record({"cqn": _number, "cqe": _entries}),
        "ignore": record({}, dict.fromkeys(RINGS, list_of(row(offset=unsigned(32), length=up_to(MAX_IGNORED_RANGE))))),
        "quirks": list_of(text),
    },
    is_open=True,
)


def read_cases(path: str | os.PathLike[str]) -> list[Json]:
    """The cases in a file, or with "-" on standard input. Raises `HcaError` with the file, the line and the key."""
    data = read_input(path, MAX_FILE_SIZE)
    try:
        return parse_cases(data)
    except CaseError as error:
        raise CaseError(f"{path}: {error}") from None


def parse_cases(data: bytes) -> list[Json]:
    """Cases stand one a line. They may also be spread over lines, or stand in a JSON list."""
    cases = []
    for line, value in _values(data):
        for case in value if isinstance(value, list) else [value]:
            try:
                check_case(case)
            except CaseError as error:
                raise CaseError(f"line {line}: {error}") from None
            cases.append(case)
    if not cases:
        raise CaseError("it holds no cases")
    return cases


def check_case(case: Any) -> None:
    _CASE(case, "")
    steps = case["steps"]
    if [index for index, step in enumerate(steps) if step["op"] == "create"] != [0]:
        raise CaseError("steps must open with a create, and have no other")
    for index, step in enumerate(steps):
        op = step["op"]
        _STEPS[op](step, f"steps[{index}]")
        if "srq" not in case and "srq" in (POSTS.get(op), step.get("ring")):
            raise CaseError(f"steps[{index}] uses an SRQ, and the case has no 'srq'")
        if op == ("complete" if "cq" in case else "poll"):
            raise CaseError(f"steps[{index}] is a {op}; a case with a 'cq' has polls, and one without has completes")


def inputs_of(step: Json) -> Json:
    """A step without its results."""
    keys = ["op", *_INPUTS[step["op"]]]
    if step["op"] == "complete" and step["ring"] == "srq":
        keys.append("wr_ids")
    return {key: step[key] for key in keys if key in step}


def _values(data: bytes) -> Iterator[tuple[int, Any]]:
    """Each JSON value, with the line on which it starts."""
    try:
        source = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise CaseError("it is not UTF-8 text, which JSON must be") from None
    decode, line, counted, end = json.JSONDecoder().raw_decode, 1, 0, 0
    while (space := _SPACE.match(source, end)) and (start := space.end()) < len(source):
        line, counted = line + source.count("\n", counted, start), start
        try:
            value, end = decode(source, start)
        except json.JSONDecodeError as error:
            raise CaseError(f"line {error.lineno}, column {error.colno}: not JSON: {error.msg}") from None
        except (RecursionError, ValueError):
            raise CaseError(f"line {line}: a value is nested too deeply, or a number is too long") from None
        yield line, value
