"""`hcaframe check`, and the ways in which people save a ring."""

import contextlib
import json
import subprocess

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import hcaframe
from hcaframe import SGE, Opcode, QPCap, QPType, RecvWR, SendFlags, SendWR
from hcaframe.cli import main
from hcaframe.inspect.check import RingError
from hcaframe.inspect.check.ringfile import parse_ring
from tests.raw.hand import LKEY, SEND, SOURCE, data, wqe

VARIANTS = ["tavor", "arbel", "sinai", "connectx", "connectx3", "connectx5"]


def ring_of(*wqes):
    return b"".join(request.ljust(64, b"\0") for request in wqes).ljust(8 * 64, b"\0")


GOOD = ring_of(wqe(0, data(), SEND), wqe(1, data(0x41) + data(), SEND))
ROWS = [(at, GOOD[at : at + 16]) for at in range(0, len(GOOD), 16)]


def check(saved, *arguments, driver="connectx5"):
    command = ["check", "-", "--driver", driver, *map(str, arguments)]
    return CliRunner().invoke(main, command, input=saved, catch_exceptions=False)


def driver_ring(variant, queue):
    with hcaframe.open_device(variant, config=hcaframe.Config()) as device, device.fabric.paused():
        qp = device.alloc_pd().create_qp(QPType.RC, device.create_cq(8), cap=QPCap(max_send_sge=2), sq_sig_all=True)
        hcaframe.bring_up(qp)
        entries = [SGE(SOURCE, 8, LKEY)]
        opcodes = (Opcode.SEND, Opcode.RDMA_WRITE, Opcode.ATOMIC_FETCH_AND_ADD)
        qp.post_send([SendWR(1, opcode, entries, SendFlags.SIGNALED, rkey=5) for opcode in opcodes])
        qp.post_recv([RecvWR(1, entries)] * 3)
        ring = bytes((qp.queues.sq if queue == "send" else qp.queues.rq).ring.view)
        qp.modify(hcaframe.QPState.RESET)
        return ring


