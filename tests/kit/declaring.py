"""A plugin whose variants declare expected failures, rightly and wrongly, or have few capabilities."""

from attrs import evolve

import hcaframe
from hcaframe import Capability
from hcaframe_mlx4.variants import CONNECTX, CONNECTX3
from tests.kit.broken_drivers import VARIANTS

BROKEN = {variant.name: variant for variant in VARIANTS}
WIDE_IDS = "test_wr_ids_keep_all_64_bits"


@hcaframe.hookimpl
def offer_variants():
    return [
        evolve(BROKEN["wr_id_cut_to_32_bits"], name="honest", expected_failures={WIDE_IDS: "ids are [32] bits"}),
        evolve(CONNECTX3, name="mended", expected_failures={"test_a_send_fills_the_posted_receive[UD]": "it did not"}),
        evolve(CONNECTX3, name="misspelt", expected_failures={"test_no_such_thing": "who knows"}),
        evolve(CONNECTX, name="bare", profile=evolve(CONNECTX.profile, capabilities=Capability(0), max_qp_wr=128)),
        BROKEN["length_one_short"],
    ]
