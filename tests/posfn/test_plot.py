"""What the plots draw, read back from the axes."""

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process.kernels import RBF

from posfn import SoSDensity, SoSQuantileRegressor
from posfn.plot import plot_band, plot_density

pyplot = pytest.importorskip("matplotlib.pyplot")
pyplot.switch_backend("agg")

rng = np.random.default_rng(0)
X = rng.uniform(size=(40, 2))
y = X[:, 1] * rng.exponential(size=40)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def quantiles(levels=(0.1, 0.5, 0.9), X=X):
    return SoSQuantileRegressor(levels, kernel=RBF(1.0), alpha=0.1, n_components=5).fit(X, y)


def density(X, support=None):
    return SoSDensity(support, kernel=RBF(0.7), alpha=1.0, n_components=8).fit(X)


def test_band_holds_the_other_features_at_their_medians():
    model, given = quantiles(), pyplot.subplots()[1]
    assert plot_band(model, X, y, feature=1, coverage=0.8, ax=given) is given
    middle, lower, upper = given.lines
    line = middle.get_xdata()
    grid = np.column_stack([np.full(len(line), np.median(X[:, 0])), line])
    levels = model.predict(grid)
    assert (line[0], line[-1]) == (X[:, 1].min(), X[:, 1].max())
    np.testing.assert_allclose(middle.get_ydata(), levels[:, 1])
    ends = np.column_stack([lower.get_ydata(), upper.get_ydata()])
    np.testing.assert_allclose(ends, model.predict_interval(grid, 0.8))
    band, dots = given.collections
    assert set(band.get_paths()[0].vertices[:, 1]) == set(levels[:, [0, 2]].ravel())
    np.testing.assert_array_equal(dots.get_offsets(), np.column_stack([X[:, 1], y]))


@pytest.mark.parametrize(
    ("levels", "labels"),
    [([0.9], ["90%"]), ([0.025, 0.25, 0.75, 0.975], ["2.5% to 97.5%", "25% to 75%"])],
)
def test_levels_pair_from_the_outside(levels, labels):
    assert plot_band(quantiles(levels), X).get_legend_handles_labels()[1] == labels


def test_frames_name_the_axes_and_do_not_warn():
    frame = pytest.importorskip("pandas").DataFrame(X, columns=["a", "b"])
    assert plot_band(quantiles(X=frame), frame, feature="b", coverage=0.5).get_xlabel() == "b"
    ax = plot_density(density(frame).marginal([1, 0]))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("b", "a")


@pytest.mark.parametrize("support", [None, [(0, None)], [(0, 1)], [(0, 1e6)]])
def test_the_line_holds_nearly_all_the_mass(support):
    model = density(X[:, :1], support)
    line, heights = plot_density(model, X[:, :1]).lines[0].get_data()
    assert model.support_[0, 0] <= line[0] < line[-1] <= model.support_[0, 1]
    assert np.sum(np.diff(line) * (heights[1:] + heights[:-1]) / 2) == pytest.approx(1, 0.02)


def test_contours_are_not_transposed():
    points = np.clip(rng.normal([0.2, 0.8], 0.05, size=(40, 2)), 0, 1)
    model = SoSDensity([(0, 1), (0, 1)], kernel=RBF(0.1), alpha=0.01, n_components=8).fit(points)
    contours = plot_density(model, [[0, 0], [1, 1]], cmap="Reds").collections[0]
    np.testing.assert_allclose(contours.get_paths()[-1].vertices.mean(axis=0), [0.2, 0.8], atol=0.1)


def test_contours_enclose_the_mass_that_their_bar_says():
    points = np.random.default_rng(1).lognormal(size=(60, 2))
    model = density(points, [(0, None)] * 2)
    ax = plot_density(model, points)
    contours, draws = ax.collections[0], model.sample(3_000, random_state=1)
    masses = [
        float(label.get_text()[:-1]) / 100 for label in contours.colorbar.ax.get_yticklabels()
    ]
    heights = np.exp(model.score_samples(draws))
    np.testing.assert_allclose((heights[:, None] > contours.levels[:-1]).mean(0), masses, atol=0.04)
    for options in ({"colorbar": False}, {"levels": 5}):
        assert len(plot_density(model, **options).figure.axes) == 1


def test_a_long_tail_does_not_hide_the_peak():
    name, costs = "$ a $b^", np.random.default_rng(0).lognormal(0, 2, 300)
    frame = pytest.importorskip("pandas").DataFrame({name: costs})
    model = SoSDensity([(0, None)], n_components=10).fit(frame)
    ax = plot_density(model, frame)
    ax.figure.canvas.draw()
    end = ax.lines[0].get_xdata()[-1]
    assert (ax.get_xlabel(), end < 50) == (name, True)
    assert ax.texts[0].get_text() == f"{np.sum(costs > end)} of 300 points lie beyond"
    line, heights = plot_density(model, frame, log_scale=True).lines[0].get_data()
    assert np.trapezoid(heights, np.log10(line)) == pytest.approx(1, abs=0.01)


def test_bad_input_is_refused_before_a_figure_opens():
    model = quantiles()
    for message, call in [
        ("feature must", lambda: plot_band(model, X, feature=2)),
        ("feature must", lambda: plot_band(model, X, feature="a")),
        ("y must", lambda: plot_band(model, X, y[:3])),
        ("coverage", lambda: plot_band(model, X, coverage=90)),
        ("constant", lambda: plot_band(model, X[:1])),
        ("SoSDensity", lambda: plot_density(model)),
        ("log_scale must", lambda: plot_density(density(X), log_scale=[True])),
        ("positive column", lambda: plot_density(density(X - 0.5), log_scale=True)),
        ("marginal", lambda: plot_density(density(np.column_stack([X, y])))),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(NotFittedError):
        plot_density(SoSDensity())
    assert not pyplot.get_fignums()
