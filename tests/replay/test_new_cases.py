"""Cases that nobody recorded: the requests of the vectors, posted and completed in other orders and over more laps."""

from random import Random

import pytest

from hcaframe.inspect.replay.cases import POSTS
from hcaframe.inspect.replay.player import Player, record_case
from hcaframe.inspect.replay.verdict import Outcome, replay_case
from tests.replay.vectors import FILES, cases_in, inputs_only


def improvise(case, random, length):
    """Play new steps, and check that each completion frees the requests that it should."""
    stock = {op: [wr for step in case["steps"] if step["op"] == op for wr in step["wrs"]] for op in POSTS}
    ops = [op for op in POSTS if stock[op]]
    outstanding, wr_ids = {ring: [] for ring in POSTS.values()}, iter(range(1 << 20))
    steps = [{"op": "create"}]
    with Player(case) as player:
        player.play(steps[0])
        for _ in range(length if ops else 0):
            op = random.choice(ops)
            ring, waiting = POSTS[op], outstanding[POSTS[op]]
            if waiting and random.random() < 0.45:
                count = random.randint(1, len(waiting))
                done = random.sample(waiting, count) if ring == "srq" else waiting[:count]
                steps.append(
                    {"op": "complete", "ring": ring, "count": count} | ({"wr_ids": done} if ring == "srq" else {})
                )
                assert player.play(steps[-1]).get("wr_ids", done) == done
                waiting[:] = [wr_id for wr_id in waiting if wr_id not in done]
            else:
                wrs = [wr | {"wr_id": next(wr_ids)} for wr in random.choices(stock[op], k=random.randint(1, 9))]
                wrs = [wr | {"flags": [*wr["flags"], "SIGNALED"]} if ring == "sq" else wr for wr in wrs]
                steps.append({"op": op, "wrs": wrs})
                waiting += [wr["wr_id"] for wr in wrs[: player.play(steps[-1])["bad_wr"]]]
            queue = player.stage.queues.get(ring)
            assert len(waiting) == (queue.head - queue.tail if queue else 0)
    return case | {"steps": steps}


@pytest.mark.parametrize("file", [file for file in FILES if not file.endswith("cqes")])
def test_a_new_case_is_recorded_and_its_recording_matches(file):
    random = Random(file)
    for case in random.sample(cases_in(file), 6):
        recorded = record_case(improvise(inputs_only(case), random, 40))
        assert replay_case(recorded).outcome is Outcome.MATCHES
