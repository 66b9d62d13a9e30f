"""A pickle holds a format number, each object's kind and its fields. It names no other module."""

import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from importlib import import_module
from typing import Any

from sklearn.base import BaseEstimator

State = dict[str, Any]

FORMAT = 3
_PACKAGES = ("posfn", "sparse_pe")
UNNUMBERED = 2  # formats 1 and 2 have no number, and their fields tell them apart

KINDS: dict[str, type] = {}  #: by package and class name, as "posfn.Certificate"
#: By a format's number and a kind, from its fields in that format to those in the next.
UPGRADES: dict[tuple[int, str], Callable[[State], State]] = {}


def blank(number: int, kind: str | type) -> Any:
    """Return an object that awaits its fields. Every pickle calls this, so it must not move."""
    if number > FORMAT:
        raise ValueError(
            f"This model was stored in format {number} by a newer posfn; this one reads formats "
            f"up to {FORMAT}. Upgrade posfn, or fit the model again."
        )
    if isinstance(kind, str):
        import_module(kind.partition(".")[0])
        kind = KINDS[kind]
    part: Any = object.__new__(kind)
    vars(part)["_format"] = number
    return part


def _kind_of(cls: type) -> str | None:
    package = cls.__module__.partition(".")[0]
    return f"{package}.{cls.__name__}" if package in _PACKAGES else None


class Part:
    """Anything that a stored model may hold. Its class's name and its fields are the format."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if kind := _kind_of(cls):
            assert KINDS.get(kind, cls).__module__ == cls.__module__, f"{kind} is taken"
            KINDS[kind] = cls

    def __reduce__(self) -> tuple[Any, ...]:
        # A user's own subclass is stored by reference, as usual.
        return blank, (FORMAT, _kind_of(type(self)) or type(self)), self.__getstate__()

    def __getstate__(self) -> State:
        """Leave out what a dataclass caches, such as SciPy's splines, whose layout changes."""
        if is_dataclass(self):
            return {field.name: getattr(self, field.name) for field in fields(self)}
        return dict(vars(self))

    def __setstate__(self, state: State) -> None:
        for number in range(vars(self).pop("_format", UNNUMBERED), FORMAT):
            for kind in filter(None, map(_kind_of, type(self).__mro__)):
                state = UPGRADES.get((number, kind), dict)(dict(state))
        vars(self).update(state)


class Stored(Part, BaseEstimator):
    """An estimator whose old pickles gain the arguments that were added since.

    `repr`, `clone` and `get_params` read every argument of today's constructor.
    """

    def __setstate__(self, state: State) -> None:
        parameters = inspect.signature(type(self).__init__).parameters.values()
        defaults = {
            each.name: each.default for each in parameters if each.default is not each.empty
        }
        super().__setstate__(defaults | state)
