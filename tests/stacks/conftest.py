import sys

import pytest

import hcaframe
from tests.programs.conftest import _only_on_linux, build, cli, run  # noqa: F401

collect_ignore_glob = [] if sys.platform == "linux" else ["test_cm_*.py"]


@pytest.fixture(params=["infiniband", "ethernet"])
def net(request):
    from tests.stacks.network import Network  # Only Linux can import this.

    with hcaframe.Fabric() as fabric:
        yield Network(fabric, request.param)
