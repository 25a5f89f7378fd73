"""The model does what Soft-RoCE did, but for the differences that are stated."""

import json
from copy import deepcopy
from pathlib import Path

import pytest

from hcaframe import QPType, WCFlags
from tests.semantics.differences import DIFFERENCES
from tests.semantics.loopback import Loopback
from tests.semantics.scenarios import PLAYS, SETUPS

VARIANTS = ["tavor", "arbel", "sinai", "connectx", "connectx3", "connectx5"]
_LINES = Path(__file__).with_name("soft-roce-semantics.jsonl").read_text().splitlines()[1:]
RECORDS = {record.pop("scenario"): record for record in map(json.loads, _LINES)}


def defined_fields(wc, scenario):
    """What ibv_poll_cq(3) defines. RoCE flags a GRH on every receive, and InfiniBand only with a global address."""
    if wc["status"] != "SUCCESS":
        return {name: wc[name] for name in ("wr_id", "status")}
    if wc["opcode"].startswith("RECV"):
        return wc if scenario == "ud_send_imm_grh" else wc | {"wc_flags": wc["wc_flags"] & ~int(WCFlags.GRH)}
    counts_bytes = wc["opcode"] not in ("SEND", "RDMA_WRITE")
    return {name: wc[name] for name in ("wr_id", "status", "opcode", *["byte_len"] * counts_bytes)}


def comparable(record, scenario):
    record = {part: deepcopy(value) for part, value in record.items() if part not in ("description", "info")}
    for completions in record["completions"].values():
        completions[:] = [defined_fields(wc, scenario) for wc in completions]
    for runs in record["memory_changed"].values():
        runs[:] = [run for run in runs if "grh" not in run]
    return record


def test_every_scenario_is_played():
    assert len(RECORDS) == 94
    assert PLAYS.keys() == RECORDS.keys() >= SETUPS.keys() | DIFFERENCES.keys()


@pytest.mark.parametrize("scenario", RECORDS)
@pytest.mark.parametrize("variant", VARIANTS)
def test_the_model_agrees_with_soft_roce(variant, scenario):
    qp_type = {"uc": QPType.UC, "ud": QPType.UD}.get(scenario[:2], QPType.RC)
    loopback = Loopback(variant, qp_type, **SETUPS.get(scenario, {}))
    with loopback.device:
        PLAYS[scenario](loopback)
        expected = comparable(RECORDS[scenario], scenario)
        for edit in DIFFERENCES.get(scenario, ()):
            before = deepcopy(expected)
            edit(expected, loopback)
            assert expected != before, f"{edit.__name__} is no difference here"
        assert comparable(loopback.record(), scenario) == comparable(expected, scenario)
        assert [violation for violation in loopback.device.violations if violation.rule.blame.name == "DRIVER"] == []
