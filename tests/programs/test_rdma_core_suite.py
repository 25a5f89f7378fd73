"""rdma-core's own vendor-neutral tests, unchanged, from where Debian installs them."""

import gzip
import re

import pytest

from tests.programs.support import SUITE, require


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    require("ibverbs-providers", "python3-pyverbs")
    folder = tmp_path_factory.mktemp("rdma-core")
    for source in SUITE.glob("*.py*"):
        text = source.read_bytes()
        (folder / source.name.removesuffix(".gz")).write_bytes(
            gzip.decompress(text) if source.suffix == ".gz" else text
        )
    return folder


@pytest.mark.parametrize(("link_layer", "least"), [("ethernet", 105), ("infiniband", 70)])
def test_connectx5_passes(cli, suite, link_layer, least):
    names = [path.stem for path in sorted(suite.glob("test_*.py")) if not re.search("mlx5|efa", path.name)]
    command = ["/usr/bin/python3", "run_tests.py", *names]
    result = cli("run", "--driver=connectx5", f"-olink_layer={link_layer}", *command, cwd=suite)
    assert result.returncode == 0, result.stderr
    assert "internal error" not in result.stderr
    total, skipped = re.search(r"^Ran (\d+) tests.*\n\nOK \(skipped=(\d+)\)", result.stderr, re.MULTILINE).groups()
    assert int(total) - int(skipped) >= least
