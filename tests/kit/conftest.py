import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def run_python():
    """Runs a module in `folder` as a user would, with `plugin` installed as the distribution of an outsider."""

    def run(folder, *arguments, plugin=None, group="hcaframe", **variables):
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("HCAFRAME", "PYTEST"))}
        if plugin:
            info = folder / "site" / "outsider-1.dist-info"
            info.mkdir(parents=True, exist_ok=True)
            (info / "METADATA").write_text("Name: outsider\nVersion: 1\n")
            (info / "entry_points.txt").write_text(f"[{group}]\noutsider = {plugin}\n")
            environment["PYTHONPATH"] = os.pathsep.join([str(info.parent), str(ROOT)])
        command = [sys.executable, "-m", *map(str, arguments)]
        return subprocess.run(
            command, cwd=folder, env=environment | variables, capture_output=True, text=True, timeout=200
        )

    return run
