import mmap
import sys

import pytest

from hcaframe import Opcode
from tests.core.rig import EVERY_RIGHT, Rig


@pytest.mark.skipif(sys.platform != "linux", reason="a private mapping follows its file until it is stored to")
@pytest.mark.parametrize(("miss", "afterwards"), [(1, b"released"), (0, bytes(8))], ids=["fails", "succeeds"])
def test_only_a_swap_that_succeeds_stores(tmp_path, miss, afterwards):
    rig = Rig()
    with (tmp_path / "lock").open("w+b", buffering=0) as file:
        file.write(b"\x01" * 8)
        lock = rig.b.pd.reg_mr(mmap.mmap(file.fileno(), 8, access=mmap.ACCESS_COPY), EVERY_RIGHT)
        held = 0x0101010101010101
        rig.post(Opcode.ATOMIC_CMP_AND_SWP, remote_addr=lock.addr, rkey=lock.rkey, compare_add=held + miss)
        file.seek(0)
        file.write(b"released")
        assert (rig.a.statuses(), bytes(lock.buffer)) == (["SUCCESS"], afterwards)
