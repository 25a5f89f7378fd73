"""`hcaframe decode`."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from hcaframe.cli import main

DUMPS = Path(__file__).parents[1] / "dumps"
EXPECTED = json.loads((DUMPS / "expected.json").read_text())
CQE = EXPECTED["kernel-words-quoted-date.txt"]["records"][0]
WRITE = "000002080d2d840300000008 00000000 00000000d9f52bab30187a3e00000000 00000d3cd0527f250000036e8fb21925"
NCCL = "NCCL WARN NET/IB : Got completion with error {}, opcode 0, len 0, vendor err {}\n"


def decode(*arguments, text=None):
    return CliRunner().invoke(main, ["decode", *map(str, arguments)], input=text, catch_exceptions=False)


def prose(result):
    return " ".join(result.stdout.split())


@pytest.mark.parametrize("name", EXPECTED)
def test_json_has_the_expected_records_and_text_fits_80_columns(name):
    records = EXPECTED[name]["records"]
    result = decode(DUMPS / name, "--json")
    assert (json.loads(result.stdout), result.exit_code) == (records, 0 if records else 1)
    text = decode(text=(DUMPS / name).read_bytes()).stdout
    assert all(record["status"] in text for record in records if record["kind"] == "cqe")
    assert all(len(line) <= 80 for line in text.splitlines())


def test_the_report_explains_and_shows_the_blamed_wqe():
    text = prose(decode(DUMPS / "mlx5e-send-wqe-quoted.txt"))
    assert "LOC_LEN_ERR (1): mlx5 requester, SEND, QP 0x1dbb, WQE 15" in text
    assert "at fault this side check The sum" in text
    assert "DataSegment byte_count=43 lkey=0x80000 addr=0x59ee30800" in text


def test_the_first_real_error_comes_first_and_repeats_are_folded():
    log = NCCL.format(5, 249) * 30 + NCCL.format(12, 129) * 2 + NCCL.format(4, 81) + NCCL.format(5, 244)
    result = decode(text=log)
    titles = [line for line in result.stdout.splitlines() if line[:1].isalpha()]
    assert titles == ["RETRY_EXC_ERR (12)", "LOC_PROT_ERR (4)", "WR_FLUSH_ERR (5)"]
    assert "line 1, from NCCL; 31 times in all, up to line 34" in prose(result)


def test_a_vendor_syndrome_is_explained_only_with_the_codes_that_its_source_names():
    text = (DUMPS / "kernel-words-quoted-date.txt").read_text()
    assert "0x52 (82). The memory key is in the free state." in prose(decode(text=text))
    assert "0x52 (82). No meaning is known" in prose(decode(text=text.replace("93005204", "11005204")))
    assert "If the adapter is an mlx5 and the hardware syndrome is 0x93:" in prose(decode(text=NCCL.format(4, 82)))


def test_reserved_bits_are_pointed_out():
    assert "reserved bits set: 0x1c=00100000" in prose(decode(DUMPS / "mthca-ucx.txt"))


@pytest.mark.parametrize("text", ["", "all is well\n", b"\xff\x00\xfe"])
def test_no_dump_is_status_1(text):
    result = decode(text=text)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "No dump found" in result.stderr


def test_a_cut_dump_is_named_with_its_line():
    assert "line 3: cut dump: an mlx5 CQE has 64 bytes" in decode(DUMPS / "libmlx5-truncated.txt").stderr


def spellings(data):
    rows = [(at, data[at : at + 16]) for at in range(0, len(data), 16)]
    yield data.hex()
    yield data.hex(":").upper()
    yield "{" + ", ".join(map(hex, data)) + "};"
    yield "```\n" + data.hex(" ", 4) + "\n```"
    yield "".join(f"{at:08x}: {row.hex(' ', 2)}  ab..{'.' * 12}\n" for at, row in rows)
    yield (
        "".join(f"{at:08x}  {row[:8].hex(' ')}  {row[8:].hex(' ')}  |{'.' * 16}|\n" for at, row in rows) + "00000040\n"
    )
    yield f"00000000  {rows[0][1].hex(' ')}\n*\n00000030  {rows[3][1].hex(' ')}\n00000040"
    yield "".join(f"{0x7F0000 + at:#x} <cq+{at}>:\t" + "\t".join(f"{b:#04x}" for b in row) + "\n" for at, row in rows)


@pytest.mark.parametrize("text", list(spellings(bytes.fromhex(CQE["hex"]))))
@pytest.mark.parametrize("options", [[], ["--driver", "mlx5", "--kind", "cqe"]])
def test_bare_hex_in_any_spelling(text, options):
    assert json.loads(decode("--json", *options, text=text).stdout) == [CQE]


def test_a_bare_wqe():
    (record,) = json.loads(decode("--json", "--variant", "connectx5", "--kind", "wqe", text=WRITE).stdout)
    assert (record["wqe_index"], record["remote_addr"], record["rkey"]) == (2, 3656723371, 806910526)
    assert record["data_segments"] == [{"byte_count": 3388, "lkey": 3495067429, "addr": 3773392099621}]
    linked = decode("--driver", "arbel", "--kind", "wqe", "--opcode", "rdma_write", text=WRITE)
    assert "RDMA_WRITE, 3388 B in 1 entry, signaled" in linked.stdout


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        ("--kind cqe", "00", "--kind needs --driver"),
        ("--driver mlx6 --kind cqe", "00", "unknown driver 'mlx6'"),
        ("--driver mlx5 --kind cqe", "00" * 63, "has 64 bytes, and 63 are given"),
        ("--driver mlx5 --kind cqe", "00\n0g", "line 2: '0g'"),
        ("--driver mlx5 --kind cqe", "0: 00 00\n4: 00", "4 bytes came before, not 2"),
        ("--driver mlx5 --kind cqe", "00" * 40000, "up to 65536 bytes"),
        ("--driver mlx5 --kind wqe", WRITE[:-8], "needs 48 bytes"),
        ("--driver tavor --kind wqe", WRITE, "does not hold its own opcode"),
        ("no-such-file", "", "No such file"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named(arguments, text, message):
    result = decode(*arguments.split(), text=text)
    assert result.exit_code == 2
    assert message in " ".join(result.stderr.split())
