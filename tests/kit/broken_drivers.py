"""A plugin of drivers that each make one mistake. It is also a pytest plugin, which keeps the run short."""

from attrs import evolve

import hcaframe
from hcaframe import SGE, Capability, Opcode, SendFlags, WCFlags, WCOpcode, WCStatus
from hcaframe_mlx4.variants import CONNECTX, CONNECTX3
from hcaframe_mlx5.variants import CONNECTX5
from hcaframe_mthca.variants import ARBEL, TAVOR

SWAP = Opcode.ATOMIC_CMP_AND_SWP
VARIANTS = []
#: For each variant, the area of the kit that must catch it.
AREAS = {}


def mistake(hook, base, area, **changes):
    """Derive a variant whose `hook` passes each queue that it makes to the decorated function."""

    def derive(spoil):
        class Broken(base.driver):
            def allocate(self, spec):
                queue = getattr(base.driver, hook)(self, spec)
                if getattr(spec, "srq_num", None) is None:
                    spoil(queue)
                return queue

        setattr(Broken, hook, Broken.allocate)
        VARIANTS.append(evolve(base, name=spoil.__name__, driver=Broken, **changes))
        AREAS[spoil.__name__] = area

    return derive


def in_qp(base, area, **changes):
    return mistake("alloc_qp", base, area, **changes)


def in_cq(base, area):
    return mistake("alloc_cq", base, area)


def wrap(holder, name, replacement):
    """`replacement` gets the original method first."""
    original = getattr(holder, name)
    setattr(holder, name, lambda *arguments: replacement(original, *arguments))


def edit_sends(qp, edit):
    wrap(qp.sq, "write", lambda write, wr, flags, inline: write(evolve(wr, **edit(wr)), flags, inline))


def edit_flags(qp, edit):
    wrap(qp.sq, "write", lambda write, wr, flags, inline: write(wr, int(edit(flags)), inline))


def edit_completions(cq, edit):
    wrap(cq, "poll", lambda poll, limit: [evolve(wc, **edit(wc)) for wc in poll(limit)])


@in_qp(CONNECTX5, "send")
def sound(qp):
    """The control: it goes through the same wrappers, and changes nothing."""
    edit_sends(qp, lambda wr: {})
    edit_flags(qp, lambda flags: flags)


@in_qp(TAVOR, "send")
def length_one_short(qp):
    edit_sends(qp, lambda wr: {"sg_list": [evolve(sge, length=max(sge.length - 1, 0)) for sge in wr.sg_list]})


@in_qp(ARBEL, "rdma")
def length_cut_to_16_bits(qp):
    edit_sends(qp, lambda wr: {"sg_list": [evolve(sge, length=sge.length & 0xFFFF) for sge in wr.sg_list]})


@in_qp(CONNECTX, "send")
def gather_list_reversed(qp):
    edit_sends(qp, lambda wr: {"sg_list": wr.sg_list[::-1]})


@in_qp(CONNECTX3, "send")
def only_the_first_scatter_entry(qp):
    wrap(qp.rq, "write", lambda write, wr: write(evolve(wr, sg_list=wr.sg_list[:1])))


@in_qp(CONNECTX5, "atomics")
def atomic_operands_swapped(qp):
    edit_sends(qp, lambda wr: {"compare_add": wr.swap, "swap": wr.compare_add} if wr.opcode is SWAP else {})


@in_qp(ARBEL, "atomics")
def addend_cut_to_32_bits(qp):
    edit_sends(qp, lambda wr: {"compare_add": wr.compare_add & 0xFFFFFFFF} if not wr.swap else {})


@in_qp(TAVOR, "rdma")
def remote_address_cut_to_32_bits(qp):
    edit_sends(qp, lambda wr: {"remote_addr": wr.remote_addr & 0xFFFFFFFF})


@in_qp(CONNECTX, "send")
def immediate_in_host_order(qp):
    edit_sends(qp, lambda wr: {"imm_data": int.from_bytes(wr.imm_data.to_bytes(4), "little")})


@in_qp(CONNECTX3, "datagrams")
def remote_qkey_ignored(qp):
    edit_sends(qp, lambda wr: {"remote_qkey": 0x80000000})


@in_qp(ARBEL, "schedules")
def fence_dropped(qp):
    edit_flags(qp, lambda flags: flags & ~SendFlags.FENCE)


@in_qp(CONNECTX5, "cq_events")
def solicited_dropped(qp):
    edit_flags(qp, lambda flags: flags & ~SendFlags.SOLICITED)


@in_qp(TAVOR, "posting")
def always_signalled(qp):
    edit_flags(qp, lambda flags: flags | SendFlags.SIGNALED)


