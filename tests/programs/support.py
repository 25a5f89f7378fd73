"""What the tests of real programs share."""

import os
import shlex
import shutil
import socket
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
HCAFRAME = [sys.executable, "-m", "hcaframe"]
VARIANTS = ["arbel", "connectx3", "connectx5"]
SUITE = Path("/usr/share/doc/rdma-core/tests")
IS_ROOT = sys.platform == "linux" and os.geteuid() == 0
#: Runs a command as nobody. Its one capability lets it read an interpreter or a checkout under /root.
UNPRIVILEGED = IS_ROOT * [
    *("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"),
    *("--inh-caps=+dac_override", "--ambient-caps=+dac_override"),
]
AS_IN_DOCKER = IS_ROOT * ["setpriv", "--bounding-set=-sys_ptrace,-sys_admin,-sys_nice"]
#: A file or command that shows each Debian package to be installed.
_SIGNS = {
    "gcc": "cc",
    "ibverbs-providers": "/etc/libibverbs.d/mlx5.driver",
    "ibverbs-utils": "ibv_devinfo",
    "libfabric-bin": "fi_pingpong",
    "libibverbs-dev": "/usr/include/infiniband/mlx5dv.h",
    "librdmacm-dev": "/usr/include/rdma/rdma_cma.h",
    "perftest": "ib_write_bw",
    "python3-pyverbs": SUITE / "run_tests.py",
    "rdmacm-utils": "rping",
    "strace": "strace",
    "tshark": "tshark",
    "ucx-utils": "ucx_perftest",
}


def require(*packages):
    """Skip without these packages; or with REQUIRE_PACKAGES set, fail."""
    for package in packages:
        if not (shutil.which(_SIGNS[package]) or os.path.exists(_SIGNS[package])):
            give_up = pytest.fail if os.environ.get("REQUIRE_PACKAGES") else pytest.skip
            give_up(f"needs Debian's package {package}")


def guest(script, *arguments):
    """The command for a script of guest/."""
    require("ibverbs-providers", "python3-pyverbs")
    return ["/usr/bin/python3", "-B", HERE / "guest" / f"{script}.py", *map(str, arguments)]


def scenario(*arguments):
    return guest("scenarios", *arguments)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def served(server, client, port=""):
    """A shell command that runs `client` once `server` listens: on a TCP port, or else through rdma_cm."""
    return shlex.join(["sh", str(HERE / "pair.sh"), server, client, str(port)])


def pair(program):
    """A shell command that runs `program` as a server and as its client."""
    port = free_port()
    return served(f"{program} -p {port}", f"{program} -p {port} 127.0.0.1", port)
