"""Window binds and invalidations, which mlx5 posts as UMR WQEs. Source: rdma-core, providers/mlx5/qp.c."""

import errno

from hcaframe.toolkit import Access, MWBind, MWType, PostError, pack_data
from hcaframe_mlx5.segments import BLOCK, UNIT, MkeyContext, MkeyMask, UmrControl, translate_access

_NO_QP = 0xFFFFFF
_LONGEST_WINDOW = 1 << 31
_write_state = MkeyContext.writer("free", "qpn", "tag")
_write_range = MkeyContext.writer("access", "start_addr", "length")

#: LOCAL_INV is written as the unbinding of a type 2 window.
INVALIDATION = MWBind(mw_rkey=0, rkey=0, mr_lkey=0, addr=0, length=0, access=0, mw_type=MWType.TYPE_2)


def umr_segments(bind: MWBind, qpn: int, context: bytearray) -> bytes:
    """What follows the control segment. `context` is what the ring holds now where the key's context will go."""
    if bind.length > _LONGEST_WINDOW:
        raise PostError(errno.EOPNOTSUPP, f"the window is {bind.length} bytes long, and a bind takes at most 2 GiB")
    binds, is_type_2 = bind.length > 0, bind.mw_type == MWType.TYPE_2
    mask = MkeyMask.FREE | MkeyMask.TAG | (MkeyMask.QPN if is_type_2 else 0)
    _write_state(context, 0, not binds, qpn if binds and is_type_2 else _NO_QP, bind.rkey & 0xFF)
    translation = b""
    if binds:
        mask |= MkeyMask.LENGTH | MkeyMask.START_ADDR | MkeyMask.ACCESS
        start = 0 if bind.access & Access.ZERO_BASED else bind.addr
        _write_range(context, 0, translate_access(int(bind.access)), start, bind.length)
        translation = pack_data(bind.length, bind.mr_lkey, bind.addr).ljust(BLOCK, b"\0")
    control = UmrControl.pack(
        inline=True,
        offset_enabled=True,
        check_free=is_type_2 and binds,
        check_qpn=is_type_2 and not binds,
        translation_size=len(translation) // UNIT,
        mkey_mask=mask,
    )
    return control + context + translation
