"""What happens to a log on its way into a bug report. Each function takes and returns lines."""

import json
import re
import textwrap

PREFIXES = [
    lambda rng, n: "> ",
    lambda rng, n: ">>",
    lambda rng, n: "    ",
    lambda rng, n: "\t",
    lambda rng, n: f"[{98 + n * 0.37:12.6f}] ",
    lambda rng, n: f"Feb 14 10:{n % 60:02}:{rng.randrange(60):02} node12 kernel: ",
    lambda rng, n: f"[Tue Dec 19 11:17:{n % 60:02} 2017] ",
    lambda rng, n: f"2024-03-01T12:00:{n % 60:02}.{rng.randrange(10**9):09}Z stderr F ",
    lambda rng, n: "[1,12]<stderr>:",
    lambda rng, n: "[10] ",
    lambda rng, n: "12: ",
    lambda rng, n: "trainer-1  | ",
    lambda rng, n: "\x1b[36m(Worker pid=31337, ip=192.0.2.7)\x1b[0m ",
    lambda rng, n: "[pod/worker-7f9c6bd54d-x2x9k/main] ",
    lambda rng, n: "192.0.2.14: ",
]
#: These look like a word of the dump.
HEX_PREFIXES = [
    lambda rng, n: f"20240301 12:00:{n % 60:02} ",
    lambda rng, n: "3f9a2c1b ",
    lambda rng, n: f"[{70000000 + n}] ",
]
NOISE = [
    "nvme nvme0: creating 40 I/O queues.",
    "DMAR: [DMA Read] Request device [05:00.0] fault addr afe64000 [fault reason 06]",
    "scsi host1: ib_srp: failed RECV for CQE ffff8817edca86b0",
    "step 12 of 40, loss 0.25",
    "",
]


def quote(rng, lines, prefixes=PREFIXES):
    prefix = rng.choice(prefixes)
    return [prefix(rng, number) + line for number, line in enumerate(lines)]


def wrap(rng, lines):
    width = rng.randrange(20, 100)
    options = {"break_long_words": False, "break_on_hyphens": False}
    return [piece for line in lines for piece in textwrap.wrap(line, width, **options) or [""]]


def run_together(rng, lines):
    return [" ".join(lines)]


def refill(rng, lines):
    return wrap(rng, run_together(rng, lines))


def respace(rng, lines):
    space = rng.choice(["  ", "\t", "\N{NO-BREAK SPACE}", "&nbsp;", " \N{THIN SPACE}"])
    return [line.replace(" ", space) + " " * rng.randrange(3) for line in lines]


def interleave(rng, lines):
    """Other messages come between whole lines, so never inside one that was already wrapped."""
    is_row = re.compile(r"[0-9a-f]{8}:? [0-9a-f]{2}|\[..\] [0-9a-f]{8}").search
    return [piece for line in lines for piece in ([rng.choice(NOISE), line] if is_row(line) else [line])]


def double_space(rng, lines):
    return [piece for line in lines for piece in (line, "")]


def as_json(rng, lines):
    return [json.dumps({"log": line + "\n", "stream": "stderr"}) for line in lines]


def shout(rng, lines):
    return [line.upper() for line in lines]


JOURNEYS = [
    [quote],
    [quote, quote],
    [wrap],
    [quote, wrap],
    [wrap, quote],
    [quote, wrap, quote],
    [run_together],
    [quote, run_together],
    [refill],
    [refill, quote],
    [quote, refill],
    [respace],
    [quote, wrap, respace],
    [interleave],
    [interleave, quote],
    [interleave, wrap],
    [interleave, quote, run_together],
    [double_space, quote],
    [wrap, double_space],
    [as_json],
    [shout],
]
