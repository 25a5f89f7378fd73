"""What only libmlx4 itself can exercise. The stock programs run in tests/programs."""

import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.programs.support import pair, require

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="`hcaframe run` needs Linux")


@pytest.fixture
def run(tmp_path_factory):
    from hcaframe.pytest_plugin.run import Runner

    require("ibverbs-providers", "ibverbs-utils", "python3-pyverbs")
    with closing(Runner(tmp_path_factory, "connectx3")) as runner:
        yield runner


@pytest.mark.parametrize("cqe_size", [32, 64])
def test_a_cq_is_resized_with_entries_in_it(run, cqe_size):
    result = run(["/usr/bin/python3", Path(__file__).with_name("resize_cq.py")], options={"cqe_size": cqe_size})
    assert (result.returncode, result.stderr) == (0, "")


def test_datagrams_cross_an_ethernet_link(run):
    result = run(pair("ibv_ud_pingpong -g 1 -c -n 20"), options={"link_layer": "ethernet"})
    assert result.returncode == 0, result.stderr
    assert result.messages == 40
