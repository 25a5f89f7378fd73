"""libfabric and UCX move their data over the model. The count of its messages shows that they took no fallback."""

import re
from pathlib import Path

import pytest

from tests.programs.support import free_port, pair, require, served

LINK_LAYERS = ["infiniband", "ethernet"]
ITERATIONS = 100


@pytest.fixture(autouse=True)
def _providers():
    require("ibverbs-providers")


def ucx_perftest(run, transports, *tests, **settings):
    require("ucx-utils")
    script = " && ".join(pair(f"ucx_perftest -t {test} -n {ITERATIONS} -w 1 -f") for test in tests)
    result = run(script, env={"UCX_TLS": transports}, **settings)
    assert result.returncode == 0, result.stdout + result.stderr
    assert not re.search("ERROR|WARN", result.stdout + result.stderr)
    return result


@pytest.mark.parametrize("link_layer", LINK_LAYERS)
def test_libfabric(run, build, link_layer):
    require("libfabric-bin")
    preload = build(Path(__file__).with_name("plain_loopback.c"), "-shared", "-fPIC")
    port, pingpong = free_port(), f"env LD_PRELOAD={preload} fi_pingpong -p verbs -e msg -c -I 10"
    result = run(
        served(f"{pingpong} -B {port}", f"{pingpong} -P {port} 127.0.0.1", port), options={"link_layer": link_layer}
    )
    assert result.returncode == 0, result.stderr
    sizes = set(re.findall(r"^(\w+) +10 +=10 ", result.stdout, re.MULTILINE))
    assert {"64", "1m"} <= sizes
    assert result.messages >= 2 * 10 * len(sizes)


@pytest.mark.parametrize("link_layer", LINK_LAYERS)
@pytest.mark.parametrize("transports", ["rc_v", "rc_x"], ids=["rc_verbs", "rc_mlx5"])
def test_ucx(run, transports, link_layer):
    tests = ["tag_lat", "tag_bw -s 100000", "ucp_put_bw -s 5000"]
    result = ucx_perftest(run, transports, *tests, options={"link_layer": link_layer})
    assert result.messages >= (2 + 1 + 1) * ITERATIONS


def test_ucx_over_shared_memory_sends_no_message(run):
    assert ucx_perftest(run, "posix,self", "tag_bw").messages == 0
