"""Learn the scales of joint kernels, each replaced by its projection on a few landmarks.

W holds a kernel's inputs, U the same times their scales, and Z the landmarks'.
"""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from posfn._base.linalg import spreads_of
from posfn._base.progress import counted
from posfn._base.typing import FloatArray, IntArray
from posfn._latent import priors
from posfn._latent.design import Design, level_design, precision_for
from posfn._latent.evidence import Fit, SignDescent, joint_gradient
from posfn._latent.joint import Joint
from posfn._latent.likelihood import Likelihood
from posfn._latent.posterior import Posterior
from posfn._latent.rows import Rows
from posfn._latent.sizes import broad_rows, growth

_STEPS, _REDRAWN = 11, 4  # the landmarks are drawn anew after so many steps
_RIVAL_FEATURES = 300
_STATIONARY_ROWS, _STATIONARY_LANDMARKS = 1_200, 200
_MATERN = 2.0  # the softness that is nearest to a Matérn 5/2 kernel


class Candidate:
    """A joint kernel on its way to the scales and the softness of greatest evidence."""

    def __init__(
        self,
        W: FloatArray,
        groups: IntArray,
        scales: FloatArray,
        softness: tuple[float, float],
        n_landmarks: int,
        variance: float = 0.3,
    ) -> None:
        """Start at `scales`, one for each group of inputs. `softness` is a range."""
        self._W, self._groups, self._softness = W, groups, softness
        self._guess = np.log(np.append(scales, np.clip(1.0, *softness)))
        self._descent, self._n_landmarks = SignDescent(self._guess), n_landmarks
        self.variance = variance

    @property
    def unit(self) -> Joint:
        """The kernel, with a variance of 1."""
        values = np.exp(self._descent.position)
        return Joint(values[self._groups], float(np.clip(values[-1], *self._softness)))

    def draw_landmarks(self, rng: np.random.Generator) -> None:
        joint = self.unit
        self._landmarks = joint.landmarks(joint.scaled(self._W), self._n_landmarks, rng)

    def design(self) -> Design:
        joint, dtype = self.unit, precision_for(len(self._W))
        self._U = U = joint.scaled(self._W)
        self._whitening = joint.whitening(Z := U[self._landmarks])
        self._radii = joint.radii(U, Z, dtype)
        self._similarities = joint.profile(self._radii)
        return Design.of(self._similarities @ self._whitening.astype(dtype), 1, self.variance)

    def step(self, posterior: Posterior, own: slice) -> None:
        """Follow the gradient, given a posterior whose features `own` are the last design."""
        joint, U, whitening = self.unit, self._U, self._whitening
        slopes, moments = posterior.shared(own)
        outer = slopes @ whitening.T.astype(slopes.dtype) * self._similarities
        radii = joint.radii(Z := U[self._landmarks], Z)
        inner = whitening @ (moments - np.eye(len(Z))) @ whitening.T / 2 * joint.profile(radii)
        by_rows = joint_gradient(outer, self._radii, U, Z, joint.softness)
        by_landmarks = joint_gradient(inner, radii, Z, Z, joint.softness)
        by_scale = np.bincount(self._groups, by_rows[0] + by_landmarks[0])
        departure = self._descent.position - self._guess
        departure[:-1] -= departure[:-1].mean() * 0.9
        gradient = np.append(by_scale, by_rows[1] + by_landmarks[1])
        self._descent.step(gradient + priors.SCALE_PRECISION * departure)
        self.variance = float(posterior.variances[own][0])


