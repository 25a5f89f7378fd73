"""BlueFlame: sending a WQE in place of its doorbell."""

from hcaframe.toolkit import Bytes, Host
from hcaframe_mlx4.segments import BLUEFLAME, BLUEFLAME_BUFFER


class BlueFlame:
    """A register that takes a whole WQE, which saves the adapter a read. All the QPs of a device share it."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._buffer = 0

    def push(self, wqe: Bytes) -> None:
        offset = BLUEFLAME + self._buffer
        self._buffer ^= BLUEFLAME_BUFFER
        self._host.doorbell(offset, bytes(wqe))
