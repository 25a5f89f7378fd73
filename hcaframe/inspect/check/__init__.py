"""Judges a ring that other code wrote and saved. A plugin's `open_saved_ring` hook returns a `SavedRing` class."""

from hcaframe.inspect.check.saved import Extent, RingError, SavedRing

__all__ = ["Extent", "RingError", "SavedRing"]
