"""The uverbs commands, by their numbers. The rest are refused with EOPNOTSUPP.

Each module has the structures and the handlers for one kind of object. Source: Linux, rdma/ib_user_verbs.h.

A first-generation command that has a response opens with the response's address, which its structure leaves out.
That makes it the start of its extended form, where it has one.
"""

from hcaframe.uverbs import wire
from hcaframe.uverbs.commands import cq, ethernet, memory, qp, query, srq
from hcaframe.uverbs.transport import EXTENDED, Command

COMMANDS = {
    0: Command(wire.Empty, query.ContextResponse, query.get_context),
    1: Command(wire.Empty, query.DeviceResponse, query.query_device),
    2: Command(query.QueryPort, query.PortResponse, query.query_port),
    3: Command(wire.Empty, wire.Handle, memory.alloc_pd),
    4: Command(wire.Handle, None, memory.dealloc_pd),
    5: Command(qp.CreateAh, wire.Handle, qp.create_ah),
    8: Command(wire.Handle, None, qp.destroy_ah),
    9: Command(memory.RegMr, memory.MrResponse, memory.reg_mr),
    11: Command(memory.ReregMr, memory.Keys, memory.rereg_mr),
    13: Command(wire.Handle, None, memory.dereg_mr),
    14: Command(memory.AllocMw, memory.MwResponse, memory.alloc_mw),
    16: Command(wire.Handle, None, memory.dealloc_mw),
    17: Command(wire.Empty, wire.Handle, cq.create_channel),
    18: Command(cq.CreateCq, cq.CqSize, cq.create_cq),
    19: Command(cq.CqSize, cq.ResizeCqResponse, cq.resize_cq),
    20: Command(wire.PaddedHandle, cq.DestroyCqResponse, cq.destroy_cq),
    24: Command(qp.CreateQp, qp.QpResponse, qp.create_qp),
    25: Command(wire.PaddedHandle, qp.QueryQpResponse, qp.query_qp),
    26: Command(qp.ModifyQp, None, qp.modify_qp),
    27: Command(wire.PaddedHandle, wire.EventsReported, qp.destroy_qp),
    30: Command(qp.Membership, None, qp.attach_mcast),
    31: Command(qp.Membership, None, qp.detach_mcast),
    32: Command(srq.CreateSrq, srq.SrqResponse, srq.create_srq),
    33: Command(srq.ModifySrq, None, srq.modify_srq),
    34: Command(wire.PaddedHandle, srq.QuerySrqResponse, srq.query_srq),
    35: Command(wire.PaddedHandle, wire.EventsReported, srq.destroy_srq),
    39: Command(srq.CreateTypedSrq, srq.SrqResponse, srq.create_typed_srq),
    EXTENDED | 1: Command(query.Extension, query.ExtendedDeviceResponse, query.query_device),
    EXTENDED | 18: Command(cq.ExtendedCreateCq, cq.ExtendedCqResponse, cq.create_cq),
    EXTENDED | 24: Command(qp.ExtendedCreateQp, qp.ExtendedQpResponse, qp.create_qp),
    EXTENDED | 26: Command(qp.ExtendedModifyQp, wire.ExtendedResponse, qp.modify_qp),
    EXTENDED | 50: Command(ethernet.CreateFlow, ethernet.ExtendedHandle, ethernet.create_flow),
    EXTENDED | 51: Command(ethernet.ExtendedHandle, None, ethernet.destroy_flow),
    EXTENDED | 52: Command(ethernet.CreateWq, ethernet.WqResponse, ethernet.create_wq),
    EXTENDED | 53: Command(ethernet.ModifyWq, None, ethernet.modify_wq),
    EXTENDED | 54: Command(ethernet.ExtendedHandle, ethernet.DestroyWqResponse, ethernet.destroy_wq),
    EXTENDED | 55: Command(ethernet.CreateTable, ethernet.TableResponse, ethernet.create_table),
    EXTENDED | 56: Command(ethernet.ExtendedHandle, None, ethernet.destroy_table),
}
