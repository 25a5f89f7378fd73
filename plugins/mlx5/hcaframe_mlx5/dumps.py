"""What the decoder and the pictures need to know of mlx5: what its drivers print, and how its entries read."""

from typing import Any

from hcaframe.inspect.family import (
    Cqe,
    Family,
    Occupancy,
    Phrase,
    VendorNote,
    Wqe,
    declared_in,
    waiting,
)
from hcaframe.toolkit import (
    STATUS_OF_SYNDROME,
    CompletionQueue,
    DataSegment,
    Opcode,
    QPType,
    SRQNext,
    WCStatus,
    WorkQueue,
    align,
)
from hcaframe_mlx5 import segments
from hcaframe_mlx5.driver.completion import Mlx5CompletionQueue
from hcaframe_mlx5.driver.send import Mlx5SendQueue
from hcaframe_mlx5.segments import (
    BLOCK,
    CQE,
    UNIT,
    VERBS_OPCODES,
    AddressVector,
    Control,
    CQEOpcode,
    CQETail,
    ErrorCQE,
    Ethernet,
    Fence,
    MkeyContext,
    Report,
    UmrControl,
    WireOpcode,
)

_ERRORS = (CQEOpcode.REQ_ERR, CQEOpcode.RESP_ERR)
_REQUESTER = (CQEOpcode.REQ, CQEOpcode.REQ_ERR)
_OPERATIONS = {opcode.value: opcode.name for opcode in WireOpcode}
_OPCODES = {wire.value: opcode for wire, opcode in VERBS_OPCODES.items()}
_FM_CE_SE = 0x0B
_read_error = ErrorCQE.reader(
    "hw_syndrome",
    "hw_syndrome_type",
    "vendor_syndrome",
    "syndrome",
    "wqe_opcode",
    "qpn",
    "wqe_counter",
    "opcode",
    "owner",
)


def _claim(syndrome: int | None = None, hw_syndrome: int | None = None, **fields: Any) -> Cqe:
    if syndrome is not None:
        fields["status"] = STATUS_OF_SYNDROME.get(syndrome)
    return Cqe("mlx5", syndrome=syndrome, extra={} if hw_syndrome is None else {"hw_syndrome": hw_syndrome}, **fields)


_SYNDROMES = "syndrome 0x{syndrome:x}, vendor syndrome 0x{vendor_syndrome:x}"
_UCX_SYNDROMES = r"synd 0x{syndrome:x} vend 0x{vendor_syndrome:x}"
_UCX_WQE = r"qp 0x{qpn:x} wqe\[{wqe_counter:d}\]"
#: Sources: rdma-core, providers/mlx5/cq.c; UCX, ib_mlx5_log.c; the rest as public reports quote them.
_PHRASES = (
    Phrase("libmlx5", "got completion with error:", heads="cqe"),
    Phrase("mlx5_ib", "dump error cqe", heads="cqe"),
    Phrase("mlx5_ib", "wc error: {status:d}, message:", heads="cqe", read=_claim),
    Phrase(
        "mlx5e",
        r"cqn \w+, ci \w+, s?qn \w+, (?:opcode 0x(?:d{side=requester}|e{side=responder}), )?" + _SYNDROMES,
        heads="cqe",
        read=_claim,
    ),
    Phrase("mlx5e", r"wqe dump: wq size", heads="wqe", qp_type=QPType.RAW_PACKET),
    Phrase("DPDK", "mlx5 error cqe:", heads="cqe"),
    Phrase("mlx5_ib", r"cqn \w+:..." + _SYNDROMES, read=_claim),
    Phrase("UCX", _UCX_SYNDROMES + rf" hw_synd \d+/{{hw_syndrome:d}}\)(?:...{_UCX_WQE})?", read=_claim),
    Phrase("UCX", rf"error on (?:\S+ )?{_UCX_WQE}:...\({_UCX_SYNDROMES}\)", read=_claim),
)

_LISTS = "Linux kernel mailing lists"
_NOTES = (
    VendorNote(
        0x32, WCStatus.LOC_PROT_ERR, 0x93, "A protection domain violation.", f"a vendor patch, {_LISTS}, 2025-04-08"
    ),
    VendorNote(
        0x52,
        WCStatus.LOC_PROT_ERR,
        0x93,
        "The memory key is in the free state.",
        f"the maintainer, {_LISTS}, 2017-06-20",
    ),
    VendorNote(
        0x78,
        WCStatus.MW_BIND_ERR,
        0x0F,
        "A UMR carries more translation entries than its memory key has room for.",
        f"the maintainer, {_LISTS}, 2017-04-26",
    ),
    VendorNote(
        0x93,
        WCStatus.REM_ABORT_ERR,
        None,
        "An on-demand-paging fault consumed an SRQ WQE, which the library posts again.",
        "rdma-core commit f3df671d3269",
    ),
    VendorNote(
        0x81,
        WCStatus.RETRY_EXC_ERR,
        None,
        "A timeout: the transport retry counter ran out.",
        "the vendor, at second hand, github.com/NVIDIA/nccl/issues/214",
    ),
    VendorNote(
        0x68,
        WCStatus.LOC_LEN_ERR,
        0x60,
        "The cause in one report: an Ethernet send without the inlined L2 header that a ConnectX-4 Lx needs.",
        _LISTS,
    ),
    VendorNote(
        0x68,
        WCStatus.LOC_QP_OP_ERR,
        0x86,
        "The cause in one report: a UMR translation list whose size was not aligned.",
        f"{_LISTS}, 2022-11-22",
    ),
    VendorNote(
        0x78,
        WCStatus.MW_BIND_ERR,
        0x08,
        "The cause in one report: a UMR update of a key that was already freed.",
        f"{_LISTS}, 2025-02-13",
    ),
    VendorNote(
        0x51,
        WCStatus.LOC_PROT_ERR,
        None,
        "With GPUDirect RDMA, the usual cause is that PCIe ACS is switched on.",
        "github.com/NVIDIA/nccl/issues/928",
    ),
)


