"""One run: a command and its descendants, the devices that they see, and the fabric that those share."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from hcaframe.abi.enums import QPState, WQState
from hcaframe.engine import checks
from hcaframe.engine.fabric import Fabric
from hcaframe.engine.hca import Hca
from hcaframe.engine.qp import QPContext
from hcaframe.rules import RuleBroken
from hcaframe.uverbs import sysfs, wire
from hcaframe.uverbs.linux import scheduling
from hcaframe.uverbs.linux.files import Node
from hcaframe.uverbs.linux.launch import FilterRefusedError
from hcaframe.uverbs.linux.supervisor import Supervisor
from hcaframe.uverbs.memory import Bus, Processes
from hcaframe.uverbs.node import VerbsFile
from hcaframe.uverbs.poller import Poller
from hcaframe.uverbs.provider import Provider
from hcaframe.uverbs.requirements import explain_refusal

# Chores run this often, or less often if they would take more than this share of the time.
_CHORE_INTERVAL, _CHORE_SHARE = 0.01, 0.01


class Bridge:
    """Serves real programs from `devices`. More nodes may be added to `overlay` until `run` is called."""

    def __init__(
        self, fabric: Fabric, devices: Mapping[Hca, type[Provider]], root: Path, warn: Callable[[str], None]
    ) -> None:
        self.fabric = fabric
        self.supervisor = Supervisor(root, warn, ioctl=wire.VERBS_IOCTL, hidden_netlink=wire.NETLINK_RDMA)
        self.loop, self.overlay = self.supervisor.loop, self.supervisor.overlay
        self.processes = Processes(Bus())
        self._poller = Poller(fabric, self.processes.bus)
        self._has_chores = False
        for (hca, provider), node in zip(devices.items(), sysfs.name_nodes(self.overlay, len(devices)), strict=True):
            self._add_device(hca, provider, node)
        self.supervisor.around_command = self.command
        self.supervisor.on_exec = self.processes.expect_exec

    def run(self, command: Sequence[str], environment: Mapping[bytes, bytes]) -> int:
        """Serve until the command and its descendants have gone. Returns its status as `subprocess` would."""
        family, look, turn = self.supervisor.family, self._poller.look, self.loop.turn
        try:
            self.supervisor.start(command, environment)
        except FilterRefusedError as refusal:
            raise explain_refusal(refusal.errno or 0) from None
        try:
            _let_go_of_standard_streams()
            scheduling.favour_short_naps()
            while family.alive:
                with self._surviving():
                    while family.alive:
                        turn(look())
        finally:
            family.kill()
        assert family.returncode is not None
        return family.returncode

    @contextmanager
    def command(self) -> Iterator[None]:
        """Surrounds whatever acts on the engine from outside: posted work runs first, and the results show after."""
        with self._surviving():
            self._poller.drain()
        try:
            yield
        finally:
            with self._surviving():
                self._poller.publish()
            self._poller.expect_work()

    def qps_of(self, pids: Sequence[int]) -> list[QPContext]:
        return [qp for hca in self.fabric.hcas for qp in hca.qps.values() if qp.owner.process.pid in pids]

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        """The programs depend on us even to open a file, so a fault in the model must not end the run."""
        try:
            yield
        except RuleBroken:
            pass  # A process died while its records were being read.
        except Exception:
            self.supervisor.report_bug()
        self.processes.bus.end_burst()

    def _add_device(self, hca: Hca, provider: type[Provider], node: str) -> None:
        def open_file(_call: object) -> VerbsFile:
            if not self._has_chores:
                self._has_chores = True
                self.loop.call_later(_CHORE_INTERVAL, self._repeat_chores)
            return VerbsFile(self.supervisor, self.processes, self._poller, hca, provider)

        tree = sysfs.DeviceTree(self.overlay, hca, node, provider.abi_version)
        self.overlay.refreshers.append(tree.refresh)
        self.overlay.add_node(Node(f"/dev/infiniband/{node}", sysfs.MAJOR, tree.minor, open_file))

    def _repeat_chores(self) -> None:
        start = time.thread_time()
        with self._surviving():
            self._do_chores()
        self._has_chores = bool(self._poller.devices or self.processes)
        if self._has_chores:
            self.loop.call_later(max(_CHORE_INTERVAL, (time.thread_time() - start) / _CHORE_SHARE), self._repeat_chores)

    def _do_chores(self) -> None:
        """See to what no doorbell or command announces."""
        # A child may keep its parent's device open, so the file's close is not the only sign of a death.
        if dead := self.processes.bury_the_dead():
            cause = checks.PEER_GONE.broken(peer="its process has gone").violation("the QP", "it moves to ERR")
            for qp in self.qps_of(dead):
                if qp.owner.process.gone:
                    qp.enter_error(cause)
        failed = QPState.ERR
        for bells in self._poller.devices:
            bells.provider.refresh()
            context = bells.provider.context
            for qp in [qp for qp in context.qps.values() if qp.state is failed and not qp.owner.process.gone]:
                qp.flush()
            for wq in [wq for wq in context.wqs.values() if wq.state is WQState.ERR]:
                wq.flush()
        self._poller.publish()


def _let_go_of_standard_streams() -> None:
    """Whoever is at the other end of a pipe should see it close when the command closes it."""
    with open(os.devnull, "r+b") as nothing:
        os.dup2(nothing.fileno(), 0)
        os.dup2(nothing.fileno(), 1)
