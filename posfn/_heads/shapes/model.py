"""A shaped model on its rows, ready for the final solve, and what it asks of a task."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Protocol

from posfn._base.typing import FloatArray, IntArray
from posfn._heads.shapes.features import ShapeFeatures
from posfn._heads.shapes.index import IndexFit
from posfn._heads.task import Settings
from posfn._solvers.problem import SoSSolution
from posfn._solvers.spline_problem import Misfit, Region, SplineProblem
from posfn._solvers.spline_solve import solve_spline


class ValueTask(Protocol):
    """A task whose loss is a function of the fit's values. `Regression` explains each member."""

    has_exact_noise: ClassVar[bool]

    @property
    def targets(self) -> FloatArray: ...

    def misfit(self, design: FloatArray, rows: IntArray) -> Misfit: ...

    def linearised(self, rows: IntArray, fitted: FloatArray) -> tuple[FloatArray, FloatArray]: ...

    def losses(self, rows: IntArray, predictions: FloatArray) -> FloatArray: ...


@dataclass(frozen=True)
class ShapedModel:
    """Splines on the rows that count. Where they read the index, it left each row out."""

    features: ShapeFeatures
    rows: IntArray
    coordinates: FloatArray  #: one row an axis
    covariances: list[FloatArray]  #: of each axis's control points
    region: Region
    settings: Settings
    index: IndexFit | None
    alpha: float = 1.0

    @cached_property
    def design(self) -> FloatArray:
        return self.features.splines(self.coordinates)

    @cached_property
    def basis(self) -> FloatArray:
        return self.features.at(self.coordinates)

    def solve(self, task: ValueTask) -> SoSSolution:
        settings = self.settings
        settings.report(f"solving on {len(self.rows):,} rows and {len(self.region.root)} points")
        problem = SplineProblem(task.misfit(self.design, self.rows), self.region, self.alpha)
        points, certificate = solve_spline(
            problem, settings.solver, tol=settings.tol, max_iter=settings.max_iter
        )
        factors = self.features.factors(points.reshape(-1, self.design.shape[1]))
        return SoSSolution(factors, certificate, self.alpha)
