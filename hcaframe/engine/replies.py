"""What comes of a message."""

from __future__ import annotations

from enum import Enum, auto

from attrs import define

from hcaframe.abi.enums import WCStatus
from hcaframe.buffers.memory import Bytes
from hcaframe.rules import RuleBroken, Violation


class Answer(Enum):
    ACK = auto()
    #: The receiver is not ready; try again after `rnr_timer`.
    RNR = auto()
    #: A NAK for a PSN that is ahead of the expected one.
    SEQUENCE = auto()
    #: A NAK that fails the request with `status`.
    NAK = auto()
    #: Nothing comes back.
    SILENCE = auto()


@define
class Reply:
    """Only RC replies travel. On other transports one just says whether there is something to report."""

    answer: Answer
    #: Why it is not an ACK. It is a `Violation` where the responder has already recorded it.
    reason: RuleBroken | Violation | None = None
    status: WCStatus = WCStatus.SUCCESS
    #: What a read or an atomic returns.
    data: Bytes = b""
    rnr_timer: int = 0
    #: An RNR that every retry will meet again, until something else happens.
    is_lasting: bool = False


ACK = Reply(Answer.ACK)


def silence(reason: RuleBroken | None = None) -> Reply:
    return Reply(Answer.SILENCE, reason)
