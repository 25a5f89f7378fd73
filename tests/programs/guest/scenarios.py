"""Small programs, chosen by name on the command line. Each prints what it saw."""

import ctypes
import errno
import itertools
import mmap
import os
import select
import signal
import socket
import sys
import threading

import pyverbs.enums as e
from endpoint import ALL_RIGHTS, Endpoint, connected_pair, open_device, status_name
from pyverbs.cq import CompChannel
from pyverbs.flow import Flow, FlowAttr
from pyverbs.mr import MR
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import QP, QPAttr, QPCap, QPEx, QPInitAttr, QPInitAttrEx
from pyverbs.wq import WQ, RwqIndTable, RwqIndTableInitAttr, RxHashConf, WQAttr, WQInitAttr
from pyverbs.wr import SGE, RecvWR


def say(*words):
    print(*words, flush=True)


def send_on_request(timeout):
    """Sends one message for each line of input, from the first device to the last."""
    sender, receiver = Endpoint(open_device(0)), Endpoint(open_device(-1))
    sender.connect(receiver.address, int(timeout))
    receiver.connect(sender.address)
    say("ready", os.getpid(), sender.qp.qp_num)
    for line in sys.stdin:
        receiver.receive()
        sender.post()
        say("posted", line.strip())
        say(line.strip(), sender.status())


def watch_events():
    context = open_device()
    say("ready")
    for _ in range(2):
        event = context.get_async_event()
        with open(f"/sys/class/infiniband/{context.name}/ports/1/state") as state:
            say(e.ibv_event_type(event.event_type).name, context.query_port(1).state, state.read().strip())
        event.ack()


def bad_key():
    sender, _receiver = connected_pair()
    sender.post(lkey=0xBAD)
    sender.post()
    for _ in range(2):
        print(sender.status(), file=sys.stderr, flush=True)
    sender.receive()
    say("a receive posted in ERR:", sender.status())


def lose_peer(how, opcode):
    """Streams to a child until that is killed, execs, or is killed while its own child holds the device open."""
    (from_child, to_parent), (from_parent, to_child) = os.pipe(), os.pipe()
    if not (child := os.fork()):
        victim = Endpoint()
        os.write(to_parent, victim.address.encode())
        victim.connect(os.read(from_parent, 999))
        os.close(to_child)
        if how == "orphan" and not os.fork():
            os.read(from_parent, 1)
            os._exit(0)
        os.write(to_parent, b"ready")
        os.read(from_parent, 1)
        os.execlp("cat", "cat", f"/proc/self/fd/{os.dup2(from_parent, 9)}")
    survivor = Endpoint()
    survivor.connect(os.read(from_child, 999), timeout=10)
    os.write(to_child, survivor.address.encode())
    os.read(from_child, 5)
    count, status = 0, "SUCCESS"
    while status == "SUCCESS":
        survivor.post(getattr(e, f"IBV_WR_RDMA_{opcode}"))
        if (count := count + 1) == 5:
            os.write(to_child, b"x") if how == "exec" else os.kill(child, signal.SIGKILL)
        status = survivor.status()
    say(status, count >= 5)


def kill_streams():
    """Kills a child while both ends stream sends to each other."""
    ends = []  # Kept, or a child would destroy its parent's.
    for lap in range(3):
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        child = os.fork()
        line, end = ours if child else theirs, Endpoint(size=1 << 20)
        ends.append(end)
        line.send(end.address.encode())
        end.connect(line.recv(999), timeout=10)
        for _ in range(32):
            end.receive(1 << 20)
        line.send(b"ready")
        line.recv(5)
        for _ in range(32):
            end.post(length=1 << 18)
        for count in itertools.count():
            completion = end.completion()
            if completion.status:
                break
            end.receive(1 << 20) if completion.opcode == e.IBV_WC_RECV else end.post(length=1 << 18)
            if child and count == 70 + 7 * lap:
                os.kill(child, signal.SIGKILL)
        say(status_name(completion))


def many_queues():
    """Rings for more QPs at once than there are doorbell registers, so most doorbells are overwritten unseen."""
    first, second = Endpoint(), Endpoint()
    pairs = [connected_pair(Endpoint(beside=first), Endpoint(beside=second)) for _ in range(40)]
    first.mr.write(bytes(range(200)), 200)
    for lap in range(5):
        for number, (sender, _) in enumerate(pairs):
            sender.post(e.IBV_WR_RDMA_WRITE, length=1, offset=40 * lap + number)
        assert {first.status() for _ in pairs} == {"SUCCESS"}
    say(second.mr.read(200, 0) == bytes(range(200)))


