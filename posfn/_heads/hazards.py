"""Fit the latent model to targets that may be censored, and a hazard about its held-out values."""

from dataclasses import dataclass, replace

import numpy as np

from posfn._base.progress import report
from posfn._base.threads import table_threads
from posfn._base.typing import FloatArray
from posfn._heads.distribution.hazard import PRIOR_ALPHA, Distribution, hazard_problem
from posfn._heads.distribution.learning import fit_base
from posfn._heads.distribution.outcomes import Outcomes, Support
from posfn._heads.errors import LatentVariance
from posfn._heads.features import member_shares
from posfn._heads.on_latent import latent_for, rows_for
from posfn._heads.path import Tuned
from posfn._heads.task import Plan, Sample, Settings
from posfn._heads.uncertainty import Doubt, doubt_of
from posfn._latent.members import Members
from posfn._latent.sizes import ALL_ROWS
from posfn._solvers.certificate import Certificate
from posfn._solvers.spline_solve import solve_spline
from posfn._stored import Part


@dataclass(frozen=True, eq=False)
class Centre(Part):
    """The latent model's fit: the square of a mixture of its members' roots."""

    members: Members
    shares: FloatArray

    def __call__(self, X: FloatArray) -> FloatArray:
        return (self.members(X) @ self.shares) ** 2


def fit_hazard(
    sample: Sample, floor: float, settings: Settings
) -> tuple[Centre, Doubt, Distribution, Tuned, Certificate]:
    assert sample.columns is not None
    assert sample.y is not None
    plan = Plan(targets := sample.y - floor, tail=0.05)
    with table_threads(len(sample.rows)):
        rows = rows_for(plan, sample, settings.seed)
        # A heavy row counts more, but is no more precise, as the latent model would take it to be.
        even = np.minimum(rows.weights, np.median(rows.weights))
        latent = latent_for(plan, sample, settings, replace(rows, weights=even / even.mean()))
        rows, members = latent.rows, latent.members()
        shares = np.sqrt(rows.unit) * member_shares(latent, latent.held_out**2)
        of_fit, fitted = LatentVariance.of(latent, members), (latent.held_out @ shares) ** 2
        rows, fitted = rows[:ALL_ROWS], fitted[:ALL_ROWS]
        known = rows.X, fitted, 0 * fitted

        report(f"solving for the hazard on {len(rows):,} rows")
        marks = None if sample.is_censored is None else sample.is_censored[sample.rows]
        support = Support.of(
            targets[sample.rows], np.inf, _whole_step(sample.y[sample.rows]), marks
        )
        own = targets[rows.positions], sample.weights[rows.positions]
        seen = Outcomes.of(support, *own, rows.groups, rows.is_censored)
        base, seen = fit_base(sample.columns, *known, seen)
        problem = replace(hazard_problem(base, *known, seen), alpha=settings.alpha or PRIOR_ALPHA)
        points, certificate = solve_spline(
            problem, settings.solver, tol=settings.tol, max_iter=settings.max_iter
        )
    distribution, tuned = Distribution(support, base, points), Tuned(latent.kernel, problem.alpha)
    return (
        Centre(members, shares),
        doubt_of(sample, of_fit, latent),
        distribution,
        tuned,
        certificate,
    )


def _whole_step(y: FloatArray) -> float:
    return float(not (y % 1).any())
