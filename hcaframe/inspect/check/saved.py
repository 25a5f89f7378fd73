"""What a plugin supplies so that its adapter can read a saved ring, which comes without records or doorbells."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Literal, cast

from attrs import Factory, frozen

from hcaframe.abi.enums import QPType
from hcaframe.buffers.ring import align, next_power_of_two
from hcaframe.errors import HcaError
from hcaframe.raw import RawQP
from hcaframe.toolkit.readers import CountedReader
from hcaframe.toolkit.segments import DataSegment


class RingError(HcaError, ValueError):
    """A saved ring that cannot be judged as it was given."""


@frozen(kw_only=True)
class Extent:
    """A whole ring, and the part of it that was posted."""

    data: bytes
    stride: int
    #: The slot of the oldest WQE to judge, by the count that does not wrap with the ring.
    first: int
    #: How many slots are posted from there on.
    count: int
    qpn: int | None = None
    #: For `RawQP`.
    firmware: Mapping[str, int] = Factory(dict)


@frozen(kw_only=True)
class SavedRing(ABC):
    """The bytes, and what the user said about them. None stands for what is left to be worked out."""

    data: bytes
    queue: Literal["send", "recv"] = "send"
    qp_type: QPType = QPType.RC
    stride: int | None = None
    first: int | None = None
    count: int | None = None
    qpn: int | None = None

    @abstractmethod
    def survey(self) -> Extent:
        """Work out the rest from the bytes. Where they cannot say, raise `RingError` and name the option to give.

        Do not let a mistake hide: count a WQE that is wrong as posted, and leave the judgement to the adapter.
        """

    @abstractmethod
    def announce(self, qp: RawQP, extent: Extent) -> None:
        """Move the QP's reader to `extent.first`, and store the record and ring the doorbell as a good driver would.

        The QP is in RTS, and its ring holds the bytes. Nothing runs: the core fetches each WQE afterwards.
        """

    def survey_scatter_lists(self) -> Extent:
        """The survey of a receive ring whose slots hold nothing but data segments."""
        used, unit = self.data.rstrip(b"\0"), DataSegment.size
        if self.stride is None and not all(any(used[at : at + unit]) for at in range(0, len(used), unit)):
            raise RingError("a receive ring with gaps does not show its stride; give --stride")
        stride, first = self.stride or unit, self.first or 0
        data = self.whole_ring(stride)
        count = max(align(len(used), stride) - first * stride % len(data), 0) // stride
        return Extent(data=data, stride=stride, first=first, count=self.count or count, qpn=self.qpn)

    def announce_scatter_lists(self, qp: RawQP, extent: Extent) -> None:
        """`announce` for a receive ring that a `CountedReader` reads."""
        cast(CountedReader, qp.context.receiver).skip_to(extent.first)
        qp.rq.record[:] = ((extent.first + extent.count) & 0xFFFF).to_bytes(4)

    def whole_ring(self, stride: int) -> bytes:
        """The data, filled up with zeros to a power of two of slots."""
        return self.data.ljust(next_power_of_two(align(len(self.data), stride) // stride) * stride, b"\0")
