"""Public bugs, each retold from the source that its test links to. Each runs as it was, and as it was mended."""

import pytest

import hcaframe


class Trial:
    def __init__(self, is_buggy):
        self.is_buggy = is_buggy
        self.fabric = hcaframe.Fabric()

    def open(self, variant, **options):
        return hcaframe.open_device(variant, fabric=self.fabric, config=hcaframe.Config(), **options)

    def pick(self, buggy, mended):
        return buggy if self.is_buggy else mended

    def is_named_by(self, *rule_ids):
        """The bug breaks these rules and no others, and the mended code breaks none."""
        broken = {violation.id for hca in self.fabric.hcas for violation in hca.violations}
        assert broken == set(self.pick(rule_ids, ()))


@pytest.fixture(params=[True, False], ids=["buggy", "mended"])
def trial(request):
    trial = Trial(request.param)
    with trial.fabric:
        yield trial
