"""The set-up that the Soft-RoCE scenarios share, which keeps a record in the form of theirs."""

import errno
import re
from itertools import count

from hcaframe import (
    DEFAULT_QKEY,
    MTU,
    SGE,
    Access,
    Config,
    Opcode,
    QPCap,
    QPState,
    QPType,
    RecvWR,
    SendFlags,
    SendWR,
    VerbsError,
    WCFlags,
    bring_up,
    open_device,
    path_to,
)

SIZE = 16384
ALL_RIGHTS = Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC
CONTENT = {"A": bytes(1 + i % 113 for i in range(SIZE)), "B": bytes(128 + i % 127 for i in range(SIZE))}


class End:
    def __init__(self, name, device, qp_type, cap, sq_sig_all, send_cqe=256, shared=False):
        self.name = name
        self.pd, self.channel = device.alloc_pd(), device.create_comp_channel()
        self.send_cq, self.recv_cq = device.create_cq(send_cqe), device.create_cq(256, self.channel)
        self.srq = self.pd.create_srq(16) if shared else None
        self.qp = self.pd.create_qp(qp_type, self.send_cq, self.recv_cq, cap, srq=self.srq, sq_sig_all=sq_sig_all)
        self.memory = bytearray(CONTENT[name])
        self.mr = self.pd.reg_mr(self.memory, ALL_RIGHTS)
        self.bad_lkey, self.bad_rkey = self.mr.lkey ^ 0x5A5A5A5A, self.mr.rkey ^ 0x5A5A5A5A

    @property
    def state(self):
        return "none" if self.qp.closed else self.qp.state.name

    def entries(self, pieces, lkey):
        return [SGE(self.mr.addr + offset, length, lkey or self.mr.lkey) for offset, length in pieces]

    def changes(self, peer):
        """The runs of changed bytes. The 40 for the GRH are left out, since only RoCE always writes them."""
        skipped = 40 if self.qp.qp_type is QPType.UD else 0
        difference = (int.from_bytes(self.memory) ^ int.from_bytes(CONTENT[self.name])).to_bytes(SIZE)
        runs = [
            (run.start(), self.memory[run.start() : run.end()])
            for run in re.compile(b"[^\0]+").finditer(difference, skipped)
        ]
        return [
            {"offset": offset, "len": len(data), "head": data[:8].hex(), "is_peer_data": data in CONTENT[peer.name]}
            for offset, data in runs
        ]