def threads():
    def exchange(mark):
        sender, receiver = connected_pair(Endpoint(context), Endpoint(context))
        for number in range(20):
            sender.mr.write(bytes([mark, number]), 2)
            receiver.receive()
            sender.post()
            arrived.append(
                (sender.status(), receiver.status(), receiver.mr.read(2, 0))
                == ("SUCCESS", "SUCCESS", bytes([mark, number]))
            )

    context, arrived = open_device(), []
    workers = [threading.Thread(target=exchange, args=(mark,)) for mark in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    say(arrived.count(True))


def sizes():
    """Writes and reads back sizes on both sides of each threshold in the bridge's copying."""
    writer, target = connected_pair(Endpoint(size=1 << 21), Endpoint(size=1 << 21))
    for size in (1, 2, 1023, 1025, 4097, 16383, 16384, 16385, (1 << 20) + 3):
        data = os.urandom(size)
        writer.mr.write(data, size, 1)
        target.mr.write(bytes(size + 2), size + 2)
        writer.post(e.IBV_WR_RDMA_WRITE, size, offset=1)
        assert (writer.status(), target.mr.read(size + 2, 0)) == ("SUCCESS", b"\0" + data + b"\0")
        writer.mr.write(bytes(size), size, 1)
        writer.post(e.IBV_WR_RDMA_READ, size, offset=1)
        assert (writer.status(), writer.mr.read(size, 1)) == ("SUCCESS", data)
    say("intact")


def unread_event():
    """Destroying a CQ takes back its unread event. Were it counted as read, libibverbs would wait for ever."""
    context = open_device()
    channel = CompChannel(context)
    sender, _receiver = connected_pair(Endpoint(context, channel=channel))
    sender.cq.req_notify()
    before = set(select.select(pipes(), [], [], 0)[0])
    sender.post(e.IBV_WR_RDMA_WRITE)
    (ready,) = select.select(list(set(pipes()) - before), [], [])[0]
    sender.qp.close()
    sender.cq.close()
    say("still readable:", bool(select.select([ready], [], [], 0)[0]))


def pipes():
    links = {int(fd): f"/proc/self/fd/{fd}" for fd in os.listdir("/proc/self/fd")}
    return [fd for fd, link in links.items() if fd > 2 and os.path.exists(link) and "pipe" in os.readlink(link)]


def register_badly():
    pd = Endpoint().pd
    libc = ctypes.CDLL(None)
    pages = mmap.mmap(-1, 3 * 4096)
    start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    libc.mprotect(ctypes.c_void_p(start), 4096, mmap.PROT_READ)
    libc.mprotect(ctypes.c_void_p(start + 8192), 4096, 0)
    for offset, length, access in ((0, 8192, 0), (0, 8192, ALL_RIGHTS), (4096, 4096, ALL_RIGHTS), (4096, 4097, 0)):
        try:
            MR(pd, length, access, address=start + offset)
            say("registered")
        except PyverbsRDMAError as refusal:
            say(errno.errorcode[refusal.error_code])


def unmap_source():
    sender, _receiver = connected_pair()
    pages = mmap.mmap(-1, 1 << 20)
    sender.mr = MR(sender.pd, 4096, 0, address=ctypes.addressof(ctypes.c_char.from_buffer(pages)))
    pages.close()
    sender.post(e.IBV_WR_RDMA_WRITE)
    say(sender.status())


def post_then_command():
    """A command must find the work that was posted before it already done."""
    sender, target = connected_pair()
    sender.mr.write(b"first", 5)
    sender.post(e.IBV_WR_RDMA_WRITE)
    sender.qp.modify(QPAttr(qp_state=e.IBV_QPS_ERR), e.IBV_QP_STATE)
    say(sender.status(), target.mr.read(5, 0).decode())


def padded_receive():
    sender, receiver = connected_pair(second=Endpoint(create_flags=e.IBV_QP_CREATE_PCI_WRITE_END_PADDING))
    sender.mr.write(b"x" * 100, 100)
    receiver.receive(length=1024, offset=-receiver.mr.buf % 128)
    receiver.mr.write(bytes(2048), 2048)
    sender.post(length=100)
    say(receiver.status(), len(receiver.mr.read(1024, -receiver.mr.buf % 128).rstrip(b"\0")))


def padded_wq():
    """A frame of 100 bytes goes by a flow rule and an indirection table to a WQ that pads."""
    end = Endpoint()
    context, pd, mr = end.context, end.pd, end.mr
    flags = {"comp_mask": e.IBV_WQ_INIT_ATTR_FLAGS, "create_flags": e.IBV_WQ_FLAGS_PCI_WRITE_END_PADDING}
    wq = WQ(context, WQInitAttr(wq_pd=pd, wq_cq=end.cq, max_wr=8, max_sge=1, **flags))
    wq.modify(WQAttr(attr_mask=e.IBV_WQ_ATTR_STATE, wq_state=e.IBV_WQS_RDY))
    table = RwqIndTable(context, RwqIndTableInitAttr(1, [wq, wq]))
    hashing = RxHashConf(e.IBV_RX_HASH_FUNC_TOEPLITZ, 40, [7] * 40, e.IBV_RX_HASH_SRC_IPV4)
    mask = e.IBV_QP_INIT_ATTR_PD | e.IBV_QP_INIT_ATTR_RX_HASH | e.IBV_QP_INIT_ATTR_IND_TABLE
    receiver = QPEx(
        context, QPInitAttrEx(e.IBV_QPT_RAW_PACKET, comp_mask=mask, pd=pd, hash_conf=hashing, ind_table=table)
    )
    _flow = Flow(receiver, FlowAttr())
    end.qp, end.peer = (
        QP(pd, QPInitAttr(e.IBV_QPT_RAW_PACKET, scq=end.cq, rcq=end.cq, cap=QPCap(max_send_wr=8)), QPAttr()),
        {"rkey": 0, "addr": 0},
    )
    start = 1024 + -mr.buf % 128
    mr.write(b"x" * 100 + bytes(3000), 3100)
    wq.post_recv(RecvWR(num_sge=1, sg=[SGE(mr.buf + start, 1024, mr.lkey)]))
    end.post(length=100)
    assert (end.status(), end.status()) == ("SUCCESS", "SUCCESS")
    say(len(mr.read(1024, start).rstrip(b"\0")))
    os._exit(0)  # pyverbs would destroy these in the wrong order.


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
