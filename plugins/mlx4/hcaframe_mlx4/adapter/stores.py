"""The checking mode: the prefetcher may read a send ring between any two stores, so each one is judged."""

from hcaframe.toolkit import QPState, Rule
from hcaframe_mlx4 import rules
from hcaframe_mlx4.adapter.send import RingFollower
from hcaframe_mlx4.segments import CHUNK, UNIT, Control, WireOpcode

_WORD = 4
#: The bytes of a control segment that BlueFlame fills in after the owner bit: the index and the QP number.
_BLUEFLAME_BYTES = {1, 2, 4, 5, 6}


class StoreChecker:
    """WQEs from the follower's position up to `_valid_to` are valid and unread. The bytes of a store land in order."""

    def __init__(self, follower: RingFollower) -> None:
        self._follower = follower
        self._chunks = follower.chunks
        self._before = bytearray(self._chunks.read(0, self._chunks.size))
        self._valid_to = 0
        #: The chunks after `_valid_to` whose stamps have been replaced, and the WQEs before it, by position.
        self._unstamped: set[int] = set()
        self._starts: set[int] = set()
        self._checked_to = 0
        self._stamped_to = 0
        #: The furthest that stamps have been ahead of a request when it became valid.
        self._usual_lead = 0

    def stored(self, start: int, stop: int) -> None:
        now = self._chunks.read(start, stop - start)
        if self._follower.qp.state is not QPState.RESET:
            unread = self._follower.position
            if unread >= self._valid_to:
                self._valid_to = unread
                self._starts.clear()
            for chunk in range(start - start % CHUNK, stop, CHUNK):
                stored = range(max(start, chunk), min(stop, chunk + CHUNK))
                changed = {at - chunk for at in stored if now[at - start] != self._before[at]}
                self._judge(unread + (chunk - unread) % self._chunks.size, stored.start - chunk < _WORD, changed)
            self._follow_owner_bits()
        self._before[start:stop] = now

    def _judge(self, position: int, hits_first_word: bool, changed: set[int]) -> None:
        """Judge the part of a store that fell in one chunk."""
        is_stamp = hits_first_word and self._chunks.is_stamped(position)
        if position < self._valid_to:
            if changed - _BLUEFLAME_BYTES if position in self._starts else changed:
                self._report(rules.STAMP_OVER_REQUEST if is_stamp else rules.OWNER_BEFORE_DATA, position, changed)
        elif is_stamp:
            self._unstamped.discard(position)
            self._stamped_to = max(self._stamped_to, position + CHUNK)
            if flaw := self._chunks.first_flaw(position, position + CHUNK):
                self._follower.qp.report(flaw[1])
        else:
            is_first = position == self._valid_to
            if hits_first_word and (not is_first or self._chunks.is_valid(position)):
                self._unstamped.add(position)
            if position in self._unstamped and max(changed, default=0) >= _WORD:
                self._report(rules.OWNER_BEFORE_DATA if is_first else rules.COUNT_BEFORE_DATA, position, changed)

    def _follow_owner_bits(self) -> None:
        chunks = self._chunks
        while (position := self._valid_to) in self._unstamped and chunks.is_valid(position):
            self._valid_to = chunks.wqe_end(position)
            self._starts.add(position)
            self._unstamped.difference_update(range(position, self._valid_to, CHUNK))
            self._check_lead(position)
        start, self._checked_to = max(self._checked_to, self._valid_to), self._valid_to + chunks.reach
        flaw = chunks.first_flaw(start, self._checked_to)
        if flaw and flaw[0] not in self._unstamped:
            self._follower.qp.report(flaw[1])

    def _check_lead(self, position: int) -> None:
        """Stamps that are further ahead of a NOP than they ever were of a request were made for that NOP."""
        lead = self._stamped_to - position
        if Control.unpack(self._chunks.read(position, UNIT)).opcode != WireOpcode.NOP:
            self._usual_lead = max(self._usual_lead, lead)
        elif 0 < self._usual_lead < lead:
            stamps = f"reached {lead} bytes past the NOP before it was valid; for a request, {self._usual_lead}"
            self._follower.qp.report(rules.STAMP_BEFORE_NOP.broken(nop=self._chunks.describe(position), stamps=stamps))

    def _report(self, rule: Rule, position: int, changed: set[int]) -> None:
        store = f"changed its bytes {min(changed)} to {max(changed)}"
        self._follower.qp.report(rule.broken(chunk=self._chunks.describe(position), store=store))
