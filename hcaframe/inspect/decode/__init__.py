"""Finds and explains the dumps of failed completions in logs and bug reports."""

from collections.abc import Iterator
from io import BytesIO
from typing import BinaryIO

from hcaframe.abi.enums import Opcode, QPType
from hcaframe.errors import ConfigError
from hcaframe.inspect.decode.findings import Finding, Problem
from hcaframe.inspect.decode.scan import scan
from hcaframe.inspect.entries import Cqe, QueueKind, Wqe
from hcaframe.inspect.families import UNDESCRIBED, all_families, family_of
from hcaframe.inspect.family import Family
from hcaframe.registry import Registry, installed

__all__ = ["Cqe", "Finding", "Problem", "Wqe", "decode_cqe", "decode_log", "decode_wqe", "family_named"]


def decode_log(log: str | bytes | BinaryIO, registry: Registry | None = None) -> Iterator[Finding | Problem]:
    """What a log's text, or a file open in binary, holds; in its order."""
    log = log.encode(errors="replace") if isinstance(log, str) else log
    return scan(BytesIO(log) if isinstance(log, bytes) else log, all_families(registry))


def decode_cqe(driver: str, data: bytes, *, registry: Registry | None = None) -> Cqe:
    """Read a CQE of that variant or plugin. Raises `FieldError` if `data` is not one entry long."""
    return family_named(driver, registry).decode_cqe(bytes(data))


def decode_wqe(
    driver: str,
    data: bytes,
    *,
    queue: QueueKind = "send",
    qp_type: QPType = QPType.RC,
    opcode: Opcode | None = None,
    registry: Registry | None = None,
) -> Wqe:
    """Read a WQE. `opcode` is for families that keep it outside the WQE. Raises `FieldError` if `data` is cut."""
    variant = (registry or installed()).variant(driver).name
    family = family_named(driver, registry)
    return family.decode_wqe(bytes(data), queue=queue, qp_type=qp_type, opcode=opcode, variant=variant)


def family_named(driver: str, registry: Registry | None = None) -> Family:
    """The family of a variant or a plugin. Raises `ConfigError` if there is none."""
    registry = registry or installed()
    family = family_of(registry.variant(driver), registry)
    if family is UNDESCRIBED:
        raise ConfigError(f"the plugin of {driver} has no describe_family hook, so its bytes cannot be decoded")
    return family
