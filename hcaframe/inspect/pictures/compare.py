"""Posts the same requests on several variants, and draws their send rings side by side."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle, islice
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from hcaframe.abi.attributes import QPCap
from hcaframe.abi.enums import Access, Opcode, QPType, SendFlags
from hcaframe.abi.opcodes import WITH_IMMEDIATE
from hcaframe.abi.work import RecvWR, SendWR
from hcaframe.errors import invalid
from hcaframe.inspect.pictures import rings
from hcaframe.inspect.pictures.queues import surveys
from hcaframe.inspect.pictures.survey import Survey
from hcaframe.verbs.connection import connect
from hcaframe.verbs.device import Device

_ENTRY = 8
_COLUMNS = 8
_RING_WIDTH = 38


class Request(NamedTuple):
    opcode: Opcode
    #: How many gather entries it has; or, with `inline`, how many bytes.
    size: int = 1
    inline: bool = False


def post_requests(device: Device, requests: Sequence[Request], *, depth: int, after: int = 0) -> Survey:
    """Post `requests` on an RC QP that signals every send, once `after` earlier ones have come and gone."""
    entries = max(1 if request.inline else request.size for request in requests)
    inline = max(request.size * request.inline for request in requests)
    pd, cq = device.alloc_pd(), device.create_cq(4)
    cap = QPCap(max_send_wr=depth, max_recv_wr=1, max_send_sge=max(entries, 1), max_inline_data=inline)
    qp = pd.create_qp(QPType.RC, send_cq=cq, recv_cq=cq, cap=cap, sq_sig_all=True)
    connect(qp, qp)
    rights = Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC
    local, remote = (pd.reg_mr(bytearray(_ENTRY * (entries + 1) + inline), rights) for _ in range(2))

    def post(number: int, request: Request) -> None:
        sg_list = [local.sge(0, request.size)] if request.inline else [local.sge(0, _ENTRY)] * request.size
        flags = SendFlags.INLINE if request.inline else 0
        qp.post_send(SendWR(number, request.opcode, sg_list, flags, remote_addr=remote.addr, rkey=remote.rkey))

    for number, request in enumerate(islice(cycle(requests), after)):
        is_received = request.opcode is Opcode.SEND or request.opcode in WITH_IMMEDIATE
        if is_received:
            qp.post_recv(RecvWR(number, [remote.sge()]))
        post(number, request)
        for wc in cq.wait(1 + is_received):
            if wc.status:
                raise invalid(f"request {number} failed with {wc.status.name}")
    device.fabric.pause()
    for number, request in enumerate(requests, after):
        post(number, request)
    return surveys(qp)["send ring"]


def draw_comparison(named: Sequence[tuple[str, Survey]], width: int) -> RenderableType:
    """As many rings abreast as `width` holds. A cell is 64 bytes in all of them."""
    cells = [rings.work_cells(survey) for _, survey in named]
    panels = [_panel(name, survey, own) for (name, survey), own in zip(named, cells, strict=True)]
    abreast = max(width // _RING_WIDTH, 1)
    table = Table.grid(padding=(0, 2, 1, 0), collapse_padding=False)
    for _ in panels[:abreast]:
        table.add_column(width=_RING_WIDTH - 2)
    for first in range(0, len(panels), abreast):
        table.add_row(*panels[first : first + abreast])
    return Group(table, Text(), rings.draw_legend(cell for own in cells for cell in own))


def _panel(name: str, survey: Survey, cells: Sequence[rings.Cell]) -> RenderableType:
    ring = survey.queue.ring
    at_most = "up to " if any(placed.flaw for placed in survey.requests) else ""
    return Group(
        Text(name, "bold"),
        Text(f"ring of {ring.slots} x {ring.stride} B = {ring.layout.size} B"),
        Text.assemble(f"{at_most}{survey.wqe_bytes} B of WQEs take ", (f"{survey.ring_bytes} B", "bold")),
        rings.draw_map(cells, ring, survey.tail, survey.head, _COLUMNS),
    )
