"""What the kernel estimators share: checking options, tuning, and the final solve."""

from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.gaussian_process.kernels import Kernel, Matern
from sklearn.model_selection import GroupKFold, KFold, check_cv
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from posfn._features import KernelFeatures, fit_cone
from posfn._kernels import check_kernel
from posfn._length_scales import feature_spreads, learn_length_scales
from posfn._solvers.certificate import warn_unless_converged
from posfn._solvers.cones import Cone
from posfn._solvers.dispatch import check_sos_size, check_sos_solver, solve_sos
from posfn._solvers.problem import SoSProblem, SoSSolution
from posfn._tuning import Search, Split, Task, choose_kernel
from posfn._typing import FloatArray, IntArray
from posfn._validation import check_count, check_number, check_option, check_vector, check_weights

_TUNING_ROWS = 3_000
_TUNING_ATOMS = 200
_FOLDS = 5


@dataclass(frozen=True)
class Sample:
    """Validated training data, with rows of zero weight still in it."""

    X: FloatArray
    y: FloatArray | None
    weights: FloatArray
    groups: Any = None

    @property
    def rows(self) -> IntArray:
        """The rows that count."""
        return np.flatnonzero(self.weights > 0)


def check_regression_sample(
    estimator: BaseEstimator, X: Any, y: Any, sample_weight: Any, groups: Any
) -> Sample:
    X, y = validate_data(estimator, X, y, dtype=np.float64, y_numeric=True)
    if groups is not None and np.shape(groups) != (len(X),):
        raise ValueError(f"groups must have shape ({len(X)},); got {np.shape(groups)}.")
    weights = check_weights("sample_weight", sample_weight, len(X))
    return Sample(X, check_vector("y", y), weights, groups)


