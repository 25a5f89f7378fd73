"""Takes receive WQEs, from a QP's ring in order and from an SRQ along its links."""

from hcaframe.toolkit import CountedReader, FreeListReader, RuleBroken, checks
from hcaframe_mlx4 import rules


class RingReceiver(CountedReader):
    def overrun(self, count: int, taken: int) -> RuleBroken:
        record = f"says {count:#x}, after {taken & 0xFFFF:#x} were taken from a ring of {self.slots}"
        return checks.DOORBELL_RECORD.broken(record=record)


class SharedReceiver(RingReceiver, FreeListReader):
    link_rule = rules.SRQ_LINK
