"""Another process's memory as windows, at a few system calls for a whole batch of work.

Stores are queued until :meth:`Bus.flush`. Within a burst, reads are served from blocks fetched ahead.
"""

import errno
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import cast

from hcaframe.abi.enums import Access
from hcaframe.buffers.memory import PAGE, Bytes
from hcaframe.engine import checks
from hcaframe.errors import MemoryGone, VerbsError
from hcaframe.uverbs.linux import procfs, vm

# Numbers in a list of spans. Two such lists may share a system call, which takes at most 1,024 pairs.
_MOST_QUEUED = 1020
_FIRST_FETCH = 1024
# From this size on a copy costs more than its system call, so nothing is gained by fetching ahead or by queueing.
_LARGE = 16384


class Block:
    """Bytes last read from address `low` on. They may be served again below `high`, which is 0 once they are stale."""

    __slots__ = ("data", "high", "low", "passed")

    def __init__(self) -> None:
        self.data = b""
        self.low = self.high = 0
        #: Where the last read of memory that peers may read ended.
        self.passed = 0

    def overwrite(self, address: int, data: Bytes) -> None:
        """Follow a store that touches these bytes."""
        start, stop = address - self.low, address - self.low + len(data)
        if start < 0 or stop > len(self.data):
            self.high = 0
        else:
            self.data = self.data[:start] + data + self.data[stop:]


class Stores:
    """Stores that wait to go to one process, in order."""

    __slots__ = ("data", "process", "spans", "waiting")

    def __init__(self, process: "Process", waiting: list["Stores"]) -> None:
        self.process = process
        self.waiting = waiting
        self.data = bytearray()
        self.spans: list[int] = []


class Bus:
    """Orders the traffic to all processes.

    A burst is the work that one doorbell starts. Its reads follow one another for cause: a record, then the ring that
    it counts, then the data and the receives that the ring's requests use. A block must be no older than what led us
    to it, so fetching one again drops all that the burst first read after it.
    """

    def __init__(self) -> None:
        self.bursting = False
        self.fetched: list[Block] = []
        self.dirty: set[Block] = set()
        self.payloads: list[Stores] = []
        self.entries: list[Stores] = []

    def end_burst(self) -> None:
        self.bursting = False
        for block in self.fetched:
            block.high = 0
        self.fetched.clear()

    def flush(self) -> None:
        """Make all stores visible: every payload first, since a ring's entry may announce one in another process."""
        if self.payloads:
            last = self.payloads[-1]
            entries = last.process.entries  # These can share its system call.
            last.data += entries.data
            last.spans += entries.spans
            entries.data, entries.spans = bytearray(), []
        for stores in self.payloads + self.entries:
            if stores.spans:
                stores.process.store(stores.data, stores.spans)
                stores.data, stores.spans = bytearray(), []
        self.payloads.clear()
        self.entries.clear()
        self.dirty.clear()


class Process:
    """One address space. It is `gone` after its process has exited or called exec."""

    def __init__(self, bus: Bus, pid: int, caller: int) -> None:
        self.bus = bus
        self.pid = pid
        #: The thread whose command is being served. The pid leads to no memory once the main thread has exited.
        self.caller = caller
        self.payloads = Stores(self, bus.payloads)
        self.entries = Stores(self, bus.entries)
        self.payload_block = Block()  # One for all regions, since they may overlap.
        self.gone = False
        #: Whether the pid, by which copies are quicker, surely still means this address space.
        self.has_pid = True
        # Unlike the pid, this descriptor never comes to mean another address space.
        self.fd = os.open(f"/proc/{caller}/mem", os.O_RDWR)

    def window(self, addr: int, length: int) -> "RemoteWindow":
        """A ring or a record, which the program has asked the adapter to read and write."""
        self._require_mapped(addr, length, writable=True)
        return RemoteWindow(self, addr, length, Block(), self.entries)

    def region(self, addr: int, length: int, access: int) -> "RemoteWindow":
        """Memory that the program has registered."""
        is_shared = self._require_mapped(addr, length, writable=bool(access & (Access.LOCAL_WRITE | Access.MW_BIND)))
        is_exposed = access & (Access.REMOTE_READ | Access.REMOTE_ATOMIC | Access.MW_BIND)
        kind = SharedWindow if is_shared else ExposedWindow if is_exposed else RegionWindow
        return kind(self, addr, length, self.payload_block, self.payloads)

    def check_alive(self) -> bool:
        with suppress(OSError):  # Address 0 is unmapped in a live process, and the end of the file in a dead one.
            if not os.pread(self.fd, 1, 0):
                self.gone, self.has_pid = True, False
        return not self.gone

    def close(self) -> None:
        self.gone, self.has_pid = True, False
        os.close(self.fd)
        self.fd = -1

    def load(self, address: int, size: int) -> bytes:
        """Up to `size` bytes: fewer if the rest has gone."""
        if size >= _LARGE and self.has_pid:
            with suppress(OSError):
                return cast(bytes, vm.read(self.pid, address, size))
        try:
            return os.pread(self.fd, size, address)
        except OSError:
            return b""

    def store(self, data: Bytes, spans: Sequence[int]) -> None:
        if not self.has_pid or vm.write(self.pid, data, spans) < len(data):
            # Pinned pages would have taken these stores, so one that fails must not hold up the rest.
            start = 0
            for address, size in zip(spans[::2], spans[1::2], strict=True):
                with suppress(OSError):
                    os.pwrite(self.fd, data[start : start + size], address)
                start += size

    def _require_mapped(self, addr: int, length: int, *, writable: bool) -> bool:
        """Returns whether any part is a shared mapping. No page is touched."""
        modes = procfs.mapping_modes(self.caller, addr, addr + length) if length else set()
        if not all(mode.startswith(b"rw" if writable else b"r") for mode in modes):
            raise VerbsError(errno.EFAULT, f"the {length} bytes at {addr:#x} are not mapped for that access")
        return any(mode.endswith(b"s") for mode in modes)


