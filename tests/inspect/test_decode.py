"""Finding dumps in logs, however they have been quoted, wrapped or cut."""

import json
import re
import tracemalloc
from io import BytesIO
from pathlib import Path
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hcaframe import FieldError, Opcode, QPType
from hcaframe.inspect.decode import Finding, Problem, decode_cqe, decode_log, decode_wqe
from hcaframe.inspect.decode.log import PAGE
from tests.inspect import mangling

DUMPS = Path(__file__).parents[1] / "dumps"
EXPECTED = json.loads((DUMPS / "expected.json").read_text())
WHOLE = [name for name, entry in EXPECTED.items() if entry["records"]]
HEADING = "mlx5: node1: got completion with error:"
ZEROS = "00000000 00000000 00000000 00000000"
ROWS = [ZEROS, ZEROS, "00000002 00000000 00000000 00000000", "00000000 00008813 10012abe 0dd0c1d3"]
OTHER_ROWS = [ZEROS, ZEROS, "00000007 00000000 00000000 00000000", "00000000 9d005304 0800011b 0008d0d2"]


def lines_of(name):
    return (DUMPS / name).read_text().splitlines()


def read(log):
    """The records, and the kinds of the problems."""
    items = list(decode_log("\n".join(log) + "\n" if isinstance(log, list) else log))
    return [i.entry.record() for i in items if isinstance(i, Finding)], [
        i.kind for i in items if isinstance(i, Problem)
    ]


def hexes(log):
    records, problems = read(log)
    return [record["hex"] for record in records], problems


def hex_of(rows):
    return "".join(rows).replace(" ", "")


@pytest.mark.parametrize("name", EXPECTED)
def test_a_public_report_decodes(name):
    assert read((DUMPS / name).read_bytes()) == (EXPECTED[name]["records"], ["cut"] * ("truncated" in EXPECTED[name]))


@pytest.mark.parametrize("journey", mangling.JOURNEYS, ids=lambda steps: "-".join(step.__name__ for step in steps))
@pytest.mark.parametrize("keeps_heading", [True, False], ids=["headed", "headless"])
def test_requoting_and_rewrapping_change_nothing(journey, keeps_heading):
    heading = re.compile("got completion|dump error cqe|WC error|rror CQE|rror cqe on|0x1dbb, opcode|WQE DUMP|WQE @")
    for name in WHOLE:
        for seed in range(2):
            rng = Random(f"{name} {seed}")
            lines = [line for line in lines_of(name) if keeps_heading or not heading.search(line)]
            for step in journey:
                lines = step(rng, lines)
            assert read(lines) == (EXPECTED[name]["records"], []), "\n".join(lines)


@pytest.mark.parametrize("prefix", mangling.HEX_PREFIXES)
def test_a_prefix_that_looks_like_a_word_is_not_data(prefix):
    for name in WHOLE:
        assert read(mangling.quote(Random(0), lines_of(name), [prefix])) == (EXPECTED[name]["records"], []), name


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r", "#012"])
def test_encodings_and_line_ends(encoding, newline):
    assert hexes(newline.join(["Grüße", HEADING, *ROWS]).encode(encoding)) == ([hex_of(ROWS)], [])


def test_all_reports_in_one_log():
    log = b"\n".join((DUMPS / name).read_bytes() for name in EXPECTED)
    assert read(log) == ([record for entry in EXPECTED.values() for record in entry["records"]], ["cut"])


@pytest.mark.parametrize("name", ["libmlx5-libfabric-read.txt", "kernel-bytes-bare.txt"])
def test_line_breaks_may_be_lost_or_fall_inside_a_word(name):
    lines = lines_of(name)
    assert read("".join(lines)) == (EXPECTED[name]["records"], [])
    stamped = [f"[Tue Dec 19 11:17:20 2017] {line}" for line in lines]
    folded = [line[at : at + 57] for line in stamped for at in range(0, len(line), 57)]
    assert read(folded) == (EXPECTED[name]["records"], [])


def test_rows_that_syslog_folded():
    log = [HEADING, ZEROS, f"message repeated 2 times: [ {ZEROS}]", ROWS[3]]
    assert hexes([f"kernel: {line}" for line in log]) == ([hex_of([ZEROS] * 3 + ROWS[3:])], [])


