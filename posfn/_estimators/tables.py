"""How the regressors read their tables and targets."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import column_or_1d, validate_data

from posfn._base.typing import FloatArray
from posfn._base.validation import (
    check_collected,
    check_option,
    check_sample_weight,
    check_squarable,
    check_vector,
)
from posfn._columns.columns import Columns
from posfn._columns.frames import RawColumn, raw_columns
from posfn._columns.schema import check_table_entries, is_from_dtype, numeric_schema, table_schema
from posfn._columns.trends import warn_of_stray_dates
from posfn._estimators.base import KernelEstimator, check_groups
from posfn._estimators.summary import Outline, Summary, summarise
from posfn._function import SoSFunction
from posfn._heads.copies import merge_copies
from posfn._heads.task import Sample, Settings
from posfn._heads.uncertainty import Doubt
from posfn._latent.terms import TableKernel
from posfn._solvers.penalty import PENALTIES


class TableEstimator(KernelEstimator):
    """Base of the estimators that take a table as it comes, and a target."""

    categorical_features: Any
    periodic_features: Any
    penalty: str
    _columns: Columns
    _doubt: Doubt
    _outline: Outline
    _target_name: str | None

    def _settings(self, cone: str = "full") -> Settings:
        check_option("penalty", self.penalty, ("auto", *PENALTIES))
        return replace(super()._settings(cone), penalty=self.penalty)

    def _read(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        groups: Any,
        settings: Settings,
        censored: Any = None,
    ) -> Sample:
        if settings.is_latent and len(shape := getattr(X, "shape", ())) == 2:
            check_table_entries(*shape)
        raw = raw_columns(X)
        validate_data(self, X, y, skip_check_array=True)
        self._target_name = _name_of_target(y)
        targets = _check_targets(y, len(raw[0].values))
        weights = check_sample_weight(sample_weight, len(targets))
        check_squarable("y", targets[weights > 0])
        self._columns = columns = self._columns_of(raw, weights > 0, settings)
        # A row of no weight may hold a label that no other does, and must not warn of it.
        points = columns.encode_raw(raw, warns=weights > 0)
        warn_of_stray_dates(columns, points, weights > 0)
        sample = Sample(points, targets, weights, check_groups(groups, len(targets)), columns)
        sample = replace(sample, is_censored=check_censored(censored, weights))
        is_learned = isinstance(settings.kernel, str | TableKernel) and settings.cone == "full"
        # A user's own splits may keep copies apart on purpose.
        if is_learned and isinstance(settings.cv, Integral | None):
            return merge_copies(sample)
        return sample

    def _columns_of(self, raw: list[RawColumn], counted: Any, settings: Settings) -> Columns:
        kernel, categorical = settings.kernel, self.categorical_features
        if isinstance(kernel, TableKernel) and kernel.columns is not None:
            return kernel.columns
        is_auto = isinstance(kernel, str) and kernel == "auto" and settings.cone == "full"
        if not is_from_dtype(categorical) or self.periodic_features is not None:
            columns = table_schema(raw, categorical, self.periodic_features, counted)
            if is_auto:
                return columns
            if any(column.kind == "labels" or column.period for column in columns.each):
                raise ValueError(
                    "categorical_features and periodic_features need kernel='auto' and "
                    "cone='full'. Use those, or encode such columns as plain numbers."
                )
        if not is_auto:
            return numeric_schema(raw, categorical)
        return table_schema(raw, categorical, None, counted)

    def _points(self, X: Any) -> FloatArray:
        """Encode X for prediction."""
        raw = raw_columns(X)
        validate_data(self, X, reset=False, skip_check_array=True)
        points = self._columns.encode_raw(raw)
        if self._doubt.novelty is not None:
            self._doubt.novelty.warn_of_gaps(self._columns, points)
        return points

    def _summary(self, task: str, function: SoSFunction) -> Summary:
        ceiling = self._outline.ceiling
        top = f" and at most {ceiling:g}" if ceiling < np.inf else ""
        heading = [
            f"{type(self).__name__}: {task}, at least {function.offset:g}{top}",
            f"Kernel {self.kernel_}, alpha {self.alpha_:.3g}",
        ]
        return summarise(heading, self._columns, self._outline, self.certificate_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.positive_only = True
        is_auto = isinstance(self.kernel, str) and self.kernel == "auto"
        on_full_cone = getattr(self, "cone", "full") == "full"
        tags.input_tags.allow_nan = isinstance(self.kernel, TableKernel) or (
            is_auto and on_full_cone
        )
        return tags


def _name_of_target(y: Any) -> str | None:
    label = getattr(y, "name", None)
    return label if isinstance(label, str) and label else None


def _check_targets(y: Any, n_rows: int) -> FloatArray:
    name = f"y (column {label!r})" if (label := _name_of_target(y)) else "y"
    check_collected(name, y)
    if np.ma.isMaskedArray(y):
        y = np.ma.filled(y.astype(float), np.nan)
    targets = column_or_1d(y, warn=True)
    if len(targets) != n_rows:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_rows:,} and {len(targets):,}."
        )
    column = raw_columns(targets[:, None])[0]
    if column.holds == "numbers" and (infinite := np.isinf(column.values)).any():
        raise ValueError(
            f"{name} contains infinity, first in row {infinite.argmax()}. Drop those rows."
        )
    if (missing := column.is_missing).any():
        raise ValueError(
            f"{name} contains NaN or another missing value in {missing.sum():,} row(s), first in "
            f"row {missing.argmax()}. Drop those rows."
        )
    return check_vector(name, targets)


def check_censored(censored: Any, weights: FloatArray) -> Any:
    """Return the mask, or None if it marks no row that counts."""
    if censored is None:
        return None
    check_collected("censored", censored)
    mask = np.array(np.asarray(censored).tolist())  # a frame may hold its Booleans as objects
    if mask.shape != weights.shape:
        raise ValueError(f"censored must have shape {weights.shape}; got {mask.shape}.")
    if mask.dtype != bool:
        raise ValueError(
            f"censored must hold Booleans with none missing; got {mask.dtype}. Pass True where the "
            "target lies beyond y: for a status that is 1 at an event, that is status == 0."
        )
    if mask[weights > 0].all():
        raise ValueError(
            "Every row is censored, so the targets could be of any size. censored must be False "
            "for the rows whose target was seen."
        )
    return mask if mask[weights > 0].any() else None
