"""Distributions as pip would leave them, made without pip or a network. .ci/install-checks uses the real thing."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from hcaframe.registry import Registry

EXAMPLES = Path(__file__).parents[2] / "examples"


class Site:
    """A folder on the path of this process and of those that it starts."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self._monkeypatch = monkeypatch
        self._add_path(folder)

    def install(self, distribution, entry_points, **modules):
        info = self.folder / f"{distribution.replace('-', '_')}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1.0\n")
        lines = [f"{name} = {module}" for name, module in entry_points.items()]
        (info / "entry_points.txt").write_text("\n".join(["[hcaframe]", *lines]))
        for module, source in modules.items():
            (self.folder / f"{module}.py").write_text(source)

    def install_example(self, name):
        project = tomllib.loads((EXAMPLES / name / "pyproject.toml").read_text())["project"]
        self.install(project["name"], project["entry-points"]["hcaframe"])
        self._add_path(EXAMPLES / name)

    def discover(self):
        self._monkeypatch.syspath_prepend(self.folder)  # It also drops what importlib has cached.
        return Registry.discover()

    def hcaframe(self, *arguments):
        command = [sys.executable, "-m", "hcaframe", *map(str, arguments)]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=120)

    def _add_path(self, folder):
        self._monkeypatch.syspath_prepend(folder)
        self._monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


@pytest.fixture
def site(tmp_path, monkeypatch):
    yield Site(tmp_path, monkeypatch)
    for module in tmp_path.glob("*.py"):
        sys.modules.pop(module.stem, None)
