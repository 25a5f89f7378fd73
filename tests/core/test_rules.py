"""Each of the engine's rules, tripped. The plugins' tests trip those that only a broken ring can."""

import re
from pathlib import Path

import pytest

import hcaframe
from hcaframe import MTU, SGE, Access, AHAttr, MWType, Opcode, QPState, QPType, bring_up
from tests.core.rig import EVERY_RIGHT, VARIANTS, Rig

MISTAKES = {}


def mistake(rule, status, **settings):
    def note(make):
        MISTAKES[f"{rule}-{make.__name__}"] = (rule, status, settings, make)

    return note


def reconnect(rig, a=None, b=None):
    for end, peer, attributes in ((rig.a, rig.b, a), (rig.b, rig.a, b)):
        end.qp.modify(QPState.RESET)
        bring_up(end.qp, peer.qp, **attributes or {})


@mistake("mr.key", "LOC_PROT_ERR")
def rkey_as_lkey(rig):
    rig.write(sg_list=[SGE(rig.a.mr.addr, 8, rig.a.mr.rkey)])


@mistake("mr.pd", "LOC_PROT_ERR")
def other_pd(rig):
    rig.write(sg_list=[rig.a.device.alloc_pd().reg_mr(bytearray(8)).sge()])


@mistake("mr.bounds", "LOC_PROT_ERR")
def past_the_end(rig):
    rig.write(sg_list=[rig.a.mr.sge(8190, 3)])


@mistake("mr.access", "LOC_PROT_ERR")
def read_into_read_only(rig):
    rig.post(Opcode.RDMA_READ, sg_list=[rig.a.pd.reg_mr(b"constant", 0).sge()])


@mistake("remote.key", "REM_ACCESS_ERR")
def lkey_as_rkey(rig):
    rig.write(rkey=rig.b.mr.lkey)


@mistake("remote.pd", "REM_ACCESS_ERR")
def remote_other_pd(rig):
    mr = rig.b.device.alloc_pd().reg_mr(bytearray(8), EVERY_RIGHT)
    rig.write(rkey=mr.rkey, remote_addr=mr.addr)


@mistake("remote.bounds", "REM_ACCESS_ERR")
def before_the_start(rig):
    rig.write(remote_addr=rig.b.mr.addr - 1)


@mistake("remote.access", "REM_ACCESS_ERR")
def no_right(rig):
    mr = rig.b.pd.reg_mr(bytearray(8), Access.LOCAL_WRITE | Access.REMOTE_READ)
    rig.write(rkey=mr.rkey, remote_addr=mr.addr)


@mistake("qp.access", "REM_INV_REQ_ERR", attrs={"max_dest_rd_atomic": 0})
def no_responder_resources(rig):
    rig.post(Opcode.RDMA_READ)


@mistake("atomic.alignment", "REM_INV_REQ_ERR")
def unaligned(rig):
    rig.post(Opcode.ATOMIC_FETCH_AND_ADD, remote_addr=rig.b.mr.addr + 4)


@mistake("atomic.length", "LOC_LEN_ERR")
def short_result(rig):
    rig.post(Opcode.ATOMIC_FETCH_AND_ADD, 4)


@mistake("message.length", "LOC_LEN_ERR", qp_type=QPType.UD)
def over_the_mtu(rig):
    rig.post(length=4097)


@mistake("recv.length", "REM_INV_REQ_ERR")
def small_receive(rig):
    rig.b.receive(7)
    rig.post()


@mistake("recv.missing", "RNR_RETRY_EXC_ERR", attrs={"rnr_retry": 3})
def no_receive(rig):
    rig.post()


@mistake("ud.grh_room", "SUCCESS", qp_type=QPType.UD)
def no_room(rig):
    rig.b.receive(47)
    rig.post()


@mistake("ud.qkey", "SUCCESS", qp_type=QPType.UD)
def other_qkey(rig):
    rig.post(remote_qkey=5)


@mistake("path.address", "RETRY_EXC_ERR")
def no_such_lid(rig):
    reconnect(rig, a={"ah_attr": AHAttr(dlid=0x999)})
    rig.write()


@mistake("path.address", "RETRY_EXC_ERR")
def no_such_qp(rig):
    reconnect(rig, a={"dest_qp_num": 0x999})
    rig.write()


@mistake("path.peer", "RETRY_EXC_ERR")
def one_sided(rig):
    reconnect(rig, b={"dest_qp_num": 0x999})
    rig.write()