def learn_joints(
    candidates: list[Candidate],
    additive: Fit,
    rows: Rows,
    rng: np.random.Generator,
    *,
    n_rows: int,
    lines: Any = (),
    may_drop: bool = True,
) -> tuple[FloatArray, float]:
    """Move the candidates, and drop any that is idle. Return the additive variances and noise.

    `rows` are a sample of `n_rows`. `lines` are the owners of the lines and the blocks of time.
    """
    some, whole, posterior = slice(broad_rows(n_rows)), additive.design, additive.posterior
    # Only the strongest additive features compete with the kernels. The rest keep their fit.
    is_held = np.argsort(np.argsort(-posterior.strengths)) >= _RIVAL_FEATURES
    held = whole.on(some).part(is_held) @ posterior.weights[is_held]
    rivals = whole.on(some).part(~is_held)
    owners = rivals.owners
    # The lines keep their amplitude, or a kernel could stand in for them and seem to be needed.
    rivals = replace(rivals, owners=np.where(np.isin(owners, lines), 0, owners))
    fit = Fit(additive.likelihood, rivals, 0.7 * additive.noise, additive.values[some])

    def beside_rivals(fit: Fit) -> tuple[Fit, list[slice]]:
        design = replace(
            rivals, variances=fit.design.variances[: len(rivals.owners)], sparse=fit.design.sparse
        )
        ends = [len(design.owners)]
        for candidate in candidates:
            design = design.beside(candidate.design())
            ends.append(len(design.owners))
        places = [slice(*pair) for pair in pairwise(ends)]
        return replace(fit, design=design).improved(rows[some], held=held), places

    def gain(own: slice) -> float:
        return fit.posterior.gain(own) * n_rows / len(held)

    for step in counted(range(int(_STEPS * growth(n_rows, 1 / 6)))):
        for candidate in [] if step % _REDRAWN else candidates:
            candidate.draw_landmarks(rng)
        fit, places = beside_rivals(fit)
        if (
            may_drop
            and step == _REDRAWN + 1
            and gain(slice(places[0].start, None)) < priors.IDLE_GAIN
        ):
            break  # they would have shown something by now
        fit = fit if step % _REDRAWN else fit.measured(rows[some])
        for candidate, own in zip(candidates, places, strict=True):
            candidate.step(fit.posterior, own)
    fit, places = beside_rivals(fit)
    # Each may seem idle beside the other, so they are also judged together.
    spans = [*places, slice(places[0].start, None)]
    *gains, both = map(gain, spans)
    if may_drop and (both < priors.GAIN or min(gains) < priors.IDLE_GAIN):
        del candidates[slice(None) if both < priors.GAIN else np.argmin(gains)]
        fit = beside_rivals(fit)[0]
    # A block's held features were not counted, so it keeps a quarter of its first variance.
    learned = np.zeros(whole.owners.max() + 1)
    learned[owners] = fit.design.variances[: len(rivals.owners)]
    floors = np.isin(whole.owners, whole.owners[is_held]) * whole.variances / 4
    return np.maximum(learned[whole.owners], floors), fit.noise


def stationary_scales(rows: Rows, likelihood: Likelihood, seed: int) -> FloatArray:
    """Return the length scales of a Matérn 5/2 kernel, from a model with that one joint term."""
    rng, rows, spreads = np.random.default_rng(seed), rows[:_STATIONARY_ROWS], spreads_of(rows.X)
    W, count = (rows.X - rows.X.mean(axis=0)) / spreads, len(spreads)
    level = Fit.start(likelihood, level_design(len(rows)), 0.5, rows).improved(rows)

    def start(scale: float) -> tuple[float, Candidate]:
        scales = np.full(count, scale / count**0.5)
        candidate = Candidate(W, np.arange(count), scales, (_MATERN,) * 2, _STATIONARY_LANDMARKS)
        candidate.draw_landmarks(rng)
        fit = replace(level, design=level.design.beside(candidate.design()))
        return likelihood.deviance(
            rows, fit.improved(rows, n_updates=4).left_out_means(rows)
        ), candidate

    # The evidence often has a rough and a smooth optimum.
    best = min(map(start, (1.5, 6.0, 24.0, 96.0)), key=lambda pair: pair[0])[1]
    learn_joints([best], level, rows, rng, n_rows=len(rows), may_drop=False)
    # The two kernels then have the same curvature at zero.
    return spreads * (5 / 3 * _MATERN) ** 0.5 / best.unit.scales
