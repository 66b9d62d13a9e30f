"""The check of another library's intercepts, which a centred problem leaves out."""

from dataclasses import replace

import numpy as np

from posfn._base.typing import FloatArray
from sparse_pe.selection._regression import Regression
from sparse_pe.selection._report import PathReport

_ROUND_OFF = 1e-14


def with_intercepts_checked(
    report: PathReport, regression: Regression, intercepts: FloatArray, spread: float
) -> PathReport:
    """Count each intercept's distance from the best one, over the `spread` of y, as an error."""
    coefs, notes = report.path.coefs, report.notes
    best = regression.model(coefs)[1]
    noise = _ROUND_OFF * (abs(regression.y_mean) + np.abs(coefs) @ np.abs(regression.x_means))
    units = spread + noise / report.tol
    errors = np.abs(intercepts - best) / np.where(units > 0, units, 1.0)
    if errors[worst := errors.argmax()] > report.tol:
        notes += (
            f"The intercept is {intercepts[worst]:.9g}, but these weights need {best[worst]:.9g}.",
        )
    checks = tuple(
        replace(check, conditions=error, atom=check.atom if check.error > report.tol else None)
        if error > check.conditions
        else check
        for check, error in zip(report._checks, errors.tolist(), strict=True)
    )
    return replace(report, notes=notes, _checks=checks)
