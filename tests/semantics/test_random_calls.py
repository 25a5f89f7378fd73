"""Random verbs calls under random schedules, held against the reference model on every variant."""

import errno
from collections import deque
from itertools import count, pairwise
from random import Random

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from hcaframe import (
    DEFAULT_QKEY,
    Blame,
    Capability,
    Config,
    Fabric,
    Opcode,
    PostError,
    QPCap,
    QPType,
    RecvWR,
    SendFlags,
    SendWR,
    connect,
    open_device,
    path_to,
)
from tests.semantics.loopback import ALL_RIGHTS
from tests.semantics.reference import ATOMICS, NEED_A_RECEIVE, SENDS, WRITES, Reference
from tests.semantics.test_soft_roce import VARIANTS

LONGEST, GUARD, SIZE = 120, 64, 1 << 16
#: Each region starts with bytes that requests share. The rest is handed out once, so that no two requests race for it.
COMMON = 256
OPCODES = {QPType.UD: SENDS, QPType.UC: SENDS + WRITES, QPType.RC: (*SENDS, *WRITES, *ATOMICS, Opcode.RDMA_READ)}
LANES = [
    (QPType.RC, False, False),
    (QPType.RC, True, False),
    (QPType.RC, False, True),
    (QPType.UC, True, False),
    (QPType.UD, False, False),
]


class Arena:
    """A region with unregistered bytes on both sides."""

    def __init__(self, pd, seed):
        self.original = Random(seed).randbytes(GUARD + SIZE + GUARD)
        self.memory = bytearray(self.original)
        self.mr = pd.reg_mr(memoryview(self.memory)[GUARD:-GUARD], ALL_RIGHTS)
        self._used = COMMON

    def fresh(self, length):
        self._used += length
        return self._used - length

    def entries(self, start, length, pieces, random):
        cuts = sorted({0, length, *(random.randint(0, length) for _ in range(pieces - 1))})
        return [self.mr.sge(start + low, high - low) for low, high in pairwise(cuts)]


