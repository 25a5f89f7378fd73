"""One end of the exchange of messages that makes and ends a connection. Source: Linux, core/cm.c and core/cma.c.

A message is a call on the other end. It arrives at once, or when the path is up again.
"""

from __future__ import annotations

import errno
from collections.abc import Callable
from enum import Enum, auto

from attrs import evolve

from hcaframe.engine.clock import Clock, Timer
from hcaframe.errors import VerbsError, invalid
from hcaframe.uverbs.cm.addresses import PACKET_LIFE_TIME, Path
from hcaframe.uverbs.cm.events import Event, EventKind, Refusal, Terms

_TICK = 4.096e-6
#: Seconds until Linux gives up on an answer: it sends a message 16 times, 4.3 s apart.
PATIENCE = 16 * _TICK * 2**20
#: Seconds until a request that a fault has swallowed is given up. No test should have to wait for `PATIENCE`.
FAULT_PATIENCE = 1.0
_RESEND_INTERVAL = 0.1
_TIMEWAIT = _TICK * 2 ** (PACKET_LIFE_TIME + 1)
_TIMED_OUT = -errno.ETIMEDOUT


class State(Enum):
    REQUEST_SENT = auto()
    REQUEST_RECEIVED = auto()
    REPLY_SENT = auto()
    REPLY_RECEIVED = auto()
    ESTABLISHED = auto()
    DISCONNECT_SENT = auto()
    DISCONNECT_RECEIVED = auto()
    OVER = auto()


_UNFINISHED = (State.REQUEST_SENT, State.REQUEST_RECEIVED, State.REPLY_SENT, State.REPLY_RECEIVED)


