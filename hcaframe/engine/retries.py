"""An RC requester's patience: when to send an unanswered message again, and when to give up."""

from __future__ import annotations

import math

from hcaframe.abi.attributes import QPAttr
from hcaframe.engine.replies import Answer, Reply

# In milliseconds, by min_rnr_timer. Source: Linux, enum ib_rnr_timeout.
_RNR_DELAYS = (
    *(655.36, 0.01, 0.02, 0.03, 0.04, 0.06, 0.08, 0.12, 0.16, 0.24, 0.32, 0.48, 0.64, 0.96, 1.28, 1.92),
    *(2.56, 3.84, 5.12, 7.68, 10.24, 15.36, 20.48, 30.72, 40.96, 61.44, 81.92, 122.88, 163.84, 245.76, 327.68, 491.52),
)
ENDLESS_RNR = 7


class Retries:
    """The count for one message."""

    def __init__(self, attr: QPAttr) -> None:
        self._attr = attr
        self._timeouts = 0
        self._rnr_naks = 0

    def after(self, reply: Reply) -> tuple[float, bool]:
        """How many seconds to wait after `reply`, and whether to try again then."""
        attr = self._attr
        if reply.answer is Answer.RNR:
            self._rnr_naks += 1
            self._timeouts = 0
            again = attr.rnr_retry == ENDLESS_RNR or self._rnr_naks <= attr.rnr_retry
            return _RNR_DELAYS[reply.rnr_timer] / 1000 * again, again
        self._timeouts += 1
        timeout = 4.096e-6 * 2**attr.timeout if attr.timeout else math.inf
        return 0.0 if reply.answer is Answer.SEQUENCE else timeout, self._timeouts <= attr.retry_cnt
