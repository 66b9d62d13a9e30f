"""Load formats 1 and 2, whose pickles name each class by the module that then held it."""

import sys
from collections.abc import Callable
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np

from posfn._base.importance import importances
from posfn._stored.format import KINDS, UNNUMBERED, UPGRADES, State
from posfn._stored.older_intervals import MovedLevels, Scatter

# The modules that those pickles name, and that are gone.
_MODULES = {
    "_features": "columns coordinates fit_variance gaussian_squares joint landmarks pilot table "
    "warp",
    "_gaussian_squares": "",
    "_quantiles": "estimator",
    "_regression": "errors estimator intervals",
    "_shapes": "axis features index spec terms",
    "_summary": "",
    "_tails": "",
    "_tuning": "scatter",
    "_variance": "estimator model",
}
_RENAMED = {
    "Intervals": "ScaledResiduals",
    "TableFeatures": "LatentFeatures",
    "TableTerms": "Terms",
    "Terms": "Products",
    "ThinFeatures": "Basis",
}


class _Gone(ModuleType):
    """Stands in for such a module, and finds its classes wherever they are now."""

    def __getattr__(self, name: str) -> type:
        if (kind := f"posfn.{_RENAMED.get(name, name)}") not in KINDS:
            raise AttributeError(name)
        return KINDS[kind]


for _parent, _children in _MODULES.items():
    for _name in (f"posfn.{_parent}", *(f"posfn.{_parent}.{c}" for c in _children.split())):
        sys.modules[_name] = _Gone(_name)


def _new(name: str, *fields: Any) -> Any:
    return KINDS[f"posfn.{name}"](*fields)


def _upgrades(*names: str) -> Callable[[Callable[[State], State]], None]:
    return lambda upgrade: UPGRADES.update(
        {(UNNUMBERED, f"posfn.{name}"): upgrade for name in names}
    )


def _fills(kind: str, /, **added: Any) -> None:
    """Give a kind the fields that it has gained."""
    UPGRADES[UNNUMBERED, kind] = lambda state: added | state


_fills("posfn.Certificate", kind="stopping_rule")
_fills("posfn.FitVariance", missed=0.0, ahead=0.0, lookups=())
_fills("posfn.SplineVariance", unit=0.0)
_fills("posfn.Joint", first=0)
_fills("posfn.TableKernel", others=())
_fills("posfn.SoSFunction", _columns=None, _order=None)


@_upgrades("Terms")
def _terms(state: State) -> State:
    return {"joints": (state.pop("broad"),), "likelihoods": (), "sparse": ()} | state


@_upgrades("Basis")
def _basis(state: State) -> State:
    terms = state["terms"]
    whitened = _new("Expansion", terms.joints[0], state["centres"], state["whitening"])
    return {"terms": terms, "whitened": (whitened,), "level": np.sqrt(terms.noise)}


@_upgrades("LatentFeatures")
def _features(state: State) -> State:
    """Format 2 had one member, whose function was the root itself."""
    names = "landmarks", "additive", "expansions", "offsets"
    functions = _new("Functions", state.pop("kernel").terms, *map(state.pop, names))
    members = _new("Members", (functions,), ((_new("Link"),),))
    return state | {"members": members, "mixing": np.ones((1, 1)), "ends": None}


@_upgrades("RootVariance")
def _root_variance(state: State) -> State:
    return state | {"link": _new("Link")}


@_upgrades("Index")
def _index(state: State) -> State:
    return {
        "products": state.pop("terms"),
        "basis": state.pop("thin"),
        "link": _new("Link"),
    } | state


@_upgrades("SoSRegressor", "SoSQuantileRegressor")
def _regressor(state: State) -> State:
    """Format 1 kept no columns or errors, and both measured importance on rows that they held."""
    if "certificate_" not in state:
        return state
    functions = state.get("functions_") or [state["function_"]]
    names = state.get("feature_names_in_", range(state["n_features_in_"]))
    plain = _new("Columns", tuple(_new("Column", name, "numbers") for name in names), False)
    state["_columns"] = functions[0]._columns or plain
    outline = vars(state.get("_outline") or _new("Outline", None))
    rows = outline.get("rows", functions[0].landmarks)
    shares = importances(
        lambda X: np.column_stack([function._at(X) for function in functions]), rows, 1_024
    )
    ceiling = state.pop("_upper_bound", np.inf)
    state["_outline"] = _new("Outline", shares, outline["shapes"], outline["span"], ceiling)
    state["_doubt"] = _new("Doubt", state.pop("_variance", None), None)
    if "functions_" in state:  # format 1's residuals are in the units of y
        level = Scatter(np.zeros(1), np.zeros(1), _new("Effects", ()), 0.0)
        old = MovedLevels(
            state["_features"],
            state["_factors"],
            state["quantiles_"],
            state.pop("_scatter", level),
            state.pop("_residuals"),
            state.pop("_residual_weights"),
            state.pop("_near_floor"),
            ceiling - functions[0].offset,
        )
        state["_intervals"] = _new("Intervals", old, len(old.residuals))
        return {
            "_target_name": None,
            "_reaches": -1.0,
            "_guides": slice(None),
        } | state
    if (kept := state.get("_intervals")) is not None:
        kept = replace(kept, bounds=tuple(end - functions[0].offset for end in kept.bounds))
    state["_intervals"] = kept and _new("Intervals", kept, kept.n_rows)
    name = state["loss"] if isinstance(state["loss"], str) else "custom"
    return {"_target_name": None, "_tariff": None, "_loss_name": name} | state


UPGRADES[UNNUMBERED, "posfn.SoSMeanVariance"] = lambda state: (
    state | {"_doubt": _new("Doubt", None, None)}
)


@_upgrades("SoSDensity")
def _density(state: State) -> State:
    """Format 1 had equal shares and no warps."""
    if "_members" in state:
        squares, share = state.pop("_members"), state.pop("_tail_share")
        warping = _new("WarpedRBF", 1.0, (_new("AxisWarp"),) * len(state["support_"]))
        members = tuple(_new("Member", warping, each) for each in squares)
        shares, tails = np.ones(len(squares)) / len(squares), state.pop("_tails")
        state["_mixture"] = _new("Mixture", members, shares, tails, share if squares else 1.0)
    return state


def _linear_values(state: State) -> State:
    """Format 1 had no intercept, and neither format chose its ridge."""
    if "coef_" not in state:
        return state
    return {"intercept_": 0.0, "ridge_": float(state["ridge"])} | state


def _linear_problem(state: State) -> State:
    """Format 1 held the matrix or its factors itself."""
    if "form" not in state:
        factors, explicit = state.pop("_factors", None), KINDS["sparse_pe.Explicit"]
        state["form"] = factors or explicit(state.pop("_matrix"), state["b"])
        state["scales"] = state.pop("_scales")
    return state


UPGRADES[UNNUMBERED, "sparse_pe.ValueEstimator"] = _linear_values
UPGRADES[UNNUMBERED, "sparse_pe.LinearProblem"] = _linear_problem
