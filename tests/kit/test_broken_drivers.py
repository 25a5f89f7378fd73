"""Each deliberately broken driver fails the kit."""

import json

from tests.kit.broken_drivers import AREAS

MODULE = "tests.kit.broken_drivers"
BROKEN = [name for name in AREAS if name != "sound"]


def test_every_broken_driver_fails_and_the_sound_one_passes(run_python, tmp_path):
    arguments = ["--json", "--first-failure", *(f"--driver={name}" for name in AREAS), "--", "--tb=no", "-p", MODULE]
    result = run_python(tmp_path, "hcaframe", "conform", *arguments, plugin=MODULE, CI="true")
    tally = json.loads(result.stdout)
    assert len(BROKEN) >= 20
    assert {name: counts["failed"] for name, counts in tally.items()} == {"sound": 0} | dict.fromkeys(BROKEN, 1)
    assert tally["sound"]["passed"] > 20
    assert result.returncode == 1
    # An error in a test's set-up would count as a failure too, and would prove nothing.
    assert f"{len(BROKEN)} failed," in result.stderr