class Processes(dict[int, Process]):
    """The processes that have sent commands, by pid."""

    def __init__(self, bus: Bus) -> None:
        self.bus = bus
        self._buried: list[int] = []

    def of_thread(self, tid: int) -> Process:
        pid = self._pid_of(tid)
        if pid in self and not self[pid].check_alive():
            self._bury(pid)
            return self.of_thread(tid)
        if pid not in self:
            self[pid] = Process(self.bus, pid, tid)
        self[pid].caller = tid
        return self[pid]

    def expect_exec(self, tid: int) -> None:
        """What is in flight must not land in the next program that has this thread's pid."""
        if self and (process := self.get(self._pid_of(tid))):
            process.has_pid = False

    def bury_the_dead(self) -> list[int]:
        """Forget the processes that have gone, and return the pids of all forgotten since the last call."""
        for pid in [pid for pid, process in self.items() if not process.check_alive()]:
            self._bury(pid)
        buried, self._buried = self._buried, []
        return buried

    def _pid_of(self, tid: int) -> int:
        return tid if tid in self else int(procfs.fields(tid)["Tgid"])

    def _bury(self, pid: int) -> None:
        self.pop(pid).close()
        self._buried.append(pid)


class RemoteWindow:
    """A ring or a record. Once its memory has gone, reading it fails its queue, with nobody to blame."""

    __slots__ = ("_addr", "_block", "_bus", "_end", "_process", "_stores")
    #: A store's last piece starts at its last address, masked with this. For an entry, that is its owner byte.
    _last_piece = ~0

    def __init__(self, process: Process, addr: int, length: int, block: Block, stores: Stores) -> None:
        self._process = process
        self._bus = process.bus
        self._addr = addr
        self._end = addr + length
        self._block = block
        self._stores = stores

    def __len__(self) -> int:
        return self._end - self._addr

    def __getitem__(self, span: slice, /) -> Bytes:
        block = self._block
        start, stop = self._addr + span.start, self._addr + span.stop
        if stop <= block.high and start >= (low := block.low):
            return block.data[start - low : stop - low]
        return self._fetch(start, (stop if stop < self._end else self._end) - start)

    def __setitem__(self, span: slice, data: Bytes, /) -> None:
        start = self._addr + span.start
        stop = start + len(data)
        if start < self._addr or stop > self._end or not data:
            if data:
                raise ValueError(f"a store of {len(data)} bytes at {span.start} leaves a window of {len(self)}")
            return
        block, stores = self._block, self._stores
        if start < block.high and stop > block.low:
            block.overwrite(start, data)
        # What the program polls goes by itself, since one copy may store its bytes in any order.
        if (cut := (stop - 1) & self._last_piece) < start:
            cut = start
        spans, queued = (start, cut - start, cut, stop - cut), stores.spans
        if not queued:
            stores.waiting.append(stores)
        if stop - start > _LARGE or len(queued) > _MOST_QUEUED:
            self._bus.flush()
            self._process.store(data, spans)
        else:
            queued += spans
            stores.data += data
            self._bus.dirty.add(block)

    def _fetch(self, address: int, size: int) -> Bytes:
        if address < self._addr or size <= 0:
            return b""
        bus, block = self._bus, self._block
        if block in bus.dirty or (bus.dirty and not bus.bursting):
            bus.flush()
        wanted = size
        if bus.bursting:
            ahead, fetched = _FIRST_FETCH, bus.fetched
            if block in fetched:
                ahead = PAGE
                while (later := fetched.pop()) is not block:
                    later.high = 0
            fetched.append(block)
            if ahead > size and (wanted := self._end - address) > ahead:
                wanted = ahead
        data = self._process.load(address, wanted)
        if len(data) < size:
            raise self._lost(f"the {size} bytes at {address:#x} are no longer mapped", self._process.check_alive())
        if bus.bursting and size < _LARGE:
            block.data, block.low, block.high = data, address, address + len(data)
        return data if wanted == size else data[:size]

    def _lost(self, reason: str, is_alive: bool) -> Exception:
        return checks.PEER_GONE.broken(ring=reason if is_alive else "its process has gone")


class RegionWindow(RemoteWindow):
    """A registered region. Reading it raises `MemoryGone` once the memory has gone."""

    __slots__ = ()
    _last_piece = ~7  # Programs poll a message's last word, and must not see part of one.

    def _lost(self, reason: str, is_alive: bool) -> Exception:
        gone = MemoryGone(reason)
        gone.owner_died = not is_alive
        return gone


class ExposedWindow(RegionWindow):
    """A region that peers may read while its owner changes it.

    Fetched bytes are served only in rising order, so a version that is read again after its record is read afresh.
    """

    __slots__ = ()

    def __getitem__(self, span: slice, /) -> Bytes:
        block = self._block
        if self._addr + span.start < block.passed:
            block.high = 0
        block.passed = self._addr + span.stop
        return RemoteWindow.__getitem__(self, span)


class SharedWindow(RegionWindow):
    """A region whose bytes may also lie at other addresses, or in other processes. So nothing is kept or put off."""

    __slots__ = ()

    def __getitem__(self, span: slice, /) -> Bytes:
        self._block.high = 0
        return super().__getitem__(span)

    def __setitem__(self, span: slice, data: Bytes, /) -> None:
        super().__setitem__(span, data)
        self._bus.flush()
