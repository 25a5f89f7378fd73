"""The hooks. This file is the contract between the core and a plugin.

A plugin is a module named by an entry point in the group `hcaframe`. Its functions, marked with `hookimpl`, implement
the *plugin hooks*. The *device hooks* are implemented by the `Driver` of the variant that was opened, and by no other
driver. Any plugin may wrap a device hook with `hookimpl(wrapper=True)`, and then sees every call on every device.
"""

# mypy: disable-error-code="empty-body"
from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from hcaframe.abi.work import WC, RecvWR, SendWR
    from hcaframe.engine.layouts import CQSpec, QPSpec, RQSpec
    from hcaframe.inspect.check import SavedRing
    from hcaframe.inspect.family import Family
    from hcaframe.inspect.replay import Claim
    from hcaframe.toolkit.queues import CompletionQueue, QueuePair, ReceiveQueue
    from hcaframe.toolkit.variant import Variant
    from hcaframe.uverbs.provider import Provider

hookspec = pluggy.HookspecMarker("hcaframe")
hookimpl = pluggy.HookimplMarker("hcaframe")

DEVICE_HOOKS = ("alloc_qp", "post_send", "post_recv", "poll_cq", "alloc_cq", "alloc_srq", "alloc_wq")


@hookspec(firstresult=True)
def alloc_qp(spec: QPSpec) -> QueuePair:
    """Size the rings of a new QP, allocate them from the host, and give them their first contents.

    The QP's number is already chosen, and what exceeds the profile has been refused. Grant at least `spec.cap`. The
    adapter half is then given the result's `layout`, and nothing else. What was allocated is freed with the QP.

    :raises VerbsError: EINVAL if no ring can hold what was asked for.
    """


@hookspec(firstresult=True)
def post_send(qp: QueuePair, requests: Sequence[SendWR]) -> int:
    """Write `requests` to the send ring in order, then ring the doorbell once.

    Runs each time the program posts to a QP that has reached RTS. It never waits for the adapter, and a bad key shows
    up later as an error completion, not here. `Driver` implements it on `SendQueue.write` and `announce`.

    :returns: how many were posted.
    :raises PostError: at the first request that cannot be posted. Those before it stay posted, it leaves no trace in
        the ring, and `error.index` says which one it was.
    """


@hookspec(firstresult=True)
def post_recv(rq: ReceiveQueue, requests: Sequence[RecvWR]) -> int:
    """Write `requests` to a receive ring in order, then tell the adapter. `rq` is a QP's ring, an SRQ or a WQ.

    `Driver` implements it on `ReceiveQueue.write` and `announce`. It returns and fails as `post_send` does.
    """


@hookspec(firstresult=True)
def poll_cq(cq: CompletionQueue, num_entries: int) -> list[WC]:
    """Turn up to `num_entries` CQEs into completions, oldest first, and free the slots that they cover.

    It never waits. After an empty result the core may let virtual time pass, and call it again. `Driver` implements it
    on `CompletionQueue.poll`.
    """


@hookspec(firstresult=True)
def alloc_cq(spec: CQSpec) -> CompletionQueue:
    """Allocate a ring for at least `spec.cqe` completions, with no entry valid. A resize calls it again."""


@hookspec(firstresult=True)
def alloc_srq(spec: RQSpec) -> ReceiveQueue:
    """Allocate a shared receive queue. Runs only on variants that claim `Capability.SRQ`."""


@hookspec(firstresult=True)
def alloc_wq(spec: RQSpec) -> ReceiveQueue:
    """Allocate a receive WQ. Runs only on variants that claim `Capability.WQ`."""


@hookspec
def offer_variants() -> Iterable[Variant]:
    """Give the variants that this plugin drives. Runs once, when it is loaded."""


@hookspec(firstresult=True)
def claim_case(case: Mapping[str, Any]) -> Claim | None:
    """Say how to replay a recorded case, or return None if it is another plugin's. Runs in `hcaframe replay`."""


@hookspec(firstresult=True)
def open_uverbs(variant: Variant) -> type[Provider] | None:
    """Give the vendor's part of the kernel ABI for `variant`, or None if it is another plugin's.

    Runs in `hcaframe run`. Claim by the adapter's class and not by name, so that derived variants work too.
    """


@hookspec(firstresult=True)
def open_saved_ring(variant: Variant) -> type[SavedRing] | None:
    """Give the class that sets the adapter of `variant` to read a saved ring, or None if it is another plugin's.

    Runs in `hcaframe check`. Claim by the adapter's class.
    """


@hookspec
def describe_family() -> Family:
    """Describe this plugin's segments and dumps. Runs in `hcaframe decode`, and when a ring is drawn."""
