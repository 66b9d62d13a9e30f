"""Fit the base model to held-out predictions, by evidence."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import chdtrc, expit, exprel, log_expit

from posfn._base import limits
from posfn._base.typing import FloatArray
from posfn._columns.aspects import find_aspects
from posfn._columns.columns import Columns
from posfn._columns.coordinates import Coordinate
from posfn._heads.distribution.base import FAR, Base, Effects, Height, Ranks, Scale
from posfn._heads.distribution.outcomes import Outcomes
from posfn._latent.design import Design
from posfn._latent.posterior import Posterior

SCATTER_ROWS = 4_000
_KNEES = (100.0, 0.7, 0.1, 0.01)  # of the mean prediction: from a plain scale to a logarithm
_CURVING = 1.0  # nats, that each further knee must gain
_ROWS_A_KNOT, _MOST_KNOTS = 15, 24
_FEWEST_ROWS = 40  # on fewer, no column's effect can show
_MOST_BLOCKS, _MOST_LABELS, _KNOTS = 8, 30, 6
_FALSE_FINDS = 0.3  # the blocks that chance alone may be expected to bring in
_STEPS, _SETTLED = 25, 0.01
_MOST_DOUBT = 3.0  # beside the usual


def fit_base(
    columns: Columns,
    X: FloatArray,
    fitted: FloatArray,
    variances: FloatArray,
    seen: Outcomes,
    n_components: int | str | None = None,
) -> tuple[Base, Outcomes]:
    """Fit by evidence to predictions that did not see their rows, which have these `variances`.

    Also return the outcomes, as light as their groups make them.
    """
    unit = float(np.mean(fitted)) or float(np.mean(np.abs(seen.y))) or 1.0
    logs, noise = np.log(fitted + unit / 100), np.mean(np.abs(seen.y - fitted)) / unit
    # A level fit varies only by each row's own pull, which must not pass for a curve.
    height = Height(unit / 100, float(logs.mean()), max(logs.std(), min(noise, 0.5), 1e-12))
    height = replace(height, ends=(height(fitted).min(), height(fitted).max() + 0.5))
    line = np.hstack(height.curves(fitted)[1::-1])
    usual: Any = np.linalg.lstsq(line, np.log(variances + 1e-300), rcond=0.1)[0]
    # A left-out fit's variance is approximate, and far too large where the row had much pull.
    variances = np.minimum(variances, _MOST_DOUBT * np.exp(line @ usual))
    top, blank = 3 * max(np.abs(seen.y).max(), unit), Effects(())

    def on_scale(scale: Scale | Ranks) -> _Search:
        base = Base(scale, height, usual, np.zeros(0), blank, blank)
        return _Search(base, fitted, variances, seen)

    scales = [Scale(max(knee * unit, seen.support.step / 2), top) for knee in _KNEES]
    seen = seen.counting_groups(on_scale(scales[0]).scores[0])
    searches = [on_scale(each).climbed() for each in scales]
    # Small errors look alike on every scale, yet a curved one would skew a large doubt.
    costs = [_CURVING * place - each.likelihood for place, each in enumerate(searches)]
    search = searches[int(np.argmin(costs))]
    count = min(int(seen.weights.sum()) // _ROWS_A_KNOT, _MOST_KNOTS)
    if count > 2 and (ranks := Ranks.of(seen.support.reach(seen.y), count, top)):
        # A gap or a second mode needs this scale. Each of its knots was fitted to these rows.
        rival = on_scale(ranks).climbed()
        search = rival if rival.likelihood - 2 * count > search.likelihood else search
    # Few landmarks ask for a small, quick model, and a column's block is as large as a dozen.
    most = _MOST_BLOCKS if isinstance(n_components, str | None) else n_components // 12
    if most and seen.weights.sum() >= _FEWEST_ROWS and X.shape[1] <= limits.TABLE_COLUMNS:
        found = _telling_blocks(columns, X, search.scores, seen, min(most, _MOST_BLOCKS))
        search = search.climbed(found, X) if any(found) else search
    return search.base, seen


class _Search:
    """Newton's method for the shift and the log spread, with MacKay's updates of their priors."""

    def __init__(
        self, base: Base, fitted: FloatArray, variances: FloatArray, seen: Outcomes
    ) -> None:
        self.base, self._seen, self._curves = base, seen, base.height.curves(fitted)
        centres, self._excess = base.scale(fitted), base.excess(fitted, variances)
        self._ends = base.scale(np.array([seen.low, seen.high])) - centres
        sizes = np.abs(base.scale(seen.y) - centres)
        sizes = np.maximum(sizes, seen.support.step / 8 * base.scale.slopes(seen.y))
        size = np.mean(np.minimum(sizes, np.quantile(sizes, 0.99, method="higher")))
        self._first = float(np.log(max(0.7 * size, 1e-12 * np.abs(centres).max(), 1e-100)))
        self._values = np.zeros((2, len(fitted)))
        self._measure()

    def _measure(self) -> None:
        """Find each row's scores, a root of its information, and the log-likelihood."""
        squares = np.exp(2 * (self._first + self._values[1]))
        shares, spreads = squares / (squares + self._excess), np.sqrt(squares + self._excess)
        ratios = self._ends / spreads
        widths = np.minimum(np.diff(ratios, axis=0)[0], 50.0)
        places = ratios - self._values[0]
        pulls = np.array([expit(places[0]), -expit(-places[1])])
        bends = np.abs(pulls) * (1 - np.abs(pulls))
        ratios, narrow = np.clip(ratios, *(self._values[0] + [[-FAR], [FAR]])), 1 / exprel(widths)
        stretches = np.sum(ratios * pulls, axis=0)
        self.scores = np.array([pulls.sum(axis=0), shares * (stretches - narrow)])
        first = np.sqrt(bends.sum(axis=0) + 0.02)
        across = shares * np.sum(bends * ratios, axis=0) / first
        own = shares**2 * (np.sum(bends * ratios**2, axis=0) + np.maximum(stretches, narrow))
        self._root = first, across, np.sqrt(np.maximum(own - across**2, 0) + 0.02)
        exact = self.base.scale.slopes(self._seen.y) / spreads
        masses = np.where(widths > 0, -np.expm1(-widths), exact)
        tails = np.maximum(log_expit(-places[0]) + log_expit(places[1]), -FAR)
        self.likelihood = float(self._seen.weights @ (tails + np.log(masses)))

    def climbed(self, parts: Any = ((), ()), X: Any = None) -> "_Search":
        """Fit the curves, and for each of the two the columns' blocks `parts`."""
        blocks = [[*self._curves, *(part(X) for part in own)] for own in parts]
        widths = [block.shape[1] for own in blocks for block in own]
        (left, right), roots = map(np.hstack, blocks), np.sqrt(self._seen.weights)
        owners = np.repeat(np.arange(len(widths)), widths)
        owners[left.shape[1]] = 0  # both levels are free
        variances, split = np.where(owners, 0.1, 25.0), [left.shape[1]]
        for _ in range(_STEPS):
            (first, across, own), (shifts, logs) = self._root, self._values
            pull = self.scores[0] / first
            target = (
                first * shifts + across * logs + pull,
                own * logs + (self.scores[1] - across * pull) / own,
            )
            rows = [[first * left.T, 0 * left.T], [across * right.T, own * right.T]]
            design, scales = (
                Design(np.block(rows).T, variances, owners, most=1.0),
                np.tile(roots, 2),
            )
            fit = Posterior(design, scales, scales * np.concatenate(target), 1.0, n_updates=1)
            variances, weights = np.maximum(fit.variances, 1e-3), np.split(fit.weights, split)
            step = np.array([left @ weights[0], right @ weights[1]]) - self._values
            self._values += step / max(np.abs(step[0]).max() / 3, np.abs(step[1]).max(), 1)
            self._measure()
            if np.mean(step**2) < _SETTLED**2:
                break
        self.likelihood += fit.log_prior  # which makes it the evidence
        pieces, effects = np.split(fit.weights, np.cumsum(widths)), []
        for own_parts, start in zip(parts, (3, len(blocks[0]) + 3), strict=True):
            pairs = zip(own_parts, pieces[start:], strict=False)
            effects.append(Effects(tuple(replace(p, table=p.table @ w[:, None]) for p, w in pairs)))
        curves = np.column_stack([each[: sum(widths[:3])] for each in weights])
        curves[0, 1] += self._first
        stretch = 1 + fit.freedom / self._seen.weights.sum()
        self.base = replace(
            self.base, curves=curves, shifts=effects[0], widths=effects[1], stretch=stretch
        )
        return self


def _telling_blocks(
    columns: Columns, X: FloatArray, scores: FloatArray, seen: Outcomes, most: int
) -> list[list[Coordinate]]:
    """Return the columns' smooth blocks that explain more of each score than chance would."""
    scores = (scores - scores.mean(axis=1)[:, None]) / (scores.std(axis=1)[:, None] + 1e-300)
    blocks, chances = [], [np.zeros((0, 2))]
    for aspect in find_aspects(columns, X, seen.y, _KNOTS):
        if aspect.sparse:
            continue  # each of its labels has too few of these rows to show a width
        block = (*aspect.blocks, *aspect.lines)[0]
        blocks.append(block := replace(block, table=block.table[:, :_MOST_LABELS]))
        basis = block(X)
        gram, moments = basis.T @ basis, basis.T @ scores.T
        inverse = np.linalg.inv(gram + 10 * np.eye(len(gram)))
        explained = seen.weights.mean() * np.sum(moments * (inverse @ moments), axis=0)
        chances.append(chdtrc(max(np.sum(inverse * gram), 1.0), explained)[None])
    return [
        [blocks[k] for k in np.argsort(own)[:most] if own[k] * len(blocks) < _FALSE_FINDS]
        for own in np.vstack(chances).T
    ]
