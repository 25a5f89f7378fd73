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
from hcaframe.errors import ConfigError, unknown
from hcaframe.registry import installed
from hcaframe.uverbs import cm
from hcaframe.uverbs.bridge import Bridge
from hcaframe.uverbs.control import RUN_VARIABLE, Control
from hcaframe.uverbs.provider import Provider
from hcaframe.uverbs.report import Outcome, Reporter, say
from hcaframe.uverbs.requirements import CannotRun

MAX_DEVICES = 32


def run(
    command: Sequence[str], config: Config, selections: Sequence[Selection], *, report: Path | None, pcap: Path | None
) -> Outcome:
    """Run `command` with one device for each selection. This takes over the process's signals and children."""
    if len(selections) > MAX_DEVICES:
        raise ConfigError(f"{config.path}: there are {len(selections)} devices, and the limit is {MAX_DEVICES}")
    fabric = Fabric(config.seed)
    devices = {Hca(fabric, s.profile, s.variant.adapter, s.options): _provider(s) for s in selections}
    reporter = Reporter(fabric)
    for fault in config.faults():
        if fault.device not in (None, *(names := [hca.name for hca in devices])):
            raise ConfigError(f"{config.path}: faults: {unknown('device', str(fault.device), names)}")
        fabric.inject(fault)
    with ExitStack() as stack:
        try:
            report_file = stack.enter_context(report.open("w")) if report else None
            if pcap:
                from hcaframe.inspect.capture import Capture  # Most runs need not wait for this import.

                stack.enter_context(Capture(fabric, pcap))
            root = stack.enter_context(tempfile.TemporaryDirectory(prefix="hcaframe-"))
            bridge = Bridge(fabric, devices, Path(root), say)
            Control(bridge)
            cm.install(bridge)
        except OSError as failure:
            raise CannotRun(f"cannot set the run up: {failure}") from None
        outcome = reporter.conclude(bridge.run(command, _environment()))
        if report_file:
            json.dump(outcome.as_json(), report_file, indent=2)
    return outcome


def _provider(selection: Selection) -> type[Provider]:
    provider: type[Provider] | None = installed().hook.open_uverbs(variant=selection.variant)
    if provider is None:
        raise ConfigError(f"{selection.variant.name} cannot run real programs: its plugin has no `open_uverbs` for it")
    return provider


def _environment() -> dict[bytes, bytes]:
    # As we were given it: Python adds LC_CTYPE to its own.
    settings = (setting.partition(b"=") for setting in Path("/proc/self/environ").read_bytes().split(b"\0"))
    environment = {name: value for name, equals, value in settings if equals}
    environment.pop(b"SYSFS_PATH", None)  # It would send libibverbs past our devices.
    return {**environment, RUN_VARIABLE.encode(): b"%d" % os.getpid()}
