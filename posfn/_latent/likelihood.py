"""How the latent function η explains a target: a link to its mean, and a variance about that."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit, ndtri

from posfn._base.typing import FloatArray
from posfn._latent import priors
from posfn._latent.rows import Rows
from posfn._stored import Part

LINKS = ("sqrt", "log", "identity")
_POWERS = {"identity": 1.0, "sqrt": 0.5}
_TINY = 1e-12


@dataclass(frozen=True)
class Link(Part):
    """The mean as a rising function of u = centre + spread η, for targets whose mean is 1.

    Each of `LINKS` has a value and a slope of 1 at u = 0, so they can share a prior. "identity"
    and "sqrt" round off their corner at zero. "logit" rises to `top`, and "plain" is u itself.
    """

    name: str = "plain"
    spread: float = 1.0
    centre: float = 0.0
    top: float = np.inf  #: past this mean, "log" grows as a line
    corner: float = priors.CORNER  #: the rounding's width, in the mean or in its root

    def __call__(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the mean, and its slope in η."""
        u = self.centre + self.spread * values
        if self.name == "plain":
            return u, np.full_like(u, self.spread)
        if self.name == "logit":
            return self.top * expit(u), self.spread * self.top * expit(u) * expit(-u)
        if self.name == "log":
            slopes = np.exp(inside := np.clip(u, -600, min(np.log(self.top), 600)))
            return slopes * (1 + np.maximum(u - inside, 0)), self.spread * slopes
        power = _POWERS[self.name]
        width, line = self.corner, 1 + power * u
        reach = np.hypot(line, 2 * width)
        base = np.where(line > 0, (reach + line) / 2, 2 * width**2 / (reach + np.abs(line)))
        means = base ** (1 / power)
        return means, self.spread * means / reach

    def root(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the mean's square root and its slope. A plain function is its own root."""
        means, slopes = self(values)
        if self.name == "plain":
            return means, slopes
        return (roots := np.sqrt(means)), slopes / np.maximum(2 * roots, 1e-300)

    def inverse(self, means: FloatArray) -> FloatArray:
        """Return the η of means, which are first moved inside the link's range."""
        if self.name == "plain":
            u = means
        elif self.name == "logit":
            u = logit(np.clip(means / self.top, _TINY, 1 - _TINY))
        elif self.name == "log":
            u = np.log(np.clip(means, _TINY, self.top)) + np.maximum(means / self.top - 1, 0)
        else:
            power = _POWERS[self.name]
            base = np.maximum(means, _TINY) ** power
            u = (base - self.corner**2 / base - 1) / power
        return (u - self.centre) / self.spread


@dataclass(frozen=True)
class Likelihood(Part):
    """A quasi-likelihood: the variance is a multiple of a power of the mean, over the weight."""

    link: Link
    power: float = 1.0
    shift: float = 0.1
    is_robust: bool = False  #: it resists outliers of any size, and so follows about the median
    trials: float | None = None  #: for proportions, those of a row of unit weight
    grain: float = 0.0  #: the least amount that a row has if it has any, where some have none
    zeros: float = 0.0  #: the share of those
    declared: tuple[tuple[float, float], ...] = ()  #: the power and the shift of the user's loss

    def variances(self, means: FloatArray) -> FloatArray:
        if self.trials is not None:
            return (means + _TINY) * (self.link.top - means + _TINY)
        if self.link.name == "plain":
            return np.ones(len(means))
        return ((means + self.shift) / (1 + self.shift)) ** self.power

    @property
    def least_noise(self) -> float:
        """The noise that the trials imply, or that any amount has if it is 0 or at least `grain`.

        Without it, a few rare events would pass for a sharp function with no noise. It is largest
        where half of the rows are zero, so a few zeros imply little.
        """
        if self.trials is not None:
            return 1 / self.trials
        mean = np.array([min(self.grain / 2, 1.0)])
        noise = float((mean * (self.grain - mean) / self.variances(mean))[0])
        return min(2 * self.zeros, 1.0) * noise / self.link.spread**2

    @property
    def noise_options(self) -> dict[str, Any]:
        return {"least_noise": self.least_noise, "is_known": self.trials is not None}

    def linearised(
        self, rows: Rows, values: FloatArray, doubts: FloatArray | float, noise: float
    ) -> tuple[FloatArray, FloatArray, float]:
        """Return s, t and c for Fisher's scoring: near `values` the deviance is c + Σ (t − sη)²."""
        means, slopes = self.link(values)
        sizes = np.sqrt(rows.weights / self.variances(means))
        sizes *= np.sqrt(self.trust(sizes * (rows.y - means))) / self.link.spread
        scales, pulls = sizes * slopes + _TINY, sizes * (rows.y - means)
        # On the tangent of a link that curves, a row could pull its fit past its own target.
        room = np.abs(self.link.inverse(rows.y) - values) * (scales + 1 / (doubts * scales + _TINY))
        return scales, scales * values + np.minimum(pulls, room), 0.0

    def foresees_zeros(self, rows: Rows, means: FloatArray) -> bool:
        """Tell whether these means show which rows are zero."""
        is_some = rows.weights * rows.y > 0
        chances = np.minimum(rows.weights * means / self.grain, 1)
        return bool(np.mean((is_some - chances) ** 2) < priors.FORESEEN * np.var(is_some))

    def n_silent(self, rows: Rows, values: FloatArray, noise: float) -> float:
        """Count the rows that would hide the noise of the rest.

        They are foreseen zeros, and light rows whose weights say what matters, not what is precise.
        """
        is_zero = (rows.y == 0) & (not self.least_noise and self.link.name != "plain")
        if not is_zero.any() and np.ptp(rows.weights) == 0:
            return 0.0
        residuals = self.residuals(rows, self.link(values)[0]) / self.link.spread
        squares = (self.trust(residuals) * residuals) ** 2 + 1e-300
        own, weights = squares[~is_zero], (rows.weights * rows.shares)[~is_zero]
        light = len(own) - own.sum() / np.average(own, weights=weights) if len(own) else 0.0
        return max(float(light), 0.0) + float(np.maximum(1 - squares[is_zero] / noise, 0).sum())

    def residuals(self, rows: Rows, means: FloatArray) -> FloatArray:
        return np.sqrt(rows.weights / self.variances(means)) * (rows.y - means)

    def trust(self, residuals: FloatArray) -> FloatArray:
        """Return 1 for each residual, or for a wild one the share of it that is within reach."""
        if self.trials is not None or (self.link.name == "plain" and not self.is_robust):
            return np.ones(len(residuals))
        share, multiple = priors.ROBUST_REACH if self.is_robust else priors.REACH
        # A few rows have no far quantile of their own, so it is at least normal noise's.
        normal = np.median(np.abs(residuals)) * ndtri((1 + share) / 2) / ndtri(0.75) + 1e-300
        ordered = np.sort(residuals)
        low, high = (
            multiple * max(side[int(share * (len(side) - 1))] if len(side) else 0.0, normal)
            for side in (-ordered[ordered < 0][::-1], ordered[ordered > 0])
        )
        return 1 / np.maximum(np.maximum(-residuals / low, residuals / max(low, high)), 1)

    def noisiness(self, rows: Rows, values: FloatArray, noise: float) -> FloatArray:
        """Return near 0 for a row whose noise is small beside its mean, and near 1 if large."""
        means = self.link(values)[0]
        variances = noise * self.link.spread**2 * self.variances(means) / rows.weights
        return variances / (variances + priors.NOISY * means**2)

    def within_reach(self, rows: Rows, old: FloatArray, new: FloatArray) -> FloatArray:
        """Shorten a step, since a link that curves sends a row far past its own target."""
        if self.link.name == "plain":
            return new
        step = 1 / self.link.spread
        top = old + 2 * step if self.trials else np.maximum(old + step, self.link.inverse(rows.y))
        return np.clip(new, old - 3 * step, top)

    def deviance(self, rows: Rows, means: FloatArray) -> float:
        """Return the deviance, by Simpson's rule on the way from each target to its mean."""
        targets = np.clip(rows.y, 0, self.link.top if self.trials else None)
        precisions = 2 / self.variances((targets + means) / 2) + 1 / self.variances(means)
        return float(rows.weights @ ((rows.y - means) ** 2 * precisions) / 3)

    def like(self, other: Self) -> Self:
        """Return this link with the other's variance and corner, and no grain if that has none."""
        link = replace(self.link, corner=other.link.corner)
        # Only under "log" does a higher power leave the rows' weights even.
        power = other.power if link.name == "log" else min(other.power, 1.0)
        grain = self.grain if other.grain else 0.0
        return replace(self, link=link, power=power, shift=other.shift, grain=grain)

    def with_noise_of(self, rows: Rows, means: FloatArray) -> Self:
        """Return the likeliest variance, given means that did not see their rows."""

        def cost(option: Self) -> float:
            sizes = np.abs(option.residuals(rows, means))
            noise = np.mean((option.trust(sizes) * sizes) ** 2) + 1e-300
            spreads = np.log(noise * option.variances(means)).sum()
            return float(spreads + (option.power - 1) ** 2)

        options = (*priors.VARIANCES, *self.declared)
        return min((replace(self, power=p, shift=s) for p, s in options), key=cost)


def likelihoods_for(
    names: tuple[str, ...],
    rows: Rows,
    *,
    power: float = 1.0,
    is_robust: bool = False,
    is_exact: bool = False,
) -> tuple[Likelihood, ...]:
    """Return a likelihood for each link, in whose units the targets vary by about 1.

    Unless it `is_exact`, the log link is damped past the largest target. A loss whose variance has
    a `power` above 1 asks for small means to be right in ratio, so it starts from that link.
    """
    mean = float(np.average(rows.y, weights=rows.weights))
    spread = max(float(np.sqrt(np.average((rows.y - mean) ** 2, weights=rows.weights))), _TINY)
    if names == ("plain",):
        return (Likelihood(Link("plain", spread, mean), is_robust=is_robust),)
    top = np.inf if is_exact else max(float(rows.y.max()), 1.0)
    links = [Link(name, min(spread, 1.0), top=top) for name in names]
    amounts = rows.weights * rows.y
    grain = float(amounts[amounts > 0].min()) if amounts.min() == 0 < amounts.max() else 0.0
    zeros = float(np.average(amounts == 0, weights=rows.weights))
    shared = Likelihood(Link(), is_robust=is_robust, grain=grain, zeros=zeros)
    small = float(np.quantile(rows.y[rows.y > 0], priors.SMALL_SHARE)) if rows.y.max() > 0 else 1.0
    if power == 1 and rows.y.min() > 0 and small < priors.VAST[0]:
        power = priors.VAST[1]
    if power > 1:
        shift = min(small, shared.shift)
        shared = replace(shared, power=power, shift=shift, declared=((power, shift),))
        links.sort(key=lambda link: link.name != "log")
    return tuple(replace(shared, link=link).like(shared) for link in links)


def logit_likelihood(rows: Rows, ceiling: float, trials: FloatArray) -> Likelihood:
    """Return the likelihood of shares of `ceiling`, in so many trials on each row."""
    trials, top = trials / min(np.median(trials), 1.0), ceiling / rows.unit
    share = (trials @ np.clip(rows.y / top, 0, 1) + 0.5) / (trials.sum() + 1)
    return Likelihood(Link("logit", 1.0, float(logit(share)), top), trials=float(trials.mean()))
