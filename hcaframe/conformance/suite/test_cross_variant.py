"""One workload gives the same completions and memory on each variant, and between it and every installed one."""

from functools import cache

import pytest

from hcaframe import Capability, Config, installed
from hcaframe.conformance.bench import Bench, Subject
from hcaframe.conformance.marks import UD, over
from hcaframe.conformance.workload import check_workload

with_every_partner = pytest.mark.parametrize("name", list(installed().variants), ids="with_{}".format)


@cache
def works_alone(name: str) -> bool:
    subject = Subject(installed().variant(name), Config(), {})
    bench = Bench(subject)
    try:
        with bench.fabric:
            check_workload(bench, subject)
    except Exception:
        return False
    return not bench.violations


@pytest.fixture
def partner(bench: Bench, name: str) -> Subject:
    """That variant on a link layer that both have. One that is broken must not count against the other."""
    if not works_alone(name):
        pytest.skip(f"needs {name}, which fails the workload by itself")
    partner = Subject(installed().variant(name), Config(), {})
    if not partner.has(bench.subject.link_layer):
        bench.subject = bench.subject.on(partner.link_layer)
    return partner.on(bench.subject.link_layer)


def test_the_workload_matches_the_model(bench: Bench) -> None:
    """ibv_post_send(3)."""
    check_workload(bench, bench.subject)


@with_every_partner
def test_the_workload_matches_the_model_between_two_variants(bench: Bench, partner: Subject) -> None:
    """ibv_post_send(3)."""
    check_workload(bench, partner)


@over(UD)
@with_every_partner
def test_datagrams_cross_between_two_variants(bench: Bench, partner: Subject) -> None:
    """ibv_poll_cq(3), src_qp."""
    if Capability.UD not in bench.subject.profile.capabilities & partner.profile.capabilities:
        pytest.skip("needs UD at both ends")
    for side in bench.link(partner=partner):
        wc = side.exchange(imm_data=0xC0DE)
        assert (wc.src_qp, wc.imm_data) == (side.qp.qp_num, 0xC0DE)
