"""Tavor's chained error completions. What the count means is inferred from how Linux uses it."""

from attrs import define

_MOST_COVERED = 0xFFFF


@define
class ErrorChain:
    """One error CQE stands for its WQE and all that are announced after it; the driver invents their flushes."""

    #: How many batches the queue has had. Each starts at a link with DBD.
    batches: int = 0
    _covered: int = 0

    def cover(self, batch: int) -> int | None:
        """The doorbell count for the CQE of a failed WQE of that batch; None if an earlier CQE stands for it."""
        if batch < self._covered:
            return None
        later = min(self.batches - batch - 1, _MOST_COVERED)
        self._covered = batch + later + 1
        return later
