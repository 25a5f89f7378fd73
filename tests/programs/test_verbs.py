"""What a program sees of the device: sysfs, memory, events and commands."""

import json

import pytest

from tests.programs.support import HERE, VARIANTS, guest, require, scenario

EXAMPLE = HERE.parents[1] / "examples/handwritten_wqe.c"


def test_sysfs_is_where_programs_look_for_it(run):
    script = """set -e; device=/sys/class/infiniband/mlx5_0
    cat $device/device/vendor //sys/class/./infiniband/mlx5_0/ports/1/../1/link_layer
    ls $device/device/net; realpath $device/device; ls -l $device/ >/dev/null
    stat -c '%F %t:%T' /dev/infiniband/uverbs0; test -w /dev/infiniband/uverbs0
    ! test -e /sys/class/infiniband/mlx5_1; test -d /sys/class/net"""
    result = run(script)
    expected = ["0x15b3", "InfiniBand", "lo", "/sys/devices/pci00fa:00/00fa:00:00.0", "character special file e7:c0"]
    assert (result.returncode, result.stdout.splitlines(), result.stderr) == (0, expected, "")


def test_sysfs_cannot_be_written(run):
    assert "Permission denied" in run("echo 1 > /sys/class/infiniband/mlx5_0/node_desc").stderr


def test_several_devices_are_listed_in_order_and_talk(run, tmp_path):
    require("ibverbs-utils")
    config = tmp_path / "hcaframe.toml"
    config.write_text("".join(f'[[devices]]\ndriver = "{name}"\n' for name in ("mlx5", "connectx3", "mlx5", "arbel")))
    assert run(["ibv_devinfo", "-l"], config=config).stdout.split()[3:] == ["mlx5_0", "mlx4_0", "mlx5_1", "mthca0"]
    with run.start(scenario("send_on_request", 14), config=config) as running:
        running.send("hello\n")
        running.wait_for("hello SUCCESS")


@pytest.mark.parametrize("variant", VARIANTS)
def test_overwritten_doorbells_lose_no_work(run, variant):
    assert run(scenario("many_queues"), driver=variant).stdout == "True\n"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("sizes", "intact"),
        ("threads", "80"),
        ("post_then_command", "SUCCESS first"),
        ("unread_event", "still readable: False"),
        ("register_badly", "registered\nEFAULT\nregistered\nEFAULT"),
        ("padded_receive", "SUCCESS 128"),
        ("padded_wq", "128"),
    ],
)
def test_scenario(run, name, expected):
    result = run(scenario(name), options={"link_layer": "ethernet"})
    assert result.stdout == f"{expected}\n", result.stderr


def test_a_freed_buffer_is_named(run):
    result = run(scenario("unmap_source"), expect="mr.unmapped")
    assert (result.stdout, result.rules) == ("LOC_PROT_ERR\n", ["mr.unmapped"])


@pytest.mark.parametrize(("seed", "variant"), list(enumerate(VARIANTS)))
def test_malformed_commands_get_an_errno(cli, seed, variant):
    result = cli("run", "--driver", variant, *guest("fuzz", seed, 4))
    answers = json.loads(result.stdout)
    assert answers["afterwards"] == "SUCCESS"
    assert answers.keys() >= {"done", "EINVAL", "EFAULT", "ENOSPC"}
    assert "internal error" not in result.stderr


@pytest.fixture
def handwritten(build):
    require("ibverbs-providers", "libibverbs-dev")
    return build(EXAMPLE, "-libverbs", "-lmlx5")


def test_a_handwritten_wqe(run, handwritten):
    assert run([handwritten]).stdout == "the target holds: written by hand\n"


@pytest.mark.parametrize(("mistake", "rule"), [("wrong-index", "mlx5.wqe_index"), ("wrong-record", "doorbell.record")])
def test_a_mistake_in_a_handwritten_wqe_is_named(cli, handwritten, mistake, rule):
    result = cli("run", "--driver=connectx5", handwritten, mistake)
    assert result.returncode == 1
    assert result.stderr.startswith(f"hcaframe: {rule}: ")