@mistake("path.pkey", "RETRY_EXC_ERR", attrs={"pkey_index": 1})
def both_limited_members(rig):
    rig.write()


@mistake("path.psn", "RETRY_EXC_ERR")
def ahead(rig):
    reconnect(rig, a={"sq_psn": 5})
    rig.write()


@mistake("path.psn", "RETRY_EXC_ERR")
def only_one_side_reset(rig):
    rig.write()
    rig.a.qp.modify(QPState.RESET)
    bring_up(rig.a.qp, rig.b.qp)
    rig.write()


@mistake("path.mtu", "REM_INV_REQ_ERR")
def two_mtus(rig):
    reconnect(rig, a={"path_mtu": MTU.MTU_256})
    rig.write(257)


@mistake("peer.not_ready", "RETRY_EXC_ERR")
def peer_in_init(rig):
    late = rig.b.pd.create_qp(QPType.RC, rig.b.cq)
    bring_up(late, state=QPState.INIT)
    reconnect(rig, a={"dest_qp_num": late.qp_num})
    rig.write()


@mistake("buffer.changed", "SUCCESS")
def reused_early(rig):
    with rig.fabric.paused():
        rig.write()
        rig.a.buffer[7] ^= 1


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_named(variant, name):
    rule, status, settings, make = MISTAKES[name]
    rig = Rig(variant, **settings)
    make(rig)
    [wc] = rig.a.cq.wait()
    assert (wc.status.name, rig.violations) == (status, [rule])
    assert (wc.reason and wc.reason.id) == (rule if wc.status else None)


def test_a_violation_says_where_with_which_values_and_the_fix():
    rig = Rig()
    rig.write(sg_list=[rig.a.mr.sge(8064, 256)])
    text = str(rig.a.device.violations[0])
    for part in ("mlx5_0, QP 0x000048, send WQE 0", "128 bytes past its end", "LOC_PROT_ERR", "entry to 128 bytes"):
        assert part in text


def test_a_flush_carries_the_first_cause():
    rig = Rig()
    rig.a.qp.post_send([rig.request(Opcode.RDMA_WRITE, rkey=1), rig.request()])
    assert [wc.reason.id for wc in rig.a.cq.wait(2)] == ["remote.key"] * 2


def test_a_violation_that_nothing_else_shows_is_logged(caplog):
    Rig(qp_type=QPType.UD).post(remote_qkey=5)
    assert "ud.qkey" in caplog.text


@pytest.mark.parametrize(
    ("misfortune", "reason"),
    [
        (lambda rig: rig.b.qp.close(), "peer.gone"),
        (lambda rig: rig.b.qp.modify(QPState.ERR), "peer.gone"),
        (lambda rig: rig.b.device.close(), "peer.gone"),
        (lambda rig: rig.fabric.inject("port_down", device=rig.b.device), "link.down"),
        (lambda rig: rig.fabric.inject("drop", count=0), "fault.injected"),
    ],
)
def test_a_misfortune_explains_its_completion_and_is_no_violation(misfortune, reason):
    rig = Rig()
    misfortune(rig)
    rig.write()
    [wc] = rig.a.cq.wait()
    assert (wc.status.name, wc.reason.id, rig.violations) == ("RETRY_EXC_ERR", reason, [])


@pytest.mark.parametrize("variant", VARIANTS)
def test_an_overrun_is_named(variant):
    rig = Rig(variant, cqe=3)
    for _ in range(rig.a.cq.cqe + 2):
        rig.write()
    assert (rig.violations, rig.a.events()) == (["cq.overrun"], ["CQ_ERR", "QP_FATAL"])


def test_window_mistakes_are_named():
    binder, invalidator = Rig(), Rig()
    binder.a.pd.alloc_mw(MWType.TYPE_2).bind(binder.a.qp, binder.a.mr, Access.REMOTE_READ, 8000, 200)
    invalidator.post(Opcode.LOCAL_INV, sg_list=[], invalidate_rkey=invalidator.a.mr.rkey)
    assert (binder.a.statuses(), binder.violations) == (["MW_BIND_ERR"], ["mw.bind"])
    assert (invalidator.a.statuses(), invalidator.violations) == (["MW_BIND_ERR"], ["mw.invalidate"])


def test_every_rule_is_named_by_a_test():
    text = "".join(path.read_text() for path in Path(__file__).parents[1].rglob("*.py"))
    quoted = set(re.findall(r"[\w.]+", text))
    assert sorted(hcaframe.installed().rules.keys() - quoted) == []
