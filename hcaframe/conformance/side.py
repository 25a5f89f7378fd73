"""One end of a connection, with short ways to post, and to insist on a completion."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from errno import errorcode
from functools import cached_property, partial
from itertools import count
from random import Random
from typing import TYPE_CHECKING, Any, Self

import pytest
from attrs import evolve

from hcaframe.abi.opcodes import DATAGRAM_QP_TYPES
from hcaframe.api import (
    AH,
    CQ,
    MR,
    PD,
    SGE,
    WC,
    Access,
    Device,
    EventType,
    Opcode,
    QPCap,
    QPType,
    RecvWR,
    SendFlags,
    SendWR,
    VerbsError,
    WCStatus,
    path_to,
)

FULL_ACCESS = Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC
#: What a buffer holds until something is written to it.
BLANK = b"\x2e"
GRH_SIZE = 40
#: More polls than any test needs to empty a CQ.
_MOST_POLLS = 1000


def pattern(length: int, seed: int = 0) -> bytes:
    """Bytes that show a wrong offset or order, and never look blank."""
    return Random(seed).randbytes(length).replace(BLANK, b"\0")


def spoiled(key: int) -> int:
    """A key that nothing has."""
    return key ^ 0x5A5A5A5A


@contextmanager
def refused(errno: int, index: int | None = None) -> Iterator[None]:
    """The call must be refused with `errno`; a post, at request `index`."""
    with pytest.raises(VerbsError) as caught:
        yield
    assert caught.value.errno == errno, f"expected {errorcode[errno]}: {caught.value}"
    assert index is None or getattr(caught.value, "index", None) == index, f"expected request {index}: {caught.value}"


def expect(cq: CQ, status: WCStatus = WCStatus.SUCCESS) -> WC:
    """The next completion, which must come and have `status`."""
    (wc,) = cq.wait()
    assert wc.status is status, f"expected {status.name}, and got {wc.status!r}: {wc.reason}"
    return wc


def drain(cq: CQ) -> list[WC]:
    """Every completion that comes in a second, which outlasts the default retries."""
    cq.device.fabric.advance(1.0)
    completions: list[WC] = []
    for _ in range(_MOST_POLLS):
        if not (fresh := cq.poll(64)):
            return completions
        completions += fresh
    pytest.fail(f"{cq} never empties")


def outcomes(cq: CQ) -> list[tuple[int, WCStatus]]:
    return [(wc.wr_id, wc.status) for wc in drain(cq)]


def successes(*wr_ids: int) -> list[tuple[int, WCStatus]]:
    return [(wr_id, WCStatus.SUCCESS) for wr_id in wr_ids]


def flushes(*wr_ids: int) -> list[tuple[int, WCStatus]]:
    return [(wr_id, WCStatus.WR_FLUSH_ERR) for wr_id in wr_ids]


class Buffer(bytearray):
    """Registered bytes. Where an entry is wanted, a buffer stands for the whole of itself."""

    mr: MR
    #: The bytes of a receive that go before the message.
    headroom = 0

    if TYPE_CHECKING:
        # mypy knows that a bytearray can equal bytes, but not that a subclass can.
        def __eq__(self, other: object) -> bool: ...

    @property
    def payload(self) -> bytes:
        return bytes(self[self.headroom :])

    @property
    def is_blank(self) -> bool:
        return self == BLANK * len(self)

    def sge(self, offset: int = 0, length: int | None = None) -> SGE:
        return self.mr.sge(offset, length)

    def with_lkey(self, lkey: int) -> SGE:
        return evolve(self.sge(), lkey=lkey)

    def at(self, offset: int = 0) -> dict[str, Any]:
        """The fields of a request that reach this buffer from the other side."""
        return {"remote_addr": self.mr.addr + offset, "rkey": self.mr.rkey}


def payloads(*buffers: Buffer) -> list[bytes]:
    return [buffer.payload for buffer in buffers]


class Side:
    """A QP with its own PD and CQs. Sends are numbered from 1 and signalled, and receives are numbered from 101."""

    peer: Side

    def __init__(self, device: Device, qp_type: QPType, cap: QPCap, cqe: int, shared: bool, **settings: Any) -> None:
        self.device = device
        self.pd = device.alloc_pd()
        self.channel = device.create_comp_channel()
        self.send_cq = device.create_cq(cqe, self.channel)
        self.recv_cq = device.create_cq(cqe, self.channel)
        srq = self.pd.create_srq(cap.max_recv_wr, cap.max_recv_sge) if shared else None
        self._create_qp = partial(self.pd.create_qp, qp_type, self.send_cq, self.recv_cq, cap, srq=srq, **settings)
        self.qp = self._create_qp()
        self.headroom = GRH_SIZE if qp_type in DATAGRAM_QP_TYPES else 0
        self._send_ids, self._receive_ids = count(1), count(101)

    def sibling(self, **settings: Any) -> Self:
        """Another QP, in RESET, that shares all else with this one."""
        other = copy(self)
        other.qp = self._create_qp(**settings)
        return other

    @cached_property
    def ah(self) -> AH:
        return self.pd.create_ah(path_to(self.peer.qp))

    def buffer(self, content: bytes | int = 64, access: int = FULL_ACCESS, pd: PD | None = None) -> Buffer:
        """Register `content`, or that many blank bytes."""
        buffer = Buffer(BLANK * content if isinstance(content, int) else content)
        buffer.mr = (pd or self.pd).reg_mr(buffer, access)
        return buffer

    def receive_request(self, *entries: Buffer | SGE) -> RecvWR:
        return RecvWR(next(self._receive_ids), _sg_list(entries))

    def post_recv(self, *entries: Buffer | SGE) -> int:
        request = self.receive_request(*entries)
        (self.qp.srq or self.qp).post_recv(request)
        return request.wr_id

    def receive(self, length: int = 64) -> Buffer:
        """Post a blank buffer that just holds a message of `length` bytes."""
        buffer = self.buffer(self.headroom + length)
        buffer.headroom = self.headroom
        self.post_recv(buffer)
        return buffer

    def request(self, opcode: Opcode, *entries: Buffer | SGE, **fields: Any) -> SendWR:
        defaults: dict[str, Any] = {"wr_id": next(self._send_ids), "flags": SendFlags.SIGNALED}
        if self.headroom:
            peer = self.peer.qp
            defaults |= {"ah": self.ah, "remote_qpn": peer.qp_num, "remote_qkey": peer.query().qkey}
        return SendWR(opcode=opcode, sg_list=_sg_list(entries), **defaults | fields)

    def post(self, opcode: Opcode, *entries: Buffer | SGE, **fields: Any) -> int:
        request = self.request(opcode, *entries, **fields)
        self.qp.post_send(request)
        return request.wr_id

    def send(self, *entries: Buffer | SGE, **fields: Any) -> int:
        return self.post(Opcode.SEND_WITH_IMM if "imm_data" in fields else Opcode.SEND, *entries, **fields)

    def write(self, *entries: Buffer | SGE, **fields: Any) -> int:
        return self.post(Opcode.RDMA_WRITE_WITH_IMM if "imm_data" in fields else Opcode.RDMA_WRITE, *entries, **fields)

    def read(self, *entries: Buffer | SGE, **fields: Any) -> int:
        return self.post(Opcode.RDMA_READ, *entries, **fields)

    def sent(self, status: WCStatus = WCStatus.SUCCESS) -> WC:
        return expect(self.send_cq, status)

    def received(self, status: WCStatus = WCStatus.SUCCESS) -> WC:
        return expect(self.recv_cq, status)

    def events(self) -> list[tuple[EventType, Any]]:
        return [(event.event_type, event.element) for event in self.device.async_events()]

    def exchange(self, length: int = 32, **fields: Any) -> WC:
        """One message must reach the peer whole, and be the next to complete on each side. Gives the peer's entry."""
        source, target = self.buffer(pattern(length, length)), self.peer.receive(length)
        wr_id = self.send(source, **fields)
        assert self.sent().wr_id == wr_id
        wc = self.peer.received()
        assert (wc.byte_len, wc.qp_num) == (len(target), self.peer.qp.qp_num)
        assert target.payload == source
        return wc


def _sg_list(entries: tuple[Buffer | SGE, ...]) -> list[SGE]:
    return [entry.sge() if isinstance(entry, Buffer) else entry for entry in entries]
