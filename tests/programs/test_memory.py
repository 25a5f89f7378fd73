"""The bridge fetches ahead and puts stores off. A program must not be able to tell."""

import pytest

from tests.programs.support import HERE, VARIANTS, require


@pytest.fixture
def program(build):
    require("ibverbs-providers", "libibverbs-dev")
    return lambda name: build(HERE / "guest" / f"{name}.c", "-libverbs", "-pthread", "-no-pie")


@pytest.mark.parametrize("variant", VARIANTS)
def test_mixed_lists_on_overlapping_memory_act_in_order(run, program, variant):
    layouts = ["1 own", "1 same", "1 alias", "2 own", "2 alias"]
    result = run(" && ".join(f"{program('bursts')} {layout}" for layout in layouts), driver=variant)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize("idiom", ["word", "seqlock"])
def test_the_processor_may_use_the_same_words(run, program, idiom):
    assert run([program("races"), idiom]).stdout == "0 faults\n"


def test_a_program_outlives_its_main_thread(run, program):
    assert run([program("races"), "seqlock", "alone"]).stdout == "0 faults\n"


def test_writes_in_flight_do_not_follow_an_exec(run, program):
    assert run([program("reborn")]).stdout == "0 stray bytes\n"
