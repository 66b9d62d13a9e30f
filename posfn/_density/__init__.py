"""Density estimation on a box. `SoSIntensity` fits its rates here too.

A fitted density is a `Mixture` of some members and a floor. A member is a sum of squares of
Gaussian bumps on warped axes, and a warp is a rising map of one column. The floor is a small fixed
density that keeps the whole above zero. A stack is a mixture whose shares were chosen by held-out
likelihood, among candidates on a ladder of halving length scales. Before the fit, `ties.py`
spreads rounded values over their cells and finds the piles. `fitting.py` is the way in.
"""

from posfn._density.estimator import SoSDensity

__all__ = ["SoSDensity"]
