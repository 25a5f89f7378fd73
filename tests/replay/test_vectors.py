"""Every recorded case against the bundled drivers."""

import pytest

from hcaframe.inspect.replay.player import record_case
from hcaframe.inspect.replay.verdict import Outcome, replay_case
from tests.replay.vectors import FILES, case_named, cases_in, inputs_only

_MTHCA = {"too-many-entries", "inline-too-long", "bad-opcode", "opcode-wrong-for-type", "atomic-overruns-slot"}
DEPARTING = {
    "tavor": _MTHCA,
    "arbel": _MTHCA,
    "mlx4": {"inline-too-long", "opcode-wrong-for-type", "atomic-overruns-slot", "slot-of-1024-bytes"},
    "mlx5": {"inline-too-long", "opcode-wrong-for-type"},
    "mlx5-cqes": {"scatter-to-cqe-sq-128"},
    "kernel-mlx4-shrinking": {"hazard-stamp-hits-oldest-request"},
    "kernel-mlx4-special-qp": {"qp1-refusals"},
    "kernel-mthca-special-qp": {"tavor-qp1-refusals", "arbel-qp1-refusals"},
}


def test_all_the_files_are_here():
    assert (len(FILES), sum(len(cases_in(file)) for file in FILES)) == (12, 300)


@pytest.mark.parametrize("file", FILES)
def test_each_case_matches_but_for_the_known_departures(file):
    verdicts = [replay_case(case) for case in cases_in(file)]
    assert [str(verdict) for verdict in verdicts if verdict.outcome is Outcome.DIFFERS] == []
    assert {verdict.name for verdict in verdicts if verdict.outcome is Outcome.DEPARTS} == DEPARTING.get(file, set())


def with_plain_refusals(case):
    return case | {"steps": [step | {"errno": bool(step.get("errno"))} for step in case["steps"]]}


@pytest.mark.parametrize("file", FILES)
def test_recording_the_inputs_gives_the_whole_case_back(file):
    for case in cases_in(file):
        if case["name"] not in DEPARTING.get(file, ()):
            assert with_plain_refusals(record_case(inputs_only(case))) == with_plain_refusals(case), case["name"]


@pytest.mark.parametrize("file", DEPARTING)
def test_a_departing_case_runs_to_its_end_and_its_own_recording_matches(file):
    for case in cases_in(file):
        if case["name"] in DEPARTING[file]:
            assert replay_case(record_case(case)).outcome is Outcome.MATCHES


def first_poll(case):
    return next(step for step in case["steps"] if step["op"] == "poll")


@pytest.mark.parametrize("variant", ["tavor", "arbel", "mlx4", "mlx5"])
def test_a_cqe_for_no_qp_fails_the_poll_that_meets_it(variant):
    case = inputs_only(case_named(f"{variant}-cqes", "recv-rc"))
    second = first_poll(case)["cqes"][1]
    second[1] = "ab" * (len(second[1]) // 2 - 4) + second[1][-8:]
    first_poll(case)["num_entries"] = 2
    polled = first_poll(record_case(case))
    assert (polled["result"], polled["wcs"]) == (-2, [])


@pytest.mark.parametrize("variant", ["mlx4", "mlx5"])
def test_an_atomic_completes_with_eight_bytes_whatever_its_cqe_says(variant):
    case = case_named(f"{variant}-cqes", "send-opcodes")
    start = 2 * {"mlx4": 20, "mlx5": 44}[variant]
    for step in case["steps"]:
        step["cqes"] = [[at, cqe[:start] + "00000020" + cqe[start + 8 :]] for at, cqe in step.get("cqes", ())]
    wcs = [wc for step in record_case(case)["steps"] for wc in step.get("wcs", ())]
    lengths = {(wc["opcode"], wc["byte_len"]) for wc in wcs if "byte_len" in wc}
    assert lengths == {("RDMA_READ", 32), ("COMP_SWAP", 8), ("FETCH_ADD", 8)}
