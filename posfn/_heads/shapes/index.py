"""One number for a row, which is monotone in each shaped column and free in the rest."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel

from posfn._base.linalg import row_blocks
from posfn._base.typing import FloatArray, IntArray
from posfn._columns.aspects import Aspect, find_aspects
from posfn._columns.columns import Columns
from posfn._columns.warp import fit_warp
from posfn._heads.shapes.spec import Shapes
from posfn._heads.task import Settings, TablePlan
from posfn._kernels.basis import Features
from posfn._kernels.landmarks import fit_features
from posfn._latent.growth import Growth, find_steps, start_growth
from posfn._latent.learning import learn_table_kernel
from posfn._latent.model import Fit, Pilot
from posfn._latent.posterior import Process
from posfn._latent.rows import Roots
from posfn._latent.steps import Terms, Warped
from posfn._latent.terms import TableKernel
from posfn._latent.variance import FitVariance
from posfn._stored import Part


@dataclass(frozen=True, eq=False)
class Frozen(Part):
    """Holds the shaped columns at one value each, so that a kernel cannot move with them."""

    positions: list[int]
    values: FloatArray

    def __call__(self, X: FloatArray) -> FloatArray:
        frozen = X.copy()
        frozen[:, self.positions] = np.where(np.isnan(X[:, self.positions]), np.nan, self.values)
        return frozen


@dataclass(frozen=True, eq=False)
class Index(Part):
    """u(x) = h(free columns) + a sum of monotone terms, with weights that are not negative."""

    frozen: Frozen
    free: Features
    free_weights: FloatArray
    terms: Terms
    weights: FloatArray
    thin: Callable[[FloatArray], FloatArray]  #: the features of h that `fit_variance` is about
    fit_variance: FitVariance

    def __call__(self, X: FloatArray) -> FloatArray:
        values = self.free(self.frozen(X)) @ self.free_weights
        for rows in row_blocks(len(X), len(self.terms.steps)):
            values[rows] += self.terms(X[rows]) @ self.weights
        return values

    def gradient(self, X: FloatArray) -> FloatArray:
        gradient = self.free.derivatives(self.frozen(X)) @ self.free_weights
        gradient[:, self.frozen.positions] = 0.0
        return gradient + self.terms.gradient(X, self.weights)

    def variance(self, X: FloatArray) -> FloatArray:
        frozen = self.frozen(X)
        return self.fit_variance(np.hstack([self.thin(frozen), self.terms(X)]), frozen)


class IndexFit:
    """The index, as a Gaussian process and signed terms fit the roots of the targets."""

    function: Index
    left_out: FloatArray  #: about its value on each row of the roots, had that row been left out
    _pilot: Pilot | None = None  # of a table kernel

    def __init__(
        self, columns: Columns, roots: Roots, shapes: Shapes, settings: Settings, plan: TablePlan
    ) -> None:
        self.roots, self._is_robust = roots, plan.is_robust or plan.cross_fits
        X, target = roots.X, roots.values - np.average(roots.values, weights=roots.weights)
        self._spread = float(np.sqrt(np.average(target**2, weights=roots.weights))) or 1.0
        self._target = target / self._spread
        present = {j: X[~np.isnan(X[:, j]), j] for j in shapes.positions}
        medians = {j: float(np.median(x)) if len(x) else 0.0 for j, x in present.items()}
        self._frozen = Frozen(list(medians), np.array(list(medians.values())))
        free_roots = replace(roots, X=self._frozen(X))
        aspects = find_aspects(columns, free_roots.X, roots.values)
        shaped = [
            Warped(j, np.array([[sign]]), fit_warp(present[j]))
            for j, sign in shapes.trends.items()
            if j != shapes.curved and len(np.unique(present[j])) > 1
        ]
        self._steps = find_steps(shaped, [aspect.inputs for aspect in aspects], X)
        # The curved column has an axis of its own. Here its effect is fitted, to be left out.
        self._curved: list[FloatArray] = []
        if shapes.curved is not None:
            self._curved = _column_blocks(columns, roots, shapes.curved, medians[shapes.curved])

        if isinstance(settings.kernel, str):
            self.kernel = self._learn_kernel(columns, free_roots, aspects, settings, plan)
        else:
            self.kernel = clone(settings.kernel)
        settings.report("growing the monotone terms")
        growth = self._start(self._free_blocks(free_roots, settings), 1.0)
        self._growth = growth = growth.grown() if shaped else growth
        if self._pilot is None:
            self.function, self.left_out = self._through_landmarks()
        else:  # its kernel took the products for noise
            self._pilot.expect_noise(self._spread**2 * growth.noise / growth.variances[0])
            self.function, self.left_out = self._through_pilot(self._pilot)

    def _learn_kernel(
        self,
        columns: Columns,
        roots: Roots,
        aspects: list[Aspect],
        settings: Settings,
        plan: TablePlan,
    ) -> Kernel:
        """Learn the free columns' kernel from what an additive fit of the shaped ones leaves."""
        blocks = [block(roots.X) for aspect in aspects for block in aspect.blocks]
        first = self._start([np.ones((len(roots.X), 1)), *blocks], 0.1)
        left = replace(roots, values=self._spread * first.tamed - self._shaped_part(first))
        # A local kernel would take each rare event for a feature of its place.
        local = not plan.are_proportions
        return learn_table_kernel(columns, left, settings.seed, settings.report, seeks_local=local)

    def _free_blocks(self, roots: Roots, settings: Settings) -> list[FloatArray]:
        """Set up the kernel's features, and return them at about the size of the target."""
        if isinstance(self.kernel, TableKernel):
            self._pilot = Pilot(self.kernel.terms, roots, settings.seed)
            return [self._pilot.thin / self._spread]
        count, seed = settings.n_components, settings.seed
        self._free, _ = fit_features(self.kernel, roots.X, count, intercept=True, seed=seed)
        basis = self._free(roots.X)
        self._size = float(np.sqrt(np.mean(basis[:, :-1] ** 2) * basis.shape[1])) or 1.0
        return [basis[:, :-1] / self._size, basis[:, -1:]]

    def _start(self, blocks: list[FloatArray], variance: float) -> Growth:
        return start_growth(
            self._steps,
            self.roots.X,
            [*blocks, *self._curved],
            self._target,
            self.roots.weights,
            variance=variance,
            is_robust=self._is_robust,
        )

    def _monotone_part(self, growth: Growth) -> FloatArray:
        return self._spread * (growth.terms.on(growth.table) @ growth.term_weights)

    def _curved_part(self, growth: Growth) -> FloatArray:
        n_free, n_curved = growth.free.shape[1], sum(block.shape[1] for block in self._curved)
        own = slice(n_free - n_curved, n_free)
        return self._spread * (growth.free[:, own] @ growth.weights[own])

    def _shaped_part(self, growth: Growth) -> FloatArray:
        return self._monotone_part(growth) + self._curved_part(growth)

    def _pilot_fit(self, growth: Growth, train: IntArray | None) -> Fit:
        assert self._pilot is not None
        return self._pilot.fit(train, is_robust=self._is_robust, less=self._shaped_part(growth))

    def _unit_terms(self) -> tuple[Terms, FloatArray]:
        """Return the terms and their weights, scaled so that these have the kernel's prior."""
        growth = self._growth
        deviations = growth.deviations[growth.free.shape[1] :] / growth.deviations[0]
        terms = replace(growth.terms, scales=self._spread * deviations * growth.terms.scales)
        return terms, growth.term_weights / deviations

    def _through_pilot(self, pilot: Pilot) -> tuple[Index, FloatArray]:
        """Return the index and its left-out values, under a table kernel."""
        terms, weights = self._unit_terms()
        fit, extra = self._pilot_fit(self._growth, None), terms.on(self._growth.table)
        fit_variance, left_out = pilot.variance_of(fit, extra)
        free = pilot.features(fit, np.empty((len(fit.weights), 0)), np.empty(0))
        index = Index(
            self._frozen, free, np.ones(1), terms, weights, pilot.thin_features, fit_variance
        )
        return index, left_out + extra @ weights

    def _through_landmarks(self) -> tuple[Index, FloatArray]:
        """Return the index and its left-out values, under any other kernel."""
        growth, spread, own = self._growth, self._spread, slice(self._free.size)
        terms, weights = self._unit_terms()
        deviations = growth.deviations[own] / growth.deviations[0]
        units = spread / np.r_[np.full(own.stop - 1, self._size), 1.0]
        thin = np.hstack([spread * growth.free[:, own] * deviations, terms.on(growth.table)])
        noise, residuals = growth.noise / growth.variances[0], growth.tamed - growth.fitted
        errors = Process(thin, spread**2 * noise / self.roots.weights).errors(spread * residuals)
        scales = np.r_[units * deviations, np.ones(len(weights))]
        fit_variance = FitVariance((scales[:, None] * errors.factor).astype(np.float32))
        free_weights = units * growth.weights[own]
        index = Index(
            self._frozen, self._free, free_weights, terms, weights, self._free, fit_variance
        )
        return index, spread * errors.left_out(growth.fitted, residuals) - self._curved_part(growth)

    def refitted(self, train: IntArray) -> FloatArray:
        """Return the index on every row, with its weights fitted on the rows `train` alone."""
        root_weights = np.zeros(len(self._target))
        root_weights[train] = self._growth.root_weights[train]
        growth = replace(self._growth, root_weights=root_weights).solved(1)
        if self._pilot is None:
            return self._spread * growth.fitted - self._curved_part(growth)
        return self._pilot_fit(growth, train).values + self._monotone_part(growth)


def _column_blocks(columns: Columns, roots: Roots, position: int, fill: float) -> list[FloatArray]:
    """Return the features of one column's trend, with `fill` for its missing values."""
    alone = np.zeros_like(roots.X)
    alone[:, position] = np.nan_to_num(roots.X[:, position], nan=fill)
    trend = find_aspects(columns, alone, roots.values)[:1]
    return [block(alone) for aspect in trend for block in aspect.blocks]
