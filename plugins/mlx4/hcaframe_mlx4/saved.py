"""Finds the stride of a saved ring and its newest lap, for `hcaframe check`."""

from collections.abc import Iterator
from functools import reduce
from itertools import takewhile
from math import gcd
from typing import NamedTuple, cast

from attrs import evolve

from hcaframe.inspect.check import Extent, RingError, SavedRing
from hcaframe.raw import RawQP
from hcaframe.toolkit import GRH, LRH, SPECIAL_QP_TYPES, InlineHeader, QPType, align, next_power_of_two
from hcaframe_mlx4 import rules
from hcaframe_mlx4.adapter.send import RingFollower
from hcaframe_mlx4.segments import CHUNK, MLX, PREFETCH, STAMPS, UNIT, Control, Datagram, WireOpcode

_WIDEST_STRIDE = 1024
#: No driver makes a shorter send ring, since the headroom alone is more than half of this.
_SHORTEST_RING = 2 * PREFETCH
_FRESH = Control.pack(owner=1)[:4]


class _Opening(NamedTuple):
    """Where a WQE begins, or a slot that was never used."""

    at: int
    size: int
    owner: int
    is_fresh: bool


class SavedMlx4Ring(SavedRing):
    def survey(self) -> Extent:
        return self._survey_sends() if self.queue == "send" else self.survey_scatter_lists()

    def announce(self, qp: RawQP, extent: Extent) -> None:
        if self.queue == "send":
            self._announce_sends(qp, extent)
        else:
            self.announce_scatter_lists(qp, extent)

    def _survey_sends(self) -> Extent:
        data = self.data.ljust(align(len(self.data), CHUNK), b"\0")
        openings = list(self._openings(data))
        if not openings:
            raise RingError("it holds only stamps and zeros")
        stride = self.stride or _stride(openings)
        if not CHUNK <= stride <= _WIDEST_STRIDE or stride != next_power_of_two(stride):
            raise RingError(
                f"the stride of a send ring is a power of two from {CHUNK} to {_WIDEST_STRIDE}, not {stride}"
            )
        # A slot that was never used shows the lap to be the first, whatever the owner bits of the others say.
        is_first_lap = any(opening.is_fresh for opening in openings)
        lap = 0 if is_first_lap else openings[0].owner
        newest = list(takewhile(lambda one: not one.is_fresh and (is_first_lap or one.owner == lap), openings))
        end = newest[-1].at + newest[-1].size if newest else 0
        if len(data) != next_power_of_two(len(data)) or len(data) < (stride if self.first else _SHORTEST_RING):
            # Only the start of the ring was saved. Give it a headroom, lest the adapter miss the stamps.
            data = data.ljust(align(end, CHUNK), b"\0")
            stamp = STAMPS[lap].ljust(CHUNK, b"\0")
            data += stamp * ((next_power_of_two(len(data) + PREFETCH + 2 * stride) - len(data)) // CHUNK)
        slots, head = len(data) // stride, align(end, stride)
        first = lap * slots + _oldest_intact(data, newest, head, stride) // stride if self.first is None else self.first
        count = (min(head // stride, slots) - first) % slots or slots * bool(newest)
        return Extent(data=data, stride=stride, first=first, count=self.count or count, qpn=self.qpn)

    def _openings(self, data: bytes) -> Iterator[_Opening]:
        """Whatever is neither a stamp nor part of a WQE opens one, so that a wrong WQE counts too."""
        at = 0
        stamped = _WIDEST_STRIDE if data[:4] in STAMPS else 0  # Such a run of stamps began at the end of the ring.
        while at < len(data):
            chunk = data[at : at + CHUNK]
            control = Control.unpack(chunk)
            if chunk[:4] in STAMPS:
                stamped += CHUNK
            elif any(chunk[:UNIT]) and (stamped < _WIDEST_STRIDE or self._is_plausible(chunk)):
                # The headroom of a shrinking ring ends anywhere, and leaves the tail of an old WQE to pass over.
                is_fresh = chunk[:4] == _FRESH
                size = CHUNK if is_fresh else max(control.units * UNIT, CHUNK)
                yield _Opening(at, size, control.owner, is_fresh)
                at += align(size, CHUNK) - CHUNK
                stamped = 0
            at += CHUNK

    def _is_plausible(self, chunk: bytes) -> bool:
        control = Control.unpack(chunk)
        is_known = control.opcode in set(WireOpcode) and not (control.index or control.qpn) and control.units > 0
        return is_known and not any((MLX if self.qp_type in SPECIAL_QP_TYPES else Control).reserved_bits(chunk))

    def _announce_sends(self, qp: RawQP, extent: Extent) -> None:
        context, follower = qp.context, cast(RingFollower, qp.context.sender)
        chunks, position = follower.chunks, extent.first * extent.stride
        follower.block = extent.first
        if chunks.size >= _SHORTEST_RING:
            follower.unsettled = 0
        stop = position + extent.count * extent.stride
        while position < stop and chunks.is_valid(position):
            self._adopt(qp, bytes(chunks.read(position, CHUNK)), is_first=position == extent.first * extent.stride)
            position = chunks.wqe_end(position)
        if position < stop:
            context.report(rules.OWNER_BIT.broken(chunk=chunks.describe(position)))
        elif self.count and chunks.is_valid(position):
            at = position % chunks.size
            qp.sq.view[at : at + 4] = STAMPS[position // chunks.size & 1]
            follower.unsettled = PREFETCH

    def _adopt(self, qp: RawQP, chunk: bytes, *, is_first: bool) -> None:
        """Take on the protection domain and the GIDs of the machine that the ring came from."""
        if self.qp_type is QPType.UD and is_first:
            qp.context.spec = evolve(qp.context.spec, pd_num=Datagram.unpack(chunk, UNIT).pdn)
        elif self.qp_type in SPECIAL_QP_TYPES:
            at = MLX.size + InlineHeader.size + LRH.size + GRH.sgid.offset
            qp.context.port.gids.append(chunk[at : at + GRH.sgid.word])


def _stride(openings: list[_Opening]) -> int:
    if len(openings) == 1 and not openings[0].at:
        return next_power_of_two(openings[0].size)
    return reduce(gcd, (opening.at for opening in openings), _WIDEST_STRIDE)


def _oldest_intact(data: bytes, newest: list[_Opening], head: int, stride: int) -> int:
    """Where the first WQE begins that the headroom has not reached by wrapping round the end of the ring."""
    reached = head + PREFETCH + stride - len(data)
    start = newest[0].at if newest else 0
    for at, size, _, _ in takewhile(lambda opening: opening.at < reached, newest):
        if any(data[chunk : chunk + 4] in STAMPS for chunk in range(at, at + size, CHUNK)):
            start = align(at + size, stride)
    return start
