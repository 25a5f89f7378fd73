"""What a plugin writes so that rdma-core's own provider can drive its adapter under ``hcaframe run``.

The hook ``open_uverbs(variant)`` returns a :class:`Provider` subclass, or ``None`` for another plugin's variant. It
raises ``ConfigError``, with the reason, for a variant of its own that cannot run real programs.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

from hcaframe.errors import unsupported
from hcaframe.uverbs.cstruct import CStruct, bytes8, bytes16, s32, u8, u16, u32, u64

if TYPE_CHECKING:
    from hcaframe.abi.attributes import AHAttr
    from hcaframe.engine.context import Context
    from hcaframe.engine.cq import CQContext
    from hcaframe.engine.layouts import CQLayout, CQSpec, QPLayout, QPSpec, RQLayout, RQSpec
    from hcaframe.engine.qp import QPContext

__all__ = ["CStruct", "Method", "Provider", "Register", "bytes8", "bytes16", "s32", "u8", "u16", "u32", "u64"]


class Register(NamedTuple):
    """Bytes of the device file that the program writes to ring a doorbell. For a BlueFlame buffer, its start."""

    offset: int
    size: int


class Method(Protocol):
    """One call of the RDMA_VERBS ioctl, whose attributes go by their ids."""

    object_id: int
    method_id: int

    def number(self, attribute: int) -> int:
        """A constant, a flag word or a handle. Raises EINVAL if it was not passed."""

    def read(self, attribute: int) -> bytes:
        """An input buffer, empty if it was not passed."""

    def write(self, attribute: int, data: bytes) -> None:
        """Fill an output buffer, if it was passed."""


class Provider(ABC):
    """The vendor's part of the kernel driver, for one open device.

    A method is given the vendor's tail of a command as ``request``, and returns the vendor's tail of the response,
    which is cut or padded with zeros to what the program has room for. Both come from an untrusted program: refuse
    nonsense with ``VerbsError``. The engine has already checked the generic part against the profile.

    ``context.memory`` is that of the process whose command is being served, so open windows only during a command.
    """

    #: The driver's ABI version in sysfs, which the provider checks.
    abi_version: ClassVar[int]
    #: How far into the device file the provider may ``mmap``. The file is sparse.
    file_size: ClassVar[int] = 4096
    #: The rate of the clock in completion timestamps.
    clock_khz: ClassVar[int] = 0
    #: Whether an Ethernet port says that its GIDs are IP addresses. Some providers then look them up on the host.
    ip_based_gids: ClassVar[bool] = True

    #: The device file, for pages that the program reads, such as a clock. It is set before ``get_context``.
    pages: memoryview
    #: The program's (address, length) of its region with this lkey, or EINVAL. It is set before ``get_context``.
    locate: Callable[[int], tuple[int, int]]

    def __init__(self, context: Context) -> None:
        self.context = context
        #: What to watch. It is read again after each command. Every register costs time at each look, so list few.
        self.registers: Sequence[Register] = ()

    @abstractmethod
    def get_context(self, request: bytes) -> bytes: ...

    @abstractmethod
    def doorbell(self, offset: int, data: bytes) -> QPContext | None:
        """Name the QP whose send ring is to be read, now that a register holds ``data``; None for other doorbells.

        The register is reset at each look, and keeps only the last write between two looks. So the bridge also
        reads every other send ring soon after, and a ring may be read before its doorbell is seen. A ``RuleBroken``
        raised here is recorded.
        """

    @abstractmethod
    def create_cq(self, spec: CQSpec, request: bytes) -> tuple[CQLayout, bytes]:
        """Say where the program has put the ring. ``spec.cqe`` is the number in the command."""

    @abstractmethod
    def create_qp(self, spec: QPSpec, request: bytes) -> tuple[QPLayout, bytes]:
        """Say where the program has put the rings. ``spec.cap`` is as in the command, even with an SRQ."""

    def create_srq(self, spec: RQSpec, request: bytes) -> tuple[RQLayout, bytes]:
        raise unsupported("this device has no SRQs")

    def create_wq(self, spec: RQSpec, request: bytes) -> tuple[RQLayout, bytes]:
        raise unsupported("this device has no WQs")

    def create_hashing_qp(self, request: bytes) -> tuple[bytes, int, bytes]:
        """For a QP over an indirection table: the Toeplitz key, the ``RxHashFields``, and the response."""
        raise unsupported("this device has no indirection tables")

    def ignore_overrun(self, layout: CQLayout) -> CQLayout:
        """Follows ``create_cq`` for a CQ whose program never says how far it has polled."""
        raise unsupported("this device cannot ignore a CQ's overrun")

    def resize_cq(self, cq: CQContext, cqe: int, request: bytes) -> CQLayout:
        raise unsupported("this device cannot resize a CQ")

    def query_device(self) -> bytes:
        return b""

    def alloc_pd(self, pd_num: int) -> bytes:
        return b""

    def create_ah(self, attr: AHAttr) -> bytes:
        return b""

    def modify_qp(self, qp: QPContext, request: bytes) -> bytes:
        """Runs before the engine modifies the QP."""
        return b""

    def ioctl(self, method: Method) -> None:
        """Serve a method that only this vendor has, or the vendor's attributes of QUERY_CONTEXT."""
        raise unsupported(f"method {method.method_id:#x} of object {method.object_id:#x} is not modelled")

    def refresh(self) -> None:  # noqa: B027
        """Runs before each command and every few milliseconds: bring what the program reads in ``pages`` up to date."""
