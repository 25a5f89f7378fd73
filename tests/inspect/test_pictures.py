"""Ring maps, the side-by-side command, SVG, and the generated pages."""

import re
from io import StringIO
from pathlib import Path
from random import Random
from xml.etree import ElementTree

import attrs
import pytest
from click.testing import CliRunner

import hcaframe
from hcaframe import SGE, Access, Config, MWType, Opcode, QPCap, QPType, RecvWR, SendWR
from hcaframe.cli import main
from hcaframe.inspect.pictures import Sheet, as_text, outstanding, show
from hcaframe.inspect.reference import reference

DOCS = Path(__file__).parents[2] / "docs"
VARIANTS = ["tavor", "arbel", "sinai", "connectx", "connectx3", "connectx5"]


class Loop:
    """A QP that is connected to itself."""

    def __init__(self, device, depth=8, shared=False):
        self.device, self.pd, self.cq = device, device.alloc_pd(), device.create_cq(8)
        self.srq = self.pd.create_srq(4, 2) if shared else None
        cap = QPCap(max_send_wr=depth, max_recv_wr=4, max_send_sge=8, max_recv_sge=2)
        self.qp = self.pd.create_qp(QPType.RC, send_cq=self.cq, recv_cq=self.cq, cap=cap, sq_sig_all=True, srq=self.srq)
        hcaframe.connect(self.qp, self.qp)
        self.mr = self.pd.reg_mr(bytearray(256), Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.MW_BIND)

    def write(self, wr_id, entries):
        sg_list = [self.mr.sge(0, 8)] * entries
        self.qp.post_send(SendWR(wr_id, Opcode.RDMA_WRITE, sg_list, remote_addr=self.mr.addr, rkey=self.mr.rkey))


@pytest.fixture(params=VARIANTS)
def device(request):
    with hcaframe.open_device(request.param, config=Config()) as device:
        yield device


def compare(*arguments):
    return CliRunner().invoke(main, ["compare", *map(str, arguments)], catch_exceptions=False, env={"COLUMNS": "80"})


def test_the_outstanding_requests_are_found_on_every_lap(device):
    loop, rng, posted = Loop(device), Random(0), []
    for number in range(300):
        posted.append(rng.randint(1, 8))
        loop.write(number, posted[-1])
        assert [len(wqe.op.entries) for wqe in outstanding(loop.qp)] == posted
        if len(posted) == 6 or rng.random() < 0.3:
            del posted[: len(loop.cq.poll(rng.randint(1, len(posted))))]


@pytest.mark.parametrize("shared", [False, True], ids=["own", "shared"])
def test_the_outstanding_receives_are_found_on_every_lap(device, shared):
    loop = Loop(device, shared=shared)
    owner = loop.srq or loop.qp
    owner.post_recv([RecvWR(n, [loop.mr.sge(0, n)]) for n in (1, 2)])
    for length in range(3, 40):
        owner.post_recv(RecvWR(length, [loop.mr.sge(0, length)]))
        assert sorted(wqe.length for wqe in outstanding(owner)) == [length - 2, length - 1, length]
        loop.qp.post_send(SendWR())
        loop.cq.wait(2)


def test_a_cq_shows_what_waits_in_it_on_every_lap(device):
    loop = Loop(device)
    for _ in range(8):
        for number in range(5):
            loop.write(number, 1)
        assert "5 not yet polled" in as_text(loop.cq)
        loop.cq.wait(5)
    loop.write(0, 1)
    loop.qp.post_send(SendWR(1, Opcode.SEND, [SGE(8, 8, 8)]))
    text = as_text(loop.cq, fields=True)
    assert "[ok !!]" in text
    assert re.search(r"LOC_PROT_ERR \(4\): \w+ requester.*syndrome=4", text, re.DOTALL)


def test_pictures_are_ascii_and_fit_80_columns(device):
    loop = Loop(device, shared=True)
    loop.write(2**64 - 1, 8)
    loop.srq.post_recv(RecvWR(7, [loop.mr.sge()]))
    text = as_text(loop.qp, loop.srq, loop.cq, *outstanding(loop.qp), fields=True)
    assert text.isascii()
    assert max(map(len, text.splitlines())) <= 80
    assert str(2**64 - 1) in text
    assert f"rkey={loop.mr.rkey:#x}" in text


def test_a_shrinking_ring_shows_requests_padding_stamps_head_and_tail():
    with hcaframe.open_device("connectx", config=Config()) as device:
        loop = Loop(device)
        for number in range(59):
            loop.write(number, 1)
            loop.cq.wait()
        loop.write(100, 8)
        loop.write(101, 3)
        lines = as_text(loop.qp).splitlines()
    assert lines[1:6] == [
        "64 slots of 64 B, 2 of 9 requests outstanding, in 448 B",
        " 0  60 ==]s0 s0 s0 s0 s0 s0 s0 s0 s0 s0 s0 s0 s0 s0",
        "16  s0 s0 s0 s0 s0 s0 s0 s0 s0 s0 s0 s0 s0 s0 s0 s0",
        "32  s0 s0 s0 s0 s0 o0 o0 o0 o0 o0 o0 o0 o0 o0 o0 o0",
        "48  o0 o0 o0 o0 o0 o0 o0 o0 o0 o0 o0[59 == == ~~ ~~",
    ]
    rows = [line.split()[:6] for line in lines]
    assert ["59", "100", "59", "160", "0", "RDMA_WRITE,"] in rows
    assert ["62", "128", "0", "NOP"] in rows
    assert ["60", "101", "0", "80", "1", "RDMA_WRITE,"] in rows


