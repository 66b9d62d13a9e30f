"""Linear value estimation."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from posfn._base.typing import FloatArray
from posfn._base.validation import check_count, check_number, check_option
from posfn._solvers.certificate import warn_caller, warn_unless_converged
from sparse_pe._base import BaseValueEstimator
from sparse_pe._bellman.automatic import fit_on_landmarks
from sparse_pe._bellman.basis import atom_scales, is_tabular
from sparse_pe._bellman.criteria import CRITERIA, SHARED_GAIN, Design, with_constant
from sparse_pe._bellman.moments import Equations
from sparse_pe._bellman.ranges import value_range
from sparse_pe._bellman.ridges import Ridged, search_ridge
from sparse_pe._bellman.rows import BellmanRows, Data
from sparse_pe._bellman.sizes import check_unselected_size
from sparse_pe._matrices import Matrix, scale_columns
from sparse_pe._schemes import Iteration, Scheme, runs_to_the_end
from sparse_pe.dictionaries._box import BoxDictionary
from sparse_pe.dictionaries._landmarks import LandmarkAtoms
from sparse_pe.selection._base import Selector, check_selector
from sparse_pe.selection._lasso import Lasso
from sparse_pe.selection._problem import LinearProblem
from sparse_pe.selection._results import Selection

_FREE_RIDGES = 6  # evaluations. The ridge may then only rise, or it and the policy flip each other


@dataclass(frozen=True)
class _Progress:
    """What one evaluation of policy iteration leaves to the next."""

    count: int = 0
    coef: FloatArray | None = None  #: of the design's columns, from which a `Lasso` starts
    least_ridge: float = 0.0  #: on landmarks


class ValueEstimator(BaseValueEstimator):
    r"""Estimate a value function as a weighted sum of atoms, :math:`V = \Phi w`.

    Atoms are basis functions of the state. By default this is least-squares temporal-difference
    learning (LSTD), and a `selector` makes the weights :math:`w` sparse. The fit drives

    .. math:: c(w) = Z^\top D (r - \Delta w) - \beta_m (L\Phi)^\top D L\Phi w - \text{ridge}\,w

    to zero, on all the atoms or on the selected ones. This is each atom's correlation with the
    Bellman residual. :math:`\Phi` and :math:`\Phi'` hold the atoms' values at the states and the
    next states, and :math:`\Delta = \Phi - \gamma\Phi'`. :math:`r` holds the rewards, the diagonal
    :math:`D` holds the data's weights, and `criterion` sets :math:`Z`.

    Parameters
    ----------
    dictionary : "auto", matrix of shape (n_states, n_atoms) or transformer, default="auto"
        The candidate atoms: a dense or sparse matrix for integer states, or any scikit-learn
        transformer, which is cloned and fitted on the distinct states. "auto" is a table for
        discrete states, unless a log holds over 1,000 of them and few steps of each. Otherwise it
        is a kernel at 200 landmarks, which are logged states, in any dimension and units.
    discount : float
        The discount factor :math:`\gamma`, in [0, 1]. It may be 1 where episodes end.
    criterion : {"fp", "br", "h1", "h2"}, default="fp"
        The sense in which the values should meet the Bellman equation.

        - "fp": the fixed point, or LSTD, with :math:`Z = \Phi`.
        - "br": the least squared Bellman residual, with :math:`Z = \Delta`.
        - "h1": a hybrid of the two, with :math:`Z = (\xi I + (1 - \xi)\Pi)\Delta`, where
          :math:`\Pi` projects on the span of the atoms.
        - "h2": a cheaper hybrid, with :math:`Z = \Phi - \xi\gamma\Phi'`.

        From samples of a stochastic domain all but "fp" are biased, unless the data have
        `second_next_states`.
    xi : float, default=0.5
        The mix :math:`\xi` of "h1" and "h2", from 0 (the fixed point) to 1 (the Bellman residual).
    selector : selector, default=None
        Chooses the active atoms: one of `sparse_pe.selection`, such as ``OMP(12)``. None uses
        every atom. `ORMP` needs least squares, so under "fp" or "h2", with traces or with second
        next states, it works only in the indirect scheme.
    scheme : {"direct", "indirect"}, default="direct"
        How the selector is applied.

        - "direct": once, to the criterion's own linear system.
        - "indirect": in passes, each a regression on the Bellman backup
          :math:`r + \gamma V(s')` of the pass before.
    refit : bool or "auto", default="auto"
        After selection, solve the criterion again on the selected atoms alone. "auto" does so in
        the indirect scheme only.
    smoothing : float, default=0
        The weight :math:`\beta_m` of the penalty :math:`\|L\Phi w\|_D^2`, which favours values
        that vary little between neighbours in `graph`.
    graph : matrix or NeighborGraph, default=None
        The graph of states whose Laplacian is :math:`L`. `smoothing` needs it. A continuous state
        takes the row of its nearest vertex.
    laplacian : {"combinatorial", "normalized"}, default="combinatorial"
        The kind of :math:`L`; see `sparse_pe.dictionaries.laplacian`.
    ridge : float or "auto", default="auto"
        An L2 penalty on the weights, added to the diagonal of the linear system. "auto" is 0 on a
        model or with a selector. On a log it is the least, from 0 on, at which the system is
        regular, the values lie in the range that the rewards allow, and the projected backup does
        not expand. It stops short where that much would ruin the fit, and atoms on landmarks always
        get some. Predictions are clipped to the range if a smaller ridge left it, or if the atoms
        are on landmarks or a grid.
    action_values : bool, default=False
        Fit the action values :math:`Q(s, a)`, with a copy of the dictionary for each action.
    equal_budgets : bool, default=False
        Divide the `n_nonzero_coefs` of `OMP` or `ORMP` equally among the actions.
    max_iter : int, default=10
        The most passes of the indirect scheme. It warns if it has not settled by then.
    keep : {"last", "best"}, default="last"
        Which pass the indirect scheme returns: "last" is the final one, and "best" is the one of
        least Bellman error.
    trace_decay : float, default=0
        The decay :math:`\lambda` of eligibility traces, in [0, 1], as in LSTD(:math:`\lambda`).
        It needs ``criterion="fp"``. Along each trajectory, row t of :math:`Z` becomes
        :math:`z_t = \gamma\lambda\rho_t z_{t-1} + \phi_t`, where :math:`\phi_t` is row t of
        :math:`\Phi`. Off policy, the importance ratios :math:`\rho_t` need `action_probabilities`.
        Their variance grows with the length of an episode, unless :math:`\gamma\lambda\rho_t` is
        mostly below 1. At a decay of 1 the fit is a regression on returns.
    fit_intercept : bool, default=False
        Add a constant, one for each action, that no penalty touches and no selector counts.
    standardize : bool, default=False
        Before `ridge` and the selector act, divide each atom by its weighted standard deviation
        on the data's states, or by its root mean square if there is no intercept. An atom that a
        log hardly touches is divided by its peak instead.
    share_atoms : bool or "auto", default="auto"
        For action values, add a copy of the dictionary that all actions share:
        :math:`Q(s, a) = \phi(s)^\top (3u + w_a)`, with shared weights :math:`u` and each action's
        own :math:`w_a`. A penalty then pulls the actions' values towards each other, and `coef_`
        holds the sums. It needs a selector or a ridge, and no `equal_budgets`. "auto" is True for
        atoms on landmarks with no selector. It is also True inside `LSPI`, with `fit_intercept`
        and a `Lasso` that has a positive `l1` and none of `n_nonzero_coefs`, `positive` and
        `penalty_weights`.

    Attributes
    ----------
    coef_ : ndarray of shape (n_atoms,) or (n_actions, n_atoms)
        The weights, in the dictionary's own units.
    intercept_ : float or ndarray of shape (n_actions,)
        Zero without `fit_intercept`.
    support_ : ndarray of int, or a list with one for each action
        The selected atoms.
    certificate_ : Certificate
        The check of the solve that gave `coef_`. Its `error_bound` bounds the distance of every
        value from a model's exact one. It is infinite where no bound holds, as on samples.
        Values that the rewards rule out do not pass as converged. Nor does an error above 0.1% of
        the largest value, where up to about 1,000 atoms span every function and no penalty was
        asked for.
    ridge_ : float
        The ridge, as given or chosen.
    stop_reason_ : str
        Why the fit stopped. In the direct scheme it is as in `Selection`, and in the indirect
        scheme it is "converged", "cycle" or "max_iter". Inside `LSPI`, it is "stalled" if a
        `Lasso` found no solution at its own penalty.
    l1_ : float
        The penalty that the selector reached, or 0.
    history_ : list of Iteration
        One for each pass.
    n_iter_ : int
        The number of passes, which is 1 in the direct scheme.
    dictionary_ : matrix or transformer
        The fitted dictionary.

    Examples
    --------
    >>> import numpy as np
    >>> from sparse_pe import MarkovRewardProcess, ValueEstimator
    >>> process = MarkovRewardProcess([[0.0, 1.0], [0.0, 1.0]], [0.0, 1.0])
    >>> ValueEstimator(np.eye(2), discount=0.5).fit(process).predict([0, 1])
    array([1., 2.])
    """

    def __init__(
        self,
        dictionary: Any = "auto",
        *,
        discount: float,
        criterion: str = "fp",
        xi: float = 0.5,
        selector: Selector | None = None,
        scheme: str = "direct",
        refit: bool | str = "auto",
        smoothing: float = 0.0,
        graph: Any = None,
        laplacian: str = "combinatorial",
        ridge: float | str = "auto",
        action_values: bool = False,
        equal_budgets: bool = False,
        max_iter: int = 10,
        keep: str = "last",
        trace_decay: float = 0.0,
        fit_intercept: bool = False,
        standardize: bool = False,
        share_atoms: bool | str = "auto",
    ) -> None:
        self.dictionary = dictionary
        self.discount = discount
        self.criterion = criterion
        self.xi = xi
        self.selector = selector
        self.scheme = scheme
        self.refit = refit
        self.smoothing = smoothing
        self.graph = graph
        self.laplacian = laplacian
        self.ridge = ridge
        self.action_values = action_values
        self.equal_budgets = equal_budgets
        self.max_iter = max_iter
        self.keep = keep
        self.trace_decay = trace_decay
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.share_atoms = share_atoms

    def build_problem(self, data: Data, *, policy: Any = None) -> LinearProblem:
        """Return the criterion's `LinearProblem`, for paths and validation. It fits nothing.

        This is what the selector sees: the intercepts are eliminated, and the atoms standardised.
        Shared atoms come after those of the actions. A ridge of "auto" is 0 here. With shared
        atoms, the LASSO's conditions hold on this problem, and not for `coef_`.
        """
        fit = clone(self)
        rows, basis = BaseValueEstimator._prepare(fit, data, policy)  # of any size
        basis, _ = fit._standardized(rows, basis)
        fit.ridge_ = fit._given_ridge
        design = fit._design(rows, basis)
        return design.pose(self.criterion, self.xi).problem

    def _check_options(self) -> None:
        super()._check_options()
        check_option("criterion", self.criterion, CRITERIA)
        check_option("scheme", self.scheme, ("direct", "indirect"))
        check_option("refit", self.refit, ("auto", True, False))
        check_option("equal_budgets", self.equal_budgets, (True, False))
        check_option("keep", self.keep, ("last", "best"))
        check_number("xi", self.xi, 0, 1)
        check_number("ridge", self.ridge, 0, also=("auto",))
        check_count("max_iter", self.max_iter)
        check_selector(self.selector)
        check_number("trace_decay", self.trace_decay, 0, 1)
        check_option("fit_intercept", self.fit_intercept, (True, False))
        check_option("standardize", self.standardize, (True, False))
        check_option("share_atoms", self.share_atoms, ("auto", True, False))
        must_share = self.action_values and self.share_atoms != "auto" and self.share_atoms
        if must_share and (self.equal_budgets or (self.selector is None and not self.ridge)):
            raise ValueError("share_atoms needs a selector or a ridge, and no equal_budgets.")
        if self.trace_decay and self.criterion != "fp":
            raise ValueError(f"trace_decay needs criterion='fp'; got {self.criterion!r}.")
        if self.equal_budgets and not hasattr(self.selector, "groups"):
            raise ValueError(f"equal_budgets needs OMP or ORMP as selector; got {self.selector!r}.")

    def _prepare(self, data: Data, policy: Any) -> tuple[BellmanRows, Matrix]:
        rows, basis = super()._prepare(data, policy)
        if self.selector is None:
            check_unselected_size(rows, basis)
        return rows, basis

    @property
    def _given_ridge(self) -> float:
        return 0.0 if isinstance(self.ridge, str) else float(self.ridge)

    @property
    def _would_share(self) -> bool:
        wanted = self._on_landmarks if self.share_atoms == "auto" else self.share_atoms
        return bool(self.action_values and wanted)

    @property
    def _shares_atoms(self) -> bool:
        """With no penalty, shared atoms would only make the system singular."""
        return self._would_share and (self.selector is not None or self.ridge_ > 0)

    @property
    def _on_landmarks(self) -> bool:
        return isinstance(self.dictionary_, LandmarkAtoms) and self.selector is None

    def _for_policy_iteration(self) -> Self:
        fit, lasso = super()._for_policy_iteration(), self.selector
        # Like the intercept, sharing moves what the penalty pulls towards. It stays off where the
        # user has counted, weighted or signed each action's own atoms.
        if self.share_atoms == "auto" and self.fit_intercept and isinstance(lasso, Lasso):
            is_plain = lasso.n_nonzero_coefs is None and lasso.penalty_weights is None
            fit.share_atoms = bool(is_plain and not (np.array_equal(lasso.l1, 0) or lasso.positive))
        return fit

    def _standardized(self, rows: BellmanRows, basis: Matrix) -> tuple[Matrix, FloatArray]:
        """Return the basis, and what each of an action's columns was divided by."""
        scales = np.ones(basis.shape[1])
        if self.standardize:
            scales = atom_scales(
                self.dictionary_,
                rows,
                basis,
                centred=self.fit_intercept,
                selects=self.selector is not None,
            )
            basis = scale_columns(basis, 1 / scales)
        return basis, np.append(scales, 1.0) if self.fit_intercept else scales

    def _design(self, rows: BellmanRows, basis: Matrix) -> Design:
        return Design.build(
            rows,
            basis,
            self.discount,
            self.smoothing,
            self.ridge_,
            intercept=self.fit_intercept,
            trace_decay=self.trace_decay,
            shared=self._shares_atoms,
        )

    def _choose_ridge(
        self, rows: BellmanRows, basis: Matrix, last: _Progress | None
    ) -> Ridged | None:
        """Set `ridge_`. If a search found that one is needed, return its solution too."""
        self.ridge_, self._held_to = self._given_ridge, None
        if self.ridge != "auto" or rows.steps is None or self.selector is not None:
            return None
        if is_tabular(rows, basis) and not self.fit_intercept:  # that is the log's own chain
            return None
        equations = Equations(
            self.discount,
            self.criterion,
            self.xi,
            self.smoothing,
            self.trace_decay,
            intercept=self.fit_intercept,
            shared=self._would_share,
        )
        if self._on_landmarks:
            found = fit_on_landmarks(
                rows, basis, equations, None if last is None else last.least_ridge
            )
        else:
            found = search_ridge(rows, basis, equations)
        if found is None:
            return None
        # Local atoms follow no trend beyond the data, so nothing is lost by clipping them.
        if found.is_held or isinstance(self.dictionary_, LandmarkAtoms | BoxDictionary):
            self._held_to = value_range(rows, self.discount)
        self.ridge_ = found.ridge
        return found if found.ridge else None

    def _exact_above(self, rows: BellmanRows) -> float | None:
        # Only a plain fixed point averages a state's samples, as the log's own chain does.
        averages = rows.steps is None or (self.criterion == "fp" and not self.trace_decay)
        return -np.inf if averages and not self.ridge_ and runs_to_the_end(self.selector) else None

    def _solve(self, rows: BellmanRows, basis: Matrix) -> None:
        self._solve_from(rows, basis)

    def _solve_next(self, rows: BellmanRows, basis: Matrix, last: Any) -> Any:
        return self._solve_from(rows, basis, last or _Progress())

    def _solve_from(
        self, rows: BellmanRows, basis: Matrix, last: _Progress | None = None
    ) -> _Progress:
        """Set the fitted attributes. `last` is None outside policy iteration."""
        basis, scales = self._standardized(rows, basis)
        coef = None
        if (found := self._choose_ridge(rows, basis, last)) and self.scheme == "direct":
            self._keep_ridged(rows, basis, scales, found)
        else:
            design, start = self._design(rows, basis), None
            if last is not None:
                start = np.zeros(design.features.shape[1]) if last.coef is None else last.coef
            coef = self._run_scheme(rows, design, scales, start)
        count = 1 if last is None else last.count + 1
        return _Progress(count, coef, self.ridge_ if count >= _FREE_RIDGES else 0.0)

    def _keep_ridged(
        self, rows: BellmanRows, basis: Matrix, scales: FloatArray, found: Ridged
    ) -> None:
        values = (with_constant(basis) if self.fit_intercept else basis) @ found.weights.T
        self.coef_, self.intercept_ = self._split(found.weights / scales)
        supports = [np.flatnonzero(row) for row in np.atleast_2d(self.coef_)]
        self.support_ = supports if self.action_values else supports[0]
        self.history_ = [Iteration(self.coef_, rows.residual_norm(values.T.ravel(), self.discount))]
        self.certificate_, self.stop_reason_ = found.certificate, "solved"
        self.l1_, self.n_iter_ = 0.0, 1
        warn_unless_converged(found.certificate, "Pass a larger ridge.")

    def _run_scheme(
        self, rows: BellmanRows, design: Design, scales: FloatArray, start: FloatArray | None
    ) -> FloatArray:
        """Set the fitted attributes, and return the weights of the design's columns."""
        selector, n_atoms = self.selector, len(scales) - self.fit_intercept
        if self.equal_budgets:
            selector = clone(selector).set_params(groups=np.repeat(range(rows.n_blocks), n_atoms))
        indirect = self.scheme == "indirect"
        refit = indirect if self.refit == "auto" else bool(self.refit)
        scheme = Scheme(design, self.criterion, self.xi, selector, refit, start)
        if indirect:
            selections, self.stop_reason_ = scheme.indirect(self.max_iter)
        else:
            selections = [scheme.direct()]
            self.stop_reason_ = selections[0].stop_reason

        errors = [float(np.linalg.norm(design.residuals(each.coef))) for each in selections]
        self.history_ = [
            Iteration(self._weights(each, scales)[0], error, l1=each.l1)
            for each, error in zip(selections, errors, strict=True)
        ]
        self.n_iter_ = len(selections)
        kept = selections[int(np.argmin(errors)) if self.keep == "best" else -1]
        self._keep(kept, scales)
        if indirect and self.stop_reason_ != "converged":
            self.certificate_ = replace(self.certificate_, converged=False)
            cause = "is in a cycle" if self.stop_reason_ == "cycle" else "has not settled"
            warn_caller(
                f"The indirect scheme {cause} after max_iter={self.max_iter} passes, and returns "
                f"the {self.keep} of them. See history_. Try a larger max_iter or scheme='direct'.",
                ConvergenceWarning,
            )
        return kept.coef

    def _weights(self, selection: Selection, scales: FloatArray) -> tuple[FloatArray, Any]:
        """Return `coef_` and `intercept_`, in the dictionary's own units."""
        table = np.append(selection.coef, np.zeros(-len(selection.coef) % len(scales)))
        table = table.reshape(-1, len(scales)) / scales
        if self._shares_atoms:
            table = table[:-1] + SHARED_GAIN * table[-1]
        return self._split(table)

    def _split(self, table: FloatArray) -> tuple[FloatArray, Any]:
        if self.fit_intercept:
            coef, intercept = table[:, :-1], table[:, -1]
        else:
            coef, intercept = table, np.zeros(len(table))
        return (coef, intercept) if self.action_values else (coef[0], float(intercept[0]))

    def _keep(self, selection: Selection, scales: FloatArray) -> None:
        self.coef_, self.intercept_ = self._weights(selection, scales)
        blocks, atoms = np.divmod(selection.support, len(scales))
        n_actions = len(np.atleast_2d(self.coef_))
        by_action = [atoms[blocks == action] for action in range(n_actions)]
        if self._shares_atoms:
            by_action = [np.union1d(own, atoms[blocks == n_actions]) for own in by_action]
        self.support_ = by_action if self.action_values else atoms
        self.certificate_, self.l1_ = selection.certificate, selection.l1

    def _values(self, basis: Matrix) -> FloatArray:
        return basis @ np.atleast_2d(self.coef_).T + self.intercept_
