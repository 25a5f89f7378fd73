"""A seeded mix of RC requests, and the completions and memory that it must leave on any pair of variants."""

from __future__ import annotations

import sys
from random import Random

from hcaframe.api import SGE, Capability, Opcode, QPCap, SendFlags, WCFlags, WCOpcode, WCStatus
from hcaframe.conformance.bench import Bench, Subject
from hcaframe.conformance.side import Side, pattern

_BATCHES, _DEPTH, _SLOT = 12, 6, 512
_COMPLETES_AS = {
    Opcode.SEND: WCOpcode.SEND,
    Opcode.SEND_WITH_IMM: WCOpcode.SEND,
    Opcode.RDMA_WRITE: WCOpcode.RDMA_WRITE,
    Opcode.RDMA_WRITE_WITH_IMM: WCOpcode.RDMA_WRITE,
    Opcode.RDMA_READ: WCOpcode.RDMA_READ,
    Opcode.ATOMIC_FETCH_AND_ADD: WCOpcode.FETCH_ADD,
    Opcode.ATOMIC_CMP_AND_SWP: WCOpcode.COMP_SWAP,
}
_ATOMICS = (Opcode.ATOMIC_FETCH_AND_ADD, Opcode.ATOMIC_CMP_AND_SWP)


class _End:
    """A side's memory, and the model of it. Each request of a batch has its own slot at both ends."""

    def __init__(self, side: Side, seed: int) -> None:
        self.side = side
        self.memory = side.buffer(pattern(_DEPTH * _SLOT, seed))
        self.model = bytearray(self.memory)

    def entries(self, at: int, length: int, random: Random) -> list[SGE]:
        cut = random.randrange(length)
        return [
            self.memory.sge(low, high - low) for low, high in ((at, at + cut), (at + cut, at + length)) if high > low
        ]


def check_workload(bench: Bench, partner: Subject, seed: int = 0) -> None:
    """Run batches each way in turn between the bench's variant and `partner`, and hold each against the model."""
    cap = QPCap(max_send_wr=_DEPTH, max_recv_wr=_DEPTH, max_send_sge=2, max_recv_sge=2)
    a, b = bench.link(partner=partner, cap=cap, cqe=_DEPTH)
    has_atomics = Capability.ATOMICS in a.device.capabilities & b.device.capabilities
    opcodes = [opcode for opcode in _COMPLETES_AS if has_atomics or opcode not in _ATOMICS]
    random, ends = Random(seed), [_End(a, 1), _End(b, 2)]
    for _ in range(_BATCHES):
        _check_batch(ends[0], ends[1], random.choices(opcodes, k=random.randint(1, _DEPTH)), random)
        ends.reverse()


def _check_batch(near: _End, far: _End, opcodes: list[Opcode], random: Random) -> None:
    requests, sent, received = [], [], []
    for slot, opcode in enumerate(opcodes):
        at, length = slot * _SLOT, 8 if opcode in _ATOMICS else random.randint(1, _SLOT)
        entries = [near.memory.sge(at, 8)] if opcode in _ATOMICS else near.entries(at, length, random)
        is_signalled = random.random() < 0.6 or slot == len(opcodes) - 1
        wr = near.side.request(opcode, *entries, **far.memory.at(at), flags=SendFlags.SIGNALED * is_signalled)
        requests.append(wr)
        sent += [(wr.wr_id, WCStatus.SUCCESS, _COMPLETES_AS[opcode])] * is_signalled
        span = slice(at, at + length)
        if opcode in _ATOMICS:
            old = int.from_bytes(far.model[span], sys.byteorder)
            wr.compare_add, wr.swap = random.choice((old, random.getrandbits(64))), random.getrandbits(64)
            new = old + wr.compare_add if opcode is _ATOMICS[0] else wr.swap if old == wr.compare_add else old
            near.model[span], far.model[span] = far.model[span], (new % (1 << 64)).to_bytes(8, sys.byteorder)
        elif opcode is Opcode.RDMA_READ:
            near.model[span] = far.model[span]
        else:
            # Fresh bytes, since the two slots may be alike by now.
            near.memory[span] = near.model[span] = far.model[span] = random.randbytes(length)
            if opcode is not Opcode.RDMA_WRITE:
                wr.imm_data = random.getrandbits(32)
                kind = WCOpcode.RECV_RDMA_WITH_IMM if opcode is Opcode.RDMA_WRITE_WITH_IMM else WCOpcode.RECV
                wr_id = far.side.post_recv(*far.entries(at, _SLOT, random))
                received.append((wr_id, WCStatus.SUCCESS, kind, length, None if opcode is Opcode.SEND else wr.imm_data))
    cut = random.randint(0, len(requests))
    near.side.qp.post_send(requests[:cut])
    near.side.qp.post_send(requests[cut:])
    assert [(wc.wr_id, wc.status, wc.opcode) for wc in near.side.send_cq.wait(len(sent))] == sent
    assert [
        (wc.wr_id, wc.status, wc.opcode, wc.byte_len, wc.imm_data if wc.wc_flags & WCFlags.WITH_IMM else None)
        for wc in far.side.recv_cq.wait(len(received))
    ] == received
    assert near.side.send_cq.poll() == far.side.recv_cq.poll() == []
    assert (near.memory, far.memory) == (near.model, far.model)
