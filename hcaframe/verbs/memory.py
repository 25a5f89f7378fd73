"""Memory regions and windows."""

from __future__ import annotations

import errno
from typing import TYPE_CHECKING

from hcaframe.abi.enums import Access, MWType, Opcode, SendFlags
from hcaframe.abi.work import SGE, MWBind, SendWR
from hcaframe.buffers.memory import Block
from hcaframe.engine.keys import Region
from hcaframe.engine.windows import MemoryWindow
from hcaframe.errors import VerbsError, invalid, require_range
from hcaframe.verbs.handle import Handle, expect
from hcaframe.verbs.qp import QP

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

    from hcaframe.verbs.pd import PD


class MR(Handle[Region]):
    """A registered `buffer`. While it is open, a bytearray cannot be resized, as if it were pinned."""

    def __init__(
        self, pd: PD, buffer: ReadableBuffer, access: int, iova: int | None, keys: tuple[int, int] | None
    ) -> None:
        device = pd.device
        block = device.memory.map(buffer)
        try:
            _check_writable(block, access)
            region = device.context.reg_mr(pd.context, block.addr, len(block.view), access, iova=iova, keys=keys)
        except BaseException:
            device.memory.unmap(block)
            raise
        super().__init__(device, region)
        self.pd = pd
        self.buffer = buffer
        self.lkey, self.rkey = region.lkey, region.rkey
        self._block = block
        region.on_destroy(self._unmap)

    @property
    def addr(self) -> int:
        return self.context.addr

    @property
    def length(self) -> int:
        return self.context.length

    @property
    def access(self) -> Access:
        return Access(self.context.access)

    def sge(self, offset: int = 0, length: int | None = None) -> SGE:
        """An entry from `offset`, by default to the end. The adapter checks its bounds, not this call."""
        region = self.context
        return SGE(region.addr + offset, region.length - offset if length is None else length, self.lkey)

    def rereg(self, *, pd: PD | None = None, buffer: ReadableBuffer | None = None, access: int | None = None) -> None:
        """Change the PD, the buffer or the rights, and keep the keys. A refusal changes nothing."""
        with self._lock:
            self.device.context.require_usable(self.context)
            pd = self.pd if pd is None else expect("pd", pd, type(self.pd))
            memory = self.device.memory
            block = self._block if buffer is None else memory.map(buffer)
            unused = block
            try:
                _check_writable(block, self.context.access if access is None else access)
                translation = None if buffer is None else (block.view, block.addr, len(block.view))
                self.context.rereg(pd=pd.context, access=access, translation=translation)
                unused, self._block = self._block, block
                self.pd = pd
                self.buffer = self.buffer if buffer is None else buffer
            finally:
                if buffer is not None:
                    memory.unmap(unused)

    def _unmap(self) -> None:
        self.device.memory.unmap(self._block)
        del self._block


class MW(Handle[MemoryWindow]):
    """A memory window. `rkey` is the key that the latest bind request gives it."""

    def __init__(self, pd: PD, mw_type: MWType) -> None:
        super().__init__(pd.device, MemoryWindow(pd.context, mw_type))
        self.mw_type = self.context.mw_type
        self.rkey = self.context.rkey

    def bind_request(
        self,
        mr: MR,
        access: int,
        offset: int = 0,
        length: int | None = None,
        *,
        wr_id: int = 0,
        flags: int = SendFlags.SIGNALED,
    ) -> SendWR:
        """A request that opens part of `mr` under the window's next key. A length of 0 unbinds a type 1 window."""
        require_range("access", access, 0xFFFFFFFF)
        entry = expect("mr", mr, MR).sge(offset, length)
        rkey = self.rkey & ~0xFF | (self.rkey + 1) & 0xFF
        bind = MWBind(
            mw_rkey=self.rkey,
            rkey=rkey,
            mr_lkey=mr.lkey,
            addr=entry.addr,
            length=entry.length,
            access=int(access),
            mw_type=self.mw_type,
        )
        self.rkey = rkey
        return SendWR(wr_id=wr_id, opcode=Opcode.BIND_MW, flags=flags, bind=bind)

    def bind(
        self,
        qp: QP,
        mr: MR,
        access: int,
        offset: int = 0,
        length: int | None = None,
        *,
        wr_id: int = 0,
        flags: int = SendFlags.SIGNALED,
    ) -> None:
        """Post a bind request on `qp`. If the post is refused, the window keeps its key."""
        if self.closed:
            raise invalid(f"{self.context} has been destroyed")
        rkey = self.rkey
        try:
            expect("qp", qp, QP).post_send(self.bind_request(mr, access, offset, length, wr_id=wr_id, flags=flags))
        except VerbsError:
            self.rkey = rkey
            raise


def _check_writable(block: Block, access: int) -> None:
    if block.view.readonly and isinstance(access, int) and access & (Access.LOCAL_WRITE | Access.MW_BIND):
        raise VerbsError(errno.EFAULT, "the buffer is read-only; use a bytearray, or register it without write access")