class Lane:
    """Requests go one way only, so what must come of them does not depend on the schedule."""

    def __init__(self, near_cq, far_cq, qp_type, signal_all, shared):
        near_pd, far_pd = near_cq.device.alloc_pd(), far_cq.device.alloc_pd()
        inline = LONGEST * (Capability.INLINE_DATA in near_cq.device.capabilities)
        cap = QPCap(max_send_wr=8, max_recv_wr=8, max_send_sge=6, max_recv_sge=3, max_inline_data=inline)
        self.srq = far_pd.create_srq(8, 3) if shared else None
        self.near = near_pd.create_qp(qp_type, near_cq, cap=cap, sq_sig_all=signal_all)
        self.far = far_pd.create_qp(qp_type, far_cq, cap=cap, srq=self.srq)
        connect(self.near, self.far)
        self.ah = near_pd.create_ah(path_to(self.far))
        self.local, self.remote = Arena(near_pd, 1), Arena(far_pd, 2)
        self.model = Reference(qp_type, self.local.mr, self.remote.mr, signal_all=signal_all, shared=shared)
        self.is_reliable, self.has_read = qp_type is QPType.RC, False
        #: The wr_ids that hold a slot.
        self.sends, self.receives = deque(), deque()

    def request(self, wr_id, opcode, random):
        length = 8 if opcode in ATOMICS else random.choice((0, 1, 8, LONGEST, random.randint(0, LONGEST)))
        is_outbound = opcode in SENDS + WRITES
        start = random.randint(0, COMMON - length) if is_outbound else self.local.fresh(length)
        entries = self.local.entries(start, length, 1 if opcode in ATOMICS else random.randint(1, 6), random)
        target = self.remote.mr.addr + 8 * random.randint(0, (COMMON - length) // 8)
        wr = SendWR(wr_id, opcode, entries, random.choice((0, SendFlags.SIGNALED)), random.getrandbits(32))
        wr.remote_addr, wr.rkey, wr.swap = target, self.remote.mr.rkey, random.getrandbits(64)
        wr.compare_add = random.choice((1, int.from_bytes(self.model.remote.read(target, 8), "little")))
        wr.ah, wr.remote_qpn, wr.remote_qkey = self.ah, self.far.qp_num, DEFAULT_QKEY
        # Without a fence, a write may overtake a read of the same bytes.
        if self.has_read and opcode in WRITES + ATOMICS:
            wr.flags |= SendFlags.FENCE
        self.has_read |= opcode is Opcode.RDMA_READ
        if self.is_reliable and length and random.random() < 0.03:
            self._spoil(wr, length, random)
        elif is_outbound and self.near.cap.max_inline_data >= LONGEST and random.random() < 0.3:
            wr.flags |= SendFlags.INLINE
        return wr

    def _spoil(self, wr, length, random):
        if wr.opcode in NEED_A_RECEIVE:
            wr.sg_list[-1].addr = self.local.mr.addr + SIZE - wr.sg_list[-1].length + 1
        elif random.getrandbits(1):
            wr.remote_addr = self.remote.mr.addr + random.choice((-8, SIZE - (length - 1) // 8 * 8))
        else:
            wr.rkey ^= 1

    def receive(self, wr_id, random):
        is_short = self.is_reliable and random.random() < 0.03
        length = 4 if is_short else self.model.headroom + LONGEST
        return RecvWR(wr_id, self.remote.entries(self.remote.fresh(length), length, random.randint(1, 3), random))


def post(queue_post, requests, slots, capacity, model_post):
    """Just those that fit must be posted."""
    room = capacity - len(slots)
    if len(requests) > room:
        with pytest.raises(PostError) as refusal:
            queue_post(requests)
        assert (refusal.value.errno, refusal.value.index) == (errno.ENOMEM, room)
    else:
        queue_post(requests)
    for wr in requests[:room]:
        slots.append(wr.wr_id)
        model_post(wr)


class Calls(RuleBasedStateMachine):
    lanes = st.integers(0, len(LANES) - 1)
    randoms = st.integers(0, 2**16).map(Random)

    def __init__(self, variant):
        super().__init__()
        self.variant = variant
        self.wr_ids = count(1)

    @initialize(seed=st.integers(0, 2**32))
    def open_devices(self, seed):
        self.fabric = Fabric(seed)
        self.devices = [open_device(self.variant, fabric=self.fabric, config=Config()) for _ in range(2)]
        self.cqs = [device.create_cq(1024) for device in self.devices]
        self.all = [Lane(self.cqs[n % 2], self.cqs[1 - n % 2], *kind) for n, kind in enumerate(LANES)]

    @rule(index=lanes, receives=st.integers(0, 9), sends=st.integers(0, 9), random=randoms)
    def post_receives_and_sends(self, index, receives, sends, random):
        lane = self.all[index]
        requests = [lane.receive(next(self.wr_ids), random) for _ in range(receives)]
        capacity = lane.srq.max_wr if lane.srq else lane.far.cap.max_recv_wr
        post((lane.srq or lane.far).post_recv, requests, lane.receives, capacity, lane.model.post_recv)
        # Whether an unreliable message finds a receive that is posted later would depend on the schedule.
        sends = sends if lane.is_reliable else min(sends, len(lane.model.receives))
        opcodes = random.choices(OPCODES[lane.near.qp_type], k=sends)
        requests = [lane.request(next(self.wr_ids), opcode, random) for opcode in opcodes]
        post(lane.near.post_send, requests, lane.sends, lane.near.cap.max_send_wr, lane.model.post_send)

    @rule(random=randoms)
    def keep_every_lane_busy(self, random):
        for index in random.choices(range(len(LANES)), k=8):
            self.post_receives_and_sends(index, random.randint(0, 4), random.randint(1, 4), random)
            self.poll(random.getrandbits(1), random.randint(1, 16))

    @rule(end=st.integers(0, 1), limit=st.integers(1, 20))
    def poll(self, end, limit):
        completions = self.cqs[end].poll(limit)
        for wc in completions:
            lane = next(lane for lane in self.all if wc.qp_num in (lane.near.qp_num, lane.far.qp_num))
            is_send = wc.qp_num == lane.near.qp_num
            due, slots = (lane.model.sent, lane.sends) if is_send else (lane.model.received, lane.receives)
            assert due, f"nothing is due, and {wc} came"
            expected = due.popleft()
            assert {name: getattr(wc, name) for name in expected} == expected
            while slots.popleft() != wc.wr_id:
                pass
        assert len(completions) <= limit

    @rule(steps=st.integers(1, 10))
    def step(self, steps):
        for _ in range(steps):
            self.fabric.step()

    @rule()
    def settle(self):
        self.fabric.advance(0.01)
        for end in (0, 1):
            self.poll(end, 1024)
        for lane in self.all:
            assert not lane.model.sent
            assert not lane.model.received
            assert lane.local.mr.buffer == lane.model.local.content
            assert lane.remote.mr.buffer == lane.model.remote.content

    @rule(index=lanes)
    def reconnect(self, index):
        self.settle()
        for lane in self.all:
            if lane is self.all[index] or lane.model.requester_failed:
                connect(lane.near, lane.far)
                lane.model.reset()
                lane.sends.clear()
                if not lane.srq:
                    lane.receives.clear()

    @invariant()
    def no_byte_outside_a_region_changes(self):
        for arena in (arena for lane in self.all for arena in (lane.local, lane.remote)):
            assert arena.memory[:GUARD] + arena.memory[-GUARD:] == arena.original[:GUARD] + arena.original[-GUARD:]

    @invariant()
    def no_driver_breaks_a_rule(self):
        violations = [violation for device in self.devices for violation in device.violations]
        assert [violation for violation in violations if violation.rule.blame is Blame.DRIVER] == []
        assert "buffer.changed" not in {violation.id for violation in violations}

    def teardown(self):
        if hasattr(self, "all"):
            with self.fabric:
                self.settle()


@pytest.mark.parametrize("variant", VARIANTS)
def test_random_calls_match_the_reference_model(variant):
    limits = {"max_examples": 8, "stateful_step_count": 40, "suppress_health_check": list(HealthCheck)}
    seeded = settings(derandomize=True, database=None, deadline=None, **limits)
    run_state_machine_as_test(lambda: Calls(variant), settings=seeded)
