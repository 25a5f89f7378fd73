"""Writes send WQEs and rings their doorbell. Source: rdma-core, providers/mlx5/qp.c."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from hcaframe.toolkit import (
    FENCE,
    SIGNALED,
    SOLICITED,
    Atomic,
    Host,
    InlineHeader,
    Opcode,
    QPSpec,
    QPType,
    RemoteAddress,
    Ring,
    SendQueue,
    SendWR,
    WCOpcode,
    pack_data,
)
from hcaframe_mlx5.driver.sizing import Shape
from hcaframe_mlx5.driver.umr import INVALIDATION, umr_segments
from hcaframe_mlx5.segments import (
    BLOCK,
    FIRST_REGISTER,
    REGISTER_SIZE,
    UNIT,
    WIRE_OPCODES,
    AddressVector,
    Control,
    Counter,
    Ethernet,
    Fence,
    Report,
    SendDoorbell,
    WireOpcode,
)

#: Gives the control segment's last word, and the segments that stand between it and the data.
_Lead: TypeAlias = Callable[[SendWR], tuple[int, bytes]]

_pack_control = Control.packer("index", "opcode", "qpn", "ds", "fence", "completion", "solicited", "imm")
_pack_counter = Counter.packer()
_pack_remote = RemoteAddress.packer()
_pack_atomic = Atomic.packer()
_write_addend = Atomic.writer("swap_add")
_write_target = AddressVector.writer("qkey", "extended", "dest_qpn")
_pack_inline = InlineHeader.packer()
_BUFFER = REGISTER_SIZE // 2
_UMR = int(WireOpcode.UMR)
_FULL_FENCE, _SMALL_FENCE, _ALWAYS = int(Fence.SMALL_AND_FENCE), int(Fence.INITIATOR_SMALL), int(Report.ALWAYS)


class Register:
    """The BlueFlame register that a device's QPs share. It is number 1, since number 0 takes no whole WQEs."""

    def __init__(self) -> None:
        self.offset = FIRST_REGISTER + REGISTER_SIZE


