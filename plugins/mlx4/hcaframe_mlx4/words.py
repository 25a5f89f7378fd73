"""Two of the layouts again, by whole words, which `struct` moves in one call.

A word that holds several fields takes few values. The paths that run for each message work out its meaning once, from
the declarations in `segments`, and remember it.
"""

from hcaframe.toolkit import Segment, raw, uint
from hcaframe_mlx4.segments import CQE, Control


class ControlWords(Segment, size=Control.size):
    opcode = uint(0x03, 1)
    shape = raw(0x07, 5, doc="the size and the flags")
    imm = uint(Control.imm.offset, 4)


class CQEWords(Segment, size=CQE.size):
    qpn = uint(CQE.qpn.offset, 4)
    imm = uint(CQE.imm.offset, 4)
    source = uint(CQE.grh.offset, 8, doc="where a message came from")
    byte_count = uint(CQE.byte_count.offset, 4)
    wqe_index = uint(CQE.wqe_index.offset, 2)
    kind = uint(CQE.size - 1, 1, doc="the owner bit, the side and the opcode")


def as_words(**fields: int) -> CQEWords:
    return CQEWords.unpack(CQE.pack(**fields))


def as_fields(**words: int) -> CQE:
    return CQE.unpack(CQEWords.pack(**words))
