"""Keep a failed fit from leaving half of a new model in the old one."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from posfn._base.progress import reporting

_Fit = TypeVar("_Fit", bound=Callable[..., Any])


def atomic_fit(fit: _Fit) -> _Fit:
    """Put the estimator's attributes back if `fit` raises, or is interrupted.

    They are not copied, so `fit` must assign new values and not change the old in place. The
    clock of `verbose` starts here too.
    """

    @wraps(fit)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = dict(vars(self))
        try:
            with reporting(getattr(self, "verbose", False)):
                return fit(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(_Fit, guarded)