class Mlx5SendQueue(SendQueue):
    """A ring of basic blocks. A WQE takes as many as it needs, and carries on at the start if it meets the end."""

    def __init__(self, host: Host, register: Register, spec: QPSpec, ring: Ring, shape: Shape) -> None:
        super().__init__(ring, shape.max_wr, shape.max_sge)
        self._host = host
        self._register = register
        self._qpn = spec.number
        self._size = shape.size
        self._forced_flags = SIGNALED if spec.sq_sig_all else 0
        self._blueflame_limit = _BUFFER if host.options.blueflame else 0
        leads = self._leads(spec.qp_type)
        self._forms = {opcode: (int(code), leads.get(opcode)) for opcode, code in WIRE_OPCODES.items()}
        #: By a WQE's first block: `tail` once it has completed, and for a UMR what kind of completion it makes.
        self.tails = [0] * ring.slots
        self.umr_kinds: dict[int, WCOpcode] = {}
        self.reset()

    def reset(self) -> None:
        super().reset()
        self.ring.record[:] = _pack_counter(0)
        #: Counts blocks, and never wraps.
        self.producer = 0
        self._last_at = self._last_length = self._last_code = 0

    def write(self, wr: SendWR, flags: int, inline: bytes | None) -> None:
        code, lead = self._forms[wr.opcode]
        imm, body = lead(wr) if lead else (0, b"")
        if inline is None:
            for sge in wr.sg_list:
                if sge.length:
                    body += pack_data(sge.length, sge.lkey, sge.addr)
        elif inline:
            body += _pack_inline(True, len(inline)) + inline
        flags |= self._forced_flags
        producer = self.producer
        length = UNIT + len(body)
        control = _pack_control(
            producer & 0xFFFF,
            code,
            self._qpn,
            (length + UNIT - 1) // UNIT,
            _FULL_FENCE if flags & FENCE else _SMALL_FENCE if self._last_code == _UMR else 0,
            _ALWAYS if flags & SIGNALED else 0,
            1 if flags & SOLICITED else 0,
            imm,
        )
        at = producer * BLOCK % self._size
        room = self._size - at
        if length <= room:
            self.ring.view[at : at + length] = control + body
        else:
            self.ring.view[at : at + room] = control + body[: room - UNIT]
            self.ring.view[0 : length - room] = body[room - UNIT :]
        self.wr_ids[at // BLOCK] = wr.wr_id
        self.tails[at // BLOCK] = self.head + 1
        self.producer = producer + (length + BLOCK - 1) // BLOCK
        self._last_at = at
        self._last_length = length
        self._last_code = code

    def announce(self, count: int) -> None:
        ring, at, length = self.ring, self._last_at, self._last_length
        ring.record[:] = _pack_counter(self.producer & 0xFFFF)
        if count == 1 and UNIT < length <= self._blueflame_limit:
            end = at + (length + BLOCK - 1) // BLOCK * BLOCK
        else:
            end = at + SendDoorbell.size
        data = bytes(ring.view[at:end])
        if end > self._size:
            data += ring.view[0 : end - self._size]
        register = self._register
        register.offset ^= _BUFFER
        self._host.doorbell(register.offset ^ _BUFFER, data)

    def _leads(self, qp_type: QPType) -> dict[Opcode, _Lead]:
        if qp_type is QPType.RAW_PACKET:
            return {Opcode.SEND: lambda wr: (0, bytes(Ethernet.size))}
        if qp_type is QPType.UD:
            return {
                Opcode.SEND: lambda wr: (0, _datagram(wr)),
                Opcode.SEND_WITH_IMM: lambda wr: (wr.imm_data, _datagram(wr)),
            }
        return {
            Opcode.SEND_WITH_IMM: lambda wr: (wr.imm_data, b""),
            Opcode.SEND_WITH_INV: lambda wr: (wr.invalidate_rkey, b""),
            Opcode.RDMA_READ: _remote,
            Opcode.RDMA_WRITE: _remote,
            Opcode.RDMA_WRITE_WITH_IMM: lambda wr: (wr.imm_data, _pack_remote(wr.remote_addr, wr.rkey)),
            Opcode.ATOMIC_CMP_AND_SWP: _compare_and_swap,
            Opcode.ATOMIC_FETCH_AND_ADD: self._fetch_and_add,
            Opcode.LOCAL_INV: self._umr,
            Opcode.BIND_MW: self._umr,
        }

    def _fetch_and_add(self, wr: SendWR) -> tuple[int, bytes]:
        operands = self._leftovers(Control.size + RemoteAddress.size, Atomic.size)
        _write_addend(operands, 0, wr.compare_add)
        return 0, _pack_remote(wr.remote_addr, wr.rkey) + operands

    def _umr(self, wr: SendWR) -> tuple[int, bytes]:
        if wr.opcode == Opcode.BIND_MW and wr.bind:
            bind, key, kind = wr.bind, wr.bind.mw_rkey, WCOpcode.BIND_MW
        else:
            bind, key, kind = INVALIDATION, wr.invalidate_rkey, WCOpcode.LOCAL_INV
        segments = umr_segments(bind, self._qpn, self._leftovers(BLOCK, BLOCK))
        self.umr_kinds[self.producer % self.ring.slots] = kind
        return key, segments

    def _leftovers(self, offset: int, size: int) -> bytearray:
        """What the ring holds `offset` bytes into the next WQE. libmlx5 leaves the fields that it has no use for."""
        at = (self.producer * BLOCK + offset) % self._size
        return bytearray(self.ring.view[at : at + size])


def _remote(wr: SendWR) -> tuple[int, bytes]:
    return 0, _pack_remote(wr.remote_addr, wr.rkey)


def _compare_and_swap(wr: SendWR) -> tuple[int, bytes]:
    return 0, _pack_remote(wr.remote_addr, wr.rkey) + _pack_atomic(wr.swap, wr.compare_add)


def _datagram(wr: SendWR) -> bytes:
    assert wr.ah is not None
    vector = bytearray(wr.ah.vector)
    _write_target(vector, 0, wr.remote_qkey, True, wr.remote_qpn)
    return bytes(vector)
