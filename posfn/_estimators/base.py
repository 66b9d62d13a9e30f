"""What the kernel estimators share: their arguments, their data and their fitted attributes."""

from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from posfn._base.progress import report
from posfn._base.routing import RoutesGroups
from posfn._base.seeds import Seed, integer_seed
from posfn._base.validation import ArgumentError, check_count, check_number, check_option
from posfn._columns.frames import FLOAT_INTEGERS
from posfn._heads.path import Tuned
from posfn._heads.task import Settings
from posfn._kernels.kernels import check_kernel
from posfn._solvers.certificate import Certificate, warn_unless_converged
from posfn._solvers.dispatch import check_sos_solver
from posfn._stored import Stored


def check_groups(groups: Any, n_rows: int) -> Any:
    if groups is not None and np.shape(groups) != (n_rows,):
        raise ValueError(f"groups must have shape ({n_rows},); got {np.shape(groups)}.")
    if groups is None or isinstance(groups, np.ndarray):
        return groups
    if any(isinstance(label, Integral) and abs(int(label)) >= FLOAT_INTEGERS for label in groups):
        # Or scikit-learn's splitters may read them as floats, which merges neighbours.
        return np.fromiter(groups, object, n_rows)
    return groups


class KernelEstimator(RoutesGroups, Stored):
    """Base of the estimators that fit a task on kernel features."""

    kernel: str | Kernel
    alpha: float | str
    n_components: int | str | None
    solver: str
    tol: float
    max_iter: int | None
    cv: Any
    n_jobs: int | None
    random_state: Seed
    verbose: int

    def _settings(self, cone: str = "full") -> Settings:
        """Check the shared arguments."""
        if isinstance(self.kernel, str):
            check_option("kernel", self.kernel, ("auto", "rbf", "matern"))
        else:
            check_kernel(self.kernel)
        check_number("alpha", self.alpha, 0, strict=True, also=("auto",))
        check_count("n_components", self.n_components, also=("auto", None))
        check_number("tol", self.tol, 0, strict=True)
        check_count("max_iter", self.max_iter, also=(None,))
        if not isinstance(self.verbose, bool):
            check_count("verbose", self.verbose, 0)
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or self.n_jobs == 0):
            raise ArgumentError(f"n_jobs must be None or a non-zero integer; got {self.n_jobs!r}.")
        if isinstance(self.cv, Real | str):
            check_count("cv", self.cv, 2)
        return Settings(
            kernel=self.kernel,
            alpha=None if isinstance(self.alpha, str) else float(self.alpha),
            cone=cone,
            n_components=self.n_components,
            solver=check_sos_solver(self.solver, cone),
            tol=self.tol,
            max_iter=self.max_iter,
            cv=list(self.cv) if isinstance(self.cv, Iterator) else self.cv,  # it may be read twice
            n_jobs=self.n_jobs,
            seed=integer_seed(self.random_state),
        )

    def _record(self, settings: Settings, tuned: Tuned, certificate: Certificate) -> None:
        """Set the shared attributes, and warn of a solve that did not converge."""
        self.kernel_, self.alpha_ = tuned.kernel, tuned.alpha
        self.certificate_, self.n_iter_ = certificate, certificate.n_iter
        self.tuning_results_ = tuned.results()
        report(str(certificate))
        advice = "scale X for a fixed kernel"
        if settings.is_latent:
            advice = "subtract a large offset in y by lower_bound"
        if settings.cone == "symmetrized":
            advice = "take a rougher kernel or fewer n_components"
        warn_unless_converged(
            certificate,
            f"The fit is still non-negative. Raise max_iter, alpha or tol, or {advice}.",
        )