class KernelEstimator(BaseEstimator):
    """Base of the estimators that fit a `Task` on kernel features."""

    kernel: str | Kernel
    alpha: float | str
    n_components: int | str | None
    solver: str
    tol: float
    max_iter: int | None
    cv: Any
    n_jobs: int | None
    random_state: Any
    verbose: int

    def _check_options(self, cone: str) -> None:
        if isinstance(self.kernel, str):
            check_option("kernel", self.kernel, ("auto", "rbf", "matern"))
        else:
            check_kernel(self.kernel)
        check_number("alpha", self.alpha, 0, strict=True, also=("auto",))
        check_count("n_components", self.n_components, also=("auto", None))
        check_number("tol", self.tol, 0, strict=True)
        check_count("max_iter", self.max_iter, also=(None,))
        check_sos_solver(self.solver, cone)
        if not isinstance(self.verbose, bool):
            check_count("verbose", self.verbose, 0)
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or self.n_jobs == 0):
            raise ValueError(f"n_jobs must be None or a non-zero integer; got {self.n_jobs!r}.")
        if not isinstance(self.random_state, np.random.RandomState):
            check_count("random_state", self.random_state, 0, also=(None,))
        if isinstance(self.cv, Real | str):
            check_count("cv", self.cv, 2)

    def _length_scales(self, sample: Sample, seed: int) -> FloatArray:
        assert sample.y is not None
        rows = sample.rows
        return learn_length_scales(sample.X[rows], sample.y[rows], sample.weights[rows], seed=seed)

    def _fit_task(
        self, task: Task, sample: Sample, *, cone: str, intercept: bool, leave_one_out: bool = False
    ) -> tuple[KernelFeatures, SoSSolution, IntArray]:
        """Tune, solve and set the shared attributes. Also return the rows of the atoms."""
        seed, rows = self._seed(), sample.rows
        solver = check_sos_solver(self.solver, cone)
        X = sample.X if len(rows) == len(sample.X) else sample.X[rows]

        def prepare(kernel: Kernel) -> tuple[KernelFeatures, Cone, IntArray]:
            features, shape, atoms = fit_cone(
                cone, kernel, X, self.n_components, intercept=intercept, seed=seed, solver=solver
            )
            check_sos_size(shape, solver, n_rows=len(X), order=features.size)
            return features, shape, atoms

        alpha = None if isinstance(self.alpha, str) else float(self.alpha)
        if isinstance(self.kernel, str) or alpha is None:
            if solver != "newton" or self.n_components != "auto":
                # Refuse a job that is too large now, not after the search.
                named = isinstance(self.kernel, str)
                prepare(Matern(feature_spreads(X), nu=2.5) if named else self.kernel)
            search = self._search(task, sample, alpha, cone, intercept, leave_one_out, seed)
            kernel, alpha = self._tune(search, sample)
        else:
            kernel = clone(self.kernel)

        features, shape, atoms = prepare(kernel)
        self._report(f"solving on {len(X):,} rows and {len(features.landmarks)} landmarks")
        problem = replace(task.pose(features, features(X), rows), alpha=alpha)
        problem = self._constrain(problem, sample)
        solution = solve_sos(problem, shape, solver, tol=self.tol, max_iter=self.max_iter)
        self.kernel_, self.alpha_ = kernel, alpha
        self.certificate_ = solution.certificate
        self.n_iter_ = solution.certificate.n_iter
        self._report(str(solution.certificate))
        warn_unless_converged(
            solution.certificate,
            "The fit is still non-negative. Raise max_iter, alpha or tol, scale X for a fixed "
            "kernel, or, on the symmetrized cone, take a rougher kernel or fewer n_components.",
        )
        return features, solution, rows[atoms]

    def _seed(self) -> int:
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)  # so that SoSProgram picks the same landmarks
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _tune(self, search: Search, sample: Sample) -> tuple[Kernel, float]:
        if not isinstance(self.kernel, str):
            self._report("tuning alpha")
            return clone(self.kernel), search.best_trial(self.kernel).alpha
        self._report("learning length scales")
        scales = self._length_scales(sample, search.seed)
        if sample.y is not None:
            search = replace(search, largest_target=float(np.abs(sample.y[sample.rows]).max()))
        kernel, trial = choose_kernel(
            search, self.kernel, scales, n_jobs=self.n_jobs, report=self._report
        )
        return kernel, trial.alpha

    def _constrain(self, problem: SoSProblem, sample: Sample) -> SoSProblem:
        """Add what only the final solve needs."""
        return problem

    def _search(
        self,
        task: Task,
        sample: Sample,
        alpha: float | None,
        cone: str,
        intercept: bool,
        leave_one_out: bool,
        seed: int,
    ) -> Search:
        rows = sample.rows
        if len(rows) > _TUNING_ROWS:
            rows = np.sort(np.random.default_rng(seed).choice(rows, _TUNING_ROWS, replace=False))
        on_atoms = cone != "full"
        by_default = self.cv is None and sample.groups is None
        splits: list[Split] | None
        if len(rows) == 1:  # nothing can be held out, so fit the row
            splits = [(np.arange(1), np.arange(1))]
        elif by_default and leave_one_out and not on_atoms:
            splits = None
        elif by_default:
            splits = list(
                KFold(min(_FOLDS, len(rows)), shuffle=True, random_state=seed).split(rows)
            )
        else:
            splits = self._user_splits(sample, rows)
        n_components = self.n_components
        if on_atoms and not isinstance(n_components, int | np.integer):
            n_components = _TUNING_ATOMS
        X = sample.X[rows]
        return Search(task, X, rows, splits, alpha, on_atoms, n_components, intercept, seed)

    def _user_splits(self, sample: Sample, rows: IntArray) -> list[Split]:
        """Split all the data as `cv` says, and keep the positions of `rows` in each part."""
        cv = _FOLDS if self.cv is None else self.cv
        if sample.groups is not None and isinstance(cv, int | np.integer):
            n_groups = len(np.unique(sample.groups))
            if n_groups < 2:
                raise ValueError("groups must hold at least two groups, so that one is held out.")
            cv = GroupKFold(min(cv, n_groups))
        if isinstance(cv, int | np.integer) and cv > len(sample.X):
            raise ValueError(f"cv={cv} asks for more folds than there are rows, {len(sample.X)}.")
        position = np.full(len(sample.X), -1)
        position[rows] = np.arange(len(rows))
        splits = []
        for parts in check_cv(cv).split(sample.X, sample.y, sample.groups):
            train, test = (kept[kept >= 0] for kept in (position[part] for part in parts))
            if len(train) and len(test):
                splits.append((train, test))
        if not splits:
            raise ValueError("cv gave no split with weighted rows on both sides.")
        return splits

    def _report(self, message: str) -> None:
        if self.verbose:
            print(f"[posfn] {message}", flush=True)
