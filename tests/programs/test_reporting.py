"""Violations, the options that judge a run, and the fixture."""

import json
import re
import struct
import sys

import pytest

from tests.programs.support import pair, require, scenario


def test_the_first_cause_comes_before_the_flushes(cli, tmp_path):
    result = cli("run", "--json", tmp_path / "report.json", *scenario("bad_key"))
    assert result.returncode == 0
    assert result.stderr.startswith("hcaframe: mr.key: ")
    assert result.stderr.endswith("\nLOC_PROT_ERR\nWR_FLUSH_ERR\n")
    assert result.stdout == "a receive posted in ERR: WR_FLUSH_ERR\n"
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["counts"] == {"mr.key": 1}
    assert "lkey 0xbad" in report["violations"][0]["details"]["entry"]


def test_strict_fails_a_run_that_broke_a_rule(cli):
    assert cli("run", "--strict", *scenario("bad_key")).returncode == 1


def test_require_traffic(cli):
    idle = cli("run", "--require-traffic", "true")
    assert (idle.returncode, "no message crossed the model" in idle.stderr) == (1, True)
    assert cli("run", "--require-traffic", *scenario("post_then_command")).returncode == 0
    assert cli("run", "--require-traffic", "sh", "-c", "exit 9").returncode == 9


def test_verbose_explains_a_refusal(cli):
    assert "not mapped for that access (EFAULT)" in cli("run", "-v", *scenario("register_badly")).stderr


@pytest.mark.parametrize("option", ["--json", "--pcap"])
def test_an_unwritable_file_stops_the_run_before_it_starts(cli, option, tmp_path):
    result = cli("run", option, tmp_path / "no/such/file", "echo", "started")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (125, "", 1)


def test_a_full_disk_is_named(cli):
    result = cli("run", "--json=/dev/full", "true")
    assert (result.returncode, result.stderr.count("\n"), "No space left" in result.stderr) == (125, 1, True)


def test_pcap_holds_each_message_and_its_acknowledgement(cli, tmp_path):
    require("ibverbs-providers", "ibverbs-utils")
    assert cli("run", "--pcap", tmp_path / "a.pcap", "sh", "-c", pair("ibv_rc_pingpong -n 5 -s 64")).returncode == 0
    rest, packets = (tmp_path / "a.pcap").read_bytes()[24:], 0
    while rest:
        rest, packets = rest[16 + struct.unpack_from("<I", rest, 8)[0] :], packets + 1
    assert packets == 20


def test_the_fixture_runs_a_command(hca_run):
    assert hca_run("ls /sys/class/infiniband", driver="connectx3").stdout == "mlx4_0\n"


def test_the_fixture_fails_a_test_for_an_unexpected_violation(run):
    with pytest.raises(pytest.fail.Exception, match=r"the command broke mr\.key"):
        run(scenario("bad_key"))


def test_the_fixture_takes_a_fault_as_soon_as_it_has_started(run):
    running = run.start("read line; cat /sys/class/infiniband/mlx5_0/ports/1/state")
    running.fault("port_down")
    assert running.wait().stdout == "1: DOWN\n"


def test_the_fixture_skips_where_a_run_cannot_start(run, tmp_path):
    (tmp_path / "test_inner.py").write_text("def test_it(hca_run): hca_run('true')")
    result = run([sys.executable, "-m", "pytest", "-rs"], cwd=tmp_path)
    assert re.search(r"SKIPPED.*runs cannot nest", result.stdout)


def test_the_fixture_ends_a_command_that_hangs(run):
    running = run.start("sleep 1000 & wait", timeout=0.5)
    with pytest.raises(pytest.fail.Exception, match="did not end"):
        running.wait()
    assert running.process.returncode is not None
