"""A capability that a variant does not claim is refused cleanly, and the device works on."""

from collections.abc import Callable
from errno import EINVAL, EOPNOTSUPP
from typing import Any

import pytest
from attrs import evolve

from hcaframe import Capability, ConfigError, MWType, Opcode, QPCreateFlags, QPType, SendFlags
from hcaframe.conformance.bench import Bench
from hcaframe.conformance.marks import UC, UD, without
from hcaframe.conformance.side import Side, refused


def _attach_to_a_group(a: Side) -> None:
    a.pd.create_qp(UD, a.send_cq).attach_mcast(b"\xff" * 16, 0xC001)


def _send_inline(a: Side) -> None:
    a.send(a.buffer(a.qp.cap.max_inline_data + 1), flags=SendFlags.INLINE)


#: For each capability, a call that needs it and the error that it gets.
CALLS: dict[Capability, tuple[Callable[[Side], object], int]] = {
    Capability.UC: (lambda a: a.pd.create_qp(UC, a.send_cq), EOPNOTSUPP),
    Capability.UD: (lambda a: a.pd.create_qp(UD, a.send_cq), EOPNOTSUPP),
    Capability.SPECIAL_QP: (lambda a: a.pd.create_qp(QPType.GSI, a.send_cq), EOPNOTSUPP),
    Capability.RAW_PACKET: (lambda a: a.pd.create_qp(QPType.RAW_PACKET, a.send_cq), EOPNOTSUPP),
    Capability.END_PADDING: (lambda a: a.sibling(create_flags=QPCreateFlags.PCI_WRITE_END_PADDING), EOPNOTSUPP),
    Capability.SRQ: (lambda a: a.pd.create_srq(4), EOPNOTSUPP),
    Capability.WQ: (lambda a: a.pd.create_wq(a.recv_cq, 4), EOPNOTSUPP),
    Capability.MW_TYPE_1: (lambda a: a.pd.alloc_mw(MWType.TYPE_1), EOPNOTSUPP),
    Capability.MW_TYPE_2: (lambda a: a.pd.alloc_mw(MWType.TYPE_2), EOPNOTSUPP),
    Capability.CQ_RESIZE: (lambda a: a.send_cq.resize(128), EOPNOTSUPP),
    Capability.MULTICAST: (_attach_to_a_group, EOPNOTSUPP),
    Capability.ATOMICS: (lambda a: a.post(Opcode.ATOMIC_FETCH_AND_ADD, a.buffer(8)), EINVAL),
    Capability.INVALIDATE: (lambda a: a.post(Opcode.LOCAL_INV), EINVAL),
    Capability.INLINE_DATA: (_send_inline, EINVAL),
}


@pytest.mark.parametrize("capability", [pytest.param(each, id=each.name, marks=without(each)) for each in CALLS])
def test_a_call_that_needs_an_unclaimed_capability_is_refused(a: Side, capability: Capability) -> None:
    """ibv_query_device(3): a device offers what it reports."""
    call, errno = CALLS[capability]
    with refused(errno):
        call(a)
    a.exchange()


@without(Capability.INLINE_DATA)
def test_no_inline_data_is_granted_unless_it_is_claimed(a: Side) -> None:
    """ibv_create_qp(3), max_inline_data."""
    assert a.qp.cap.max_inline_data == 0


@without(Capability.ROCE)
def test_no_ethernet_port_is_offered_unless_roce_is_claimed(bench: Bench) -> None:
    """ibv_query_port(3), link_layer."""
    with pytest.raises(ConfigError):
        bench.open(evolve(bench.subject, options={"link_layer": "ethernet"}))


def test_an_unknown_create_flag_is_refused(a: Side) -> None:
    """ibv_create_qp_ex(3), create_flags."""
    with refused(EINVAL):
        a.sibling(create_flags=1 << 30)


def test_an_unknown_type_of_qp_is_refused(a: Side) -> None:
    """rdma-unit-test, UnknownType."""
    xrc_send: Any = 9
    with refused(EOPNOTSUPP):
        a.pd.create_qp(xrc_send, a.send_cq)
