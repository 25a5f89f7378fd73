"""Writes CQEs, and follows the requests for CQ events."""

from hcaframe.toolkit import (
    NO_OPERATION,
    SYNDROME_OF_STATUS,
    CompletionWriter,
    CQContext,
    CQLayout,
    LinkLayer,
    Operation,
    QPContext,
    WCStatus,
    WQContext,
    checks,
)
from hcaframe_mlx4.segments import (
    CQE,
    RECEIVE_OPCODES,
    WIRE_OPCODES,
    Arm,
    ArmCommand,
    Counter,
    CQEOpcode,
    ErrorCQE,
    ReceiveOpcode,
    WireOpcode,
    cqe_offset,
)

#: What firmware fills a new ring with, by the owner bit of the lap that will use it. The real byte is the first.
_BLANK = (b"\xcc", b"\x4c")
_SENT = WIRE_OPCODES | {NO_OPERATION: WireOpcode.NOP}
_PLAIN_RECEIVE = ReceiveOpcode.SEND
_pack_sent = CQE.packer("qpn", "byte_count", "wqe_index", "owner", "is_send", "opcode")
_pack_received = CQE.packer(
    "qpn", "imm", "grh", "path_bits", "remote_qpn", "sl", "slid", "byte_count", "wqe_index", "owner", "opcode"
)
_pack_error = ErrorCQE.packer("qpn", "wqe_index", "syndrome", "owner", "is_send", "opcode")
_read_counter = Counter.reader()


class RingWriter(CompletionWriter):
    def __init__(self, cq: CQContext) -> None:
        super().__init__(cq)
        record = cq.layout.ring.record
        assert record is not None
        self._arm_record = cq.context.memory.window(record + Counter.size, Arm.size)
        self._sl_shift = 1 if cq.context.profile.link_layer is LinkLayer.ETHERNET else 0
        self._offset = cqe_offset(self.stride)
        self._capacity = cq.layout.cqe
        self._produced = 0
        self._sequence = 1
        self._blank()

    def _blank(self) -> None:
        """Make every slot invalid for the lap that will next write it."""
        lap, slot = divmod(self._produced, self.slots)
        split, size = slot * self.stride, self.slots * self.stride
        self.ring[0:size] = _BLANK[~lap & 1] * split + _BLANK[lap & 1] * (size - split)

    def room(self) -> int:
        (consumer,) = _read_counter(self.record[0:4])
        unpolled = (self._produced - consumer) & 0xFFFFFF
        if unpolled > self.slots or consumer >> 24:
            record = f"says {consumer:#x}, and the adapter has written {self._produced & 0xFFFFFF:#x} entries"
            raise checks.CQ_CONSUMER.broken(record=record)
        return max(self._capacity - unpolled, 0)

    def _put(self, cqe: bytes) -> None:
        at = self._produced % self.slots * self.stride + self._offset
        self.ring[at : at + 32] = cqe
        self._produced += 1

    def sent(self, qp: QPContext, op: Operation) -> None:
        index = op.token // qp.layout.sq.stride & 0xFFFF
        self._put(_pack_sent(qp.number, op.length, index, self._produced // self.slots & 1, 1, _SENT[op.opcode]))

    def received(self, qp: QPContext | WQContext, token: int, op: Operation, length: int) -> None:
        route, opcode = op.route, RECEIVE_OPCODES[op.opcode]
        self._put(
            _pack_received(
                qp.number,
                route.pkey_index if opcode is _PLAIN_RECEIVE else op.imm,
                route.is_global,
                route.dlid_path_bits,
                route.source_qpn,
                route.sl << self._sl_shift & 0xF,
                route.slid,
                length,
                token,
                self._produced // self.slots & 1,
                opcode,
            )
        )

    def send_failed(self, qp: QPContext, op: Operation, status: WCStatus) -> None:
        self._failed(qp.number, op.token // qp.layout.sq.stride & 0xFFFF, status, is_send=True)

    def receive_failed(self, qp: QPContext | WQContext, token: int, status: WCStatus) -> None:
        self._failed(qp.number, token, status, is_send=False)

    def _failed(self, qpn: int, index: int, status: WCStatus, *, is_send: bool) -> None:
        syndrome = SYNDROME_OF_STATUS.get(status, SYNDROME_OF_STATUS[WCStatus.GENERAL_ERR])
        self._put(_pack_error(qpn, index, syndrome, self._produced // self.slots & 1, is_send, CQEOpcode.ERROR))

    def take_arm_request(self) -> bool | None:
        arm = Arm.unpack(self._arm_record[0 : Arm.size])
        return arm.command == ArmCommand.SOLICITED if arm.command and arm.sequence == self._sequence else None

    def notified(self) -> None:
        self._sequence = (self._sequence + 1) % 4

    def resize(self, layout: CQLayout) -> None:
        """End the old ring with a marker. The driver copies the entries before it to the new ring, one slot on."""
        self._put(ErrorCQE.pack(owner=self._produced // self.slots & 1, opcode=CQEOpcode.RESIZE))
        self._open(self.cq.context, layout.ring)
        self._capacity = layout.cqe
        self._blank()
