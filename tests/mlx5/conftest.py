from contextlib import ExitStack

import pytest

import hcaframe
from tests.mlx5.bench import Bench
from tests.programs.conftest import build, run  # noqa: F401


@pytest.fixture
def open_bench():
    """Makes benches. A test takes the violations that it expects, and any that are left fail it."""
    benches = []
    with ExitStack() as stack:

        def open_one(qp_type=hcaframe.QPType.RC, *, variant="connectx5", options=None, **settings):
            device = stack.enter_context(hcaframe.open_device(variant, **options or {}))
            benches.append(Bench(device, qp_type, **settings))
            return benches[-1]

        yield open_one
        for bench in benches:
            assert not bench.device.violations


@pytest.fixture
def bench(open_bench):
    return open_bench()
