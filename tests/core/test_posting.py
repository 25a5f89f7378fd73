import errno
import gc

import pytest

from hcaframe import SGE, Access, Opcode, PostError, QPCap, QPType, RecvWR, SendFlags, VerbsError, connect
from tests.core.rig import VARIANTS, Rig


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"wr_id": 1 << 64}, "wr_id"),
        ({"wr_id": -1}, "wr_id"),
        ({"wr_id": "seven"}, "wr_id"),
        ({"rkey": 1 << 32}, "rkey"),
        ({"remote_addr": 1 << 64}, "remote_addr"),
        ({"imm_data": b"abcd"}, "imm_data"),
        ({"flags": 1 << 9}, "flags"),
        ({"sg_list": [SGE(0, 1 << 31, 1)]}, r"sg_list\[0\].length"),
        ({"sg_list": [SGE(0, 1, 1), SGE(0, 1, 1 << 32)]}, r"sg_list\[1\].lkey"),
        ({"sg_list": [SGE(0.5, 1, 1)]}, r"sg_list\[0\].addr"),
        ({"sg_list": [b"data"]}, "not an SGE"),
        ({"sg_list": SGE(0, 1, 1)}, "not a list"),
        ({"sg_list": [SGE(0, 1, 1)] * 99}, "99 entries"),
        ({"opcode": Opcode.ATOMIC_WRITE}, "ATOMIC_WRITE"),
        ({"opcode": "SEND"}, "'SEND'"),
        ({"opcode": Opcode.ATOMIC_CMP_AND_SWP, "swap": 1 << 64}, "swap"),
        ({"opcode": Opcode.RDMA_READ, "flags": SendFlags.INLINE}, "INLINE"),
        ({"flags": SendFlags.INLINE, "length": 4000}, "4000 bytes of inline data"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_request_and_the_cause_and_loses_nothing(variant, fields, complaint):
    rig = Rig(variant)
    good = rig.request(Opcode.RDMA_WRITE, wr_id=1)
    with pytest.raises(PostError, match=f"request 1 was refused: .*{complaint}") as caught:
        rig.a.qp.post_send([good, rig.request(**{"opcode": Opcode.RDMA_WRITE} | fields), good])
    assert (caught.value.errno, caught.value.index) == (errno.EINVAL, 1)
    rig.write(wr_id=2)
    assert [(wc.wr_id, wc.status) for wc in rig.a.cq.poll(8)] == [(1, 0), (2, 0)]
    assert not rig.violations


def test_the_wrong_kind_of_request_is_refused():
    rig = Rig()
    with pytest.raises(PostError, match="a RecvWR, not a SendWR"):
        rig.a.qp.post_send(RecvWR())
    with pytest.raises(PostError, match="a SendWR, not a RecvWR"):
        rig.a.qp.post_recv(rig.request())


def test_a_datagram_needs_an_open_handle_of_its_own_device():
    rig = Rig(qp_type=QPType.UD)
    foreign = rig.b.pd.create_ah(rig.ah.attr)
    rig.ah.close()
    for ah in (None, rig.ah, foreign):
        with pytest.raises(PostError, match="open address handle"):
            rig.post(ah=ah)


def test_requests_may_come_from_a_generator():
    rig = Rig()
    rig.a.qp.post_send(rig.request(Opcode.RDMA_WRITE, wr_id=n) for n in range(3))
    assert [wc.wr_id for wc in rig.a.cq.wait(3)] == [0, 1, 2]


def test_inline_data_needs_no_registration():
    rig = Rig()
    qp = rig.a.pd.create_qp(QPType.RC, rig.a.cq, cap=QPCap(max_inline_data=32), sq_sig_all=True)
    rig.a.qp = qp
    connect(qp, rig.b.qp)
    source = bytearray(b"loose")
    rig.write(sg_list=[rig.a.device.sge(source)], flags=SendFlags.INLINE)
    source.clear()
    assert rig.b.buffer[:5] == b"loose"


@pytest.mark.parametrize(
    ("buffer", "code"),
    [
        ("text", errno.EINVAL),
        (b"frozen", errno.EFAULT),
        (bytearray(), errno.EINVAL),
        (memoryview(bytearray(8))[::2], errno.EINVAL),
    ],
)
def test_what_cannot_be_registered_is_refused(buffer, code):
    with pytest.raises(VerbsError) as caught:
        Rig().a.pd.reg_mr(buffer, Access.LOCAL_WRITE)
    assert caught.value.errno == code


@pytest.mark.parametrize("fields", [{"rkey": 1}, {"opcode": Opcode.RDMA_READ, "sg_list": [SGE(0, 8, 1)]}])
def test_a_failed_request_holds_on_to_no_buffer(fields):
    rig = Rig()
    gc.disable()
    try:
        rig.post(**{"opcode": Opcode.RDMA_WRITE} | fields)
        assert rig.a.statuses() != ["SUCCESS"]
        for end in (rig.a, rig.b):
            end.mr.close()
            end.buffer.clear()
    finally:
        gc.enable()


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_buffer_is_let_go_when_its_region_or_device_closes(variant):
    rig = Rig(variant)
    rig.write()
    rig.post(Opcode.RDMA_READ)
    with pytest.raises(BufferError):
        rig.b.buffer.clear()
    rig.b.mr.close()
    rig.a.device.close()
    rig.a.buffer.clear()
    rig.b.buffer.clear()
    with pytest.raises(VerbsError, match="closed"):
        rig.a.cq.poll()
    with pytest.raises(PostError, match="destroyed"):
        rig.write()
