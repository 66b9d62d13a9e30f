"""A model of a table, seen along some columns with the others at typical values."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import narwhals.stable.v1 as nw
import numpy as np
from scipy.special import ndtri
from sklearn.utils.validation import check_is_fitted

from posfn._base.typing import FloatArray
from posfn._columns.columns import Column
from posfn._estimators.effects import typical_row
from posfn._estimators.quantiles import SoSQuantileRegressor
from posfn._estimators.regressor import SoSRegressor
from posfn.plot._common import column_name

_MOST_LABELS = 20  # the commonest; more would not be legible


@dataclass(frozen=True)
class Sweep:
    """Values of one column, as the model reads them and as an axis shows them."""

    position: int
    column: Column
    name: str
    codes: FloatArray

    @property
    def has_labels(self) -> bool:
        return self.column.kind == "labels"

    @property
    def places(self) -> Any:
        return np.arange(len(self.codes)) if self.has_labels else self.column.decode(self.codes)

    def label(self, axis: Any) -> None:
        """Name one of matplotlib's axes, and its ticks."""
        unit = " (days)" if (self.column.kind, self.column.unit) == ("durations", "D") else ""
        axis.set_label_text(self.name + unit, parse_math=False)
        if self.has_labels:
            texts = [str(self.column.labels[int(code)]) for code in self.codes]
            is_long = axis.axis_name == "x" and sum(map(len, texts)) > 24
            slant = {"rotation": 60, "ha": "right", "rotation_mode": "anchor"} if is_long else {}
            axis.set_ticks(self.places, texts, parse_math=False, **slant)
        elif self.column.kind == "dates":
            from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

            axis.set_major_locator(AutoDateLocator(minticks=2, maxticks=6))
            axis.set_major_formatter(ConciseDateFormatter(axis.get_major_locator()))


