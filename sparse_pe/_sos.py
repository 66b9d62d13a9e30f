"""Value functions that are sums of squares."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel

from posfn._base import limits
from posfn._base.linalg import squared_norms
from posfn._base.seeds import Seed, check_seed, integer_seed
from posfn._base.typing import FloatArray, IntArray
from posfn._base.validation import check_count, check_number, check_option
from posfn._kernels.kernels import check_kernel, is_strictly_positive_definite
from posfn._kernels.landmarks import KernelFeatures, fit_features
from posfn._solvers.certificate import Certificate
from posfn._solvers.cones import CONES, Cone
from posfn._solvers.dispatch import check_sos_solver, choose_solver
from posfn._solvers.problem import SoSProblem, SoSSolution
from posfn._solvers.solver import Solver
from sparse_pe._bellman.automatic import is_auto
from sparse_pe._bellman.criteria import Design
from sparse_pe._bellman.pilot import Pilot, place_pilot_atoms
from sparse_pe._bellman.ranges import CLOSE, value_range, values_in_use
from sparse_pe._bellman.rows import BellmanRows
from sparse_pe._bellman.sos_problems import SoSBellman
from sparse_pe._bounded import BoundedValueEstimator
from sparse_pe._matrices import Matrix, dense
from sparse_pe.selection._base import Selector, check_selector

_MAX_CONE_POINTS = 300
_PILOTED_ALPHA = 1e-6  # over the natural alpha: the pilot is regularised, so this only breaks ties


class SoSValueEstimator(BoundedValueEstimator):
    r"""Estimate a value function as a sum of squares, :math:`V(s) = \phi(s)^\top Q \phi(s)`.

    :math:`\phi(s)` holds the atoms' values at state s. The matrix :math:`Q` is positive
    semidefinite, so no value is negative, even at unseen states. With ``criterion="br"`` it solves

    .. math:: \min_{Q \succeq 0} \|r + \gamma PV - V\|_D^2 + \beta_m \|LV\|_D^2
              + \text{alpha}\,\|Q\|_F^2.

    Here :math:`r` is the rewards, :math:`P` the transition matrix and :math:`D` the data's
    weights. :math:`\beta_m` is `smoothing`, and :math:`L` is the Laplacian of `graph`.

    Parameters
    ----------
    dictionary : "auto", matrix, transformer or Kernel, default="auto"
        The atoms: as in `ValueEstimator`, or a `sklearn.gaussian_process.kernels` object,
        used as given on the states, with a constant appended. With no selector, "auto" learns
        them: a constant, and the square root of a first, linear fit of the values. On policy,
        that is the mix of several dictionaries and ridges that best predicts held-out returns.
        The first fit also joins each Bellman backup, and stands in for the penalty.
    discount : float
        The discount factor :math:`\gamma`, in [0, 1].
    criterion : {"fp", "br"}, default="fp"
        The sense in which the values should meet the Bellman equation.

        - "fp": the fixed point. Hold the Bellman backup :math:`r + \gamma PV` fixed, solve, and
          repeat. It is sure to converge under on-policy weights, and warns if it does not.
        - "br": the least squared Bellman residual. This is one convex program, but is biased on
          samples of a stochastic domain.
    alpha : float or "auto", default="auto"
        The weight of the penalty. "auto" uses leave-one-out error on samples; on a model it
        lowers alpha until the fit stops improving, or fits the exact values if the atoms span them.
        On learned atoms it is next to nothing.
    cone : {"full", "diagonal", "symmetrized"}, default="full"
        The matrices allowed for :math:`Q`, as in `posfn.SoSRegressor`. "diagonal" and
        "symmetrized" build it from cone atoms :math:`\phi(s)\phi(s)^\top` at up to 300 states.
    solver : str, default="auto"
        As in `posfn.SoSRegressor`.
    selector : selector, default=None
        Chooses the atoms of :math:`\phi` first, on the linear problem of the same criterion.
    lower_bound : float, default=None
        Fit :math:`V = \text{lower\_bound} + \phi^\top Q \phi`. None is 0, and refuses
        negative rewards.
    smoothing, graph, laplacian, action_values
        As in `ValueEstimator`. Action values have one :math:`Q` for each action.
    n_components : int, "auto" or None, default="auto"
        If `dictionary` is a kernel, the number of landmarks: states kept to represent the rest.
    tol : float, default=1e-6
        The largest relative duality gap, and relative fixed-point residual, that passes.
    max_iter : int, default=500
        The most backups under "fp", or Newton steps under "br".
    random_state : int, Generator, RandomState or None, default=0
        Seeds the choice of landmarks.

    Attributes
    ----------
    factor_ : ndarray of shape (n_selected, rank), or a list with one for each action
        The matrix :math:`F` with :math:`Q = FF^\top`.
    support_ : ndarray of int
        The atoms that make up :math:`\phi`.
    alpha_ : float
        Alpha, as given or tuned.
    certificate_ : Certificate
        Under "fp", the objective is the last projection's, and `n_iter` counts backups.
        `error_bound` is as in `ValueEstimator`.
    n_iter_ : int
        The number of backups under "fp", or of the solver's steps under "br".
    dictionary_ : object
        The fitted dictionary.

    Examples
    --------
    >>> import numpy as np
    >>> from sparse_pe import MarkovRewardProcess, SoSValueEstimator
    >>> process = MarkovRewardProcess([[0.0, 1.0], [0.0, 1.0]], [0.0, 1.0])
    >>> SoSValueEstimator(np.eye(2), discount=0.5).fit(process).predict([0, 1]).round(4)
    array([1., 2.])
    """

    _pilot: Pilot | None = None  # what older pickles lack

    def __init__(
        self,
        dictionary: Any = "auto",
        *,
        discount: float,
        criterion: str = "fp",
        alpha: float | str = "auto",
        cone: str = "full",
        solver: str = "auto",
        selector: Selector | None = None,
        lower_bound: float | None = None,
        smoothing: float = 0.0,
        graph: Any = None,
        laplacian: str = "combinatorial",
        action_values: bool = False,
        n_components: int | str | None = "auto",
        tol: float = 1e-6,
        max_iter: int = 500,
        random_state: Seed = 0,
    ) -> None:
        self.dictionary = dictionary
        self.discount = discount
        self.criterion = criterion
        self.alpha = alpha
        self.cone = cone
        self.solver = solver
        self.selector = selector
        self.lower_bound = lower_bound
        self.smoothing = smoothing
        self.graph = graph
        self.laplacian = laplacian
        self.action_values = action_values
        self.n_components = n_components
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def _check_options(self) -> None:
        super()._check_options()
        check_number("alpha", self.alpha, 0, strict=True, also=("auto",))
        check_option("cone", self.cone, CONES)
        check_sos_solver(self.solver, self.cone)
        check_selector(self.selector)
        check_count("n_components", self.n_components, also=("auto", None))
        check_seed(self.random_state)

    @property
    def _has_pilot(self) -> bool:
        return is_auto(self.dictionary) and self.selector is None

    def _fit_dictionary(self, rows: BellmanRows) -> Any:
        if self._has_pilot:
            return place_pilot_atoms(rows)
        if not isinstance(self.dictionary, Kernel):
            return super()._fit_dictionary(rows)
        check_kernel(self.dictionary)
        kernel, X = clone(self.dictionary), _coordinates(rows.points)
        given = self.random_state  # NumPy takes an integer of any size as it is
        seed = int(given) if isinstance(given, Integral) else integer_seed(given)
        return fit_features(kernel, X, self.n_components, intercept=True, seed=seed)[0]

    def _basis(self, points: NDArray[Any]) -> Matrix:
        if isinstance(self.dictionary_, KernelFeatures):
            return self.dictionary_(_coordinates(points))
        return super()._basis(points)

    def _solve(self, rows: BellmanRows, basis: Matrix) -> None:
        self._bound, self._pilot, self._held_to = self._checked_bound(rows), None, None
        if not self._has_pilot:
            self._solve_on(rows, basis, self.discount)
            return
        self._pilot = pilot = Pilot.of(self.dictionary_, rows, basis, self.discount, self._bound)
        unrestrained = self.alpha == "auto" and self.cone == "full" and not self.smoothing
        if pilot.exact and unrestrained and (self.criterion == "fp" or rows.steps is None):
            self.alpha_, self.support_ = 0.0, np.arange(rows.n_blocks + 1)
            self._keep(pilot.factors(), pilot.exact)
            return
        equations, discount = pilot.anchored(rows, basis, self.discount)
        self._solve_on(equations, pilot.features(basis), discount)
        allowed = value_range(rows, self.discount)
        if allowed.excess(self._values(basis).T.ravel()[values_in_use(rows)]) > CLOSE:
            self._held_to = allowed.above(self._bound)

    def _keep(self, factors: list[FloatArray], certificate: Certificate) -> None:
        self.factor_ = factors if self.action_values else factors[0]
        self._certify(certificate)

    def _solve_on(self, rows: BellmanRows, basis: Matrix, discount: float) -> None:
        self.support_ = self._select(rows, basis)
        n_points, order = basis.shape[0], len(self.support_)
        if order > limits.LANDMARKS or n_points * order * rows.n_blocks > limits.FEATURE_ENTRIES:
            raise ValueError(
                f"A sum of squares of {order:,} atoms on {n_points:,} states is too large for "
                f"memory (limits: {limits.LANDMARKS:,} atoms, {limits.FEATURE_ENTRIES:,} entries). "
                "Use a selector, or a smaller dictionary."
            )
        features = np.ascontiguousarray(dense(basis[:, self.support_]))
        bellman = SoSBellman(rows, features, discount, self.smoothing, self._bound)
        cone, residual = self._cone(features), bellman.residual_problem()
        solver = choose_solver(self.solver, residual, cone)
        solver.check_size(cone, n_rows=n_points * rows.n_blocks, order=order)
        exact = None
        if self._exact_above(rows) is not None:
            exact = bellman.interpolation(solver, tol=self.tol, max_iter=self._newton_steps(solver))
        if exact is not None:
            self.alpha_, solution = exact
        else:
            solution = self._penalised(bellman, residual, cone, solver)
        self._keep(solution.factors, solution.certificate)

    def _penalised(
        self, bellman: SoSBellman, residual: SoSProblem, cone: Cone, solver: Solver
    ) -> SoSSolution:
        guess: FloatArray | None
        if isinstance(self.alpha, str) and self._pilot is not None:
            self.alpha_ = _PILOTED_ALPHA * residual.natural_alpha()
            guess = self._pilot.values(bellman.features)
        elif isinstance(self.alpha, str):
            self.alpha_, guess = bellman.tuned_alpha(self.criterion)
        else:
            self.alpha_, guess = float(self.alpha), None
        if self.criterion == "fp":
            return bellman.fixed_point(
                self.alpha_, cone, solver, tol=self.tol, max_iter=self.max_iter, guess=guess
            )
        problem = replace(residual, alpha=self.alpha_)
        return solver.solve(problem, cone, tol=self.tol, max_iter=self._newton_steps(solver))

    def _newton_steps(self, solver: Solver) -> int | None:
        return self.max_iter if solver.is_warm else None

    def _exact_above(self, rows: BellmanRows) -> float | None:
        # On samples the tuned penalty is meant to shrink the values.
        unrestrained = self.alpha == "auto" and self.cone == "full" and self.selector is None
        return self._bound if unrestrained and rows.steps is None else None

    def _select(self, rows: BellmanRows, basis: Matrix) -> IntArray:
        if self.selector is None:
            return np.arange(basis.shape[1])
        # The atoms must describe V - bound, whose rewards are shifted.
        floor = np.full(rows.current.shape[1], self._bound)
        shifted = replace(rows, rewards=rows.residuals(floor, self.discount))
        design = Design.build(shifted, basis, self.discount, self.smoothing)
        support = self.selector.solve(design.pose(self.criterion).problem).support
        return np.unique(support % basis.shape[1]) if len(support) else np.arange(1)

    def _cone(self, features: FloatArray) -> Cone:
        if self.cone == "full":
            return Cone()
        count = min(len(features), _MAX_CONE_POINTS)
        atoms = features[np.linspace(0, len(features) - 1, count).round().astype(int)]
        whole_kernel = isinstance(self.dictionary, Kernel) and self.selector is None
        return Cone(
            self.cone, atoms, whole_kernel and is_strictly_positive_definite(self.dictionary)
        )

    def _values(self, basis: Matrix) -> FloatArray:
        features = basis[:, self.support_] if self._pilot is None else self._pilot.features(basis)
        factors = self.factor_ if self._predicts_actions else [self.factor_]
        return self._bound + np.column_stack([squared_norms(features @ V) for V in factors])


def _coordinates(points: NDArray[Any]) -> FloatArray:
    return points.reshape(len(points), -1).astype(float)
