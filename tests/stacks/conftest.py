import pytest

import hcaframe
from tests.programs.conftest import _only_on_linux, build, cli, run  # noqa: F401
from tests.stacks.network import Network


@pytest.fixture(params=["infiniband", "ethernet"])
def net(request):
    with hcaframe.Fabric() as fabric:
        yield Network(fabric, request.param)