@pytest.mark.parametrize("name", WHOLE)
def test_a_damaged_report_never_gives_other_bytes(name):
    text, known = (DUMPS / name).read_text(), {None, *(record["hex"] for record in EXPECTED[name]["records"])}
    lines, words = text.splitlines(), list(re.finditer(r"\b(?:[0-9a-fA-F]{8}|[0-9a-fA-F]{2})\b(?!:)", text))
    damaged = [text[:end] for end in range(0, len(text), 7)]
    damaged += [lines[:index] + lines[index + 1 :] for index in range(len(lines))]
    damaged += [text[: word.start()] + text[word.end() :] for word in words[::3]]
    for log in damaged:
        for record in read(log)[0]:
            # A WQE's dump may lose what lies past the WQE's own end.
            is_prefix = record["kind"] == "wqe" and any(whole.startswith(record["hex"]) for whole in known - {None})
            assert record["hex"] in known or is_prefix, log


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ([HEADING], "cut"),
        ([HEADING, *ROWS[:3]], "cut"),
        ([HEADING, *ROWS[1:]], "cut"),
        (ROWS[2:], "cut"),
        ([HEADING, *ROWS[:3], ROWS[3][:-9], "DMAR: fault addr afe640d3"], "cut"),
        ([HEADING, ROWS[2], *ROWS], "ambiguous"),
        ([ROWS[2], *ROWS], "ambiguous"),
        ([HEADING, *[ZEROS] * 4], "ambiguous"),
        ([HEADING, HEADING, *(row for pair in zip(ROWS, OTHER_ROWS, strict=True) for row in pair)], "ambiguous"),
    ],
)
def test_a_cut_or_ambiguous_dump_is_reported(log, kind):
    assert read(log) == ([], [kind])


def test_bytes_that_contradict_their_heading_are_ambiguous():
    text = (DUMPS / "mlx5e-receive-queue.txt").read_text()
    assert read(text.replace("vendor syndrome 0x32", "vendor syndrome 0x51")) == ([], ["ambiguous"])


@pytest.mark.parametrize("name", ["libmlx5-no-header.txt", "kernel-bytes-bare.txt"])
def test_a_heading_goes_with_the_nearest_dump(name):
    wrapped = [piece for row in ROWS for piece in (row[:17], row[18:])]
    later = [line for line in lines_of(name) if "dump error" not in line]
    assert hexes([HEADING, *wrapped, "next", *later]) == ([hex_of(ROWS), EXPECTED[name]["records"][0]["hex"]], [])


def test_a_cut_dump_does_not_spoil_the_next():
    assert hexes([HEADING, *ROWS[:2], HEADING, *OTHER_ROWS]) == ([hex_of(OTHER_ROWS)], ["cut"])


@pytest.mark.parametrize("seed", range(20))
def test_ranks_that_print_at_once_are_told_apart(seed):
    ranks = {"[1,0]<stderr>:": [HEADING, *ROWS], "[1,7]<stderr>:": [HEADING, *OTHER_ROWS]}
    turns = Random(seed).sample([*ranks] * 5, 10)
    log = [f"12:00:{second:02}.5 {rank}{ranks[rank].pop(0)}" for second, rank in enumerate(turns)]
    found, problems = hexes(log)
    assert (sorted(found), problems) == (sorted([hex_of(ROWS), hex_of(OTHER_ROWS)]), [])


def test_an_unknown_syndrome_below_a_heading_is_a_general_error():
    (record,), _ = read([HEADING, *ROWS[:3], "00000000 00008877 10012abe 0dd0c1d3"])
    assert (record["syndrome"], record["status"]) == (0x77, "GENERAL_ERR")


def test_the_kernels_mlx4_line_has_a_true_index_and_bytes():
    line = "local QP operation err (QPN 000048, WQE index a, vendor syndrome 6f, opcode = 5e)"
    contents = "00000048 00000000 00000000 00000000 00000000 00000000 000a6f02 0000005e"
    for log in ([line], [line, f"CQE contents {contents}"], [contents]):
        (record,), _ = read(log)
        assert (record["qpn"], record["wqe_counter"], record["vendor_syndrome"]) == (0x48, 10, 0x6F)
        assert record["hex"] == (None if log == [line] else hex_of([contents]))


def test_other_hex_is_no_dump():
    rng = Random(1)
    rows = [rng.randbytes(16) for _ in range(3000)]
    log = [row.hex(" ", 4) for row in rows] + [ZEROS] + [f"{16 * n:08x}: {row.hex(' ')}" for n, row in enumerate(rows)]
    assert read(log) == ([], [])


