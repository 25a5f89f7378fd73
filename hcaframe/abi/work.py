"""Work requests and completions. They are plain records: a post checks them, and they may be changed and reused."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

from attrs import define, frozen

from hcaframe.abi.attributes import AHAttr
from hcaframe.abi.enums import Opcode, WCFlags, WCOpcode, WCStatus

if TYPE_CHECKING:
    from hcaframe.rules import Violation

NO_WC_FLAGS = WCFlags(0)


@define
class SGE:
    """One scatter or gather entry. `mr.sge()` makes them."""

    addr: int
    length: int
    lkey: int


class AddressHandle(Protocol):
    """What a driver sees of an AH."""

    attr: AHAttr
    #: Whatever the driver's `alloc_ah` returned.
    vector: Any


@frozen(kw_only=True)
class MWBind:
    """What a BIND_MW request binds. `mw.bind_request()` makes the request."""

    #: The window's key before the bind, and after it.
    mw_rkey: int
    rkey: int
    #: The key of the region, and the part of it that the window opens. A length of 0 unbinds a type 1 window.
    mr_lkey: int
    addr: int
    length: int
    access: int
    #: 1 or 2; 0 from an adapter whose WQE does not say.
    mw_type: int = 0


@define
class RecvWR:
    wr_id: int = 0
    sg_list: Sequence[SGE] = ()


@define
class SendWR:
    """A send request. An opcode ignores the fields that it does not need."""

    wr_id: int = 0
    opcode: Opcode = Opcode.SEND
    sg_list: Sequence[SGE] = ()
    flags: int = 0
    #: A number. It travels big-endian, and the receiver's completion holds the same number.
    imm_data: int = 0
    invalidate_rkey: int = 0
    remote_addr: int = 0
    rkey: int = 0
    compare_add: int = 0
    swap: int = 0
    ah: AddressHandle | None = None
    remote_qpn: int = 0
    remote_qkey: int = 0
    #: QP1 only.
    pkey_index: int = 0
    bind: MWBind | None = None


@define
class WC:
    """A completion. After an error only `wr_id`, `status`, `qp_num`, `vendor_err` and `reason` are defined."""

    wr_id: int
    status: WCStatus
    opcode: WCOpcode
    byte_len: int
    qp_num: int
    wc_flags: WCFlags = NO_WC_FLAGS
    imm_data: int = 0
    src_qp: int = 0
    slid: int = 0
    sl: int = 0
    dlid_path_bits: int = 0
    pkey_index: int = 0
    vendor_err: int = 0
    #: Nanoseconds on the fabric's clock, where the device has the capability.
    timestamp: int = 0
    #: Why the request failed; for a flush, why the queue did.
    reason: Violation | None = None

    @property
    def invalidated_rkey(self) -> int:
        """With `WCFlags.WITH_INV`. It shares its storage with `imm_data`, as in C."""
        return self.imm_data
