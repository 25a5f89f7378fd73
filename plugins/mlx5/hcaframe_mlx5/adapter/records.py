"""Doorbell records, as the adapter reads them."""

from hcaframe.toolkit import Window
from hcaframe_mlx5.segments import Counter

read_counter = Counter.reader()


def count_in(record: Window) -> int:
    count: int = read_counter(record[0:4])[0]
    return count


def describe(count: int) -> str:
    """A record's word, with what it would mean if it had been stored in little-endian order."""
    swapped = int.from_bytes(count.to_bytes(4), "little")
    return f"{count:#010x}" + (f", which is {swapped} in host byte order" if swapped < count >> 8 else "")
