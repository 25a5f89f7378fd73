"""Runs a real program on the model from a test."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import pytest
from attrs import frozen

from hcaframe.errors import HcaError
from hcaframe.registry import installed
from hcaframe.uverbs.control import Client
from hcaframe.uverbs.linux import procfs
from hcaframe.uverbs.requirements import CannotRun, check_system, provider_for

Command = str | Sequence[str | os.PathLike[str]]
_PAUSE = 0.005


@frozen
class Result:
    """How a command ended. `violations` are as in the file that `hcaframe run --json` writes."""

    returncode: int
    stdout: str
    stderr: str
    messages: int
    violations: list[dict[str, Any]]
    unfired_faults: list[str]

    @property
    def rules(self) -> list[str]:
        """The ids of the rules that were broken, in order."""
        return [violation["rule"] for violation in self.violations]


class Running(Client):
    """A command under way. Start and end faults with `fault` and `end_faults`."""

    def __init__(
        self, arguments: list[str], folder: Path, expect: Collection[str], timeout: float, **popen: Any
    ) -> None:
        self._folder = folder
        self._expect = {expect} if isinstance(expect, str) else set(expect)
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        self._result: Result | None = None
        self.has_failed = False
        with (folder / "stdout").open("wb") as stdout, (folder / "stderr").open("wb") as stderr:
            self.process = subprocess.Popen(
                arguments, bufsize=0, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr, **popen
            )
        assert self.process.stdin is not None
        self._input = self.process.stdin
        super().__init__(self.process.pid)

    def wait_for(self, text: str) -> str:
        """Wait until the command has printed `text`, and return its standard output so far."""
        while True:
            has_ended = self.process.poll() is not None
            stdout = self._read("stdout")
            if text in stdout or text in self._read("stderr"):
                return stdout
            if has_ended or time.monotonic() > self._deadline:
                self._fail(f"the command {'ended' if has_ended else 'timed out'} before it printed {text!r}")
            time.sleep(_PAUSE)

    def send(self, text: str) -> None:
        """Write to the command's standard input."""
        self._input.write(text.encode())

    def wait(self) -> Result:
        """Close the command's input and wait for its end. A violation that was not expected fails the test."""
        if self._result is None:
            self._input.close()
            try:
                self.process.wait(max(self._deadline - time.monotonic(), 0))
            except subprocess.TimeoutExpired:
                self._fail(f"the command did not end in {self._timeout} s")
            if not self._read("report.json"):
                self._fail("hcaframe run did not start the command")
            report = json.loads(self._read("report.json"))
            summary = (report[name] for name in ("messages", "violations", "unfired_faults"))
            self._result = Result(self.process.returncode, self._read("stdout"), self._read("stderr"), *summary)
            if unexpected := set(self._result.rules) - self._expect:
                self._fail(f"the command broke {', '.join(sorted(unexpected))}")
        return self._result

    def stop(self) -> None:
        """End the command and its descendants, if they are still running."""
        while self.process.poll() is None:
            # The supervisor is left to clean up after them.
            for pid in procfs.descendants(self.pid):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(0.1)
        self._input.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self.stop()
        if failure is None:
            self.wait()

    def _ask(self, **request: Any) -> Any:
        # The supervisor listens by the time that it has started the command.
        while self.process.poll() is None and not procfs.descendants(self.pid) and time.monotonic() < self._deadline:
            time.sleep(_PAUSE)
        return super()._ask(**request)

    def _read(self, name: str) -> str:
        path = self._folder / name
        return path.read_text(errors="replace") if path.exists() else ""

    def _fail(self, reason: str) -> None:
        self.has_failed = True
        self.stop()
        if self.process.returncode == CannotRun.status and not self._read("report.json"):
            pytest.skip(self._read("stderr").strip())
        pytest.fail(f"{reason}\n--- stdout\n{self._read('stdout')}--- stderr\n{self._read('stderr')}", pytrace=False)


class Runner:
    """What the fixture `hca_run` gives. A command is a list of arguments, or a string for `sh -c`."""

    def __init__(self, folders: pytest.TempPathFactory, driver: str | None) -> None:
        try:
            check_system()
            if driver:
                provider_for(installed().variant(driver))
        except HcaError as obstacle:
            pytest.skip(str(obstacle))
        self._folders = folders
        self._driver = driver
        self.started: list[Running] = []

    def __call__(self, command: Command, **settings: Any) -> Result:
        """Run a command to its end, with the settings of `start`."""
        return self.start(command, **settings).wait()

    def start(
        self,
        command: Command,
        *,
        driver: str | None = None,
        options: Mapping[str, object] | None = None,
        config: str | os.PathLike[str] | None = None,
        expect: Collection[str] = (),
        timeout: float = 60,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
    ) -> Running:
        """Start a command. `expect` has the ids of the rules that it may break, and `env` adds to the environment."""
        folder = self._folders.mktemp("hca_run")
        arguments = [sys.executable, "-m", "hcaframe", "run", f"--json={folder / 'report.json'}"]
        if driver := driver or (None if config else self._driver):
            arguments.append(f"--driver={driver}")
        if config:
            arguments.append(f"--config={os.fspath(config)}")
        arguments += [f"--option={name}={value}" for name, value in (options or {}).items()]
        arguments += [
            "--",
            *(["sh", "-c", command] if isinstance(command, str) else (os.fspath(part) for part in command)),
        ]
        self.started.append(Running(arguments, folder, expect, timeout, env={**os.environ, **(env or {})}, cwd=cwd))
        return self.started[-1]

    def close(self) -> None:
        """Stop what is still running, and judge what the test did not wait for."""
        for running in self.started:
            running.stop()
        for running in self.started:
            if not running.has_failed:
                running.wait()
