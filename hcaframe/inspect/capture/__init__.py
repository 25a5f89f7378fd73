"""Writes a fabric's traffic to a pcap file."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from os import PathLike
from typing import Self
from weakref import WeakKeyDictionary

from hcaframe.abi.enums import LinkLayer, QPType
from hcaframe.engine.fabric import Fabric
from hcaframe.engine.operation import Destination, Operation
from hcaframe.engine.replies import Answer, Reply
from hcaframe.engine.responder import ConnectedResponder
from hcaframe.engine.routes import Route
from hcaframe.inspect.capture.link import native_packet, roce_frame
from hcaframe.inspect.capture.pcap import PcapWriter
from hcaframe.inspect.capture.transport import reply_packets, request_packets

_ETHERNET_HEADER = 14


class Capture:
    """Records every packet on `fabric` from now until it is closed. Times are those of the fabric's clock."""

    def __init__(self, fabric: Fabric, path: str | PathLike[str]) -> None:
        self._fabric = fabric
        self._file = open(path, "wb")  # noqa: SIM115
        self._writer: PcapWriter | None = None
        #: For each responder, the PSN of the last message that it accepted, and how many it has.
        self._accepted: WeakKeyDictionary[ConnectedResponder, tuple[int, int]] = WeakKeyDictionary()
        self._failure: OSError | None = None
        self._left_out = 0
        #: How many packets have been written.
        self.packets = 0
        fabric.taps.append(self._tap)

    def close(self) -> None:
        """Finish the file. If writing it failed, which does not disturb the traffic, raise that `OSError` now."""
        if self._file.closed:
            return
        with self._fabric.lock, self._file:
            self._fabric.taps.remove(self._tap)
            self._open_writer()
        if self._failure:
            raise self._failure
        if self._left_out:
            warnings.warn(
                f"{self._left_out} InfiniBand packets are not in {self._file.name}, which began as an Ethernet "
                "capture. Open all devices before the first packet.",
                stacklevel=2,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open_writer(self) -> PcapWriter:
        """The link type is chosen late, so that devices may be opened after the capture."""
        if self._writer is None:
            self._writer = PcapWriter(self._file, is_erf=bool(self._fabric.ports_on(LinkLayer.INFINIBAND)))
        return self._writer

    def _tap(self, op: Operation, reply: Reply | None) -> None:
        is_ethernet, writer = op.route.source.is_ethernet, self._open_writer()
        if self._failure:
            return
        try:
            for packet in self._requests(op) if reply is None else self._replies(op, reply):
                if is_ethernet or writer.is_erf:
                    writer.write(self._fabric.now, packet, is_ethernet=is_ethernet)
                    self.packets += 1
                else:
                    self._left_out += 1
        except OSError as error:
            self._failure = error

    def _requests(self, op: Operation) -> Iterable[bytes]:
        if op.route.sender.qp_type is QPType.RAW_PACKET:
            return [bytes(op.payload)] if op.length >= _ETHERNET_HEADER else []
        return _framed(op.route, request_packets(op))

    def _replies(self, op: Operation, reply: Reply) -> Iterable[bytes]:
        qp = op.route.receiver()
        if qp is None or not isinstance(responder := qp.responder, ConnectedResponder):
            return []
        last_psn, msn = self._accepted.get(responder, (-1, 0))
        if reply.answer is Answer.ACK and op.psn != last_psn:
            msn += 1
            self._accepted[responder] = op.psn, msn
        back = Route(qp, Destination(qp.attr.ah_attr, op.route.source_qpn, 0))
        return _framed(back, reply_packets(op, reply, back, msn, responder.psn))


def _framed(route: Route, packets: Iterable[bytes]) -> Iterator[bytes]:
    frame = roce_frame if route.source.is_ethernet else native_packet
    return (frame(route, packet) for packet in packets)
