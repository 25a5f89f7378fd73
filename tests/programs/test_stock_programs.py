"""Debian's own programs, on the real providers."""

import re

import pytest

from tests.programs.support import AS_IN_DOCKER, IS_ROOT, UNPRIVILEGED, VARIANTS, free_port, pair, require, served

PINGPONGS = [
    "ibv_rc_pingpong -c -n 40 -r 16",
    "ibv_rc_pingpong -c -n 20 -e",
    "ibv_uc_pingpong -c -n 20",
    "ibv_ud_pingpong -c -n 20",
    "ibv_srq_pingpong -c -n 80 -r 32",
]
MLX5_ONLY = ["ibv_rc_pingpong -c -n 20 -N", "ibv_rc_pingpong -c -n 20 -t -s 20"]
PERFTESTS = [
    f"ib_{verb}_{measure} -F -n {count}"
    for verb in ("send", "write", "read", "atomic")
    for measure, count in (("bw", 200), ("lat", 20))
]
IDENTITIES = {"unprivileged": UNPRIVILEGED, **({"root as in Docker": AS_IN_DOCKER} if IS_ROOT else {})}


@pytest.mark.parametrize("identity", IDENTITIES)
@pytest.mark.parametrize("variant", VARIANTS)
def test_pingpongs_and_perftest(cli, variant, identity):
    require("ibverbs-providers", "ibverbs-utils", "perftest")
    pingpongs = PINGPONGS + MLX5_ONLY * (variant == "connectx5")
    script = "\n".join(["set -ex", "ibv_devinfo -v", *map(pair, pingpongs + PERFTESTS)])
    result = cli("run", "--strict", "--driver", variant, "sh", "-c", script, prefix=IDENTITIES[identity], cwd="/")
    assert result.returncode == 0, result.stderr
    assert "hcaframe:" not in result.stderr
    assert "PORT_ACTIVE" in result.stdout
    assert "invalid data" not in result.stdout
    assert result.stdout.count("usec/iter") == 2 * len(pingpongs)


@pytest.mark.parametrize("variant", ["connectx3", "connectx5"])
def test_roce(run, variant):
    require("ibverbs-providers", "ibverbs-utils")
    script = f"ibv_devinfo -v && {pair('ibv_rc_pingpong -c -n 20 -g 3')} && {pair('ibv_ud_pingpong -c -n 20 -g 1')}"
    result = run(script, driver=variant, options={"link_layer": "ethernet"})
    assert result.returncode == 0, result.stderr
    assert re.search(r"GID\[ *3\]:\s+::ffff:198\.18\.0\.1, RoCE v2", result.stdout)


def test_a_server_that_daemonises(run):
    require("ibverbs-providers", "ibverbs-utils")
    port = free_port()
    pingpong = f"ibv_rc_pingpong -n 20 -p {port}"
    result = run(served(f"sh -c 'setsid -f {pingpong} | cat'", f"{pingpong} 127.0.0.1", port))
    assert (result.returncode, result.stdout.count("20 iters")) == (0, 2)


def test_a_seeded_schedule(run, tmp_path):
    require("ibverbs-providers", "ibverbs-utils")
    (tmp_path / "hcaframe.toml").write_text("seed = 3")
    result = run(pair("ibv_rc_pingpong -c -n 30"), config=tmp_path / "hcaframe.toml")
    assert (result.returncode, result.messages >= 60) == (0, True)


def test_repeated_clients_and_servers_leak_nothing(run):
    require("ibverbs-providers", "ibverbs-utils")
    once = f"{pair('ibv_rc_pingpong -n 2')} >/dev/null"
    # The supervisor forgets a process at its next round of chores.
    settle = "while ls -l /proc/$HCAFRAME_RUN/fd | grep -qE '/mem$|memfd'; do sleep 0.01; done"
    count = f"{settle}; ls /proc/$HCAFRAME_RUN/fd | wc -l; grep -c memfd /proc/$HCAFRAME_RUN/maps"
    before, _, after, mappings = run(f"{count}; for lap in $(seq 10); do {once}; done; {count}").stdout.split()
    assert (after, mappings) == (before, "0")