class Profile:
    """A fitted regressor or quantile regressor, and the rows that set the ranges."""

    def __init__(self, model: Any, X: Any) -> None:
        if not isinstance(model, SoSRegressor | SoSQuantileRegressor):
            raise ValueError(
                "model must be a fitted SoSQuantileRegressor or SoSRegressor; got "
                f"{type(model).__name__}."
            )
        self.model, self.has_levels = model, isinstance(model, SoSQuantileRegressor)
        check_is_fitted(model, "functions_" if self.has_levels else "function_")
        self._function = self.model.functions_[0] if self.has_levels else self.model.function_
        self.points = model._points(X)
        self._frame = nw.from_native(X, eager_only=True, pass_through=True)
        self.columns = model._columns.each

    def position(self, argument: str, feature: Any) -> int:
        names = list(getattr(self.model, "feature_names_in_", ()))
        if isinstance(feature, str) and feature in names:
            return names.index(feature)
        if isinstance(feature, Integral) and 0 <= int(feature) < len(self.columns):
            return int(feature)
        if isinstance(feature, Integral) and feature in (labels := [c.name for c in self.columns]):
            return labels.index(feature)
        raise ValueError(
            f"{argument} must be a position from 0 to {len(self.columns) - 1}"
            f"{f' or one of {names}' if names else ''}; got {feature!r}."
        )

    def _present(self, position: int) -> FloatArray:
        values = self.points[:, position]
        is_label = self.columns[position].kind == "labels"
        return values[values >= 0 if is_label else ~np.isnan(values)]

    def _declared_ranks(self, position: int) -> dict[Any, int]:
        """Return each label's rank, if the frame's column is an ordered category."""
        if not isinstance(self._frame, nw.DataFrame):
            return {}
        series = self._frame.get_column(self._frame.columns[position])
        labels = series.cat.get_categories() if nw.is_ordered_categorical(series) else ()
        return {label: rank for rank, label in enumerate(labels)}

    def varies(self, position: int) -> bool:
        return len(np.unique(self._present(position))) > 1

    def sweep(self, position: int, count: int) -> Sweep:
        """Return `count` values across a column's range, or its labels."""
        column = self.columns[position]
        name = str(column_name(self.model, position) if column.name == position else column.name)
        if not self.varies(position):
            raise ValueError(f"X is constant in column {name!r}, so it gives no range to draw.")
        distinct, counts = np.unique(self._present(position), return_counts=True)
        if column.kind == "labels":
            codes = np.sort(distinct[np.argsort(-counts, kind="stable")[:_MOST_LABELS]])
            ranks = self._declared_ranks(position)
            codes = np.array(sorted(codes, key=lambda code: ranks.get(column.labels[int(code)], 0)))
        elif len(distinct) == 2 and np.array_equal(distinct, [0, 1]):  # a flag has no in-between
            column, codes = Column(column.name, "labels", (0, 1)), distinct
        else:
            codes = np.linspace(distinct[0], distinct[-1], count)
        return Sweep(position, column, name, codes)

    def grid(self, *sweeps: Sweep) -> FloatArray:
        """Return every pairing of the sweeps. Another column has its median or commonest label."""
        typical = typical_row(self.columns, self.points)
        mesh = np.meshgrid(*(sweep.codes for sweep in sweeps))
        grid = np.tile(typical, (mesh[0].size, 1))
        for sweep, values in zip(sweeps, mesh, strict=True):
            grid[:, sweep.position] = values.ravel()
        return grid

    def predict(self, grid: FloatArray) -> FloatArray:
        return self.model._quantiles_at(grid) if self.has_levels else self._function._at(grid)

    def centre(self, grid: FloatArray) -> FloatArray:
        """Return the prediction, or the level nearest to the median."""
        if not self.has_levels:
            return self.predict(grid)
        return self.predict(grid)[:, np.abs(self.model.quantiles_ - 0.5).argmin()]

    def bands(self, grid: FloatArray, coverage: float) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the bands' ends from the outside in, and a middle line if any, by their labels."""
        values = self.predict(grid)
        if not self.has_levels:
            ends = self.model._band_at(grid, values, coverage).T
            return {f"{100 * coverage:g}% band of the fit": ends}, {"fit": values}
        names = [f"{100 * level:g}%" for level in self.model.quantiles_]
        count, has_middle = divmod(len(names), 2)
        bands = {f"{names[k]} to {names[-1 - k]}": values.T[[k, -1 - k]] for k in range(count)}
        return bands, {names[count]: values[:, count]} if has_middle else {}

    @property
    def effect_name(self) -> str | None:
        """What a model with a named link or no interactions shows in place of its predictions."""
        model = self.model
        if (
            self.has_levels
            or model._tariff is None
            or (model.link == "auto" and model.interactions)
        ):
            return None
        names = {"log": "factor on {}", "sqrt": "change in the root of {}"}
        return names.get(model._tariff.link, "change in {}").format(self.target_name)

    def effect_bands(self, sweep: Sweep, coverage: float) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the same for the numbers of the model's `effects`."""
        model: Any = self.model
        tariff, loadings = model._tariff, model._doubt.of_fit.loadings
        effects, errors = tariff.along(self._function, loadings, sweep.position, sweep.codes)
        reach = np.outer([-1, 1], ndtri((1 + coverage) / 2) * errors)
        ends = effects * np.exp(reach / effects) if tariff.link == "log" else effects + reach
        return {f"{100 * coverage:g}% band of the effect": ends}, {"effect": effects}

    def draw(self, ax: Any, sweep: Sweep, curves: tuple[dict[str, Any], ...], color: Any) -> None:
        """Draw the bands and the line along a sweep: as bars and dots, if it has labels."""
        bands, lines = curves
        for k, (label, ends) in enumerate(bands.items()):
            style = {"color": color, "alpha": 0.2 + 0.3 * k / len(bands), "label": label}
            if sweep.has_labels:
                ax.vlines(sweep.places, *ends, linewidth=7, **style)
            else:
                ax.fill_between(sweep.places, *ends, linewidth=0, **style)
        for label, values in lines.items():
            form = "o" if sweep.has_labels else "-"
            ax.plot(sweep.places, values, form, color=color, linewidth=2, markersize=4, label=label)
        if sweep.has_labels:
            ax.set_xlim(-0.5, len(sweep.codes) - 0.5)
        sweep.label(ax.xaxis)

    @property
    def target_name(self) -> str:
        return self.model._target_name or "y"
