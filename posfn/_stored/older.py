"""Load formats 1 and 2, whose pickles name each class by the module that then held it."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from posfn._stored.format import FORMAT, KINDS, UPGRADES, State, blank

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
_RENAMED: dict[str, str] = {}


class _Gone(ModuleType):
    """Stands in for such a module, and finds its classes wherever they are now."""

    def __getattr__(self, name: str) -> type:
        if (kind := f"posfn.{_RENAMED.get(name, name)}") not in KINDS:
            raise AttributeError(name)
        return KINDS[kind]


for _parent, _children in _MODULES.items():
    for _name in (f"posfn.{_parent}", *(f"posfn.{_parent}.{c}" for c in _children.split())):
        sys.modules[_name] = _Gone(_name)


def _new(name: str, **fields: Any) -> Any:
    part = blank(FORMAT, f"posfn.{name}")
    part.__setstate__(fields)
    return part


def _upgrades(kind: str) -> Callable[[Callable[[State], State]], None]:
    return lambda upgrade: UPGRADES.__setitem__(kind, upgrade)


@_upgrades("posfn.SoSDensity")
def _density(state: State) -> State:
    """Format 1 had equal shares and no warps."""
    if "_members" in state:
        squares, share = state.pop("_members"), state.pop("_tail_share")
        unmoved = tuple(
            _new("AxisWarp", origin=0.0, scale=1.0, width=None) for _ in state["support_"]
        )
        warping = KINDS["posfn.WarpedRBF"](1.0, unmoved)
        state["_mixture"] = _new(
            "Mixture",
            members=tuple(_new("Member", warping=warping, squares=each) for each in squares),
            shares=np.ones(len(squares)) / len(squares),
            floor=state.pop("_tails"),
            floor_share=share if squares else 1.0,
        )
    return state
