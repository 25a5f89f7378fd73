"""Runs recorded cases through a driver half. A plugin's `claim_case` hook returns a `Claim`."""

from hcaframe.inspect.replay.claim import CaseError, Claim, Json, Stage

__all__ = ["CaseError", "Claim", "Json", "Stage"]
