"""One changed value makes a case differ, and the verdict names it."""

import copy
import json
from random import Random

import pytest

from hcaframe.inspect.replay.verdict import Outcome, replay_case
from tests.replay.vectors import FILES, case_named, cases_in


def flipped(hex_text, at, bits=0x01):
    data = bytearray.fromhex(hex_text)
    data[at] ^= bits
    return data.hex()


def flip_in_ring(case, index, ring, offset, bits=0x01):
    """Change one byte of a ring as it stands after step `index`."""
    byte = 0
    for step in case["steps"][: index + 1]:
        for start, data in step[ring]:
            if 0 <= offset - start < len(data) // 2:
                byte = bytes.fromhex(data)[offset - start]
    case["steps"][index][ring].append([offset, f"{byte ^ bits:02x}"])


def first_step(case, op):
    return next(index for index, step in enumerate(case["steps"]) if step["op"] == op)


@pytest.mark.parametrize(
    ("file", "name", "op", "ring", "offset", "field"),
    [
        ("mlx5", "rc-opcodes", "post_send", "sq", 6, "Control.qpn"),
        ("mlx5", "rc-opcodes", "post_send", "sq", 7, "Control.ds"),
        ("mlx5", "rc-opcodes", "post_send", "sq", 23, "DataSegment.lkey"),
        ("mlx4", "rc-opcodes", "post_send", "sq", 3, "Control.opcode"),
        ("kernel-mlx4-shrinking", "rc-every-size-and-opcode", "create", "sq", 65, "stamp"),
        ("tavor", "rc-opcodes", "post_send", "sq", 31, "DataSegment.addr"),
        ("arbel", "rc-opcodes", "create", "sq", 2, "Link.next_address"),
        ("kernel-arbel-init", "v2.6.25-rc-4x1", "create", "rq", 39, "DataSegment.lkey"),
        ("arbel-cqes", "send-opcodes", "poll", "cq", 23, "CQE.byte_count"),
    ],
)
def test_a_changed_ring_byte_is_named_by_its_field(file, name, op, ring, offset, field):
    case = case_named(file, name)
    index = first_step(case, op)
    if op == "poll":
        case["steps"][index]["cq"].append([offset, "ee"])
    else:
        flip_in_ring(case, index, ring, offset)
    verdict = replay_case(case)
    assert (verdict.outcome, verdict.step, verdict.difference.field) == (Outcome.DIFFERS, index, field)
    assert verdict.difference.place.startswith(f"{ring}, offset {offset:#x}")


def test_a_changed_doorbell_is_named_by_its_field():
    case = case_named("mlx5", "rc-opcodes")
    doorbell = case["steps"][1]["doorbell"]
    doorbell["data"] = flipped(doorbell["data"], 6)
    found = replay_case(case).difference
    assert found.field == "SendDoorbell.qpn"
    assert (int(found.recorded, 0), int(found.produced, 0)) == (case["qp"]["qpn"] ^ 1, case["qp"]["qpn"])


@pytest.mark.parametrize("key", ["doorbell", "sq"])
def test_a_result_that_the_case_lacks_is_a_difference(key):
    case = case_named("arbel", "rc-opcodes")
    del case["steps"][1][key]
    assert replay_case(case).outcome is Outcome.DIFFERS


def results_in(holder, path=()):
    """The path of each number and string under `holder`."""
    if isinstance(holder, dict | list):
        for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
            yield from results_in(value, (*path, key))
    elif holder not in (None, ""):
        yield path


def is_compared(case, path):
    if path[0] != "steps":
        return path[0] in ("granted", "layout") or path[:2] in (("srq", "granted"), ("qp", "hw_qpn"))
    step, key = case["steps"][path[1]], path[2]
    is_input = key in ("op", "wrs", "ring", "count", "num_entries") or (key, step["op"]) == ("cqes", "poll")
    is_input |= key == "wr_ids" and step["ring"] == "srq"
    is_offset = isinstance(step[key], list) and len(path) == 5 and path[4] == 0
    return not (is_input or is_offset or (key == "errno" and step[key]))


@pytest.mark.parametrize("file", FILES)
def test_every_kind_of_result_is_compared(file):
    random = Random(file)
    by_kind = {}
    for case in cases_in(file):
        if not {"quirks", "ignore"} & case.keys() and "refusals" not in case["name"] and "hazard" not in case["name"]:
            for path in results_in(case):
                if is_compared(case, path) and (path[0] != "steps" or path[1] < 8):
                    by_kind.setdefault(tuple(key for key in path if isinstance(key, str)), []).append((case, path))
    assert len(by_kind) > 15
    for choices in by_kind.values():
        original, path = random.choice(choices)
        holder = case = copy.deepcopy(original)
        for key in path[:-1]:
            holder = holder[key]
        value = holder[path[-1]]
        if isinstance(value, int):
            holder[path[-1]] = value ^ 1
        else:
            is_hex = value == value.lower()
            holder[path[-1]] = flipped(value, random.randrange(len(value) // 2)) if is_hex else "OTHER"
        assert replay_case(case).outcome is Outcome.DIFFERS, (case["name"], path)


def test_ignored_bytes_and_the_value_of_errno_do_not_count():
    case = next(copy.deepcopy(case) for case in cases_in("tavor") if "ignore" in case)
    flip_in_ring(case, 1, "sq", 20)
    assert replay_case(case).outcome is Outcome.MATCHES
    case = next(copy.deepcopy(case) for case in cases_in("mlx5") if '"errno": 12' in json.dumps(case))
    case["steps"] = [step | {"errno": 99} if step.get("errno") else step for step in case["steps"]]
    assert replay_case(case).outcome is Outcome.MATCHES


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("arbel", "inline-too-long"),
        ("mlx5", "opcode-wrong-for-type"),
        ("kernel-mlx4-shrinking", "hazard-stamp-hits-oldest-request"),
        ("kernel-mthca-special-qp", "arbel-qp1-refusals"),
    ],
)
def test_a_departure_excuses_nothing_before_its_step(file, name):
    case = case_named(file, name)
    index = replay_case(case).step - 1
    flip_in_ring(case, index, "sq", 19)
    verdict = replay_case(case)
    assert (verdict.outcome, verdict.step) == (Outcome.DIFFERS, index)


def test_queues_that_the_driver_refuses_are_a_difference():
    case = case_named("arbel", "rc-opcodes")
    case["qp"]["cap"]["max_send_sge"] = 200
    assert "max_send_sge is 200" in replay_case(case).difference.produced