class Loopback:
    """Keywords that it does not name are QP attributes."""

    def __init__(
        self,
        variant,
        qp_type,
        *,
        a_state=QPState.RTS,
        b_state=QPState.RTS,
        inline=0,
        sq_sig_all=False,
        send_cqe=256,
        srq=False,
        **attributes,
    ):
        options = {"lineage": "rdma-core"} if inline else {}
        self.device = open_device(variant, config=Config(), **options)
        cap = QPCap(max_send_wr=32, max_recv_wr=32, max_send_sge=2, max_recv_sge=2, max_inline_data=inline)
        self.a = End("A", self.device, qp_type, cap, sq_sig_all, send_cqe=send_cqe)
        self.b = End("B", self.device, qp_type, cap, sq_sig_all, shared=srq)
        self.attributes = {"path_mtu": MTU.MTU_1024, "max_rd_atomic": 1, "max_dest_rd_atomic": 1, **attributes}
        self.bring_up(self.a, a_state)
        self.bring_up(self.b, b_state)
        self.ah = self.a.pd.create_ah(path_to(self.b.qp))
        self.calls, self.notes, self.events = [], {}, []
        self.cqs = {
            f"{end.name}_{way}": getattr(end, f"{way}_cq") for end in (self.a, self.b) for way in ("send", "recv")
        }
        self.completions = {name: [] for name in self.cqs}
        self._send_ids, self._receive_ids = count(1), count(101)

    def bring_up(self, end, state=QPState.RTS):
        bring_up(end.qp, (self.b if end is self.a else self.a).qp, state, **self.attributes)

    def call(self, name, action, **details):
        entry = {"call": name, **details, "errno": "0"}
        self.calls.append(entry)
        try:
            action()
        except VerbsError as error:
            entry["errno"] = errno.errorcode[error.errno]
            if name == "post_send A":
                entry["bad_wr"] = details["wr_id"] + error.index
        return entry

    def recv(self, end=None, length=8192, offset=0, *, pieces=None, lkey=None):
        end = end or self.b
        wr = RecvWR(next(self._receive_ids), end.entries([(offset, length)] if pieces is None else pieces, lkey))
        verb = "post_srq_recv" if end.srq else "post_recv"
        self.call(f"{verb} {end.name}", lambda: (end.srq or end.qp).post_recv(wr), wr_id=wr.wr_id)

    def request(self, opcode, length=None, offset=0, *, to=0, pieces=None, lkey=None, **fields):
        length = length or (8 if opcode.name.startswith("ATOMIC") else 64)
        defaults = {"flags": SendFlags.SIGNALED, "imm_data": 0x01020304, "compare_add": 1, "rkey": self.b.mr.rkey}
        defaults |= {"ah": self.ah, "remote_qpn": self.b.qp.qp_num, "remote_qkey": DEFAULT_QKEY}
        entries = self.a.entries([(offset, length)] if pieces is None else pieces, lkey)
        return SendWR(next(self._send_ids), opcode, entries, remote_addr=self.b.mr.addr + to, **defaults | fields)

    def post_list(self, requests):
        self.call("post_send A", lambda: self.a.qp.post_send(requests), wr_id=requests[0].wr_id, count=len(requests))

    def post(self, opcode=Opcode.SEND, *arguments, **fields):
        self.post_list([self.request(opcode, *arguments, **fields)])

    def modify(self, end, state, remark="", **attributes):
        name = f"modify_qp {end.name} {end.state}->{state.name} {remark}".strip()
        return self.call(name, lambda: end.qp.modify(state, **attributes))

    def wait(self, seconds=3.0):
        self.device.fabric.advance(seconds)
        self.events += self.device.async_events()
        for name, cq in self.cqs.items():
            try:
                while fresh := cq.poll():
                    self.completions[name] += fresh
            except VerbsError as error:
                self.notes[f"poll {name}"] = errno.errorcode[error.errno]

    def note_progress(self, name, seconds=0.2):
        self.wait(seconds)
        counts = {name: len(self.completions[name]) for name in ("A_send", "B_recv")}
        self.notes[name] = counts | {"events": len(self.events), "A": self.a.state, "B": self.b.state}

    def note_cq_events(self, name):
        self.wait()
        self.notes[name] = len(list(iter(self.b.channel.get_event, None)))

    def record(self):
        self.wait()
        a, b = self.a, self.b
        names = {getattr(end, part): f"{end.name}.{part}" for end in (a, b) for part in ("qp", "srq", "send_cq")}
        return {
            "calls": self.calls,
            "completions": {name: [self._describe(wc) for wc in wcs] for name, wcs in self.completions.items()},
            "qp_state": {"A": a.state, "B": b.state},
            "async_events": [{"event": event.event_type.name, "on": names[event.element]} for event in self.events],
            "memory_changed": {"A": a.changes(b), "B": b.changes(a)},
            "notes": self.notes,
        }

    def _describe(self, wc):
        entry = {"wr_id": wc.wr_id, "status": wc.status.name, "opcode": wc.opcode.name, "byte_len": wc.byte_len}
        entry["wc_flags"] = int(wc.wc_flags)
        if wc.wc_flags & WCFlags.WITH_IMM:
            entry["imm"] = f"{wc.imm_data:#010x}"
        if self.a.qp.qp_type is QPType.UD:
            entry["src_qp"] = "A" if wc.src_qp == self.a.qp.qp_num else wc.src_qp
        return entry