class Handshake:
    """For RC and UC: request, reply and ready-to-use; later, disconnect request and reply."""

    #: Bytes of private data in each message. A request's first 36 bytes hold the IP addresses.
    request_room, reply_room, reject_room = 56, 196, 148

    def __init__(self, clock: Clock, path: Path, psn: int, post: Callable[[Event], None]) -> None:
        self.path = path
        #: The first PSN that this end expects.
        self.psn = psn
        self.state = State.OVER
        #: What has been agreed so far, from this end's point of view; `qp_num` is the peer's.
        self.terms = Terms()
        self.peer: Handshake | None = None
        self._clock = clock
        self._post = post
        self._timers: list[Timer] = []

    def request(self, terms: Terms, deliver: Callable[[Terms], bool], patience: float = PATIENCE) -> None:
        """`deliver` takes the request to its listener, and returns False if it should be sent again."""
        heard = terms.as_heard(self.request_room)
        self.terms = evolve(terms, retry_count=heard.retry_count)
        self._enter(State.REQUEST_SENT)
        self._later(patience, self._give_up)
        self._send(lambda: deliver(heard))

    def answer(self, peer: Handshake, terms: Terms) -> None:
        """Become the passive end. From now on the active end waits for as long as the program takes to decide."""
        self.peer, peer.peer = peer, self
        self.terms = terms
        self._enter(State.REQUEST_RECEIVED)
        peer._enter(State.REQUEST_SENT)

    def accept(self, terms: Terms) -> None:
        self._require("accept", State.REQUEST_RECEIVED)
        try:
            heard = terms.as_heard(self.reply_room)
        except VerbsError:
            self.reject(Refusal.CONSUMER_DEFINED)
            raise
        self._reply(terms, heard)

    def confirm(self) -> None:
        """The active end's QP is ready."""
        self._require("establish", State.REPLY_RECEIVED)
        self._enter(State.ESTABLISHED)
        self._tell(Handshake._on_ready)

    def assume_established(self) -> None:
        """The passive end has seen data, which overtook the confirmation."""
        if self.state is State.ESTABLISHED:
            raise VerbsError(errno.EISCONN, "the connection is already established")
        self._require("establish", State.REPLY_SENT)
        self._on_ready()

    def reject(self, reason: Refusal, private_data: bytes = b"") -> None:
        self._require("reject", *_UNFINISHED)
        heard = Terms(private_data=private_data).as_heard(self.reject_room)
        self._enter(State.OVER)
        self._tell(lambda peer: peer.on_reject(reason, heard.private_data))

    def disconnect(self) -> None:
        """Start to disconnect, or agree to. In any other state it does nothing, and succeeds."""
        if self.state is State.ESTABLISHED:
            self._enter(State.DISCONNECT_SENT)
            self._later(PATIENCE, lambda: self._finish(Event(EventKind.DISCONNECTED, _TIMED_OUT)))
            self._tell(Handshake._on_disconnect)
        elif self.state is State.DISCONNECT_RECEIVED:
            self._finish()
            self._tell(Handshake._on_disconnected)

    def close(self) -> None:
        """The program has destroyed its identifier, or died."""
        self._post = lambda _event: None
        if self.state in _UNFINISHED:
            self.reject(Refusal.TIMEOUT if self.state is State.REQUEST_SENT else Refusal.CONSUMER_DEFINED)
            return
        self.disconnect()
        if self.state is State.DISCONNECT_SENT:
            self._enter(State.OVER)  # Nobody is left to send it again, so an outage loses it.

    def on_reject(self, reason: Refusal, private_data: bytes = b"") -> None:
        if self.state is not State.OVER:
            self._enter(State.OVER)
            self._post(self._rejection(reason, Terms(private_data=private_data).as_heard(self.reject_room)))

    def _rejection(self, reason: Refusal, terms: Terms) -> Event:
        return Event(EventKind.REJECTED, reason, terms)

    def _reply(self, terms: Terms, heard: Terms) -> None:
        self.terms = evolve(
            self.terms, responder_resources=terms.responder_resources, initiator_depth=terms.initiator_depth
        )
        self._enter(State.REPLY_SENT)
        self._later(PATIENCE, self._give_up)
        self._tell(lambda peer: peer._on_reply(heard))

    def _on_reply(self, terms: Terms) -> None:
        if self.state is State.REQUEST_SENT:
            # Only the request has a retry count, and it holds for both ends.
            self.terms = evolve(terms, retry_count=self.terms.retry_count)
            self._enter(State.REPLY_RECEIVED)
            self._post(Event(EventKind.CONNECT_RESPONSE, 0, evolve(terms, retry_count=0)))

    def _on_ready(self) -> None:
        if self.state is State.REPLY_SENT:
            self._enter(State.ESTABLISHED)
            self._post(Event(EventKind.ESTABLISHED))

    def _on_disconnect(self) -> None:
        if self.state in (State.ESTABLISHED, State.REPLY_SENT, State.DISCONNECT_SENT):
            self._enter(State.DISCONNECT_RECEIVED)
            self._post(Event(EventKind.DISCONNECTED))
        elif self.state is State.OVER:
            self._tell(Handshake._on_disconnected)

    def _on_disconnected(self) -> None:
        if self.state is State.DISCONNECT_SENT:
            self._finish(Event(EventKind.DISCONNECTED))

    def _give_up(self) -> None:
        self._enter(State.OVER)
        self._post(Event(EventKind.UNREACHABLE, _TIMED_OUT))

    def _finish(self, event: Event | None = None) -> None:
        self._enter(State.OVER)
        if event:
            self._post(event)
        self._clock.call_later(_TIMEWAIT, lambda: self._post(Event(EventKind.TIMEWAIT_EXIT)))

    def _require(self, action: str, *states: State) -> None:
        if self.state not in states:
            raise invalid(f"cannot {action} in the state {self.state.name}")

    def _enter(self, state: State) -> None:
        """A new state drops the old one's deadline, and its message if that has not arrived."""
        self.state = state
        while self._timers:
            self._timers.pop().cancel()

    def _later(self, seconds: float, action: Callable[[], None]) -> None:
        self._timers.append(self._clock.call_later(seconds, action))

    def _tell(self, message: Callable[[Handshake], None]) -> None:
        def deliver() -> bool:
            if self.peer:
                message(self.peer)
            return True

        self._send(deliver)

    def _send(self, deliver: Callable[[], bool], left: float = PATIENCE) -> None:
        if not (self.path.is_up and deliver()) and left > 0:
            self._later(_RESEND_INTERVAL, lambda: self._send(deliver, left - _RESEND_INTERVAL))


class Lookup(Handshake):
    """For UD: one request, and a reply that names the QP behind a port number. No connection remains."""

    request_room, reply_room, reject_room = 180, 136, 136
    _UNSUPPORTED, _REJECTED = 1, 2

    def _reply(self, terms: Terms, heard: Terms) -> None:
        self._enter(State.OVER)
        self._tell(lambda peer: peer._on_reply(heard))

    def _on_reply(self, terms: Terms) -> None:
        if self.state is State.REQUEST_SENT:
            self._enter(State.OVER)
            self._post(Event(EventKind.ESTABLISHED, 0, evolve(terms, ah_attr=self.path.ah_attr)))

    def _rejection(self, reason: Refusal, terms: Terms) -> Event:
        status = self._UNSUPPORTED if reason is Refusal.INVALID_SERVICE_ID else self._REJECTED
        return Event(EventKind.UNREACHABLE, status, terms)
