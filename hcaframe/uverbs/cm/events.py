"""What the connection manager tells a program. Source: rdma_get_cm_event(3), and Linux's rdma/ib_cm.h."""

from __future__ import annotations

from enum import IntEnum
from typing import TYPE_CHECKING

from attrs import evolve, frozen

from hcaframe.abi.attributes import AHAttr
from hcaframe.errors import require_range

if TYPE_CHECKING:
    from hcaframe.uverbs.cm.identifier import Identifier


class EventKind(IntEnum):
    ADDR_RESOLVED = 0
    ADDR_ERROR = 1
    ROUTE_RESOLVED = 2
    ROUTE_ERROR = 3
    CONNECT_REQUEST = 4
    CONNECT_RESPONSE = 5
    UNREACHABLE = 7
    REJECTED = 8
    ESTABLISHED = 9
    DISCONNECTED = 10
    MULTICAST_JOIN = 12
    MULTICAST_ERROR = 13
    TIMEWAIT_EXIT = 15


class Refusal(IntEnum):
    """Why a request was turned down: the status of a REJECTED event."""

    TIMEOUT = 4
    INVALID_SERVICE_ID = 8
    CONSUMER_DEFINED = 28
    VENDOR_OPTION_NOT_SUPPORTED = 35


@frozen(kw_only=True)
class Terms:
    """What one side says to the other: `struct rdma_conn_param`, or for datagrams `struct rdma_ud_param`."""

    private_data: bytes = b""
    qp_num: int = 0
    responder_resources: int = 0
    initiator_depth: int = 0
    flow_control: int = 0
    retry_count: int = 0
    rnr_retry_count: int = 0
    srq: int = 0
    qkey: int = 0
    ah_attr: AHAttr | None = None
    #: The vendor and its options, for enhanced connection establishment.
    ece: tuple[int, int] = (0, 0)

    def as_heard(self, room: int) -> Terms:
        """As the other side gets them from a message with `room` bytes for private data, or else EINVAL.

        The message has no length field, so the data comes padded. One side's initiator is the other's responder.
        """
        require_range("private_data_len", len(self.private_data), room)
        return evolve(
            self,
            private_data=self.private_data.ljust(room, b"\0"),
            qp_num=self.qp_num & 0xFFFFFF,
            responder_resources=self.initiator_depth,
            initiator_depth=self.responder_resources,
            flow_control=self.flow_control & 1,
            retry_count=min(self.retry_count, 7),
            rnr_retry_count=min(self.rnr_retry_count, 7),
            srq=bool(self.srq),
        )


@frozen
class Event:
    kind: EventKind
    #: A negative errno, or a reason that the peer gave.
    status: int = 0
    terms: Terms = Terms()
    #: For CONNECT_REQUEST, the passive end of the new connection.
    child: Identifier | None = None
