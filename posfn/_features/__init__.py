"""From inputs to the features whose squares make up a function.

Any kernel object gets its features from `landmarks.py`. A table takes a longer way:

1. `frames`, `schema` and `columns` encode it as floats.
2. `warp`, `coordinates`, `blocks` and `joint` are the parts of its kernel, which `table` sums.
3. `pilot` fits a Gaussian process with that kernel to the `roots` of the targets.
4. `directions` takes a few features from that fit.
"""

from posfn._features.landmarks import KernelFeatures

__all__ = ["KernelFeatures"]  # stored models name it here
