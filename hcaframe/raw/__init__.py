"""Raw queues: rings, records and a doorbell for code that writes its own WQEs. See docs/raw-queues.md."""

from hcaframe.raw.queues import RawCQ, RawQP, RawSRQ

__all__ = ["RawCQ", "RawQP", "RawSRQ"]
