"""WQEs and CQEs as they read: cut into segments, with their meaning in vendor-neutral terms."""

from __future__ import annotations

from collections.abc import Mapping
from operator import attrgetter
from typing import Any, Literal, TypeAlias, TypeVar

from attrs import Factory, define, frozen

from hcaframe.abi.enums import Opcode, QPType, WCStatus
from hcaframe.abi.opcodes import ALLOWED_OPCODES, ATOMICS, FENCE, REMOTE, SIGNALED, SOLICITED
from hcaframe.buffers.ring import align
from hcaframe.buffers.segment import Segment
from hcaframe.engine.operation import Entry, Operation
from hcaframe.errors import FieldError
from hcaframe.toolkit.segments import (
    INLINE_BIT,
    TERMINATOR_LKEY,
    Atomic,
    DataSegment,
    InlineHeader,
    RemoteAddress,
    read_atomic,
)

Side: TypeAlias = Literal["requester", "responder"]
QueueKind: TypeAlias = Literal["send", "recv", "srq"]
S = TypeVar("S", bound=Segment)


@define
class Cqe:
    """A completion, from its bytes or from a line about it. None stands for what the source does not hold."""

    family: str | None = None
    qpn: int | None = None
    wqe_counter: int | None = None
    syndrome: int | None = None
    #: A `WCStatus`, or a number that libibverbs does not define.
    status: int | None = None
    vendor_syndrome: int | None = None
    side: Side | None = None
    wqe_opcode: int | None = None
    #: The name of what completed, such as SEND.
    operation: str = ""
    #: What only this family has, by the name that it gets in JSON.
    extra: Mapping[str, int] = Factory(dict)
    data: bytes | None = None
    layout: type[Segment] | None = None

    @property
    def failed(self) -> bool:
        return self.status != WCStatus.SUCCESS and (self.status is not None or self.syndrome is not None)

    @property
    def status_name(self) -> str | None:
        return None if self.status is None else _STATUS_NAMES.get(self.status, f"status {self.status}")

    def agrees_with(self, other: Cqe) -> bool:
        """Whether both can be about the same completion."""
        for ours, theirs in zip(_identity(self), _identity(other), strict=True):
            if ours != theirs and ours is not None and theirs is not None:
                return False
        return True

    def record(self) -> dict[str, Any]:
        """The form that `decode --json` prints."""
        return {
            "kind": "cqe",
            "qpn": self.qpn,
            "wqe_counter": self.wqe_counter,
            "syndrome": self.syndrome,
            "status": self.status_name,
            "vendor_syndrome": self.vendor_syndrome,
            "side": self.side,
            "wqe_opcode": self.wqe_opcode,
            **self.extra,
            "hex": self.data and self.data.hex(),
        }


_identity = attrgetter("status", "vendor_syndrome", "qpn", "wqe_counter", "side", "family")
_STATUS_NAMES = {status.value: status.name for status in WCStatus}


@frozen
class Part:
    """A stretch of a WQE: a segment, or with no `layout` plain bytes such as inline data."""

    name: str
    offset: int
    data: bytes
    layout: type[Segment] | None = None


