"""The adapter half: it decodes doorbells, and opens a reader or a writer for each queue."""

from typing import Any, ClassVar

from hcaframe.toolkit import (
    SPECIAL_QP_TYPES,
    Adapter,
    CQContext,
    QPContext,
    QPType,
    RingLayout,
    RuleBroken,
    SRQContext,
    checks,
    invalid,
    require_shape,
)
from hcaframe_mthca.adapter.completion import ArbelWriter, TavorWriter
from hcaframe_mthca.adapter.receive import ArbelReceiveReader, SinaiReceiveReader, TavorReceiveReader
from hcaframe_mthca.adapter.send import ArbelSendReader, RecordSendReader, TavorSendReader
from hcaframe_mthca.adapter.wqe import ArbelDatagramParser, SpecialParser, TavorDatagramParser, WQEParser
from hcaframe_mthca.segments import (
    ADDRESS_SHIFT,
    CQ_DOORBELL,
    RECEIVE_DOORBELL,
    SEND_DOORBELL,
    TAVOR_RECEIVE_BATCH,
    ArbelCQCommand,
    ArbelCQDoorbell,
    ArbelSendDoorbell,
    TavorCQCommand,
    TavorCQDoorbell,
    TavorReceiveDoorbell,
    TavorSendDoorbell,
    recurring,
)

_DOORBELL_SIZE = TavorSendDoorbell.size
_CONSUME = TavorCQCommand.CONSUME.value
_read_tavor_send = recurring(TavorSendDoorbell.reader())
_read_tavor_receive = recurring(TavorReceiveDoorbell.reader())
_read_tavor_cq = recurring(TavorCQDoorbell.reader())
_read_arbel_send = ArbelSendDoorbell.reader()


class MthcaAdapter(Adapter):
    datagram_parser: ClassVar[type[WQEParser]]

    def check_shape(self, kind: str, ring: RingLayout) -> RingLayout:
        """Refuse a ring that other code laid out, if this adapter cannot have it."""
        if ring.stride % (1 << ADDRESS_SHIFT):
            raise invalid(f"a {kind} ring cannot have slots of {ring.stride} bytes: links name multiples of 64")
        return ring

    def parser(self, qp: QPContext) -> WQEParser:
        if qp.qp_type in SPECIAL_QP_TYPES:
            return SpecialParser(qp)
        return self.datagram_parser(qp) if qp.qp_type is QPType.UD else WQEParser(qp)


class TavorAdapter(MthcaAdapter):
    datagram_parser = TavorDatagramParser

    def doorbell(self, offset: int, data: bytes) -> None:
        if len(data) != _DOORBELL_SIZE:
            raise _stray_write(offset, data)
        if offset == SEND_DOORBELL:
            address, fence, opcode, qpn, size = _read_tavor_send(data)
            qp: Any = self.qp(qpn)
            qp.sender.doorbell(address, fence, opcode, size)
            qp.wake()
        elif offset == RECEIVE_DOORBELL:
            address, size, number, count = _read_tavor_receive(data)
            owner: Any = self.context.qps.get(number) if size else self.context.srqs.get(number)
            if owner is None or (size and owner.srq):
                queue = "the receive ring of QP" if size else "SRQ"
                raise checks.DOORBELL_QUEUE.broken(doorbell=f"names {queue} {number:#x}, which does not exist")
            owner.receiver.doorbell(address, size, count or TAVOR_RECEIVE_BATCH)
        elif offset == CQ_DOORBELL:
            command, cqn, parameter = _read_tavor_cq(data)
            cq: Any = self.cq(cqn)
            if command == _CONSUME:
                cq.writer.consume(parameter + 1)
            elif command in (TavorCQCommand.ARM, TavorCQCommand.ARM_SOLICITED):
                cq.arm(command == TavorCQCommand.ARM_SOLICITED)
            else:
                raise _unknown_command(command)
        else:
            raise _stray_write(offset, data)

    def open_send_queue(self, qp: QPContext) -> TavorSendReader:
        self.check_shape("send", qp.layout.sq)
        return TavorSendReader(qp, self.parser(qp))

    def open_receive_queue(self, qp: QPContext) -> TavorReceiveReader:
        return TavorReceiveReader(qp, self.check_shape("receive", qp.layout.rq))

    def open_srq(self, srq: SRQContext) -> TavorReceiveReader:
        return TavorReceiveReader(srq, srq.layout.ring)

    def open_cq(self, cq: CQContext) -> TavorWriter:
        return TavorWriter(cq)


class ArbelAdapter(MthcaAdapter):
    datagram_parser = ArbelDatagramParser

    def check_shape(self, kind: str, ring: RingLayout) -> RingLayout:
        return require_shape(kind, ring, 1 << ADDRESS_SHIFT)

    def doorbell(self, offset: int, data: bytes) -> None:
        if len(data) != _DOORBELL_SIZE:
            raise _stray_write(offset, data)
        if offset == SEND_DOORBELL:
            count, counter, fence, opcode, qpn, size = _read_arbel_send(data)
            qp: Any = self.qp(qpn)
            qp.sender.doorbell(count, counter, fence, opcode, size)
            qp.wake()
        elif offset == CQ_DOORBELL:
            request = ArbelCQDoorbell.unpack(data)
            if request.command not in tuple(ArbelCQCommand):
                raise _unknown_command(request.command)
            self.cq(request.cqn).arm(request.command == ArbelCQCommand.ARM_SOLICITED)
        else:
            raise _stray_write(offset, data)

    def open_send_queue(self, qp: QPContext) -> ArbelSendReader:
        self.check_shape("send", qp.layout.sq)
        return (ArbelSendReader if self.context.sees_doorbells else RecordSendReader)(qp, self.parser(qp))

    def open_receive_queue(self, qp: QPContext) -> ArbelReceiveReader:
        return ArbelReceiveReader(qp, self.check_shape("receive", qp.layout.rq))

    def open_srq(self, srq: SRQContext) -> ArbelReceiveReader:
        return ArbelReceiveReader(srq, srq.layout.ring)

    def open_cq(self, cq: CQContext) -> ArbelWriter:
        return ArbelWriter(cq)


class SinaiAdapter(ArbelAdapter):
    def open_receive_queue(self, qp: QPContext) -> SinaiReceiveReader:
        return SinaiReceiveReader(qp, self.check_shape("receive", qp.layout.rq))


def _stray_write(offset: int, data: bytes) -> RuleBroken:
    return checks.DOORBELL_QUEUE.broken(doorbell=f"of {len(data)} bytes at {offset:#x} fits no register")


def _unknown_command(command: int) -> RuleBroken:
    return checks.DOORBELL_QUEUE.broken(doorbell=f"has the CQ command {command}, which is not modelled")
