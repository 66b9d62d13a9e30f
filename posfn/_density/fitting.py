"""From points to a certified mixture."""

from dataclasses import dataclass, replace

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.gaussian_process.kernels import ConstantKernel

from posfn._base.threads import tuned_threads
from posfn._base.typing import FloatArray
from posfn._density.floors import Flat, Floor
from posfn._density.kernels import as_bumps, split_kernel
from posfn._density.member_problem import MemberProblem
from posfn._density.mixture import Member, Mixture
from posfn._density.stacking import choose_members, find_candidates, merged
from posfn._density.stationary import DensityTask, close_rivals
from posfn._density.warps import WarpedRBF, shifted
from posfn._density.weighted import centres_and_spreads, event_grid, without_negligible
from posfn._heads.fitting import build_model, tune
from posfn._heads.folds import has_default_folds
from posfn._heads.search import Tuned
from posfn._heads.task import Sample, Settings
from posfn._kernels.basis import check_feature_size
from posfn._kernels.gaussian_squares import GaussianSquares
from posfn._solvers.certificate import Certificate

_MOST_COLUMNS = 200  # beyond, the square of a unit bump's volume nears overflow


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
    kernel, share = settings.kernel, _floor_share(len(sample.rows))
    is_learned = not isinstance(kernel, str) and isinstance(split_kernel(kernel)[1], WarpedRBF)
    if isinstance(kernel, str) or is_learned:
        sample = replace(sample, weights=without_negligible(sample.weights))
    is_auto = kernel == "auto" and settings.alpha is None and sample.X.shape[1] <= _MOST_COLUMNS
    is_stack = is_auto or is_learned
    # A few events in one place still have a rate, on the scale of their window.
    if isinstance(kernel, str) and not (is_stack and isinstance(floor, Flat)):
        _check_varies(sample.X[sample.rows])
    return (_fit_stack if is_stack else _fit_stationary)(sample, floor, share, settings)


def _floor_share(count: float) -> float:
    return 0.5 / (count + 1)


def _check_varies(X: FloatArray) -> None:
    if len(constant := np.flatnonzero(X.min(axis=0) == X.max(axis=0))):
        raise ValueError(
            f"X is constant in column {constant[0]} over its {len(X)} sample(s), so it has no "
            "density to learn a length scale from. Drop the column, or pass an RBF kernel."
        )


def _fit_stack(sample: Sample, floor: Floor, share: float, settings: Settings) -> Fitted:
    """Fit warped kernels under the trace penalty, in the shares that predict best."""
    if not isinstance(settings.n_components, str | None):
        check_feature_size(len(sample.rows), min(settings.n_components, len(sample.rows)) + 1)
    distinct, amplitude = merged(sample), 1.0
    # To leave out a whole day's events would make a hole, which only a flat rate could bridge.
    event = None
    if isinstance(floor, Flat) and (grid := event_grid(distinct.X, distinct.weights)):
        event, share = grid.weight, _floor_share(distinct.weights.sum() / grid.weight)
        sample = replace(sample, X=grid.centred(sample.X, floor.support))
        distinct = merged(sample)
    if not isinstance(settings.kernel, str):
        # Under a trace penalty an amplitude only divides alpha.
        amplitude, shape = split_kernel(clone(settings.kernel))
        alpha = None if settings.alpha is None else settings.alpha / amplitude
        settings = replace(settings, kernel=shape, alpha=alpha)
    if isinstance(settings.kernel, WarpedRBF) and settings.alpha is not None:
        chosen, shares = [Tuned(settings.kernel, settings.alpha)], np.ones(1)
    else:
        tuned_on = distinct if has_default_folds(sample, settings.cv) else sample
        found = find_candidates(tuned_on, floor, share, settings, event)
        chosen, shares = choose_members(found)
    settings.report(f"solving {len(chosen)} member(s) on {len(distinct.X):,} points")
    solved = Parallel(settings.n_jobs)(
        delayed(_solve_member)(each, distinct, floor, settings) for each in chosen
    )
    members, certificates = zip(*solved, strict=True)
    leader = _with_amplitude(chosen[0], amplitude)
    return Fitted(Mixture(members, shares, floor, share), leader, list(certificates))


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
    with tuned_threads(100 * len(sample.X)):
        problem = MemberProblem(tuned.kernel, sample.X, sample.weights, floor, settings)
        return problem.solve(tuned.alpha)


def _fit_stationary(sample: Sample, floor: Floor, share: float, settings: Settings) -> Fitted:
    """Fit RBF kernels on the axes as they are, under the Frobenius penalty."""
    # A kernel divides by its scales before it subtracts, so an offset would cost it digits.
    centres, spreads = centres_and_spreads(sample.X[sample.rows], sample.weights[sample.rows])
    shift = shifted(centres)
    support, floor_logs = shift.warp_box(floor.support), floor.log_density(sample.X)
    sample = replace(sample, X=shift.warp(sample.X))
    task = DensityTask(sample, support, spreads, floor_logs, share)
    plan = task.plan()
    tuned = tune(task, plan, sample, settings)
    certificates, members = [], []
    for each in (tuned, *close_rivals(tuned)):
        model = build_model(task, plan, sample, settings, each)
        solution = model.solve(task)
        certificates.append(solution.certificate)
        bumps, change = as_bumps(model.features)
        squares = GaussianSquares(bumps, change @ solution.factors[0], support)
        if mass := squares.mass(support):
            members.append(Member(shift, replace(squares, factor=squares.factor / np.sqrt(mass))))
    return Fitted(evenly(members, floor, share), tuned, certificates)


def evenly(members: list[Member], floor: Floor, floor_share: float) -> Mixture:
    """Mix the members in equal shares. With none, the floor is the whole density."""
    shares = np.ones(len(members)) / len(members)
    return Mixture(tuple(members), shares, floor, floor_share if members else 1.0)
