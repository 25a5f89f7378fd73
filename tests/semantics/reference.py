"""A reference model of one direction of a connection. It does each request at once, whole, and in order."""

import sys
from collections import deque

from hcaframe import Opcode, QPType, SendFlags, WCOpcode, WCStatus

SENDS = (Opcode.SEND, Opcode.SEND_WITH_IMM)
WRITES = (Opcode.RDMA_WRITE, Opcode.RDMA_WRITE_WITH_IMM)
ATOMICS = (Opcode.ATOMIC_FETCH_AND_ADD, Opcode.ATOMIC_CMP_AND_SWP)
NEED_A_RECEIVE = (*SENDS, Opcode.RDMA_WRITE_WITH_IMM)
_COMPLETES_AS = {
    **dict.fromkeys(SENDS, WCOpcode.SEND),
    **dict.fromkeys(WRITES, WCOpcode.RDMA_WRITE),
    Opcode.RDMA_READ: WCOpcode.RDMA_READ,
    Opcode.ATOMIC_FETCH_AND_ADD: WCOpcode.FETCH_ADD,
    Opcode.ATOMIC_CMP_AND_SWP: WCOpcode.COMP_SWAP,
}


class Region:
    """A copy of a registered region."""

    def __init__(self, mr):
        self.addr, self.lkey, self.rkey, self.content = mr.addr, mr.lkey, mr.rkey, bytearray(mr.buffer)

    def holds(self, addr, length):
        return not length or self.addr <= addr <= self.addr + len(self.content) - length

    def read(self, addr, length):
        return bytes(self.content[addr - self.addr :][:length])

    def write(self, addr, data):
        self.content[addr - self.addr : addr - self.addr + len(data)] = data

    def scatter(self, entries, data, skip=0):
        addresses = [entry.addr + offset for entry in entries for offset in range(entry.length)]
        for addr, byte in zip(addresses[skip:], data, strict=False):
            self.content[addr - self.addr] = byte


class Reference:
    """`sent` and `received` hold the completions that are due, as dictionaries of the fields that are defined."""

    def __init__(self, qp_type, local, remote, *, signal_all, shared):
        self.local, self.remote = Region(local), Region(remote)
        self.headroom = 40 * (qp_type is QPType.UD)
        self.signal_all, self.shared = signal_all, shared
        self.sent, self.received, self.receives = deque(), deque(), deque()
        self.reset()

    def reset(self):
        self.waiting = deque()
        self.requester_failed = self.responder_failed = False
        if not self.shared:
            self.receives.clear()

    def post_send(self, wr):
        self.waiting.append(wr)
        self._run()

    def post_recv(self, wr):
        self.receives.append(wr)
        self._run()

    def _run(self):
        while self.waiting:
            wr = self.waiting[0]
            status = WCStatus.WR_FLUSH_ERR if self.requester_failed else self._execute(wr)
            if status is None:
                break
            self.waiting.popleft()
            if status is not WCStatus.SUCCESS:
                self.requester_failed = True
                self.responder_failed |= status not in (WCStatus.LOC_PROT_ERR, WCStatus.WR_FLUSH_ERR)
                self.sent.append({"wr_id": wr.wr_id, "status": status})
            elif self.signal_all or wr.flags & SendFlags.SIGNALED:
                self.sent.append({"wr_id": wr.wr_id, "status": status, "opcode": _COMPLETES_AS[wr.opcode]})
        while self.responder_failed and self.receives and not self.shared:
            self.received.append({"wr_id": self.receives.popleft().wr_id, "status": WCStatus.WR_FLUSH_ERR})

    def _execute(self, wr):
        """The request's status, or None while it waits for a receive."""
        local, remote, length = self.local, self.remote, sum(entry.length for entry in wr.sg_list)
        if not all(entry.lkey == local.lkey and local.holds(entry.addr, entry.length) for entry in wr.sg_list):
            return WCStatus.LOC_PROT_ERR
        if wr.opcode in NEED_A_RECEIVE and not self.receives:
            return None
        data = b"".join(local.read(entry.addr, entry.length) for entry in wr.sg_list)
        if wr.opcode in SENDS:
            return self._deliver(wr, data)
        if length and not (wr.rkey == remote.rkey and remote.holds(wr.remote_addr, length)):
            return WCStatus.REM_ACCESS_ERR
        if wr.opcode in WRITES:
            remote.write(wr.remote_addr, data)
            if wr.opcode is Opcode.RDMA_WRITE_WITH_IMM:
                self._complete_receive(wr, WCOpcode.RECV_RDMA_WITH_IMM, length)
            return WCStatus.SUCCESS
        old = remote.read(wr.remote_addr, length)
        local.scatter(wr.sg_list, old)
        if wr.opcode in ATOMICS:
            value = int.from_bytes(old, sys.byteorder)
            swapped = wr.swap if value == wr.compare_add else value
            value = (value + wr.compare_add) % 2**64 if wr.opcode is Opcode.ATOMIC_FETCH_AND_ADD else swapped
            remote.write(wr.remote_addr, value.to_bytes(8, sys.byteorder))
        return WCStatus.SUCCESS

    def _deliver(self, wr, data):
        entries = self.receives[0].sg_list
        if self.headroom + len(data) > sum(entry.length for entry in entries):
            self.received.append({"wr_id": self.receives.popleft().wr_id, "status": WCStatus.LOC_LEN_ERR})
            return WCStatus.REM_INV_REQ_ERR
        self.remote.scatter(entries, data, self.headroom)
        self._complete_receive(wr, WCOpcode.RECV, self.headroom + len(data))
        return WCStatus.SUCCESS

    def _complete_receive(self, wr, opcode, byte_len):
        wc = {
            "wr_id": self.receives.popleft().wr_id,
            "status": WCStatus.SUCCESS,
            "opcode": opcode,
            "byte_len": byte_len,
        }
        self.received.append(wc if wr.opcode is Opcode.SEND else wc | {"imm_data": wr.imm_data})
