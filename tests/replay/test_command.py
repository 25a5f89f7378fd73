"""`hcaframe replay` as people use it, and with what they should not give it."""

import contextlib
import copy
import json

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from hcaframe.cli import main
from hcaframe.errors import HcaError
from hcaframe.inspect.replay.cases import check_case, parse_cases
from hcaframe.inspect.replay.player import record_case
from hcaframe.inspect.replay.verdict import replay_case
from tests.replay.vectors import FILES, FOLDER, case_named, cases_in, inputs_only


def replay(*arguments, stdin=None):
    return CliRunner().invoke(main, ["replay", *map(str, arguments)], input=stdin, catch_exceptions=False)


def test_departures_are_listed_and_fail_only_when_strict():
    result = replay(FOLDER / "mlx5.jsonl")
    assert result.exit_code == 0
    assert "opcode-wrong-for-type: departs on purpose in step 1 (post_send)" in result.stdout
    assert result.stdout.endswith("35 of 37 cases match, 2 departing on purpose\n")
    assert replay(FOLDER / "mlx5.jsonl", "--strict").exit_code == 1
    assert replay(FOLDER / "mlx5.jsonl", "--strict", "--case", "rc-opcodes").exit_code == 0


def test_a_difference_fails_and_shows_both_values():
    case = case_named("tavor", "rc-opcodes")
    case["granted"]["max_send_wr"] += 1
    case["name"] = "red\x1b[31m"
    result = replay("-", stdin=json.dumps(case))
    assert result.exit_code == 1
    assert result.stdout.splitlines()[:4] == [
        "-: red\\x1b[31m: differs in step 0 (create)",
        "  field     granted.max_send_wr",
        f"  recorded  {case['granted']['max_send_wr']}",
        f"  produced  {case['granted']['max_send_wr'] - 1}",
    ]


def test_record_prints_one_whole_case_a_line():
    cases = [case_named("mlx4", "rc-opcodes"), case_named("tavor-cqes", "send-opcodes")]
    result = replay("--record", "-", stdin="\n".join(json.dumps(inputs_only(case)) for case in cases))
    assert [json.loads(line) for line in result.stdout.splitlines()] == cases


def test_show_draws_the_rings_after_each_step():
    result = replay(FOLDER / "mlx5.jsonl", "--case", "rc-opcodes", "--show")
    assert "rc-opcodes, step 1: post_send" in result.stdout
    assert "RDMA_WRITE" in result.stdout


def test_the_environment_and_the_configuration_do_not_matter(tmp_path, monkeypatch):
    (tmp_path / "hcaframe.toml").write_text('driver = "connectx"\n[options]\nfirmware = "2.0.0"')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HCAFRAME_DRIVER", "tavor")
    assert replay(FOLDER / "kernel-mlx4-shrinking.jsonl").exit_code == 0


@pytest.mark.parametrize(
    "save",
    [
        lambda cases: "\r\n\r\n".join(map(json.dumps, cases)).encode("utf-8-sig"),
        lambda cases: "\n".join(map(json.dumps, cases)).encode("utf-16"),
        lambda cases: "\n".join(json.dumps(case, indent=2) for case in cases).encode(),
        lambda cases: json.dumps(cases).encode(),
    ],
    ids=["bom-crlf", "utf-16", "indented", "list"],
)
def test_files_read_the_same_however_they_were_saved(save):
    cases = cases_in("arbel-cqes")[:2]
    assert parse_cases(save(cases)) == cases


def changed(path, value):
    holder = case = case_named("mlx5", "rc-opcodes")
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    return "\n" + json.dumps(case)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lambda: "", "it holds no cases"),
        (lambda: '\n\n{"name": ', "line 3, column 10: not JSON"),
        (lambda: b"\x80\x81 binary", "not UTF-8"),
        (lambda: "[" * 100_000, "nested too deeply"),
        (lambda: "7", "the case is 7, and must be an object"),
        (lambda: "{}", "the case has no 'name'"),
        (lambda: changed(["variant"], "qib"), "no installed plugin replays cases of the variant 'qib'"),
        (lambda: changed(["qp", "qpn"], 1 << 24), "line 2: qp.qpn is 16777216, and must be an integer from 0 to"),
        (lambda: changed(["qp", "cap", "max_send_wrs"], 1), "Did you mean 'max_send_wr'?"),
        (lambda: changed(["device", "cqe_size"], "big"), "device.cqe_size is 'big'"),
        (lambda: changed(["steps"], []), "steps must open with a create"),
        (lambda: changed(["steps", 1, "wrs", 0, "opcode"], "send"), "steps[1].wrs[0].opcode: unknown opcode 'send'"),
        (lambda: changed(["steps", 1, "sq"], [[0, "abc"]]), "steps[1].sq[0][1] is 'abc', and must be whole bytes"),
        (lambda: changed(["steps", 1], {"op": "post_srq_recv", "wrs": []}), "the case has no 'srq'"),
        (lambda: changed(["steps", 1], {"op": "complete", "ring": "sq", "count": 1}), "step 1: it completes more"),
        (lambda: json.dumps(inputs_only(case_named("mlx5", "rc-opcodes"))), "`--record` fills them in"),
    ],
)
def test_bad_cases_are_refused_with_the_place_and_the_cause(text, message):
    result = replay("-", stdin=text())
    assert result.exit_code == 2
    assert message in result.stderr


def test_a_missing_file_or_case_is_named(tmp_path):
    assert "none.jsonl: No such file" in replay(tmp_path / "none.jsonl").stderr
    assert "Did you mean 'rc-opcodes'?" in replay(FOLDER / "mlx5.jsonl", "--case", "rc-opcode").stderr


ODD_VALUES = [None, True, 0, 1, 2, 3, 64, 255, -1, 4096, 1 << 24, 1 << 64, 0.5, "", "ff", "UD", "GSI", [], [[]], {}]


def mutate(case, random):
    holder = case
    while True:
        key = random.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not (holder[key] and isinstance(holder[key], dict | list)) or random.random() < 0.1:
            break
        holder = holder[key]
    if random.random() < 0.2:
        del holder[key]
    else:
        holder[key] = copy.deepcopy(random.choice(ODD_VALUES))


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(FILES), st.randoms(use_true_random=True))
def test_a_mutated_case_gives_a_verdict_or_an_error_of_ours(file, random):
    case = random.choice(cases_in(file))
    case = copy.deepcopy(case | {"steps": case["steps"][:4]})
    mutate(case, random)
    with contextlib.suppress(HcaError):
        check_case(case)
        assert record_case(case)["name"] == replay_case(case).name
