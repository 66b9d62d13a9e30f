"""Functions that are monotone, convex, concave or bounded by construction.

Such a function is a tensor of splines on one or two axes, whose control points obey linear
inequalities. Many columns share one axis through the index, a learned number that is monotone in
each shaped column. A column with no shape is free. `tuning.py` is the way in.
"""
