"""What only mlx5 has, through Debian's own libmlx5."""

import sys
from pathlib import Path

import pytest

from tests.programs.support import require

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="`hcaframe run` needs Linux")
ETHERNET = {"link_layer": "ethernet"}


@pytest.fixture
def features(build):
    require("ibverbs-providers", "libibverbs-dev")
    return build(Path(__file__).with_name("features.c"), "-libverbs", "-lmlx5")


@pytest.mark.parametrize(
    ("feature", "options", "env", "output"),
    [
        ("pad-qp", {}, {}, "length 5, data 5, padding 59"),
        ("pad-qp", {"cache_line": 128, "cqe_version": 0}, {"MLX5_CQE_SIZE": "128"}, "length 5, data 5, padding 123"),
        ("pad-wq", ETHERNET, {}, "length 65, data 65, padding 63"),
        ("resize", {}, {}, "63 3 7 3 15 3"),
        ("resize", {"blueflame": False}, {"MLX5_CQE_SIZE": "128"}, "63 3 7 3 15 3"),
        ("timestamps", {}, {"MLX5_SHUT_UP_BF": "1"}, "in order 1, today 1"),
        ("events", {}, {}, "unarmed 0, armed behind 1, armed level 0, entry 1, entry 0,"),
        ("thread-domain", {}, {}, "length 100, data 100, padding 0"),
        ("laps", {}, {}, "600 requests"),
    ],
)
def test_feature(run, features, feature, options, env, output):
    result = run([features, feature], options=options, env=env)
    assert (result.returncode, result.stdout.strip()) == (0, output)


@pytest.mark.parametrize(
    ("env", "early"), [({}, [0, 0]), ({"MLX5_CQE_SIZE": "128"}, [0, 20]), ({"MLX5_SCATTER_TO_CQE": "0"}, [32, 20])]
)
def test_a_small_message_or_answer_waits_in_its_cqe(run, features, env, early):
    assert run([features, "scatter"], env=env).stdout.splitlines() == [
        f"before polling {early[0]}, length 32, data 32, padding 0",
        f"before polling {early[1]}, length 20, data 20, padding 0",
    ]


@pytest.mark.parametrize("feature", ["pad-qp", "pad-wq"])
def test_padding_is_refused_without_the_capability(run, features, feature):
    result = run([features, feature], options={"end_padding": False, **ETHERNET})
    assert result.stdout.endswith(": errno 95\n")


@pytest.mark.parametrize(
    ("mistake", "rule"),
    [
        ("wrong-word", "mlx5.send_counter_word"),
        ("no-doorbell", "mlx5.doorbell_missing"),
        ("wrong-consumer", "cq.consumer"),
    ],
)
def test_a_mistake_by_hand_is_named(run, features, mistake, rule):
    result = run([features, mistake], expect=[rule])
    assert (result.returncode, result.rules) == (0, [rule])
