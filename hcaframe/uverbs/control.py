"""How `hcaframe fault` reaches a run: one JSON message each way, over a Unix socket that leaves no file behind."""

from __future__ import annotations

import json
import os
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from hcaframe.errors import ConfigError, HcaError, unknown

if TYPE_CHECKING:
    from hcaframe.uverbs.bridge import Bridge

#: Holds the supervisor's pid in the environment of the command.
RUN_VARIABLE = "HCAFRAME_RUN"
_LONGEST_MESSAGE = 1 << 17
_CREDENTIALS = struct.Struct("=iII")


def _address(pid: int) -> str:
    # Containers may share a network namespace, and with it these names, while their pids overlap.
    return f"\0hcaframe-{os.stat('/proc/self/ns/pid').st_ino}-{pid}"


class Client:
    """Controls the faults of the run whose supervisor is `pid`."""

    def __init__(self, pid: int) -> None:
        self.pid = pid

    def fault(self, kind: str, /, *, pid: int | None = None, **settings: Any) -> int:
        """Start a fault with the settings of `Fabric.inject`, and return its number. `pid` picks a process's QPs."""
        number: int = self._ask(action="start", kind=kind, pid=pid, settings=settings)
        return number

    def end_faults(self, *numbers: int) -> None:
        """End the faults with these numbers, or all."""
        self._ask(action="end", numbers=numbers)

    def faults(self) -> list[dict[str, Any]]:
        """The `number`, the description (`fault`) and the count of strikes (`fired`) of the last 500 faults."""
        faults: list[dict[str, Any]] = self._ask(action="list")
        return faults

    def _ask(self, **request: Any) -> Any:
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
                connection.connect(_address(self.pid))
                connection.send(json.dumps(request).encode())
                reply = json.loads(connection.recv(_LONGEST_MESSAGE))
        except (OSError, ValueError):
            raise HcaError(f"process {self.pid} is not a running `hcaframe run` of this user") from None
        if "error" in reply:
            raise ConfigError(reply["error"])
        return reply["result"]


class Control:
    """Starts, ends and lists the faults of a run. They are numbered from 1, those of the configuration first."""

    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self._faults = bridge.fabric.faults.injected
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(_address(os.getpid()))
        self._listener.listen()
        bridge.loop.watch(self._listener.fileno(), self._accept)

    def _accept(self, _events: int) -> None:
        connection, _ = self._listener.accept()
        _, user, _ = _CREDENTIALS.unpack(
            connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        )
        if user in (0, os.geteuid()):
            self._bridge.loop.watch(connection.fileno(), lambda _events: self._serve(connection))
        else:
            connection.close()

    def _serve(self, connection: socket.socket) -> None:
        self._bridge.loop.forget(connection.fileno())
        with connection, suppress(OSError):
            try:
                request = json.loads(connection.recv(_LONGEST_MESSAGE))
                actions: dict[str, Callable[..., Any]] = {"start": self._start, "end": self._end, "list": self._list}
                with self._bridge.command():
                    reply = {"result": actions[request.pop("action")](**request)}
            except (HcaError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as refusal:
                reply = {"error": str(refusal)}
            connection.send(json.dumps(reply).encode())

    def _start(self, kind: str, pid: int | None, settings: dict[str, Any]) -> int:
        fabric = self._bridge.fabric
        names = [hca.name for hca in fabric.hcas]
        if settings.get("device") not in (None, *names):
            raise ConfigError(unknown("device", str(settings["device"]), names))
        if pid is not None:
            numbers = [qp.number for qp in self._bridge.qps_of([pid])]
            if not numbers:
                raise ConfigError(f"process {pid} has no QP in this run")
            if "qp" in settings:
                raise ConfigError("give a fault either a process or QPs, not both")
            settings["qp"] = numbers
        fabric.inject(kind, **settings)
        return len(self._faults)

    def _end(self, numbers: list[int]) -> None:
        for number in numbers:
            if not 1 <= number <= len(self._faults):
                raise ConfigError(f"there is no fault {number}; this run has had {len(self._faults)}")
        for fault in [self._faults[number - 1] for number in numbers] or self._faults:
            fault.end()

    def _list(self) -> list[dict[str, Any]]:
        faults = list(enumerate(self._faults, 1))[-500:]
        return [{"number": number, "fault": str(fault), "fired": fault.fired} for number, fault in faults]
