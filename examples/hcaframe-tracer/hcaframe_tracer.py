"""Logs each call of the four main hooks, on every device and whatever its driver. It is no driver itself.

See the calls with `logging.basicConfig(level=logging.DEBUG)`, or `pytest --log-level=DEBUG`.
"""

import logging
from collections.abc import Generator, Sequence
from typing import TypeVar

from hcaframe import WC, RecvWR, SendWR, VerbsError, hookimpl
from hcaframe.toolkit import CompletionQueue, QPSpec, QueuePair, ReceiveQueue

HCAFRAME_API = 1
T = TypeVar("T")
log = logging.getLogger("hcaframe_tracer")


def _traced(hook: str, *arguments: object) -> Generator[None, T, T]:
    try:
        result = yield
    except VerbsError as error:
        log.debug("%s%r refused: %s", hook, arguments, error)
        raise
    log.debug("%s%r -> %r", hook, arguments, result)
    return result


@hookimpl(wrapper=True)
def alloc_qp(spec: QPSpec) -> Generator[None, QueuePair, QueuePair]:
    return (yield from _traced("alloc_qp", spec))


@hookimpl(wrapper=True)
def post_send(qp: QueuePair, requests: Sequence[SendWR]) -> Generator[None, int, int]:
    return (yield from _traced("post_send", qp, requests))


@hookimpl(wrapper=True)
def post_recv(rq: ReceiveQueue, requests: Sequence[RecvWR]) -> Generator[None, int, int]:
    return (yield from _traced("post_recv", rq.ring, requests))


@hookimpl(wrapper=True)
def poll_cq(cq: CompletionQueue, num_entries: int) -> Generator[None, list[WC], list[WC]]:
    return (yield from _traced("poll_cq", cq.ring, num_entries))
