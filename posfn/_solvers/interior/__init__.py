"""The one interior-point method, and the linear algebra that makes it quick on sums of squares.

`method.py` takes the steps and `pairs.py` knows the cones. `system.py` gives them a cone program,
whose matrices Q are the `blocks.py` and whose Newton equations `elimination.py` solves.
"""
