import subprocess
import sys
from contextlib import closing

import pytest

from hcaframe.pytest_plugin.run import Runner
from tests.programs.support import HCAFRAME, require

collect_ignore = ["guest"]


@pytest.fixture(autouse=True)
def _only_on_linux():
    if sys.platform != "linux":
        pytest.skip("`hcaframe run` needs Linux")


@pytest.fixture
def run(tmp_path_factory):
    """`hca_run`, on connectx5 whatever is configured."""
    with closing(Runner(tmp_path_factory, "connectx5")) as runner:
        yield runner


@pytest.fixture
def cli():
    """Runs the command line itself."""

    def call(*arguments, prefix=(), **settings):
        return subprocess.run([*prefix, *HCAFRAME, *arguments], capture_output=True, text=True, timeout=120, **settings)

    return call


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Compiles a C file, once."""
    folder = tmp_path_factory.mktemp("built")

    def compile_once(source, *libraries):
        require("gcc")
        if not (program := folder / source.stem).exists():
            subprocess.run(["cc", "-Wall", "-Werror", "-O2", source, "-o", program, *libraries], check=True)
        return program

    return compile_once
