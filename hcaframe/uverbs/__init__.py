"""The bridge that runs unmodified libibverbs programs on the model.

Plugins need only :mod:`hcaframe.uverbs.provider`, which imports on any system. The rest needs Linux.
"""
