"""Writes send WQEs and rings their doorbell. Source: rdma-core, providers/mlx5/qp.c."""

from __future__ import annotations

from collections.abc import Callable, Iterator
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
    align,
    pack_data,
)
from hcaframe_mlx5.driver.sizing import Shape
from hcaframe_mlx5.driver.umr import INVALIDATION, umr_segments
from hcaframe_mlx5.segments import (
    BLOCK,
    MAX_SEND_WQE,
    REGISTER_SIZE,
    UNIT,
    WIRE_OPCODES,
    AddressVector,
    Control,
    ControlWithMode,
    Counter,
    Ethernet,
    Fence,
    Report,
    SendDoorbell,
    WireOpcode,
)

#: Gives the control segment's last word, and the segments that stand between it and the data.
_Lead: TypeAlias = Callable[[SendWR], tuple[int, bytes]]

_pack_control = ControlWithMode.packer("index", "opcode", "qpn", "ds", "mode", "imm", checked=False)
_pack_counter = Counter.packer(checked=False)
_pack_remote = RemoteAddress.packer(checked=False)
_pack_atomic = Atomic.packer(checked=False)
_write_addend = Atomic.writer("swap_add")
_write_target = AddressVector.writer("qkey", "extended", "dest_qpn", checked=False)
_pack_inline = InlineHeader.packer(checked=False)
_UMR = int(WireOpcode.UMR)
_NO_LEAD = (0, b"")


def _mode(flags: int, fence: Fence) -> int:
    control = Control.pack(
        fence=Fence.SMALL_AND_FENCE if flags & FENCE else fence,
        completion=Report.ALWAYS if flags & SIGNALED else Report.ON_ERROR,
        solicited=bool(flags & SOLICITED),
    )
    return ControlWithMode.unpack(control).mode


#: The mode byte by `sq_sig_all`, by whether a UMR came just before, and by the request's flags.
_MODES = [
    [[_mode(flags | forced, fence) for flags in range(16)] for fence in (Fence.NONE, Fence.INITIATOR_SMALL)]
    for forced in (0, SIGNALED)
]
#: How much of a lone WQE goes to the doorbell, by whether BlueFlame is on, and by `ds`.
_DOORBELL_SIZES = [
    [align(ds * UNIT, BLOCK) if 1 < ds <= most // UNIT else SendDoorbell.size for ds in range(MAX_SEND_WQE // UNIT + 1)]
    for most in (0, REGISTER_SIZE // 2)
]


class Mlx5SendQueue(SendQueue):
    """A ring of basic blocks. A WQE takes as many as it needs, and carries on at the start if it meets the end."""

    def __init__(self, host: Host, buffers: Iterator[int], spec: QPSpec, ring: Ring, shape: Shape) -> None:
        """`buffers` gives the place of each next doorbell."""
        super().__init__(ring, shape.max_wr, shape.max_sge)
        self._host = host
        self._buffers = buffers
        self._qpn = spec.number
        self._view, self._size, self.mask = ring.view, shape.size, shape.slots - 1
        self._modes_after = _MODES[spec.sq_sig_all]
        self._doorbell_sizes = _DOORBELL_SIZES[host.options.blueflame]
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
        self._modes = self._modes_after[False]
        self._last = 0, 0

    def write(self, wr: SendWR, flags: int, inline: bytes | None) -> None:
        code, lead = self._forms[wr.opcode]
        imm, body = lead(wr) if lead else _NO_LEAD
        if inline is None:
            for sge in wr.sg_list:
                if sge.length:
                    body += pack_data(sge.length, sge.lkey, sge.addr)
        elif inline:
            body += _pack_inline(True, len(inline)) + inline
        producer, ds = self.producer, 1 - len(body) // -UNIT
        wqe = _pack_control(producer & 0xFFFF, code, self._qpn, ds, self._modes[flags], imm) + body
        self._modes = self._modes_after[code == _UMR]
        block = producer & self.mask
        at = block * BLOCK
        end = at + len(wqe)
        if end <= self._size:
            self._view[at:end] = wqe
        else:
            self._view[at:] = wqe[: self._size - at]
            self._view[: end - self._size] = wqe[self._size - at :]
        self.wr_ids[block] = wr.wr_id
        self.tails[block] = self.head + 1
        self.producer = producer + ((ds + 3) >> 2)
        self._last = at, ds

    def announce(self, count: int) -> None:
        self.ring.record[:] = _pack_counter(self.producer & 0xFFFF)
        at, ds = self._last
        end = at + (self._doorbell_sizes[ds] if count == 1 else SendDoorbell.size)
        data = self._view[at:end].tobytes()
        if end > self._size:
            data += self._view[: end - self._size]
        self._host.doorbell(next(self._buffers), data)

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