@define
class Wqe:
    """A WQE, and a cursor over it. A family reads one by taking its segments in order and noting what they say."""

    data: bytes
    queue: QueueKind = "send"
    qp_type: QPType = QPType.RC
    #: Given where the bytes do not hold it, as in a linked ring. None also for an opcode that verbs do not have.
    opcode: Opcode | None = None
    variant: str = ""
    family: str = ""
    #: The adapter's own name for the opcode.
    operation: str = ""
    #: The length in bytes that the WQE states, or else all of `data`.
    size: int = Factory(lambda self: len(self.data), takes_self=True)
    #: The flags and operands, as an adapter would hand them to the engine. A receive has only `entries`.
    op: Operation = Factory(lambda: Operation(None, Opcode.SEND, 0, ()))
    #: The opening segment's fields, by the names that they get in JSON.
    header: dict[str, int] = Factory(dict)
    parts: list[Part] = Factory(list)
    at: int = 0

    def take(self, layout: type[S]) -> S:
        """Read the next segment. Like the other methods, it raises `FieldError` if the WQE ends too soon."""
        return layout.unpack(self.take_bytes(layout.__name__, layout.size, layout))

    def take_bytes(self, name: str, length: int, layout: type[Segment] | None = None) -> bytes:
        data = self.data[self.at : min(self.at + length, self.size)]
        if len(data) < length:
            limit = f"only {len(self.data)} are given" if len(self.data) <= self.size else f"its size is {self.size}"
            raise FieldError(f"the WQE needs {self.at + length} bytes to hold its {name}, and {limit}")
        if data:
            self.parts.append(Part(name, self.at, data, layout))
        self.at += length
        return data

    def note_flags(self, *, fence: int = 0, signaled: int = 0, solicited: int = 0) -> None:
        self.op.flags |= FENCE * bool(fence) | SIGNALED * bool(signaled) | SOLICITED * bool(solicited)

    def take_rest(self) -> None:
        """Read what is left as bytes of an unknown layout."""
        self.take_bytes("undecoded", max(self.size - self.at, 0))

    def take_target(self, qp_type: QPType | None = None) -> None:
        """Read the remote address and atomic operands, if the opcode has them on this QP's type, or on `qp_type`."""
        if self.opcode not in ALLOWED_OPCODES[qp_type or self.qp_type]:
            return
        if self.opcode in REMOTE:
            remote = self.take(RemoteAddress)
            self.op.remote_addr, self.op.rkey = remote.raddr, remote.rkey
        if self.opcode in ATOMICS:
            self.take(Atomic)
            self.op.opcode = self.opcode
            read_atomic(self.data, self.at - Atomic.size, self.op)

    def take_payload(self, stop: int | None = None) -> None:
        """Read inline and data segments up to byte `stop`, or to the end."""
        entries: list[Entry] = []
        while self.at < (stop or self.size):
            if int.from_bytes(self.data[self.at : self.at + 4]) > INLINE_BIT or self._is_empty_inline():
                self.op.inline += self.take_bytes("inline data", self.take(InlineHeader).byte_count)
                self.at = align(self.at, DataSegment.size)
            else:
                entry = self.take(DataSegment)
                entries.append((entry.byte_count & ~INLINE_BIT, entry.lkey, entry.addr))
        self.op.entries = entries

    def _is_empty_inline(self) -> bool:
        # The same word stands for an empty gather entry, which has a key behind it.
        return self.data[self.at : self.at + 8] == INLINE_BIT.to_bytes(4) + bytes(4)

    def take_scatter_list(self) -> None:
        """Read data segments up to the terminator, or to the end."""
        entries: list[Entry] = []
        while self.at < self.size and (entry := self.take(DataSegment)).lkey != TERMINATOR_LKEY:
            entries.append((entry.byte_count, entry.lkey, entry.addr))
        self.op.entries = entries

    @property
    def length(self) -> int:
        """The bytes that the request moves, or has room for."""
        return len(self.op.inline) + sum(length for length, _, _ in self.op.entries)

    def record(self) -> dict[str, Any]:
        """The form that `decode --json` prints."""
        op = self.op
        record: dict[str, Any] = {"kind": "wqe", **dict.fromkeys(_HEADER_KEYS), **self.header}
        record["data_segments"] = [{"byte_count": count, "lkey": key, "addr": addr} for count, key, addr in op.entries]
        if op.inline:
            record["inline"] = op.inline.hex()
        if self.opcode in REMOTE:
            record |= {"remote_addr": op.remote_addr, "rkey": op.rkey}
        if self.opcode in ATOMICS:
            record |= {"compare_add": op.operands[0], "swap": op.operands[1]}
        return record | {"hex": self.data.hex()}


_HEADER_KEYS = ("opcode", "wqe_index", "qpn", "ds", "fm_ce_se", "imm")
