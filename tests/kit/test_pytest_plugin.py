"""The pytest plugin, in the test runs of an outsider."""

import re

import pytest

PRELUDE = """
import pytest
import hcaframe
from hcaframe import *

def write(qp, **fields):
    qp.post_send(SendWR(1, Opcode.RDMA_WRITE, flags=SendFlags.SIGNALED, **fields))

def break_a_rule(qp):
    write(qp, sg_list=[SGE(0x1000, 8, 0xBAD)])
"""
USES = """
def test_pair(hca_pair, hca_device, hca_fabric, hca_variant):
    a, b = hca_pair
    assert (a.device, b.device.fabric, b.device.variant) == (hca_device, hca_fabric, hca_variant)
    assert b.device is not hca_device
    write(a)
    assert a.send_cq.wait()[0].status is WCStatus.SUCCESS
    with hcaframe.open_device() as plain:
        assert plain.variant is hca_variant

@pytest.mark.hca_requires("inline-data", Capability.ROCE)
@pytest.mark.hca_options(link_layer="ethernet")
def test_needs(hca_pair):
    assert hca_pair.a.device.query_port().link_layer is LinkLayer.ETHERNET
    assert hca_pair.a.cap.max_inline_data

@pytest.mark.hca_drivers(["mthca", "sinai"])
def test_marked(hca_variant):
    assert hcaframe.open_device().variant.name in ("arbel", "sinai")

def test_unrelated():
    assert True
"""
JUDGED = """
def test_unexpected(hca_pair):
    break_a_rule(hca_pair.a)

def test_on_a_device_that_has_been_closed(hca_fabric):
    with hcaframe.open_device(fabric=hca_fabric) as device:
        qp = device.alloc_pd().create_qp(QPType.RC, device.create_cq(4))
        connect(qp, qp)
        break_a_rule(qp)

@pytest.mark.hca_schedules(3)
def test_put_off_by_the_schedule(hca_pair):
    break_a_rule(hca_pair.a)

@pytest.mark.hca_violations("mr.key")
def test_expected(hca_pair):
    break_a_rule(hca_pair.a)

@pytest.mark.hca_violations("mr.key")
def test_expected_and_absent(hca_pair):
    pass

@pytest.mark.hca_violations("mr.kee")
def test_misspelt_rule(hca_pair):
    pass

def test_cleared(hca_pair, hca_device):
    break_a_rule(hca_pair.a)
    hca_device.violations.clear()

def test_fault_is_no_violation(hca_pair, hca_fabric):
    hca_fabric.inject("fail", status="REM_ACCESS_ERR")
    write(hca_pair.a)
    assert hca_pair.a.send_cq.wait()[0].status is WCStatus.REM_ACCESS_ERR

@pytest.fixture
def untidy(hca_pair):
    yield
    break_a_rule(hca_pair.a)

def test_in_a_teardown(untidy):
    pass

def test_unfired(hca_fabric):
    hca_fabric.inject("drop", nth=5)

@pytest.mark.hca_requires("atomic")
def test_misspelt_capability(hca_device):
    pass
"""


@pytest.fixture
def run(run_python, tmp_path):
    def run_tests(source, *arguments, **variables):
        (tmp_path / "test_it.py").write_text(PRELUDE + source)
        result = run_python(tmp_path, "pytest", "-v", "--strict-markers", "-rs", *arguments, **variables)
        lines = re.findall(r"^.*test_it.py::test_.*", result.stdout, re.MULTILINE)
        words = [(re.search(r"::test_(\S+)", line), re.search("PASSED|FAILED|SKIPPED|ERROR", line)) for line in lines]
        result.outcomes = {name[1]: word[0] for name, word in words if word}
        return result

    return run_tests


def passed(result):
    return {name for name, outcome in result.outcomes.items() if outcome == "PASSED"}