class Mlx5Family(Family):
    name = "mlx5"
    cqe_size = ErrorCQE.size
    wider_cq_slots = {128: 64}  # noqa: RUF012
    segments = declared_in(segments)
    phrases = _PHRASES
    notes = _NOTES
    error_marks = {  # noqa: RUF012
        ErrorCQE.syndrome.offset: STATUS_OF_SYNDROME,
        ErrorCQE.wqe_opcode.offset: range(0x30),
        ErrorCQE.size - 1: range(CQEOpcode.REQ_ERR << 4, CQEOpcode.INVALID << 4),
    }

    def read_cqe(self, data: bytes) -> Cqe:
        hw, hw_type, vendor, syndrome, wqe_opcode, qpn, counter, opcode, owner = _read_error(data)
        if opcode > CQEOpcode.RESP_SEND_INV and opcode not in _ERRORS:
            return Cqe(layout=CQETail, extra={"owner": owner})
        cqe = Cqe(qpn=qpn, wqe_counter=counter, side="responder", operation="receive")
        if opcode in _REQUESTER:
            cqe.side, cqe.wqe_opcode = "requester", wqe_opcode
            cqe.operation = _OPERATIONS.get(wqe_opcode) or f"opcode {wqe_opcode:#x}"
        if opcode in _ERRORS:
            cqe.layout, cqe.syndrome, cqe.vendor_syndrome = ErrorCQE, syndrome, vendor
            cqe.status = STATUS_OF_SYNDROME.get(syndrome, WCStatus.GENERAL_ERR)
            cqe.extra = {"hw_syndrome": hw, "hw_syndrome_type": hw_type, "owner": owner}
        else:
            cqe.layout, cqe.status = CQE, WCStatus.SUCCESS
            cqe.extra = {"byte_count": CQE.unpack(data).byte_count, "owner": owner}
        return cqe

    def read_send(self, wqe: Wqe) -> None:
        control = wqe.take(Control)
        wqe.operation, wqe.opcode = Control.opcode.show(control.opcode), _OPCODES.get(control.opcode)
        wqe.size, wqe.op.imm = control.ds * UNIT, control.imm
        wqe.header = {"opcode": control.opcode, "wqe_index": control.index, "qpn": control.qpn, "ds": control.ds}
        wqe.header |= {"fm_ce_se": wqe.data[_FM_CE_SE], "imm": control.imm}
        is_signaled = control.completion >= Report.ALWAYS
        wqe.note_flags(fence=control.fence >= Fence.FENCE, signaled=is_signaled, solicited=control.solicited)
        if control.opcode == WireOpcode.UMR:
            _take_umr(wqe)
        elif wqe.opcode is None and control.opcode != WireOpcode.TSO:
            wqe.take_rest()
        else:
            _take_address(wqe)
            wqe.take_target()
            wqe.take_payload()

    def read_receive(self, wqe: Wqe) -> None:
        if wqe.queue == "srq":
            wqe.take(SRQNext)
        wqe.take_scatter_list()

    def occupancy(self, queue: WorkQueue) -> Occupancy:
        if not isinstance(queue, Mlx5SendQueue):
            return super().occupancy(queue)
        ring, requests = queue.ring, []
        # A block that once began a WQE keeps its number, so look backwards from the head for each in turn.
        block = queue.producer
        for number in range(queue.head, queue.tail, -1):
            block = next(b for b in range(block - 1, -1, -1) if queue.tails[b % ring.slots] == number)
            requests.append((block % ring.slots, queue.wr_ids[block % ring.slots]))
        return Occupancy(requests[::-1], queue.producer % ring.slots)

    def unpolled(self, cq: CompletionQueue) -> range:
        assert isinstance(cq, Mlx5CompletionQueue)
        return waiting(cq.ring, cq.consumer, _is_new)


def _is_new(slot: bytes, lap: int) -> bool:
    entry = CQETail.unpack(slot[-CQETail.size :])
    return entry.opcode != CQEOpcode.INVALID and entry.owner == lap


def _take_address(wqe: Wqe) -> None:
    if wqe.qp_type is QPType.UD:
        vector = wqe.take(AddressVector)
        wqe.header |= {"remote_qpn": vector.dest_qpn, "remote_qkey": vector.qkey}
    elif wqe.qp_type is QPType.RAW_PACKET:
        ethernet = wqe.take(Ethernet)
        size, start = ethernet.inline_header_size, ethernet.inline_header_start
        wqe.header["eth_inline_header_size"] = size
        wqe.op.inline = start[:size] + wqe.take_bytes("inline header", max(size - len(start), 0))
        wqe.at = align(wqe.at, UNIT)


def _take_umr(wqe: Wqe) -> None:
    control, key = wqe.take(UmrControl), wqe.take(MkeyContext)
    wqe.opcode = Opcode.LOCAL_INV if key.free else Opcode.BIND_MW
    if wqe.qp_type is not QPType.RAW_PACKET and control.inline and wqe.size == wqe.at + BLOCK:
        wqe.take(DataSegment)  # a window's one translation; other keys have lists of pages
    wqe.take_rest()


FAMILY = Mlx5Family()
