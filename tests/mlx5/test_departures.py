"""What happens here in the recorded cases where libmlx5 shows a fault of its own."""

import errno
from pathlib import Path

import pytest

from hcaframe.inspect.replay.cases import read_cases
from hcaframe.inspect.replay.player import Player
from hcaframe_mlx5.segments import Control, Fence

VECTORS = Path(__file__).parents[1] / "vectors"
CASES = {case["name"]: case for name in ("mlx5", "mlx5-cqes") for case in read_cases(VECTORS / f"{name}.jsonl")}


def play(case):
    with Player(case) as player:
        return [(step, player.play(step)) for step in case["steps"]]


def test_these_are_all_the_cases_left_out():
    left_out = {name for name, case in CASES.items() if "quirks" in case}
    assert left_out == {"inline-too-long", "opcode-wrong-for-type", "scatter-to-cqe-sq-128"}


def test_inline_data_that_is_too_long_is_refused_without_a_trace():
    steps = [(step, ours) for step, ours in play(CASES["inline-too-long"]) if step["op"] == "post_send"]
    assert any(step["errno"] for step, _ in steps)
    for step, ours in steps:
        assert (ours["bad_wr"], ours["dbrec"]) == (step["bad_wr"], step["dbrec"])
        if step["bad_wr"] == 0:
            assert (ours["sq"], ours.get("doorbell")) == ([], None)
        else:
            last_accepted = int(ours["dbrec"]["sq"], 16) - 1
            rung = Control.unpack(bytes.fromhex(ours["doorbell"]["data"]).ljust(16, b"\0"))
            assert rung.index + (rung.ds - 1) // 4 == last_accepted


def test_a_refusal_does_not_drop_the_fence_owed_after_an_invalidation():
    send = {"wr_id": 1, "opcode": "SEND", "flags": [], "sg_list": []}
    requests = [
        send | {"opcode": "LOCAL_INV", "invalidate_rkey": 0x1234},
        {"wr_id": 2, "opcode": "SEND", "flags": ["INLINE"], "data": ["00" * 800]},
        send,
    ]
    with Player(CASES["inline-too-long"]) as player:
        player.play({"op": "create"})
        assert [bool(player.play({"op": "post_send", "wrs": [wr]})["errno"]) for wr in requests] == [False, True, False]
        assert Control.unpack(player.stage.rings["sq"].view, 128).fence == Fence.INITIATOR_SMALL


def test_an_opcode_that_uc_lacks_is_refused():
    case = CASES["opcode-wrong-for-type"]
    requests = [
        wr for step in case["steps"] for wr in step.get("wrs", ()) if wr["opcode"].startswith(("ATOMIC", "RDMA_R"))
    ]
    assert requests
    with Player(case) as player:
        player.play({"op": "create"})
        for wr in requests:
            ours = player.play({"op": "post_send", "wrs": [wr]})
            assert (ours["errno"], ours["sq"]) == (errno.EINVAL, [])


@pytest.mark.parametrize("number", range(4))
def test_an_answer_in_a_128_byte_entry_is_taken_from_where_it_lies(number):
    steps = play(CASES["scatter-to-cqe-sq-128"])
    (post, _), (poll, ours) = steps[1 + 2 * number : 3 + 2 * number]
    entry, length = bytes.fromhex(poll["cqes"][0][1]), poll["wcs"][0]["byte_len"]
    memory = {addr + i: byte for addr, data in ours["memory"] for i, byte in enumerate(bytes.fromhex(data))}
    scattered = [memory.get(addr + i, 0) for addr, size, _ in post["wrs"][0]["sg_list"] for i in range(size)]
    assert bytes(scattered) == (entry[64:] if length <= 32 else entry)[:length]
