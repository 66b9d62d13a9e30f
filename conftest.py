"""Set-up for every test, and `pytest --perturb SEED`, which finds tests that pass by round-off."""

import numpy as np
import pytest

# Import the packages first, or pytest may load a module twice, and its classes do not pickle.
import posfn  # noqa: F401
import sparse_pe  # noqa: F401


def pytest_addoption(parser: pytest.Parser) -> None:
    """Declare the option."""
    parser.addoption("--perturb", type=int, help="move the tests' inputs in their last digits")


def pytest_configure(config: pytest.Config) -> None:
    """Move random draws and the inner points of grids by a few units in the last place."""
    if (seed := config.getoption("perturb")) is None:
        return
    linspace = np.linspace

    def nudge(values):
        # A function of the value, so that equal inputs stay equal.
        bits = np.asarray(values, dtype=float).view(np.uint64)
        return values + np.spacing(values) * (((bits ^ seed) % 1009 * (seed + 7) % 1009) % 9 - 4.0)

    def nudged_grid(*args, **options):
        grid = linspace(*args, **options)
        if isinstance(grid, np.ndarray) and grid.dtype == float:
            grid[1:-1] = np.where(grid == grid.round(), grid, nudge(grid))[1:-1]
        return grid

    def nudged(name):
        draw = getattr(np.random.Generator, name)
        return lambda self, *args, **options: nudge(draw(self, *args, **options))

    methods = {name: nudged(name) for name in ("beta", "exponential", "normal", "uniform")}
    generator, default_rng = type("Nudged", (np.random.Generator,), methods), np.random.default_rng
    np.linspace = nudged_grid
    np.random.default_rng = lambda seed=None: generator(default_rng(seed).bit_generator)


@pytest.fixture
def one_draw(monkeypatch):
    """Learn a small table once, not five times, in a test that is not about its answers."""
    monkeypatch.setattr("posfn._latent.model._has_few_rows", lambda rows: False)