def test_tests_run_on_the_configured_variant_with_its_seed_and_faults(run, tmp_path):
    (tmp_path / "hcaframe.toml").write_text('driver = "tavor"\nseed = 9\n[[faults]]\nkind = "drop"\n')
    source = """
def test_configured(hca_pair, hca_fabric, hca_variant):
    write(hca_pair.a)
    hca_pair.a.send_cq.wait()
    assert (hca_variant.name, hca_fabric.seed, hca_fabric.unfired_faults) == ("tavor", 9, [])
    assert hca_fabric.now > 0.06
"""
    result = run(USES + source)
    assert passed(result) == {"pair", "marked[arbel]", "marked[sinai]", "unrelated", "configured"}
    assert "tavor lacks ROCE" in result.stdout


def test_tests_run_on_the_variants_that_are_named(run):
    late = "def test_late(request): assert request.getfixturevalue('hca_variant').name == 'connectx5'"
    result = run(USES + late, "--hca-driver=mlx5,Sinai", "--hca-driver", "tavor", HCAFRAME_DRIVER="connectx")
    names = {"pair[connectx5]", "pair[sinai]", "pair[tavor]", "needs[connectx5]", "marked[sinai]", "unrelated"}
    assert (passed(result), result.returncode) == (names | {"late"}, 0)


def test_tests_run_on_all_variants_and_schedules_under_xdist(run):
    result = run(USES, "--hca-driver=all", "--hca-schedules=2", "-n", "2")
    variants = "tavor", "arbel", "sinai", "connectx", "connectx3", "connectx5"
    assert passed(result) >= {f"pair[{variant}-seed{seed}]" for variant in variants for seed in (1, 2)}
    assert result.returncode == 0


@pytest.mark.parametrize("workers", ["0", "1"], ids=["alone", "xdist"])
def test_violations_are_judged_and_unfired_faults_and_seeds_are_reported(run, workers):
    result = run(JUDGED, "-n", workers)
    assert len(result.outcomes) == 13
    assert passed(result) == {"expected", "cleared", "fault_is_no_violation", "unfired"}
    for message in (
        "mr.key: an entry's lkey must name a region",
        "mark it with hca_violations('mr.key')",
        "a fixture broke 'mr.key'",
        "was expected to break 'mr.key', and did not",
        "Did you mean 'mr.key'?",
        "Did you mean 'ATOMICS'?",
        "UnfiredFaultWarning: a fault never fired: drop on any device from message 5",
        "Repeat it with --hca-driver=connectx5 --hca-seed=2",
    ):
        assert message in result.stdout


def test_the_printed_arguments_repeat_that_schedule_alone(run):
    source = """
@pytest.mark.hca_schedules(5)
def test_seed(hca_fabric):
    assert hca_fabric.seed != 4
"""
    assert run(source, "--hca-driver=connectx5", "--hca-seed=4").outcomes == {"seed[connectx5-seed4]": "FAILED"}


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--hca-driver=tabor", "Did you mean 'tavor'?"),
        ("--hca-option=lineage", "is not NAME=VALUE"),
        ("--hca-config=none.toml", "No such file"),
        ("--hca-schedules=0", "must be an integer from 1"),
    ],
)
def test_a_mistake_on_the_command_line_is_a_usage_error(run, argument, message):
    result = run(USES, argument)
    assert result.returncode == pytest.ExitCode.USAGE_ERROR
    assert message in result.stderr


def test_a_marker_that_could_have_no_effect_is_an_error(run):
    result = run("@pytest.mark.hca_requires('SRQ')\ndef test_idle(): pass")
    assert result.returncode != 0
    assert "hca_requires has no effect on test_idle" in result.stdout


def test_an_unrelated_run_loads_only_the_entry_module(run_python, tmp_path):
    (tmp_path / "hcaframe.toml").write_text("not [toml")
    (tmp_path / "test_it.py").write_text(
        "import sys\n"
        "def test_it():\n"
        "    assert {name for name in sys.modules if 'hcaframe' in name} == {'hcaframe', 'hcaframe.pytest_plugin'}\n"
    )
    result = run_python(tmp_path, "pytest")
    assert result.returncode == 0, result.stdout