def test_a_wqe_whose_link_is_gone_is_not_guessed_at():
    with hcaframe.open_device("tavor", config=Config()) as device:
        loop = Loop(device, depth=2)
        loop.write(0, 1)
        loop.write(1, 1)
        assert "|00 ?? ?? ?? 01 -- -- --" in as_text(loop.qp)


@pytest.mark.parametrize("variant", ["connectx3", "connectx5"])
def test_binds_and_invalidations_read_back(variant):
    with hcaframe.open_device(variant, config=Config()) as device:
        loop = Loop(device)
        window = loop.pd.alloc_mw(MWType.TYPE_2)
        loop.qp.post_send(window.bind_request(loop.mr, Access.REMOTE_WRITE, 0, 99))
        loop.qp.post_send(SendWR(1, Opcode.LOCAL_INV, invalidate_rkey=window.rkey))
        bind, invalidation = outstanding(loop.qp)
        assert (bind.opcode, invalidation.opcode, invalidation.op.imm) == (
            Opcode.BIND_MW,
            Opcode.LOCAL_INV,
            window.rkey,
        )
        assert "length=99" in as_text(bind)


def test_a_large_ring_makes_a_short_picture():
    with hcaframe.open_device("connectx5", config=Config()) as device, device.fabric.paused():
        loop = Loop(device, depth=2000)
        for number in range(1500):
            loop.write(number, 1)
        text = as_text(loop.qp)
    assert "1500 of" in text
    assert len(text.splitlines()) < 100


def test_a_sheet_opens_each_request_once_and_takes_titles_as_text(device):
    loop, out = Loop(device), StringIO()
    sheet = Sheet(file=out, width=80)
    for number in range(2):
        loop.write(number, 1)
        sheet.add(loop.qp, None, title="[red]step\x1b[2J")
    assert re.findall(r"^request (\d):", out.getvalue(), re.MULTILINE) == ["0", "1"]
    assert "[red]step" in out.getvalue()
    assert "\x1b" not in out.getvalue()


def test_a_plugin_without_the_hook_is_drawn_as_plain_bytes():
    variant = attrs.evolve(hcaframe.installed().variant("connectx3"))
    with hcaframe.open_device(variant, config=Config(), registry=hcaframe.Registry()) as device:
        loop = Loop(device)
        loop.write(5, 1)
        text = as_text(loop.qp, loop.cq, fields=True)
    assert f"{loop.mr.rkey:08x}" in text
    assert "its plugin does not say which wait" in text


def test_show_saves_an_svg_that_stands_alone(device, tmp_path, capsys):
    show(Loop(device).qp, svg=tmp_path / "qp.svg")
    root = ElementTree.parse(tmp_path / "qp.svg").getroot()
    assert "send ring" in capsys.readouterr().out
    assert "send ring" in "".join(root.itertext()).replace("\N{NO-BREAK SPACE}", " ")
    assert re.findall(r"https?://[^\"]*", (tmp_path / "qp.svg").read_text()) == ["http://www.w3.org/2000/svg"]


def test_compare_gives_the_bytes_that_each_variant_used():
    result = compare("connectx", "connectx:firmware=2.2.231", "connectx5", "arbel", "--post", "send, write:8 read")
    assert re.findall(r"240 B of WQEs take (\d+) B", result.stdout) == ["320", "768", "320", "768"]
    assert max(map(len, result.stdout.splitlines())) <= 80


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("conectx", "Did you mean 'connectx'"),
        ("connectx:speed=1", "unknown option"),
        ("--post sned", "Did you mean 'send'"),
        ("--post send:x", "is not like send"),
        ("connectx --post send:9999", "connectx: "),
        ("connectx5 --post add:2", "connectx5: "),
        ("arbel --post send,send,send --depth 1", "full"),
        ("connectx5 --svg missing/folder/rings.svg", "No such file"),
    ],
)
def test_compare_names_a_mistake(arguments, message):
    result = compare(*arguments.split())
    assert result.exit_code == 2
    assert message in " ".join(result.stderr.split())


def test_the_readmes_picture_is_current(tmp_path):
    def words(path):
        return "".join(ElementTree.parse(path).getroot().find("{*}g").itertext()).split()

    compare("connectx", "connectx3", "--after", 42, "--svg", tmp_path / "rings.svg")
    assert words(tmp_path / "rings.svg") == words(DOCS / "rings.svg")


def test_the_segment_tables_are_current():
    assert (DOCS / "segments.md").read_text() == reference(), "python -m hcaframe.inspect.reference > docs/segments.md"
