"""Runs every Python block of the manual."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    script, tests = [], []
    for block in BLOCK.findall(page.read_text()):
        if name := re.match(r"# (test_\w+\.py)\n", block):
            (tmp_path / name[1]).write_text(block)
            tests.append(name[1])
        else:
            script.append(block)
    (tmp_path / "page.py").write_text("\n".join(script))
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("HCAFRAME_", "PYTEST_"))}
    for command in filter(None, (script and ["page.py"], tests and ["-m", "pytest", "-q", *tests])):
        result = subprocess.run(
            [sys.executable, *command], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr


def test_the_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())]
    assert links
    assert [f"{page.name}: {link}" for page, link in links if not (page.parent / link).exists()] == []