@pytest.mark.parametrize("queue", ["send", "recv"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_good_ring_passes_and_its_keys_can_be_checked(variant, queue):
    ring = driver_ring(variant, queue)
    result = check(ring, "--queue", queue, "--json", "--region", hex(SOURCE), 8, LKEY, driver=variant)
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["wqes"] >= 3
    result = check(ring, "--queue", queue, "--region", hex(SOURCE), 7, LKEY, driver=variant)
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (1, "It breaks mr.bounds.")
    assert result.stdout.count("mr.bounds: ") == 3


def test_the_report_says_how_the_ring_was_read_and_what_was_not_checked():
    assert check(GOOD).stdout.splitlines() == [
        "-: connectx5 send ring of 8 x 64 bytes; WQEs read: 2, from slot counter 0",
        "It breaks no rule. Keys were not checked: give --region.",
    ]


@pytest.mark.parametrize(
    ("second", "arguments", "rule"),
    [
        (wqe(0, data(), SEND), [], "mlx5.wqe_index"),
        (wqe(1, data(), SEND, qpn=0x77), [], "mlx5.wqe_qpn"),
        (wqe(1, data(), 0x3F), [], "wqe.opcode"),
        (wqe(1, bytes(32) + data(4), 0x12), [], "atomic.length"),
        (wqe(1, bytes(16) + data(), 0x10), ["--qp-type", "uc"], "wqe.opcode"),
        (wqe(1, data(lkey=1), SEND), ["--region", SOURCE, 64, LKEY], "mr.key"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_wqe_is_named_with_its_rule(second, arguments, rule):
    result = check(ring_of(wqe(0, data(), SEND), second), *arguments, "--json")
    (violation,) = json.loads(result.stdout)["violations"]
    assert (result.exit_code, violation["rule"]) == (1, rule)
    assert "WQE 1" in violation["where"]


def printable(row):
    return "".join(chr(byte) if 32 <= byte < 127 else "." for byte in row)


def gdb_words(row):
    return "\t".join(f"{int.from_bytes(row[at : at + 4], 'little'):#010x}" for at in range(0, 16, 4))


SAVED = {
    "one line": GOOD.hex(),
    "words": "\n".join(row.hex(" ", 4).upper() for _, row in ROWS),
    "pasted": "# the send queue\r\n```\r\n" + "\r\n\r\n".join(f"  {row.hex(' ')}  " for _, row in ROWS) + "\r\n```",
    "xxd": "\n".join(f"{at:08x}: {row.hex(' ', 2)}  {printable(row)}" for at, row in ROWS),
    "xxd -g1": "\n".join(f"{at:08x}: {row.hex(' ')}  {printable(row)}" for at, row in ROWS),
    "xxd -i": f"unsigned char sq_bin[] = {{\n{', '.join(map(hex, GOOD))}\n}};\nunsigned int sq_bin_len = 512;",
    "hexdump -C": "\n".join(
        [f"{at:08x}  {row[:8].hex(' ')}  {row[8:].hex(' ')}  |{printable(row)}|" for at, row in ROWS[:8]]
        + ["*", "00000200"]
    ),
    "gdb": "(gdb) x/512xb sq\n"
    + "\n".join(
        f"{0x7FFFF7A00000 + at:#x} <sq+{at}>:\t" + "\t".join(f"{byte:#04x}" for byte in GOOD[at : at + 8])
        for at in range(0, 512, 8)
    ),
    "dmesg": "\n".join(f"[  812.{at:06}] mlx5_core 0000:03:00.0: {at:08x}: {row.hex(' ')}" for at, row in ROWS),
    "escapes": "".join(f"\\x{byte:02x}" for byte in GOOD),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_each_form_gives_the_same_bytes(text, encoding):
    assert parse_ring(text.encode(encoding)) == GOOD


@pytest.mark.parametrize("options", [["-t", "x1"], ["-A", "x", "-t", "x1z"], ["-A", "n", "-v", "-t", "x1"]])
def test_what_od_prints_gives_the_same_bytes(options):
    assert parse_ring(subprocess.check_output(["od", *options], input=GOOD)) == GOOD


def test_words_are_read_only_in_a_stated_order():
    dump = "\n".join(f"{0x601000 + at:#x}:\t{gdb_words(row)}" for at, row in ROWS)
    assert "line 1: 0x0a000000 is a number, whose byte order is not known" in check(dump).stderr
    assert parse_ring(dump.encode(), "little") == GOOD


@pytest.mark.parametrize(
    ("saved", "arguments", "message"),
    [
        ("", [], "it holds no bytes"),
        (bytes(512), [], "it holds only zeros"),
        ("00 11\n22 3g", [], "line 2: '3g' is not hex"),
        ("001", [], "odd number of digits"),
        (SAVED["xxd"].replace("00000020: ", "# "), [], "line 4: its offset is 0x30, and 0x20 bytes came before"),
        ("0000000 0000 0a00 1200 0234", [], "plain hexdump and od -x swap bytes"),
        ("00000000: 00 01\n*", [], "it ends with a '*'"),
        ("00000000: 00 01\n*\nffffffff00: 00", [], "larger than the limit of 8 MiB"),
        (GOOD, ["--count", 9], "the ring has 8 slots"),
        (GOOD, ["--qpn", "12ab"], "write hex with 0x"),
        (GOOD, ["--region", 0, 0, 1], "the region's length is 0"),
    ],
)
def test_what_cannot_be_judged_is_refused_with_the_cause(saved, arguments, message):
    result = check(saved, *arguments)
    assert result.exit_code == 2
    assert message in result.stderr


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(list(SAVED.values())), st.integers(0, 400), st.text("0123456789abx:*|<> \n#,{}[]=\\", max_size=9)
)
def test_damaged_text_gives_bytes_or_an_error_of_ours(text, at, damage):
    with contextlib.suppress(RingError):
        assert isinstance(parse_ring((text[:at] + damage + text[at + 3 :]).encode()), bytes)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(VARIANTS), st.sampled_from(["send", "recv"]), st.randoms(use_true_random=True))
def test_a_damaged_ring_gives_a_verdict_or_an_error_of_ours(variant, queue, random):
    ring = bytearray(driver_ring(variant, queue))
    for _ in range(random.choice([1, 4, 200])):
        ring[random.randrange(min(len(ring), 400))] = random.randrange(256)
    ring = ring[: random.choice([len(ring), random.randrange(1, 300)])]
    arguments = ["--queue", queue, "--qp-type", random.choice(["rc", "rc", "uc", "ud", "gsi"])]
    for option, values in (("--stride", [16, 64, 256]), ("--first", [0, 3, 0xFFFF]), ("--count", [1, 4])):
        arguments += [option, random.choice(values)] * (random.random() < 0.3)
    assert check(bytes(ring), *arguments, driver=variant).exit_code in (0, 1, 2)
