"""The recorded cases, for the tests of this folder."""

import copy
from functools import cache
from pathlib import Path

from hcaframe.inspect.replay.cases import read_cases

FOLDER = Path(__file__).parents[1] / "vectors"
FILES = sorted(path.stem for path in FOLDER.glob("*.jsonl"))


@cache
def cases_in(file):
    return read_cases(FOLDER / f"{file}.jsonl")


def case_named(file, name):
    """A copy that a test may change."""
    return copy.deepcopy(next(case for case in cases_in(file) if case["name"] == name))


def inputs_only(case):
    """Written from the format's description, and not with the product's own idea of what an input is."""
    bare = {key: copy.deepcopy(value) for key, value in case.items() if key not in ("granted", "layout", "ignore")}
    bare["qp"].pop("hw_qpn", None)
    bare.get("srq", {}).pop("granted", None)
    for step in bare["steps"]:
        keep = {"op", "wrs", "ring", "count", "num_entries"}
        keep |= {"cqes"} if step["op"] == "poll" else {"wr_ids"} if step.get("ring") == "srq" else set()
        for key in step.keys() - keep:
            del step[key]
    return bare
