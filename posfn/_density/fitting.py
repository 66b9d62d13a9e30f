"""From points to a certified mixture."""

from dataclasses import dataclass, replace

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.gaussian_process.kernels import ConstantKernel

from posfn._base.progress import report
from posfn._base.threads import tuned_threads
from posfn._base.typing import FloatArray
from posfn._density.floors import CauchyTails, Flat, Floor
from posfn._density.kernels import is_plain_rbf, split_kernel
from posfn._density.member_problem import MemberProblem
from posfn._density.mixture import Member, Mixture
from posfn._density.stacking import choose_members, find_candidates
from posfn._density.ties import untie, without_piles
from posfn._density.weighted import without_negligible
from posfn._heads.path import Tuned
from posfn._heads.task import Sample, Settings
from posfn._kernels.basis import check_feature_size
from posfn._solvers.certificate import Certificate


@dataclass(frozen=True)
class Fitted:
    """A mixture, with what its estimator reports of the fit."""

    mixture: Mixture
    tuned: Tuned  #: of the first member
    certificates: list[Certificate]

    @property
    def certificate(self) -> Certificate:
        """The first member's, with the worst gap of any."""
        gap = max(each.gap for each in self.certificates)
        converged = all(each.converged for each in self.certificates)
        return replace(self.certificates[0], gap=gap, converged=converged)


def fit_mixture(sample: Sample, floor: Floor, settings: Settings) -> Fitted:
    """Fit a density on the floor's support. The floor weighs half a row, or half an event."""
    count, amplitude, support = len(sample.rows), 1.0, floor.support
    # A plain RBF states its whole problem, so none of its rows is dropped.
    if not (is_plain := is_plain_rbf(settings.kernel)):
        sample = replace(sample, weights=without_negligible(sample.weights))
    if not isinstance(settings.kernel, str):
        # Under a trace penalty an amplitude only divides alpha.
        kernel = clone(settings.kernel)
        amplitude, kernel = (1.0, kernel) if is_plain else split_kernel(kernel)
        alpha = None if settings.alpha is None else settings.alpha / amplitude
        settings = replace(settings, kernel=kernel, alpha=alpha)
    elif not isinstance(floor, Flat):  # events in one place have a rate, on their window's scale
        _check_varies(sample.X[sample.rows])
    untied = untie(sample, support, settings.seed, is_rate=isinstance(floor, Flat))
    points, piles = untied.points, untied.piles
    if piles:
        tails = CauchyTails.around(*without_piles(points.X, points.weights, piles), support)
        floor = replace(tails, piles=piles)
    share = 0.5 / (max(count, untied.counts.sum()) + 1)
    if isinstance(settings.kernel, str) or settings.alpha is None:
        if not isinstance(settings.n_components, str | None):  # refuse now, not after the search
            check_feature_size(len(sample.rows), min(settings.n_components, len(sample.rows)) + 1)
        chosen, shares = choose_members(find_candidates(untied, floor, share, settings))
    else:
        chosen, shares = [Tuned(settings.kernel, settings.alpha)], np.ones(1)
    points = sample if is_plain and untied.rows is sample else points
    report(f"solving {len(chosen)} member(s) on {len(points.rows):,} points")
    solved = Parallel(settings.n_jobs)(
        delayed(_solve_member)(each, points, floor, settings) for each in chosen
    )
    members, certificates = zip(*solved, strict=True)
    leader = chosen[0] if is_plain else _with_amplitude(chosen[0], amplitude)
    return Fitted(Mixture(members, shares, floor, share), leader, list(certificates))


def _check_varies(X: FloatArray) -> None:
    if len(constant := np.flatnonzero(X.min(axis=0) == X.max(axis=0))):
        raise ValueError(
            f"X is constant in column {constant[0]} over its {len(X)} sample(s), so it has no "
            "density to learn a length scale from. Drop the column, or pass an RBF kernel."
        )


def _with_amplitude(tuned: Tuned, amplitude: float) -> Tuned:
    """Report the kernels as a constant times an RBF, the form of every tuned `kernel_`."""
    kernel, tried = ConstantKernel(amplitude, "fixed") * tuned.kernel, []
    for shape, trial in tuned.tried:
        path = tuple((amplitude * alpha, loss) for alpha, loss in trial.path)
        whole = kernel if shape is tuned.kernel else kernel.k1 * shape
        tried.append((whole, replace(trial, alpha=amplitude * trial.alpha, path=path)))
    return Tuned(kernel, amplitude * tuned.alpha, tried=tuple(tried))


def _solve_member(
    tuned: Tuned, sample: Sample, floor: Floor, settings: Settings
) -> tuple[Member, Certificate]:
    X, weights = sample.X[sample.rows], sample.weights[sample.rows]
    with tuned_threads(100 * len(X)):
        return MemberProblem(tuned.kernel, X, weights, floor, settings).solve(tuned.alpha)
