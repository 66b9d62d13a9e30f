"""A CVXPY problem as a cone program in its own units, and the way back."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from posfn._base.typing import FloatArray, IntArray
from posfn._solvers.certificate import SolverError
from posfn._solvers.expressions import StandIns, is_block, swapped
from posfn._solvers.interior.cone_program import Answer, ConeProgram, Cones
from posfn._solvers.links import find_links, link_block
from posfn._solvers.units import Units, find_units


def stand_ins_for(problem: cp.Problem, *, keeps_rank: bool) -> list[StandIns]:
    """Return one for each symmetric variable that the problem holds semidefinite."""
    found = {
        id(Q): constraint
        for constraint in problem.constraints
        if isinstance(constraint, cp.PSD) and is_block(Q := constraint.args[0])
    }
    return [StandIns(constraint, keeps_rank=keeps_rank) for constraint in found.values()]


def _compile(problem: cp.Problem, solver: str) -> tuple[Any, Any, Any]:
    try:
        data, chain, inverse = problem.get_problem_data(
            cp.SCS if solver == "scs" else cp.CLARABEL,
            ignore_dpp=True,
            canon_backend=cp.SCIPY_CANON_BACKEND,  # the default warns of a third axis
            solver_opts={"accept_unknown": True},
        )
    except cp.SolverError as error:
        raise SolverError(f"solver {solver!r} cannot take this program: {error}") from error
    if not np.all(data["b"] > -np.inf) or not np.isfinite(np.r_[data["A"].data, data["c"]]).all():
        raise ValueError("The objective or a constraint holds NaN or infinity.")
    is_bound = data["b"] < np.inf  # an infinite bound becomes 0 <= 1
    A = sparse.diags_array(is_bound.astype(float)) @ sparse.csr_array(data["A"])
    return data | {"A": A, "b": np.where(is_bound, data["b"], 1.0)}, chain, inverse


class Compiled:
    """The data that CVXPY makes for `solver`. For "interior", they leave out every block Q.

    The entries of each of the `models`, and of each block, share a unit.
    """

    def __init__(self, problem: cp.Problem, solver: str, models: Sequence[cp.Variable]) -> None:
        self.problem, self.solver = problem, solver
        self._stand_ins = stand_ins_for(problem, keeps_rank=solver == "interior")
        self._blocks = self._stand_ins if solver == "interior" else []
        held = {id(block.Q) for block in self._blocks}
        self._constraints = [
            c for c in problem.constraints if not (isinstance(c, cp.PSD) and id(c.args[0]) in held)
        ]
        self.copy = swapped(cp.Problem(problem.objective, self._constraints), self._stand_ins)
        self.data, self.chain, self._inverse = _compile(self.copy, solver)
        data, dims = self.data, self.data["dims"]
        self._A, self._c = data["A"], data["c"]
        upper = sparse.triu(data.get("P", sparse.csr_array((len(self._c),) * 2)), format="csr")
        self._P = sparse.csr_array(upper + sparse.triu(upper, 1).T)
        power = [3] * len(dims.p3d) + [len(powers) + 1 for powers in dims.pnd]
        packed = [order * (order + 1) // 2 for order in dims.psd]
        self.cones = Cones(dims.zero, dims.nonneg, dims.soc, packed, dims.exp, power)
        self._columns = data[cp.settings.PARAM_PROB].var_id_to_col
        is_used = (abs(self._A).sum(axis=0) > 0) | (self._c != 0)
        self._linked = [
            link_block(*block.collect(self._columns, is_used), self._A, data["b"], self.cones)
            for block in self._blocks
        ]
        shared = [model for model in models if not is_block(model)]
        shared += [block.entries for block in self._stand_ins[len(self._blocks) :]]
        self._models = [linked.columns for linked in self._linked]
        self._models += [self._at(each) for each in shared if each.id in self._columns]
        taken = [self._at(z) for block in self._blocks for z in block.variables]
        self._own = np.setdiff1d(np.arange(len(self._c)), np.concatenate([[], *taken]))

    def _at(self, variable: cp.Variable) -> IntArray:
        """Return the columns of a variable, if the problem has it."""
        size = variable.size if variable.id in self._columns else 0
        return self._columns.get(variable.id, 0) + np.arange(size)

    def pose(self, sizes: FloatArray | None = None) -> "Posed":
        """Return the program in units that suit it, or that suit models of these `sizes`."""
        b, norms = self.data["b"], np.ones(len(self._c))
        for linked in self._linked:
            norms[linked.columns] = linked.norms
        units = find_units(self._A @ sparse.diags_array(norms), b, self.cones, self._models, sizes)
        columns = sparse.diags_array(norms * units.columns)
        rows = sparse.vstack([units.forward(self._A), sparse.csr_array(self._c[None])]) @ columns
        on_links, mix, traces = find_links(rows, self._linked)
        rows = sparse.hstack([rows[:, self._own], on_links], format="csr")
        A, b, c = rows[:-1], units.forward(b), rows[[-1]].toarray()[0]
        P = sparse.csr_array(columns @ self._P @ columns)[self._own][:, self._own]
        P.resize((len(c), len(c)))
        alphas = np.array([self._c[self._at(block.penalty)].sum() for block in self._blocks])
        alphas *= units.models[: len(alphas)] ** 2
        cost = np.max(np.r_[np.abs(c), P.diagonal(), alphas]) or 1.0
        offset = float(self._inverse[-1][cp.settings.OFFSET]) / cost
        blocks = [(each.terms, a / cost) for each, a in zip(self._linked, alphas, strict=True)]
        program = ConeProgram(P / cost, c / cost, offset, A, b, self.cones, blocks, mix, traces)
        return Posed(program, units, cost)

    def sizes(self, answer: Answer) -> FloatArray:
        """Return how large each model's values are in an answer, in its unit."""
        found = [values[:-1] if len(values) > 1 else values for values in answer.values]
        found += [answer.x[np.searchsorted(self._own, at)] for at in self._models[len(found) :]]
        return np.array([np.abs(values).max() for values in found])

    def _solution(self, x: FloatArray, y: FloatArray, value: float) -> Any:
        raw: Any = SimpleNamespace(
            status="Solved", solve_time=0, iterations=0, x=x, z=y, obj_val=value
        )
        if self.solver == "scs":
            info = {"status_val": 1, "solve_time": 0, "setup_time": 0, "iter": 0, "pobj": value}
            raw = {"x": x, "y": y, "info": info}
        return self.chain.invert(raw, self._inverse)

    def unpack(
        self, posed: "Posed", answer: Answer, blocks: list[tuple[FloatArray, FloatArray]]
    ) -> float:
        """Set the problem's variables and dual values, and return the objective that is claimed."""
        units, x = posed.units, np.zeros(len(self._c))
        x[self._own] = answer.x[: len(self._own)] * units.columns[self._own]
        y, value = posed.cost * units.backward(answer.y), posed.program.objective(answer)
        solution = self._solution(x, y, posed.cost * value)
        with np.errstate(all="ignore"):  # it evaluates the objective, with the stand-ins at zero
            self.copy.unpack(solution)
        for original, copy in zip(self._constraints, self.copy.constraints, strict=True):
            for own, other in zip(original.dual_variables, copy.dual_variables, strict=True):
                own.save_value(other.value)
        solved = zip(self._blocks, self._linked, blocks, units.models, strict=False)
        for block, linked, (Q, S), unit in solved:
            block.Q.save_value(unit * linked.lifted(Q))
            block.constraint.dual_variables[0].save_value(posed.cost / unit * linked.lifted(S))
        for block in self._stand_ins[len(self._blocks) :]:
            block.Q.save_value(block.matrix().value)
        return float(solution.opt_val)

    def violation(self, posed: "Posed") -> float:
        """Return the worst violation of a constraint as it was written, in its rows' unit."""
        # CVXPY takes multipliers from rows to constraints, and so it can take units.
        units = self._solution(np.zeros(len(self._c)), posed.units.rows, 0.0).dual_vars
        pairs = zip(self._constraints, self.copy.constraints, strict=True)
        return max((relative_violation(c, units.get(copy.id, 1.0)) for c, copy in pairs), default=0)


def relative_violation(constraint: cp.Constraint, unit: Any) -> float:
    sides = [cp.Constant(arg.value) for arg in constraint.args]  # each is evaluated once
    size = max(np.abs(size).max() for size in (unit, *(side.value for side in sides)))
    return float(np.max(constraint.copy(sides).violation()) / size)


@dataclass(frozen=True)
class Posed:
    program: ConeProgram
    units: Units
    cost: float  #: the unit of the objective
