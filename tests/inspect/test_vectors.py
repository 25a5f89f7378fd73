"""Every WQE and CQE that the real drivers' vectors hold decodes to the request or the completion behind it."""

import json
from pathlib import Path

import pytest

from hcaframe import FieldError, Opcode, QPType, SendFlags
from hcaframe.inspect.decode import decode_cqe, decode_wqe
from hcaframe.toolkit import ALLOWED_OPCODES
from hcaframe_mthca.segments import OPCODES, Link

FILES = sorted((Path(__file__).parents[1] / "vectors").glob("*.jsonl"))
RING_OF_STEP = {"post_send": "sq", "post_recv": "rq", "post_srq_recv": "srq"}


def cases(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


class Follower:
    """Rebuilds a case's rings, and finds each accepted request's WQE as an adapter would."""

    def __init__(self, case):
        self.case, self.variant, self.layout = case, case["variant"], case["layout"]
        self.is_linked = self.variant in ("tavor", "arbel")
        self.rings = {name: bytearray(ring["slots"] * ring["stride"]) for name, ring in self.layout.items()}
        self.positions = dict.fromkeys(self.rings, 0)

    def pairs(self):
        for step in self.case["steps"]:
            for name, ring in self.rings.items():
                for offset, data in step.get(name, ()):
                    ring[offset : offset + len(data) // 2] = bytes.fromhex(data)
            name = RING_OF_STEP.get(step["op"])
            for index, request in enumerate(step["wrs"][: step["bad_wr"]] if name else ()):
                doorbells = [*step.get("earlier_doorbells", ()), step.get("doorbell")]
                if wqe := getattr(self, f"next_in_{name}")(doorbells[0] if index == 0 else None):
                    yield request, wqe

    def slots(self, name, first, count=1):
        ring, stride = self.rings[name], self.layout[name]["stride"]
        start = first * stride % len(ring)
        return bytes((ring[start:] + ring[:start])[: count * stride])

    def next_in_sq(self, doorbell):
        position, stride = self.positions["sq"], self.layout["sq"]["stride"]
        data, opcode = self.slots("sq", position, 1024 // stride or 1), None
        if self.is_linked:
            link = Link.unpack(bytes.fromhex(doorbell["data"]) if doorbell else self.slots("sq", position - 1))
            data, opcode = data[: link.next_size * 16], OPCODES[link.next_opcode]
        self.positions["sq"] += 1
        if "size_field_overflows" in self.case.get("quirks", ()) and data[7] == 0x40:
            with pytest.raises(FieldError, match="its size is 0"):
                decode_wqe(self.variant, data)
            return None
        wqe = decode_wqe(self.variant, data, qp_type=QPType[self.case["qp"]["type"]], opcode=opcode)
        if "request_overruns_slot" in self.case.get("quirks", ()) and wqe.size > stride:
            return None  # the next request has written over its end
        if self.variant == "mlx5" or self.layout["sq"].get("max_blocks_per_wr", 1) > 1:
            self.positions["sq"] += (wqe.size - 1) // stride
        return self.next_in_sq(doorbell) if wqe.operation == "NOP" else wqe

    def next_in_rq(self, doorbell):
        position = self.positions["rq"]
        self.positions["rq"] += 1
        data = self.slots("rq", position)
        if self.variant == "tavor":
            size = int(doorbell["data"][:8], 16) & 0x3F if doorbell else self.slots("rq", position - 1)[7] & 0x3F
            data = data[: size * 16]
        elif self.is_linked:
            data = data[: 16 + 16 * self.case["granted"]["max_recv_sge"]]
        return decode_wqe(self.variant, data, queue="recv")

    def next_in_srq(self, doorbell):
        data = self.slots("srq", self.positions["srq"])
        self.positions["srq"] = int.from_bytes(data[12:16], "little") if self.is_linked else int.from_bytes(data[2:4])
        return decode_wqe(self.variant, data, queue="srq")


def check_payload(case, request, wqe):
    entries = [(length, lkey, addr) for addr, length, lkey in request.get("sg_list", ()) if length]
    decoded = [entry for entry in wqe.op.entries if entry[0]]
    if case["qp"]["type"] in ("SMI", "GSI") and wqe.queue == "send":
        assert decoded[case["variant"] != "mlx4" :] == entries  # mthca gathers its header through a first entry
    elif request.get("opcode") != "LOCAL_INV":
        assert decoded == entries
        assert wqe.op.inline.hex() == "".join(request.get("data", ()))


def check_operands(case, request, wqe):
    opcode, op = Opcode[request["opcode"]], wqe.op
    assert wqe.opcode is opcode
    if case["qp"]["type"] in ("SMI", "GSI"):
        return  # the rest is in the packet header
    flags = {flag.name for flag in SendFlags(op.flags)}
    ignored = {"INLINE", *["SIGNALED"] * case["qp"]["sq_sig_all"], *["FENCE"] * (case["variant"] in ("tavor", "arbel"))}
    assert flags - ignored == set(request["flags"]) - ignored
    if "IMM" in opcode.name:
        assert op.imm == int(request["imm"], 16)
    if "INV" in opcode.name:
        assert op.imm == request["invalidate_rkey"]
    if opcode not in ALLOWED_OPCODES[wqe.qp_type]:
        return  # most drivers that accept one write no remote address for it
    if opcode.name.startswith(("RDMA", "ATOMIC")):
        assert (op.remote_addr, op.rkey) == (request["remote_addr"], request["rkey"])
    if opcode.name.startswith("ATOMIC"):
        assert op.operands == (request["compare_add"], request["swap"] if "SWP" in opcode.name else 0)
    if "ah" in request:
        assert wqe.header["remote_qpn"] == request["remote_qpn"]
        assert wqe.header["remote_qkey"] == request["remote_qkey"]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_every_wqe_decodes_to_its_request(path):
    count = 0
    for case in cases(path):
        for request, wqe in Follower(case).pairs():
            check_payload(case, request, wqe)
            if wqe.queue == "send":
                check_operands(case, request, wqe)
            count += 1
    assert count > 20


@pytest.mark.parametrize("path", [path for path in FILES if "cqes" in path.stem], ids=lambda path: path.stem)
def test_cqes_decode_to_what_the_provider_reported(path):
    count = 0
    for case in cases(path):
        polls = [step for step in case["steps"] if step["op"] == "poll"]
        entries = [bytes.fromhex(data) for step in polls for _, data in step.get("cqes", ())]
        completions = [wc for step in polls for wc in step["wcs"]]
        if len(entries) != len(completions):
            continue  # Tavor's entries may stand for several completions, and some entries are never polled
        for data, wc in zip(entries, completions, strict=True):
            record = decode_cqe(case["variant"], data).record()
            assert (record["status"], record["qpn"]) == (wc["status"], wc["qp_num"])
            if wc["status"] != "SUCCESS":
                assert record["vendor_syndrome"] == wc["vendor_err"]
            else:
                assert record["side"] == ("responder" if wc["opcode"].startswith("RECV") else "requester")
            count += 1
    assert count > 50
