"""/dev/infiniband/uverbsN."""

from collections.abc import Iterator
from contextlib import contextmanager

from hcaframe.engine.hca import Hca
from hcaframe.errors import invalid
from hcaframe.rules import RuleBroken
from hcaframe.uverbs.commands import COMMANDS, methods
from hcaframe.uverbs.device import OpenDevice
from hcaframe.uverbs.linux.files import OpenFile, SharedPages
from hcaframe.uverbs.linux.seccomp import Call
from hcaframe.uverbs.linux.supervisor import Supervisor
from hcaframe.uverbs.memory import Processes
from hcaframe.uverbs.poller import Doorbells, Poller
from hcaframe.uverbs.provider import Provider
from hcaframe.uverbs.transport import Ioctl, parse_write


class VerbsFile(OpenFile):
    """Takes a program's commands, and holds the doorbell pages that it maps."""

    backing: SharedPages

    def __init__(
        self, supervisor: Supervisor, processes: Processes, poller: Poller, hca: Hca, provider: type[Provider]
    ) -> None:
        self._processes = processes
        self._poller = poller
        self.backing = SharedPages(supervisor.closes, hca.name, provider.file_size)
        self._device = OpenDevice(supervisor, hca, provider, memoryview(self.backing.pages))
        self._doorbells = Doorbells(self._device.provider)
        poller.devices.append(self._doorbells)

    def write(self, call: Call, data: bytes) -> int:
        with self._serving(call) as device:
            device.run(parse_write(COMMANDS, call, data))
        return len(data)

    def ioctl(self, call: Call, argument: int) -> int:
        with self._serving(call) as device:
            methods.serve(device, Ioctl(call, argument))
        return 0

    def close(self) -> None:
        self._poller.devices.remove(self._doorbells)
        self._device.close()
        self._device.provider.pages.release()

    @contextmanager
    def _serving(self, call: Call) -> Iterator[OpenDevice]:
        self._device.caller = self._processes.of_thread(call.tid)
        try:
            self._device.provider.refresh()
            yield self._device
        except RuleBroken as broken:
            self._device.context.report(broken, "the command that found this is refused with EINVAL")
            raise invalid(f"a ring or a record breaks the rule {broken.rule.id}") from None
        self._doorbells.update()
