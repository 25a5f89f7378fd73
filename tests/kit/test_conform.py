"""`hcaframe conform`, as its users run it."""

import ast
import json
import re
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

import pytest

from hcaframe import hookspecs, installed
from hcaframe.conformance.runner import SUITE

VARIANTS = {"tavor", "arbel", "sinai", "connectx", "connectx3", "connectx5"}
DECLARING = "tests.kit.declaring"


@pytest.fixture
def conform(run_python, tmp_path):
    return lambda *arguments, **settings: run_python(tmp_path, "hcaframe", "conform", *arguments, **settings)


def test_every_bundled_variant_passes_whatever_the_folder_and_environment_say(conform, tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option\npython_functions = none_*\n")
    (tmp_path / "conftest.py").write_text("raise SystemExit('the conftest of the folder was loaded')")
    (tmp_path / "hcaframe.toml").write_text('driver = "tavor"\nseed = 3\n[[faults]]\nkind = "drop"\ncount = 0\n')
    result = conform("--json", "--junit-xml=out/kit.xml", PYTEST_ADDOPTS="-k nothing", HCAFRAME_DRIVER="arbel")
    assert result.returncode == 0, result.stderr
    tally, passed = json.loads(result.stdout), defaultdict(list)
    for case in ElementTree.parse(tmp_path / "out/kit.xml").iter("testcase"):
        if case.find("skipped") is None:
            passed[case.find(".//property[@name='variant']").get("value")].append(case.get("name").partition("[")[0])
    for variant in VARIANTS:
        assert tally[variant] == {"passed": len(passed[variant]), "failed": 0, "skipped": tally[variant]["skipped"]}
        assert len(set(passed[variant])) >= 150
    # No test is skipped everywhere.
    assert {name for names in passed.values() for name in names} == {test.name for test in kit_tests()}


def test_the_table_has_areas_against_variants_and_the_reasons_for_skips(conform):
    arguments = "--driver", "mthca", "--driver", "CONNECTX5", "-k", "test_inline_data_needs or test_a_new_cq"
    result = conform(*arguments, plugin="a_pytest_plugin_that_cannot_be_imported", group="pytest11")
    assert result.returncode == 0
    rows = [line.split() for line in result.stdout.splitlines()]
    for row in ("area arbel connectx5", "completions 1/1 1/1", "inline - 1/1", "needs INLINE_DATA: arbel 1"):
        assert row.split() in rows
    assert result.stderr.splitlines() == ["testing arbel", "testing connectx5"]


def test_options_reach_the_driver_from_the_command_line_and_the_file_also_under_xdist(conform, tmp_path):
    (tmp_path / "other.toml").write_text('[options.tavor]\nlineage = "rdma-core"\n')
    arguments = "--json", "--driver=tavor", "-k", "test_inline_data_needs"
    for more in (["-o", "lineage=rdma-core"], ["--config=other.toml", "-n", "1"]):
        assert json.loads(conform(*arguments, *more).stdout) == {"tavor": {"passed": 1, "failed": 0, "skipped": 0}}


def test_expected_failures_are_kept_honest(conform):
    drivers = [f"--driver={name}" for name in ("honest", "mended", "misspelt")]
    result = conform(*drivers, "-k", "wr_ids_keep or fills_the_posted or expected_failures", plugin=DECLARING)
    assert result.returncode == 1
    assert ["failed", "0", "1", "1"] in [line.split() for line in result.stdout.splitlines()]
    assert "is expected to fail: ids are [32] bits: honest 1" in result.stdout
    assert "test_a_send_fills_the_posted_receive passes now" in result.stdout
    assert "test_no_such_thing" in result.stdout


def test_a_variant_with_no_capability_passes_and_a_broken_partner_counts_against_nobody_else(conform):
    result = conform("--driver=bare", "-k", "not 16_bits", plugin=DECLARING)
    assert result.returncode == 0, result.stdout
    assert "needs length_one_short, which fails the workload by itself" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--driver=tabor"], "Did you mean 'tavor'?"),
        (["--driver=tavor", "-o", "firmware=1.2.3"], "unknown option of tavor 'firmware'"),
        (["--junit-xml=."], "Is a directory"),
        (["--driver=tavor", "--no-such"], "unrecognized arguments: --no-such"),
        (["--driver=tavor", "-k", "no_such_test"], "no test matches"),
    ],
)
def test_a_mistake_is_named_without_a_traceback(conform, arguments, message):
    result = conform(*arguments)
    assert result.returncode == 2
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def kit_tests():
    modules = [ast.parse(path.read_text()) for path in Path(SUITE).glob("test_*.py")]
    functions = [node for module in modules for node in module.body if isinstance(node, ast.FunctionDef)]
    return [function for function in functions if function.name.startswith("test_")]


def test_each_test_has_its_own_name_and_cites_its_source():
    tests = kit_tests()
    assert len({test.name for test in tests}) == len(tests)
    for test in tests:
        cited = re.match(r"ibv_\w+\(3\)|rdma-unit-test, \w+|Rule (\w+\.\w+)|Hook (\w+)", ast.get_docstring(test) or "")
        assert cited, test.name
        assert cited[1] is None or cited[1] in installed().rules, test.name
        assert cited[2] is None or hasattr(hookspecs, cited[2]), test.name


def test_the_kit_names_no_driver():
    names = re.compile("|".join([*VARIANTS, "mthca", "mlx"]), re.IGNORECASE)
    assert [path.name for path in SUITE.parent.rglob("*.py") if names.search(path.read_text())] == []
