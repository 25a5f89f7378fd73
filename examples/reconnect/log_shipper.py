"""An application worth testing: it ships a log to a replica, each record exactly once, across broken connections.

A record is an RDMA write into the replica's log, and its immediate is the log's new length. A failed request may or may
not have arrived, so after a reconnect the shipper asks the replica how far it got, and goes on from there.
"""

from collections.abc import Callable, Iterable

from hcaframe import (
    QP,
    WC,
    Access,
    Device,
    Opcode,
    QPCap,
    QPState,
    QPType,
    RecvWR,
    SendFlags,
    SendWR,
    VerbsError,
    connect,
)

LOG_SIZE = 1 << 16
WINDOW = 8


class ReplicaLostError(Exception):
    """Every attempt to reach the replica has failed."""


def _create_qp(device: Device) -> QP:
    cap = QPCap(max_send_wr=WINDOW, max_recv_wr=WINDOW)
    return device.alloc_pd().create_qp(QPType.RC, device.create_cq(2 * WINDOW), cap=cap)


class Replica:
    def __init__(self, device: Device) -> None:
        self.qp = _create_qp(device)
        self.log = bytearray(LOG_SIZE)
        self.mr = self.qp.pd.reg_mr(self.log, Access.LOCAL_WRITE | Access.REMOTE_WRITE)
        self.records: list[bytes] = []
        self.length = 0
        self._posted = 0

    def accept(self, peer: QP) -> int:
        """The connection set-up, which a real program does over TCP or rdma_cm. Gives the length of the log."""
        # A reset discards completions, so first drain the QP: in ERR, every posted receive completes.
        if self._posted:
            self.qp.modify(QPState.ERR)
            self._take(self.qp.recv_cq.wait(self._posted))
        connect(self.qp, peer, timeout=14, retry_cnt=3)
        self._refill()
        return self.length

    def serve(self) -> None:
        while completions := self.qp.recv_cq.poll():
            self._take(completions)
        self._refill()

    def _take(self, completions: list[WC]) -> None:
        self._posted -= len(completions)
        for wc in completions:
            if not wc.status:
                self.records.append(bytes(self.log[self.length : wc.imm_data]))
                self.length = wc.imm_data

    def _refill(self) -> None:
        self.qp.post_recv([RecvWR()] * (WINDOW - self._posted))
        self._posted = WINDOW


class Shipper:
    """`open_device` is called again after a fatal error, and `sleep` between attempts."""

    def __init__(
        self, open_device: Callable[[], Device], replica: Replica, sleep: Callable[[float], None], attempts: int = 6
    ) -> None:
        self._open_device, self._replica, self._sleep, self._attempts = open_device, replica, sleep, attempts
        self._log = bytearray(LOG_SIZE)
        self._ends = [0]
        #: How many records the replica is known to have.
        self._shipped = 0
        #: The completion that broke each connection.
        self.errors: list[WC] = []
        self._open()
        self._connect()

    def ship(self, records: Iterable[bytes]) -> None:
        """Return once the replica has every record."""
        for record in records:
            self._ends.append(self._ends[-1] + len(record))
            self._log[self._ends[-2] : self._ends[-1]] = record
        failures = 0
        while self._shipped < len(self._ends) - 1:
            before = self._shipped
            if error := self._ship_window():
                self.errors.append(error)
                failures = 1 if self._shipped > before else failures + 1
                if failures == self._attempts:
                    raise ReplicaLostError(f"gave up after {failures} attempts: {error.status.name}")
                self._sleep(0.1 * 2**failures)
                self._connect()
            else:
                failures = 0
                self._replica.serve()

    def _ship_window(self) -> WC | None:
        """Send up to a window of records. Gives the first error, if there is one."""
        numbers = range(self._shipped, min(self._shipped + WINDOW, len(self._ends) - 1))
        self.qp.post_send(self._request(number) for number in numbers)
        completions = self.qp.send_cq.wait(len(numbers))
        self._shipped += sum(not wc.status for wc in completions)
        return next((wc for wc in completions if wc.status), None)

    def _request(self, number: int) -> SendWR:
        start, end = self._ends[number : number + 2]
        return SendWR(
            wr_id=number,
            opcode=Opcode.RDMA_WRITE_WITH_IMM,
            sg_list=[self._mr.sge(start, end - start)],
            flags=SendFlags.SIGNALED,
            imm_data=end,
            remote_addr=self._replica.mr.addr + start,
            rkey=self._replica.mr.rkey,
        )

    def _open(self) -> None:
        self.qp = _create_qp(self._open_device())
        self._mr = self.qp.pd.reg_mr(self._log)

    def _connect(self) -> None:
        try:
            length = self._replica.accept(self.qp)
        except VerbsError:
            # The device has had a fatal error, and nothing on it can be used again.
            self.qp.device.close()
            self._open()
            length = self._replica.accept(self.qp)
        self._shipped = self._ends.index(length)