NCCL = "NCCL WARN NET/IB : Got completion "
#: As the programs' sources format them, with values from public reports.
SUMMARIES = [json.loads(line) for line in Path(__file__).with_name("summaries.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(("text", "status", "vendor_syndrome", "qpn"), [tuple(row.values()) for row in SUMMARIES])
def test_a_programs_summary_is_read_in_its_own_base(text, status, vendor_syndrome, qpn):
    rng = Random(text)
    lines = text.splitlines()
    for log in [lines, *(mangling.quote(rng, mangling.wrap(rng, lines)) for _ in range(25))]:
        records = [(r["status"], r["vendor_syndrome"], r["qpn"], r["hex"]) for r in read(log)[0]]
        assert records == [(status, vendor_syndrome, qpn, None)], "\n".join(log)


def test_a_summary_is_dropped_only_where_it_repeats_a_dump():
    echo, other = (f"{NCCL}with error {status}, opcode 0, len 0, vendor err 136" for status in (10, 5))
    assert hexes([echo, HEADING, *ROWS]) == hexes([HEADING, *ROWS, echo]) == ([hex_of(ROWS)], [])
    assert hexes([HEADING, *ROWS, other]) == hexes([HEADING, *ROWS, echo, echo]) == ([hex_of(ROWS), None], [])


@pytest.mark.parametrize("newline", ["\n", " "])
def test_dumps_are_found_once_wherever_pages_meet(newline):
    unit = newline.join(["step 12 of 40, loss 0.25"] * 100 + [HEADING, *ROWS, "next", *OTHER_ROWS, ""])
    count = 3 * PAGE // len(unit)
    findings = list(decode_log(unit * count))
    assert [finding.entry.qpn for finding in findings] == [0x12ABE, 0x11B] * count
    assert findings[-2].line == (110 * (count - 1) + 101 if newline == "\n" else 1)


def test_memory_does_not_grow_with_the_log():
    log = BytesIO(
        b"one long line with the word 00000000 and no dump in it, " * (16 * PAGE // 56) + " ".join(ROWS).encode()
    )
    tracemalloc.start()
    try:
        list(decode_log(log))
        assert tracemalloc.get_traced_memory()[1] < 12 * PAGE
    finally:
        tracemalloc.stop()


SCRAPS = [line for name in EXPECTED for line in lines_of(name)] + ["\n", " ", "00", "[ c]", "00000010:", "\\n", "\x1b["]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(SCRAPS) | st.text(max_size=5), max_size=25), st.sampled_from(["\n", " ", ""]))
def test_any_text_gives_records_or_problems(scraps, separator):
    records, problems = read(separator.join(scraps))
    assert {record["kind"] for record in records} <= {"cqe", "wqe"}
    assert set(problems) <= {"cut", "ambiguous"}


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.sampled_from(["tavor", "arbel", "connectx", "connectx5"]),
    st.binary(max_size=200) | st.binary(min_size=64, max_size=64),
    st.sampled_from(["send", "recv", "srq"]),
    st.sampled_from(QPType),
    st.sampled_from(Opcode),
)
def test_any_bytes_decode_or_are_refused(driver, data, queue, qp_type, opcode):
    try:
        wqe = decode_wqe(driver, data, queue=queue, qp_type=qp_type, opcode=opcode)
        assert all(part.data == data[part.offset :][: len(part.data)] for part in wqe.parts)
        assert data.hex().endswith(decode_cqe(driver, data).record()["hex"])
    except FieldError:
        pass


def test_a_summary_does_not_take_the_qp_that_another_process_names():
    first, second = (f"[node{n}:4{n}:0:4{n}] ib_mlx5_log.c:139  " for n in (1, 2))
    log = [
        first + "Transport retry count exceeded on mlx5_0:1/IB (synd 0x15 vend 0x81 hw_synd 0/0)",
        second + "Remote access on mlx5_0:1/IB (synd 0x13 vend 0x88 hw_synd 0/0)",
        first + "RC QP 0xaaa wqe[1]: SEND",
        second + "RC QP 0xbbb wqe[2]: RDMA_READ",
    ]
    assert [(r["status"], r["qpn"]) for r in read(log)[0]] == [("RETRY_EXC_ERR", None), ("REM_ACCESS_ERR", None)]
    assert [r["qpn"] for r in read(log[::2])[0]] == [0xAAA]
