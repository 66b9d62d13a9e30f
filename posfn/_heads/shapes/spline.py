"""The head that is a spline with a shape."""

from dataclasses import dataclass
from functools import cached_property

from posfn._base.progress import report
from posfn._base.typing import FloatArray, IntArray
from posfn._heads.path import Tuned
from posfn._heads.shapes.features import ShapeFeatures
from posfn._heads.squares import Total
from posfn._heads.task import Settings, ValueTask
from posfn._latent.model import Latent
from posfn._solvers.problem import SoSSolution
from posfn._solvers.spline_problem import Region, SplineProblem
from posfn._solvers.spline_solve import solve_spline


@dataclass(frozen=True)
class Spline:
    """Splines on the rows that count, ready for the final solve."""

    features: ShapeFeatures
    rows: IntArray
    coordinates: FloatArray  #: one row an axis; the index left each row out
    own_coordinates: FloatArray  #: what `features` reads there
    region: Region
    tuned: Tuned
    settings: Settings
    latent: Latent | None

    @cached_property
    def design(self) -> FloatArray:
        return self.features.splines(self.coordinates)

    @cached_property
    def basis(self) -> FloatArray:
        return self.features.at(self.coordinates)

    @cached_property
    def own_basis(self) -> FloatArray:
        return self.features.at(self.own_coordinates)

    def solve(self, task: ValueTask, total: Total | None = None) -> SoSSolution:
        settings, alpha = self.settings, self.tuned.alpha
        report(f"solving on {len(self.rows):,} rows and {len(self.region.root)} points")
        fixed = total and (total[0] @ self.features.splines(self.own_coordinates), total[1])
        problem = SplineProblem(task.misfit(self.design, self.rows), self.region, alpha, fixed)
        points, certificate = solve_spline(
            problem, settings.solver, tol=settings.tol, max_iter=settings.max_iter
        )
        factors = self.features.factors(points.reshape(-1, self.design.shape[1]))
        return SoSSolution(factors, certificate, alpha)
