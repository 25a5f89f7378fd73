"""Opcodes and send flags as plain integers, and which opcodes belong together.

The paths that run for each message use these: an `IntFlag` operator costs as much as writing a WQE.
"""

from hcaframe.abi.enums import Opcode, QPType, SendFlags

FENCE = int(SendFlags.FENCE)
SIGNALED = int(SendFlags.SIGNALED)
SOLICITED = int(SendFlags.SOLICITED)
INLINE = int(SendFlags.INLINE)

SENDS = frozenset({Opcode.SEND, Opcode.SEND_WITH_IMM, Opcode.SEND_WITH_INV})
WRITES = frozenset({Opcode.RDMA_WRITE, Opcode.RDMA_WRITE_WITH_IMM})
ATOMICS = frozenset({Opcode.ATOMIC_CMP_AND_SWP, Opcode.ATOMIC_FETCH_AND_ADD})
WITH_IMMEDIATE = frozenset({Opcode.SEND_WITH_IMM, Opcode.RDMA_WRITE_WITH_IMM})
WITH_INVALIDATE = frozenset({Opcode.SEND_WITH_INV, Opcode.LOCAL_INV})
#: Their payload travels to the responder.
OUTBOUND = SENDS | WRITES
#: Their data comes back from the responder.
INBOUND = ATOMICS | {Opcode.RDMA_READ}
#: They name a remote address and key.
REMOTE = WRITES | INBOUND
#: They never leave the adapter.
LOCAL = frozenset({Opcode.LOCAL_INV, Opcode.BIND_MW})

#: What an adapter calls a WQE that only completes, such as a signalled NOP. No request can ask for it.
NO_OPERATION = Opcode.DRIVER1

_DATAGRAM = frozenset({Opcode.SEND, Opcode.SEND_WITH_IMM})
#: What each transport may post. Source: ibv_post_send(3).
ALLOWED_OPCODES = {
    QPType.SMI: _DATAGRAM,
    QPType.GSI: _DATAGRAM,
    QPType.UD: _DATAGRAM,
    QPType.UC: OUTBOUND | LOCAL,
    QPType.RC: OUTBOUND | LOCAL | INBOUND,
    QPType.RAW_PACKET: frozenset({Opcode.SEND}),
}
SPECIAL_QP_TYPES = frozenset({QPType.SMI, QPType.GSI})
DATAGRAM_QP_TYPES = SPECIAL_QP_TYPES | {QPType.UD}
