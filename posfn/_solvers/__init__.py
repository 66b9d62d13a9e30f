"""The convex solver layer. It knows neither kernels nor Markov decision processes.

`problem.py` states the sum-of-squares problem, and its letters hold throughout: F are the
features, Q = VV' the unknown, z = Mf the fitted values, u the dual point and S its matrix.
`dispatch.py` picks one of four solvers for it: `newton.py`, `factored.py`, `nnls.py` and
`conic.py`. A shape poses `spline_problem.py` instead, which `spline_solve.py` solves, and
`programs.py` solves any CVXPY problem. Those two share the method in `interior/`.
"""
