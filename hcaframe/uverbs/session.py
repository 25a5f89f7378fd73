"""Puts a run together from the configuration, and takes it apart again."""

import json
import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from hcaframe.config import Config, Selection
from hcaframe.engine.fabric import Fabric
from hcaframe.engine.hca import Hca
from hcaframe.errors import ConfigError, HcaError, unknown
from hcaframe.uverbs import cm
from hcaframe.uverbs.bridge import Bridge
from hcaframe.uverbs.control import RUN_VARIABLE, Control
from hcaframe.uverbs.linux import procfs
from hcaframe.uverbs.linux.seccomp import Call
from hcaframe.uverbs.report import Outcome, Reporter, say
from hcaframe.uverbs.requirements import CannotRun, provider_for

MAX_DEVICES = 32


def run(
    command: Sequence[str],
    config: Config,
    selections: Sequence[Selection],
    *,
    report: Path | None,
    pcap: Path | None,
    verbose: bool,
) -> Outcome:
    """Run `command` with one device for each selection. This takes over the process's signals and children."""
    if len(selections) > MAX_DEVICES:
        raise ConfigError(f"{config.path}: there are {len(selections)} devices, and the limit is {MAX_DEVICES}")
    fabric = Fabric(config.seed)
    devices = {Hca(fabric, s.profile, s.variant.adapter, s.options): provider_for(s.variant) for s in selections}
    reporter = Reporter(fabric)
    for fault in config.faults():
        if fault.device not in (None, *(names := [hca.name for hca in devices])):
            raise ConfigError(f"{config.path}: faults: {unknown('device', str(fault.device), names)}")
        fabric.inject(fault)
    _reserve_standard_streams()
    task = "set the run up"
    try:
        with ExitStack() as stack:
            report_file = stack.enter_context(report.open("w")) if report else None
            if pcap:
                from hcaframe.inspect.capture import Capture  # Most runs need not wait for this import.

                stack.enter_context(Capture(fabric, pcap))
            root = stack.enter_context(tempfile.TemporaryDirectory(prefix="hcaframe-"))
            bridge = Bridge(fabric, devices, Path(root), say)
            Control(bridge)
            cm.install(bridge, devices.values())
            if verbose:
                bridge.supervisor.on_refusal = _explain
            outcome = reporter.conclude(bridge.run(command, _environment()))
            task = "finish the run's files"
            if report_file:
                json.dump(outcome.as_json(), report_file, indent=2)
    except OSError as failure:
        raise CannotRun(f"cannot {task}: {failure}") from None
    return outcome


def _reserve_standard_streams() -> None:
    """Keep our own files off the numbers of streams that are closed. Those are closed again in the command."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(fd)


def _explain(call: Call, refusal: Exception) -> None:
    if isinstance(refusal, HcaError):
        say(f"{procfs.describe(call.tid)} was refused: {refusal}")


def _environment() -> dict[bytes, bytes]:
    # As we were given it: Python adds LC_CTYPE to its own.
    settings = (setting.partition(b"=") for setting in Path("/proc/self/environ").read_bytes().split(b"\0"))
    environment = {name: value for name, equals, value in settings if equals}
    environment.pop(b"SYSFS_PATH", None)  # It would send libibverbs past our devices.
    return {**environment, RUN_VARIABLE.encode(): b"%d" % os.getpid()}
