"""Timings, each beside its baseline from the same run. `python -m benchmarks --help` says how to run them."""
