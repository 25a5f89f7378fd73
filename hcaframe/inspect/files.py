"""Reads a file that a command needs whole."""

import os
import sys
from contextlib import nullcontext

from hcaframe.errors import HcaError


def read_input(path: str | os.PathLike[str], limit: int) -> bytes:
    """The bytes of a file, or with "-" of standard input. Raises `HcaError` if there are more than `limit`."""
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise HcaError(f"{path}: {error.strerror}") from None
    if len(data) > limit:
        raise HcaError(f"{path}: it is larger than the limit of {limit >> 20} MiB")
    return data
