"""A wrong argument to a verb is refused with its cause, and harms nothing."""

import errno
import math

import pytest

from hcaframe import AHAttr, Fabric, MWType, QPState, QPType, VerbsError, bring_up, connect, path_to
from tests.core.rig import Rig


def closed(thing):
    thing.close()
    return thing


def datagram_qp(end):
    return end.pd.create_qp(QPType.UD, end.cq)


MISTAKES = {
    "each must be an integer or None": lambda end: Fabric("tavor"),
    "seconds is '1'": lambda end: end.device.fabric.advance("1"),
    "timeout is inf": lambda end: end.cq.wait(timeout=math.inf),
    "must be an open one": lambda end: end.device.create_cq(4, closed(end.device.create_comp_channel())),
    "channel has been closed": lambda end: closed(end.device.create_comp_channel()).get_event(),
    "qp_type is 'RC'": lambda end: end.pd.create_qp("RC", end.cq),
    "cap is a dict": lambda end: end.pd.create_qp(QPType.RC, end.cq, cap={}),
    "has been destroyed": lambda end: closed(datagram_qp(end)).query(),
    "grh is None": lambda end: end.pd.create_ah(AHAttr(grh=None)),
    "gid is 'ff0e::1'": lambda end: datagram_qp(end).attach_mcast("ff0e::1", 0xC001),
    "gid is None": lambda end: datagram_qp(end).detach_mcast(None),
    "pd is a CQ": lambda end: end.mr.rereg(pd=end.cq),
    "qp is a MR": lambda end: end.pd.alloc_mw(MWType.TYPE_1).bind(end.mr, end.qp, 0),
    "None is not a QP": lambda end: connect(end.qp, None),
    "mlx5_0, connectx5> is not a QP": lambda end: path_to(end.device),
    "no way up from RTS to INIT": lambda end: bring_up(end.qp, state=QPState.INIT),
}


@pytest.mark.parametrize("complaint", MISTAKES)
def test_a_wrong_argument_is_named(complaint):
    rig = Rig()
    with pytest.raises(VerbsError, match=complaint) as caught:
        MISTAKES[complaint](rig.a)
    rig.write()
    assert (caught.value.errno, rig.a.statuses()) == (errno.EINVAL, ["SUCCESS"])


def test_a_qp_counts_once_as_the_user_of_its_cq():
    with pytest.raises(VerbsError, match="used by 1 other"):
        Rig().a.cq.close()
