"""What the tests of real programs share."""

import os
import shutil
import socket
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
HCAFRAME = [sys.executable, "-m", "hcaframe"]
VARIANTS = ["arbel", "connectx3", "connectx5"]
SUITE = Path("/usr/share/doc/rdma-core/tests")
#: A file or command that shows each Debian package to be installed.
_SIGNS = {
    "gcc": "cc",
    "ibverbs-providers": "/etc/libibverbs.d/mlx5.driver",
    "ibverbs-utils": "ibv_devinfo",
    "libibverbs-dev": "/usr/include/infiniband/mlx5dv.h",
    "perftest": "ib_write_bw",
    "python3-pyverbs": SUITE / "run_tests.py",
    "strace": "strace",
}


def require(*packages):
    """Skip without these packages; or fail, where CI has set HCAFRAME_REQUIRE_PROGRAMS."""
    for package in packages:
        if not (shutil.which(_SIGNS[package]) or os.path.exists(_SIGNS[package])):
            give_up = pytest.fail if os.environ.get("HCAFRAME_REQUIRE_PROGRAMS") else pytest.skip
            give_up(f"needs Debian's package {package}")


def guest(script, *arguments):
    """The command for a script of guest/."""
    require("ibverbs-providers", "python3-pyverbs")
    return ["/usr/bin/python3", "-B", HERE / "guest" / f"{script}.py", *map(str, arguments)]


def scenario(*arguments):
    return guest("scenarios", *arguments)


def pair(program):
    """A shell command that runs `program` as a server and as its client."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return f"PORT={port} sh '{HERE}/pair.sh' {program} -p {port}"
