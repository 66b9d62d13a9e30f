import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import PolynomialFeatures

from sparse_pe import LSPI, MarkovRewardProcess, Transitions, ValueEstimator, domains
from sparse_pe.plot import plot_atoms, plot_history, plot_policy, plot_value_map, plot_values
from sparse_pe.selection import OMP


@pytest.fixture
def ax():
    return Figure().subplots()


def fit_still(rewards, identity=np.eye, **options):
    """Fit a process that never moves, so that the values are twice the rewards."""
    process = MarkovRewardProcess(np.eye(len(rewards)), rewards)
    return ValueEstimator(identity(len(rewards)), discount=0.5, **options).fit(process), process


def test_values_on_a_chain(ax):
    assert plot_values([3, 1, 2], ax=ax, label="exact") is ax
    assert_allclose(ax.lines[0].get_xydata(), [[0, 3], [1, 1], [2, 2]])
    assert ax.lines[0].get_label() == "exact"


def test_values_on_a_grid_lie_in_their_cells(ax):
    grid = domains.four_rooms(room_size=3)
    values = np.arange(grid.n_states)
    image = plot_values(values, grid, ax=ax).images[0].get_array()
    assert_allclose(image[tuple(np.transpose(grid.cells))], values)
    assert image.count() == grid.n_states


@pytest.mark.parametrize("identity", [np.eye, sparse.identity])
def test_atoms_are_signed_and_largest_first(ax, identity):
    estimator, process = fit_still([1.0, 0.0, -3.0, 2.0], identity)
    assert plot_atoms(estimator, process, max_atoms=2, ax=ax) is ax
    assert [label.get_text() for label in ax.get_yticklabels()] == ["2", "3"]
    heights = np.array([line.get_ydata() for line in ax.lines]) - ax.get_yticks()[:, None]
    assert_allclose(heights, [[0, 0, -1, 0], [0, 0, 0, 1]], atol=1e-12)


def test_atoms_on_a_grid_get_a_tile_each(ax):
    grid = domains.four_rooms(room_size=3)
    estimator, _ = fit_still(np.arange(grid.n_states), selector=OMP(3))
    sheet = plot_atoms(estimator, grid, ax=ax).images[0].get_array()
    assert (sheet.count(), sheet.sum()) == (3 * grid.n_states, 3)
    assert [int(text.get_text()) for text in ax.texts] == [grid.n_states - k for k in (1, 2, 3)]


def test_atoms_of_one_action(ax):
    chain = domains.chain()
    estimator = ValueEstimator(np.eye(50), discount=0.9, action_values=True, selector=OMP(6))
    estimator.fit(chain, policy=domains.chain_policy())
    labels = plot_atoms(estimator, chain, action=1, ax=ax).get_yticklabels()
    assert {int(label.get_text()) for label in labels} == set(estimator.support_[1])
    for action in (None, -1, 2):
        with pytest.raises(ValueError, match="action must be one of 0, 1"):
            plot_atoms(estimator, chain, action=action, ax=ax)


def test_history_is_the_bellman_error(ax):
    estimator, _ = fit_still([3.0, 4.0, 12.0], selector=OMP(1), scheme="indirect")
    assert plot_history(estimator, ax=ax) is ax
    assert_allclose(ax.lines[0].get_xydata(), [[1, 5], [2, 5]])


def test_bad_input(ax):
    estimator, process = fit_still([0.0, 0.0])
    with pytest.raises(ValueError, match=r"values must have shape \(2,\)"):
        plot_values([1.0], process, ax=ax)
    with pytest.raises(ValueError, match="domain must be a tabular model"):
        plot_values([1.0], (1, 1), ax=ax)
    with pytest.raises(ValueError, match="no atoms to draw"):
        plot_atoms(estimator, process, ax=ax)
    with pytest.raises(ValueError, match="action must be None"):
        plot_atoms(estimator, process, action=0, ax=ax)
    with pytest.raises(NotFittedError):
        plot_history(ValueEstimator(np.eye(2), discount=0.5), ax=ax)


def test_missing_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"posfn\[plot\]"):
        plot_values([1.0])


def test_atoms_of_lspi_are_those_of_its_estimator(ax):
    chain = domains.chain(5)
    lspi = LSPI(ValueEstimator(np.eye(5), discount=0.5)).fit(chain)
    labels = plot_atoms(lspi, chain, action=1, ax=ax).get_yticklabels()
    assert sorted(label.get_text() for label in labels) == list("01234")


def plane_log():
    """Return steps in which "$b$" pays x and "a" pays y, once."""
    frame = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (60, 3)), columns=["x", "z", "y"])
    frame["move"] = ["$b$", "a"] * 30
    frame["paid"], frame["done"] = frame["x"].where(frame["move"] != "a", frame["y"]), True
    columns = {"reward": "paid", "action": "move", "terminated": "done"}
    return Transitions.from_frame(frame, states=["x", "z", "y"], **columns)


def test_atoms_of_a_labelled_action(ax):
    frame = pd.DataFrame({"x": [0, 1], "move": [2, 1], "paid": 1.0})
    columns = {"reward": "paid", "action": "move", "terminated": True, "episode": "x"}
    log = Transitions.from_frame(frame, states="x", **columns)
    fit = ValueEstimator(np.eye(2), discount=0, action_values=True).fit(log, policy=[2, 1])
    labels = plot_atoms(fit, domains.chain(2), action=1, ax=ax).get_yticklabels()
    assert [label.get_text() for label in labels] == ["1"]


def test_values_and_actions_over_two_coordinates():
    log = plane_log()
    lspi = LSPI(ValueEstimator(PolynomialFeatures(1), discount=0.9)).fit(log)
    options = {"coordinates": ("x", "y"), "resolution": 7}
    values, paid, actions = Figure().subplots(3)
    plot_value_map(lspi, log, ax=values, **options)
    plot_value_map(lspi, log, ax=paid, action="a", **options)
    plot_policy(lspi, log, ax=actions, **options)
    left, right, bottom, top = values.images[0].get_extent()
    x, y = np.meshgrid(np.linspace(left, right, 15)[1::2], np.linspace(bottom, top, 15)[1::2])
    assert_allclose(values.images[0].get_array(), np.maximum(x, y), atol=1e-9)
    assert_allclose(paid.images[0].get_array(), y, atol=1e-9)
    assert_allclose(actions.images[0].get_array(), y > x)
    assert (values.get_xlabel(), values.get_ylabel(), values.images[0].origin) == (
        "x",
        "y",
        "lower",
    )
    assert [text.get_text() for text in actions.get_legend().get_texts()] == ["$b$", "a"]
    assert not any(text.get_parse_math() for text in actions.get_legend().get_texts())
    for coordinates in [(0, 0), (0, 3), ("x", "w"), 1]:
        with pytest.raises(ValueError, match="coordinates must"):
            plot_policy(lspi, log, coordinates=coordinates)
