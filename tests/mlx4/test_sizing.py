"""What a QP is granted, whether it shrinks, and what that saves."""

import errno

import pytest

import hcaframe
from hcaframe import Config, ConfigError, QPCap, QPType, VerbsError


def create_qp(variant="connectx", qp_type=QPType.RC, *, requests=128, entries=8, inline=0, sq_sig_all=True, **options):
    device = hcaframe.open_device(variant, config=Config(), **options)
    cap = QPCap(max_send_wr=requests, max_send_sge=entries, max_inline_data=inline)
    return device.alloc_pd().create_qp(qp_type, device.create_cq(1), cap=cap, sq_sig_all=sq_sig_all)


# From Linux v2.6.25's own code, run with the limits of a ConnectX.
@pytest.mark.parametrize(
    ("qp_type", "asked", "sq_sig_all", "slots", "block", "blocks_per_request", "spare", "granted"),
    [
        (QPType.RC, (128, 1), True, 256, 64, 1, 33, (223, 1)),
        (QPType.RC, (128, 2), True, 512, 64, 2, 34, (239, 5)),
        (QPType.RC, (128, 8), True, 512, 64, 3, 35, (159, 9)),
        (QPType.RC, (128, 8), False, 256, 256, 1, 9, (247, 13)),
        (QPType.UD, (128, 1), True, 512, 64, 2, 34, (239, 4)),
        (QPType.UD, (64, 17), True, 512, 64, 6, 38, (79, 20)),
        (QPType.RC, (4096, 16), True, 16384, 128, 3, 19, (5455, 21)),
        (QPType.RC, (8000, 32), True, 16384, 512, 2, 6, (8189, 61)),
        (QPType.RC, (16351, 1), True, 16384, 64, 1, 33, (16351, 1)),
    ],
)
def test_the_kernel_lineage_grants_what_linux_grants(
    qp_type, asked, sq_sig_all, slots, block, blocks_per_request, spare, granted
):
    qp = create_qp(qp_type=qp_type, requests=asked[0], entries=asked[1], sq_sig_all=sq_sig_all)
    assert (qp.cap.max_send_wr, qp.cap.max_send_sge) == granted
    assert qp.info["send_ring_bytes"] == slots * block
    assert (qp.info["block_bytes"], qp.info["blocks_per_request"]) == (block, blocks_per_request)
    assert qp.info["spare_blocks"] == spare


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"requests": 16352, "entries": 1}, "max_send_wr"),
        ({"requests": 16, "entries": 32, "sq_sig_all": False}, "slots of 1024 bytes"),
        ({"requests": 64, "entries": 1, "max_wqes": 64}, "ring of 128 slots"),
        ({"inline": 1000}, "max_inline_data 1000"),
        ({"qp_type": QPType.GSI, "entries": 61}, "GSI QP allows 60"),
        ({"variant": "connectx3", "inline": 913}, "max_inline_data 913"),
        ({"variant": "connectx3", "requests": 60, "entries": 1, "max_wqes": 64}, "ring of 128 slots"),
    ],
)
def test_a_ring_that_cannot_be_made_is_refused_with_the_cause(asked, cause):
    with pytest.raises(VerbsError, match=cause) as refusal:
        create_qp(**asked)
    assert refusal.value.errno == errno.EINVAL


@pytest.mark.parametrize("firmware", ["2.2.232", "2.10.0", "3.0.0"])
def test_a_qp_says_that_it_shrinks(firmware):
    info = create_qp(firmware=firmware).info
    assert (info["shrinks"], info["why_not"]) == (True, "")


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"firmware": "2.2.231"}, "firmware 2.2.231 is older"),
        ({"firmware": "2.2.99"}, "firmware 2.2.99 is older"),
        ({"sq_sig_all": False}, "sq_sig_all"),
        ({"host_bits": 32}, "32-bit host"),
        ({"qp_type": QPType.GSI}, "QP0 and QP1"),
        ({"qp_type": QPType.SMI, "variant": "connectx3"}, "QP0 and QP1"),
        ({"entries": 1}, "fits one block"),
        ({"lineage": "rdma-core"}, "rdma-core"),
        ({"variant": "connectx3"}, "rdma-core"),
    ],
)
def test_a_qp_says_why_it_does_not_shrink(settings, reason):
    info = create_qp(**settings).info
    assert not info["shrinks"]
    assert reason in info["why_not"]
    assert info["blocks_per_request"] == 1


def test_every_reason_against_shrinking_is_given():
    reasons = create_qp(firmware="2.0.0", host_bits=32, sq_sig_all=False).info["why_not"]
    assert len(reasons.split("; ")) == 3


def test_shrinking_halves_the_ring_for_the_same_caps():
    shrinking, fixed = (create_qp(firmware=firmware).info for firmware in ("2.2.232", "2.2.231"))
    assert (shrinking["send_ring_bytes"], fixed["send_ring_bytes"]) == (32 * 1024, 64 * 1024)


@pytest.mark.parametrize("firmware", ["2.2", "two.2.2", "2.2.-1", "2.2.70000", "2.2.232\n", ""])
def test_a_malformed_firmware_version_is_refused(firmware):
    with pytest.raises(ConfigError, match="firmware"):
        create_qp(firmware=firmware)