@in_qp(CONNECTX3, "inline")
def inline_data_left_in_place(qp):
    wrap(qp.sq, "write", lambda write, wr, flags, inline: write(wr, flags & 7, None))


@in_qp(CONNECTX5, "posting")
def one_slot_more_than_granted(qp):
    qp.sq.capacity += 1


@in_qp(CONNECTX5, "rings")
def off_by_one_at_the_wrap(qp):
    def write_early(write, wr):
        is_last = qp.rq.head % qp.rq.ring.slots == qp.rq.ring.slots - 1
        qp.rq.head += is_last
        write(wr)
        qp.rq.head -= is_last

    wrap(qp.rq, "write", write_early)


@in_qp(CONNECTX, "rings")
def receive_counter_cut_to_8_bits(qp):
    def announce(count):
        qp.rq.ring.record[:] = (qp.rq.head & 0xFF).to_bytes(4)

    qp.rq.announce = announce


@in_qp(CONNECTX3, "rings")
def no_terminator(qp):
    def write_entries_alone(write, wr):
        ring = qp.rq.ring
        start = qp.rq.head % ring.slots * ring.stride
        rest = slice(start + 16 * len(wr.sg_list), start + ring.stride)
        stale = bytes(ring.view[rest])
        write(wr)
        ring.view[rest] = stale

    wrap(qp.rq, "write", write_entries_alone)


@in_qp(CONNECTX5, "send")
def no_doorbell_for_a_list(qp):
    wrap(qp.sq, "announce", lambda announce, count: count == 1 and announce(count))


@in_qp(CONNECTX, "qp_states")
def receive_ring_not_reset(qp):
    qp.rq.reset = lambda: None


@in_qp(ARBEL, "protection")
def entries_shortened_to_hide_overruns(qp):
    edit_sends(qp, lambda wr: {"sg_list": [SGE(e.addr, e.length - e.addr % 2, e.lkey) for e in wr.sg_list]})


@in_qp(
    ARBEL,
    "end_padding",
    profile=evolve(ARBEL.profile, capabilities=ARBEL.profile.capabilities | Capability.END_PADDING),
)
def claims_padding_that_it_lacks(qp):
    pass


@mistake("alloc_srq", CONNECTX3, "shared_receives")
def srq_slots_freed_in_order(srq):
    wrap(srq, "retire", lambda retire, slot: retire(srq.tail % srq.ring.slots))


@in_cq(TAVOR, "rings")
def loses_one_completion_in_a_hundred(cq):
    wrap(cq, "poll", lambda poll, limit: [wc for wc in poll(limit) if wc.wr_id != 100])


@in_cq(ARBEL, "errors")
def loses_flushes(cq):
    wrap(cq, "poll", lambda poll, limit: [wc for wc in poll(limit) if wc.status is not WCStatus.WR_FLUSH_ERR])


@in_cq(CONNECTX, "completions")
def completions_newest_first(cq):
    wrap(cq, "poll", lambda poll, limit: poll(limit)[::-1])


@in_cq(CONNECTX5, "completions")
def polls_more_than_asked(cq):
    wrap(cq, "poll", lambda poll, limit: poll(limit + 1))


@in_cq(CONNECTX3, "send")
def wr_id_cut_to_32_bits(cq):
    edit_completions(cq, lambda wc: {"wr_id": wc.wr_id & 0xFFFFFFFF})


@in_cq(TAVOR, "datagrams")
def source_qp_cut_to_16_bits(cq):
    edit_completions(cq, lambda wc: {"src_qp": wc.src_qp & 0xFFFF})


@in_cq(CONNECTX5, "send")
def immediate_of_zero_not_flagged(cq):
    edit_completions(cq, lambda wc: {} if wc.imm_data else {"wc_flags": wc.wc_flags & ~WCFlags.WITH_IMM})


@in_cq(ARBEL, "rdma")
def write_with_immediate_reported_as_recv(cq):
    edit_completions(cq, lambda wc: {"opcode": min(wc.opcode, WCOpcode.RECV)})


@in_cq(CONNECTX, "faults")
def one_syndrome_mistranslated(cq):
    edit_completions(cq, lambda wc: {"status": WCStatus.GENERAL_ERR} if wc.status is WCStatus.BAD_RESP_ERR else {})


@in_cq(CONNECTX3, "cq_events")
def arms_for_every_completion(cq):
    wrap(cq, "arm", lambda arm, solicited_only: arm(False))


@hcaframe.hookimpl
def offer_variants():
    return VARIANTS


def pytest_collection_modifyitems(items):
    """Try each driver on its own area only."""
    items[:] = [item for item in items if item.path.stem == f"test_{AREAS[dict(item.user_properties)['variant']]}"]
