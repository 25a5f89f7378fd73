"""The vendor-neutral form of a send WQE, which an adapter hands to the engine."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from attrs import define, field, frozen

from hcaframe.abi.attributes import AHAttr
from hcaframe.abi.enums import Opcode
from hcaframe.abi.work import MWBind
from hcaframe.buffers.memory import Bytes
from hcaframe.rules import RuleBroken

if TYPE_CHECKING:
    from hcaframe.engine.routes import Route

#: A scatter or gather entry: (length, lkey, address). One of length 0 is skipped.
Entry: TypeAlias = tuple[int, int, int]


@frozen(cache_hash=True)
class Destination:
    """Where a datagram goes. Parsing it is slow, so an adapter should cache it by the segment's bytes."""

    av: AHAttr
    qpn: int
    qkey: int
    #: Special QPs only: the P_Key in the header that the driver built.
    pkey: int | None = None


@define(eq=False)
class Operation:
    """One send WQE. Pass the first four by position, and assign what else the opcode needs."""

    #: The adapter's own. It comes back with the completion.
    token: Any
    opcode: Opcode
    #: FENCE, SIGNALED and SOLICITED, as a plain integer. The engine adds SIGNALED where the QP's layout says so.
    flags: int
    entries: Sequence[Entry]
    #: Inline data, copied out of the ring. It goes before whatever `entries` gather.
    inline: bytes = b""
    #: The immediate, or the key to invalidate.
    imm: int = 0
    remote_addr: int = 0
    rkey: int = 0
    #: Atomics: (compare_add, swap), as in a request. A fetch-and-add adds the first.
    operands: tuple[int, int] = (0, 0)
    destination: Destination | None = None
    bind: MWBind | None = None
    #: Set if the WQE must fail in its turn.
    flaw: RuleBroken | None = None

    # The engine sets the rest on the way, and a completion writer may read them.
    #: What is sent; for a read or an atomic, in the end, what came back.
    payload: Bytes = field(init=False, repr=False)
    length: int = field(init=False, repr=False)
    psn: int = field(init=False, repr=False)
    next_psn: int = field(init=False, repr=False)
    route: Route = field(init=False, repr=False)

    @classmethod
    def malformed(cls, token: Any, flaw: RuleBroken) -> Operation:
        """A WQE that breaks a rule. It completes in its turn, with the rule's status."""
        return cls(token, Opcode.SEND, 0, (), flaw=flaw)
