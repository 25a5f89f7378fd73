"""Unmodified librdmacm programs, and a C program of ours for what they leave out."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.programs.support import UNPRIVILEGED, require, served

HERE = Path(__file__).parent
EXAMPLE = HERE.parents[1] / "examples" / "reconnect-cm"
#: A server, its client, and what the client prints once all went well.
PAIRS = [
    ("rping -s -V -C 10", "rping -c -V -v -C 10 -a 127.0.0.1", "ping data: rdma-ping-9:"),
    ("rping -s -V -C 12 -q -a ::1", "rping -c -V -v -C 12 -q -a ::1", "ping data: rdma-ping-11:"),
    ("ucmatose -c 3 -m", "ucmatose -c 3 -m -s 127.0.0.1", "cmatose: connecting"),
    ("udaddy", "udaddy -s 127.0.0.1", "udaddy: connecting"),
    ("rdma_server", "rdma_client", "rdma_client: end 0"),
    ("rstream -T v -S 999 -C 20 -I 1", "rstream -T v -S 999 -C 20 -I 1 -s 127.0.0.1", "custom    999"),
    ("ib_write_bw -R -F -n 50", "ib_write_bw -R -F -n 50 127.0.0.1", "BW average"),
]
DEVICES = [("connectx5", "ethernet"), ("connectx5", "infiniband"), ("connectx3", "ethernet"), ("arbel", None)]
SCENARIOS = re.findall(r"^\tSCENARIO\((\w+)\);", (HERE / "channel.c").read_text(), re.MULTILINE)


@pytest.fixture(autouse=True)
def _packages():
    require("ibverbs-providers", "rdmacm-utils")


@pytest.mark.parametrize(("variant", "link_layer"), DEVICES)
def test_stock_programs_pass_unprivileged(cli, variant, link_layer):
    require("perftest")
    script = "\n".join(["set -ex", "test $(id -u) != 0", *(served(server, client) for server, client, _ in PAIRS)])
    options = [f"--option=link_layer={link_layer}"] if link_layer else []
    result = cli("run", "--strict", "--driver", variant, *options, "sh", "-c", script, prefix=UNPRIVILEGED, cwd="/")
    assert result.returncode == 0, result.stderr
    assert "hcaframe:" not in result.stderr
    assert [sign for _, _, sign in PAIRS if sign not in result.stdout] == []
    assert result.stdout.count("data transfers complete") == 4


def test_mckey_multicasts(run):
    # It sleeps for three seconds between joining and sending, so the link layers take their turn together.
    mckey = "stdbuf -oL mckey -m 239.1.2.3 -b 127.0.0.1"
    script = f"{mckey} & read go; {mckey} -s && wait $!"
    runs = [run.start(script, driver=name, options={"link_layer": layer}) for name, layer in DEVICES[:3]]
    for running in runs:
        running.wait_for("joined")
        running.send("\n")
    for result in [running.wait() for running in runs]:
        assert (result.returncode, result.messages, result.stdout.count("data transfers complete")) == (0, 10, 2)


@pytest.mark.parametrize("link_layer", ["infiniband", "ethernet"])
def test_a_source_address_picks_the_clients_device(run, tmp_path, link_layer):
    config = tmp_path / "hcaframe.toml"
    devices = '[[devices]]\ndriver = "connectx5"\n[[devices]]\ndriver = "connectx3"\n'
    config.write_text(devices + '[[faults]]\nkind = "delay"\nseconds = 0.001\ndevice = "mlx4_0"\n')
    script = served("rping -s -V -C 3", "rping -c -V -C 3 -I 198.18.0.2 -a 127.0.0.1")
    result = run(script, config=config, options={"link_layer": link_layer})
    assert (result.returncode, result.unfired_faults) == (0, [])


def test_rping_reports_each_way_to_fail_and_then_connects(run):
    client, fault = "rping -c -V -C 1 -a 127.0.0.1", f"{sys.executable} -m hcaframe fault"
    faulty = f"{fault} connect_reject; {client}; {fault} connect_timeout; {client}; {client}"
    result = run(f"{client}; {served('rping -s -V -C 1', faulty)}")
    events = re.findall(r"cma event RDMA_CM_EVENT_(\w+), error (-?\d+)", result.stderr)
    assert events == [("REJECTED", "8"), ("REJECTED", "28"), ("UNREACHABLE", "-110")]
    assert result.returncode == 0


def test_a_script_can_see_who_listens(run):
    listeners = "cat /sys/class/misc/rdma_cm/listeners"
    script = served("rping -s -p 7 -a 127.0.0.1", f"{listeners}; rping -c -C 1 -p 7 -a 127.0.0.1")
    assert run(f"{script}; {listeners}").stdout.split() == ["tcp", "127.0.0.1", "7"]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_event_channel(run, build, scenario):
    require("librdmacm-dev")
    result = run([build(HERE / "channel.c", "-lrdmacm", "-libverbs", "-pthread"), scenario])
    assert (result.returncode, result.stderr) == (0, ""), result.stdout


def test_the_ci_recipe_reconnects_through_every_fault(tmp_path):
    require("gcc", "librdmacm-dev")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    result = subprocess.run(
        EXAMPLE / "ci.sh", cwd=tmp_path, env={**os.environ, "PATH": path}, capture_output=True, text=True, timeout=200
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines() == ["total 5050 after 6 attempts"] * 2
    assert result.stderr.count("connection lost") == 4
    assert json.loads((tmp_path / "ethernet.json").read_text())["unfired_faults"] == []


def test_the_ci_page_quotes_the_recipe():
    page = (HERE.parents[1] / "docs" / "ci.md").read_text()
    recipe = {line.strip() for file in EXAMPLE.iterdir() for line in file.read_text().splitlines()}
    quoted = "".join(re.findall(r"```(?:sh|toml)\n(.*?)```", page, re.DOTALL)).splitlines()
    assert quoted
    assert {line.strip() for line in quoted} <= recipe
