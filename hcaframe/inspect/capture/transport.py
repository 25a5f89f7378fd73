"""Cuts a message, or its reply, into transport packets: each from its BTH to its padding.

Source: InfiniBand Architecture, volume 1, chapter 9, as Linux's ib_pack.h and Wireshark's dissector have it.
"""

import sys
from collections.abc import Iterator
from typing import NamedTuple

from hcaframe.abi.enums import Opcode, QPType, WCStatus
from hcaframe.abi.opcodes import ATOMICS, DATAGRAM_QP_TYPES, SOLICITED, WITH_IMMEDIATE, WRITES
from hcaframe.buffers.fields import bits, uint
from hcaframe.buffers.memory import Bytes
from hcaframe.buffers.segment import Segment
from hcaframe.engine.headers import BTH, DETH
from hcaframe.engine.operation import Operation
from hcaframe.engine.replies import Answer, Reply
from hcaframe.engine.routes import Route


class RETH(Segment, size=16):
    """The RDMA extended transport header."""

    addr = uint(0x00, 8)
    rkey = uint(0x08, 4)
    length = uint(0x0C, 4)


class AtomicETH(Segment, size=28):
    """The atomic extended transport header."""

    addr = uint(0x00, 8)
    rkey = uint(0x08, 4)
    swap_add = uint(0x0C, 8)
    compare = uint(0x14, 8)


class AETH(Segment, size=4):
    """The ACK extended transport header."""

    kind = bits(0x00, 30, 29, doc="0: ACK; 1: RNR NAK; 3: NAK")
    value = bits(0x00, 28, 24, doc="credits, the RNR timer, or the NAK's code")
    msn = bits(0x00, 23, 0, doc="how many messages the responder has completed")


class _Opcodes(NamedTuple):
    """BTH opcodes by a packet's place in its message."""

    first: int
    middle: int
    last: int
    only: int


_OPCODES = {
    Opcode.SEND: _Opcodes(0x00, 0x01, 0x02, 0x04),
    Opcode.SEND_WITH_IMM: _Opcodes(0x00, 0x01, 0x03, 0x05),
    Opcode.SEND_WITH_INV: _Opcodes(0x00, 0x01, 0x16, 0x17),
    Opcode.RDMA_WRITE: _Opcodes(0x06, 0x07, 0x08, 0x0A),
    Opcode.RDMA_WRITE_WITH_IMM: _Opcodes(0x06, 0x07, 0x09, 0x0B),
}
_READ_RESPONSE = _Opcodes(0x0D, 0x0E, 0x0F, 0x10)
_READ_REQUEST, _ACKNOWLEDGE, _ATOMIC_ACKNOWLEDGE, _COMPARE_SWAP, _FETCH_ADD = 0x0C, 0x11, 0x12, 0x13, 0x14
_UC, _UD = 0x20, 0x60
_ACK, _RNR_NAK, _NAK = 0, 1, 3
_NO_CREDITS = 0x1F
_PSN_SEQUENCE_ERROR = 0
_NAK_CODES = {WCStatus.REM_INV_REQ_ERR: 1, WCStatus.REM_ACCESS_ERR: 2, WCStatus.REM_OP_ERR: 3}
_COUNTER_MASK = 0xFFFFFF
_pack_bth = BTH.packer("opcode", "solicited", "migrated", "pad_count", "pkey", "dest_qpn", "ack_request", "psn")


def _packet(
    route: Route,
    opcode: int,
    psn: int,
    headers: bytes,
    data: Bytes = b"",
    *,
    solicited: bool = False,
    ack: bool = False,
) -> bytes:
    pad = -len(data) % 4
    bth = _pack_bth(opcode, solicited, True, pad, route.pkey, route.dest_qpn, ack, psn & _COUNTER_MASK)
    return b"".join((bth, headers, data, bytes(pad)))


