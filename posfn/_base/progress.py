"""What a fit prints with `verbose`: its stage, its progress and the time used."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic
from typing import TypeVar

_Item = TypeVar("_Item")
_started: ContextVar[float | None] = ContextVar("started", default=None)
_QUIET_SECONDS = 3.0


@contextmanager
def reporting(is_verbose: bool) -> Iterator[None]:
    token = _started.set(monotonic() if is_verbose else None)
    try:
        yield
    finally:
        _started.reset(token)


def report(message: str) -> None:
    if (started := _started.get()) is not None:
        print(f"[posfn] {monotonic() - started:6.1f} s  {message}", flush=True)


def counted(items: Sequence[_Item]) -> Iterator[_Item]:
    """Yield the items of a long loop, and every few seconds report how far it is."""
    last = monotonic()
    for index, item in enumerate(items):
        if monotonic() - last > _QUIET_SECONDS:
            report(f"  {index / len(items):.0%} of this pass")
            last = monotonic()
        yield item
