"""Faults, and processes that die."""

import json
import shlex

import pytest

from hcaframe.errors import ConfigError
from tests.programs.support import HCAFRAME, VARIANTS, scenario

FAULT = shlex.join([*HCAFRAME, "fault"])


def start_sender(run, timeout):
    """Returns the running program, its pid and its QP's number."""
    running = run.start(scenario("send_on_request", timeout))
    _, pid, qpn = running.wait_for("ready").split()
    return running, int(pid), int(qpn)


def test_a_short_outage_goes_unnoticed(run):
    running, _, _ = start_sender(run, timeout=16)
    running.fault("port_down")
    running.send("first\n")
    running.wait_for("posted first")
    running.end_faults()
    result = running.wait()
    assert result.stdout.endswith("first SUCCESS\n")
    assert result.messages > 1


def test_a_long_outage_exhausts_the_retries(run):
    running, _, _ = start_sender(run, timeout=10)
    running.send("first\n")
    running.wait_for("first SUCCESS")
    running.fault("port_down", device="mlx5_0")
    running.send("second\n")
    assert running.wait().stdout.endswith("second RETRY_EXC_ERR\n")


def test_an_outage_raises_events_and_shows_in_sysfs(run):
    running = run.start(scenario("watch_events"))
    running.wait_for("ready")
    number = running.fault("port_down")
    running.wait_for("IBV_EVENT_PORT_ERR 1 1: DOWN")
    running.end_faults(number)
    assert running.wait().stdout.endswith("IBV_EVENT_PORT_ACTIVE 4 4: ACTIVE\n")


def test_a_fault_for_a_process(run):
    running, pid, _ = start_sender(run, timeout=10)
    with pytest.raises(ConfigError, match="has no QP"):
        running.fault("kill", pid=running.pid)
    running.fault("kill", pid=pid)
    running.send("first\n")
    assert running.wait().stdout.endswith("first WR_FLUSH_ERR\n")


def test_the_command_line_faults_a_qp_from_outside(run, cli):
    running, _, qpn = start_sender(run, timeout=14)
    assert (
        cli("fault", "fail", f"--run={running.pid}", f"--qp={qpn:#x}", "--nth=2", "--status=rem_op_err").stdout == "1\n"
    )
    running.send("first\nsecond\n")
    assert running.wait().stdout.endswith("first SUCCESS\nposted second\nsecond REM_OP_ERR\n")


def test_the_command_line_inside_a_run(run):
    state = "cat /sys/class/infiniband/mlx5_0/ports/1/state"
    script = f"n=$({FAULT} port-down); {state}; {FAULT} end $n; {state}; {FAULT} list --json; {FAULT} port_dwn"
    result = run(script)
    down, up, listed = result.stdout.splitlines()
    assert (down, up, json.loads(listed)[0]["fired"]) == ("1: DOWN", "4: ACTIVE", 1)
    assert (result.returncode, "Did you mean 'port_down'?" in result.stderr) == (2, True)


@pytest.mark.parametrize(("arguments", "reason"), [([], "not inside"), (["--run=1"], "not a running")])
def test_the_command_line_needs_a_run(cli, arguments, reason):
    result = cli("fault", "drop", *arguments)
    assert (result.returncode, reason in result.stderr) == (2, True)


def test_faults_from_the_configuration(run, tmp_path):
    config = tmp_path / "hcaframe.toml"
    config.write_text('[[faults]]\nkind = "drop"\n[[faults]]\nkind = "fail"\nnth = 99\n')
    running = run.start(scenario("send_on_request", 10), config=config)
    running.send("first\n")
    result = running.wait()
    assert (result.stdout.endswith("first SUCCESS\n"), result.messages) == (True, 2)
    assert result.unfired_faults == ["fail on any device from message 99"]


@pytest.mark.parametrize(("how", "opcode"), [("kill", "WRITE"), ("exec", "READ"), ("orphan", "WRITE")])
def test_a_peer_that_goes_away_gives_retry_exceeded(run, how, opcode):
    assert run(scenario("lose_peer", how, opcode)).stdout == "RETRY_EXC_ERR True\n"


@pytest.mark.parametrize("variant", VARIANTS)
def test_processes_killed_in_mid_transfer_break_no_rule(run, variant):
    result = run(scenario("kill_streams"), driver=variant)
    assert (result.stdout, result.stderr) == ("RETRY_EXC_ERR\n" * 3, "")