def _cut(data: Bytes, mtu: int, opcodes: _Opcodes) -> Iterator[tuple[int, Bytes]]:
    if len(data) <= mtu:
        yield opcodes.only, data
        return
    for at in range(0, len(data), mtu):
        opcode = opcodes.first if at == 0 else opcodes.middle if at + mtu < len(data) else opcodes.last
        yield opcode, data[at : at + mtu]


def request_packets(op: Operation) -> Iterator[bytes]:
    route = op.route
    target = RETH.pack(addr=op.remote_addr, rkey=op.rkey, length=op.length)
    if op.opcode is Opcode.RDMA_READ:
        yield _packet(route, _READ_REQUEST, op.psn, target, ack=True)
    elif op.opcode in ATOMICS:
        is_swap = op.opcode is Opcode.ATOMIC_CMP_AND_SWP
        compare, swap_add = op.operands if is_swap else (0, op.operands[0])
        operands = AtomicETH.pack(addr=op.remote_addr, rkey=op.rkey, swap_add=swap_add, compare=compare)
        yield _packet(route, _COMPARE_SWAP if is_swap else _FETCH_ADD, op.psn, operands, ack=True)
    else:
        yield from _data_packets(op, target if op.opcode in WRITES else b"")


def _data_packets(op: Operation, opening: bytes) -> Iterator[bytes]:
    route, opcodes = op.route, _OPCODES[op.opcode]
    qp_type, mtu = route.sender.qp_type, route.sender.attr.path_mtu.bytes
    transport = _UC if qp_type is QPType.UC else 0
    if qp_type in DATAGRAM_QP_TYPES:
        transport, mtu, opening = _UD, op.length, DETH.pack(qkey=route.qkey, source_qpn=route.source_qpn)
    closing = op.imm.to_bytes(4) if op.opcode in WITH_IMMEDIATE or op.opcode is Opcode.SEND_WITH_INV else b""
    solicited = bool(op.flags & SOLICITED) and op.opcode is not Opcode.RDMA_WRITE
    for index, (opcode, data) in enumerate(_cut(op.payload, mtu, opcodes)):
        is_last = opcode in (opcodes.last, opcodes.only)
        headers = opening * (index == 0) + closing * is_last
        ack = is_last and qp_type is QPType.RC
        yield _packet(
            route, transport | opcode, op.psn + index, headers, data, solicited=is_last and solicited, ack=ack
        )


def reply_packets(op: Operation, reply: Reply, back: Route, msn: int, expected_psn: int) -> Iterator[bytes]:
    """What the responder sends by the route `back`."""

    def aeth(kind: int, value: int) -> bytes:
        return AETH.pack(kind=kind, value=value, msn=msn & _COUNTER_MASK)

    accepted = aeth(_ACK, _NO_CREDITS)
    if reply.answer is Answer.RNR:
        yield _packet(back, _ACKNOWLEDGE, op.psn, aeth(_RNR_NAK, reply.rnr_timer))
    elif reply.answer is Answer.SEQUENCE:
        yield _packet(back, _ACKNOWLEDGE, expected_psn, aeth(_NAK, _PSN_SEQUENCE_ERROR))
    elif reply.answer is Answer.NAK:
        code = _NAK_CODES.get(reply.status, _NAK_CODES[WCStatus.REM_OP_ERR])
        yield _packet(back, _ACKNOWLEDGE, op.psn, aeth(_NAK, code))
    elif op.opcode is Opcode.RDMA_READ:
        for index, (opcode, data) in enumerate(_cut(reply.data, back.sender.attr.path_mtu.bytes, _READ_RESPONSE)):
            yield _packet(back, opcode, op.psn + index, b"" if opcode == _READ_RESPONSE.middle else accepted, data)
    elif op.opcode in ATOMICS:
        original = int.from_bytes(reply.data, sys.byteorder)
        yield _packet(back, _ATOMIC_ACKNOWLEDGE, op.psn, accepted + original.to_bytes(8))
    else:
        yield _packet(back, _ACKNOWLEDGE, op.next_psn - 1, accepted)
