"""Plots draw the right numbers, on any axes, and keep users' names as text."""

import io

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy import stats

import pushforward as pf
from pushforward.errors import ArgumentError, UnsupportedError
from pushforward.graph import ops
from pushforward.results.plots import MOST_BARS, plot_shares
from tests.networks import RELU, chain, dense, random_mlp

# Not valid mathtext, and hidden from a legend by its first character, unless both are guarded against.
NAME = r"_cost in $\nonsense$"


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.savefig(io.BytesIO(), format="svg")
    assert not pyplot.get_fignums()


def texts(artists):
    return [artist.get_text() for artist in artists]


def test_the_density_its_point_mass_and_its_interval(ax):
    y = pf.propagate(chain(1, RELU, output_names=(NAME,)), pf.Normal([0], std=1), "plt")
    assert y[0].plot(ax, confidence=0.9) is ax
    t, density = ax.lines[0].get_data()
    np.testing.assert_allclose(density[t != 0], (stats.norm.pdf(t) * (t > 0))[t != 0], atol=1e-3)
    assert texts(ax.texts) == ["P = 0.5"]
    assert texts(ax.get_legend().get_texts()) == ["90% interval [0, 1.64]", "mean 0.4"]
    assert ax.get_xlabel() == NAME


def test_a_narrow_interval_far_from_zero_keeps_its_digits(ax):
    pf.propagate(chain(1, dense([1])), pf.Normal([1e5], std=1e-3), "linearization").plot(ax=ax)
    assert texts(ax.get_legend().get_texts())[0] == "95% interval [99999.99804, 100000.00196]"


@pytest.mark.parametrize("value", [0, 3e9])
def test_an_output_known_exactly(ax, value):
    pf.propagate(chain(1, RELU), pf.Normal([value], std=0)).plot(ax=ax)
    assert texts(ax.texts) == ["P = 1"]
    assert ax.get_xlim()[0] < value < ax.get_xlim()[1]


def test_several_outputs_share_a_picture(ax):
    net = chain(1, dense([[1], [2]]), output_names=(NAME, "b"))
    pf.propagate(net, pf.Normal([0], std=1), "linearization").plot(ax=ax)
    assert texts(ax.get_legend().get_texts()) == [NAME, "b"]
    t, density = ax.lines[1].get_data()
    np.testing.assert_allclose(density, stats.norm(0, 2).pdf(t))


def test_a_classifier_gets_its_classes_in_order(ax):
    net = chain(1, dense([1], [np.log(3)]), ops.Smooth("sigmoid"), classes=(NAME, 7))
    pf.propagate(net, pf.Normal([0], std=1e-4), "sobol", tol=0.01).plot(ax=ax)
    assert texts(ax.get_yticklabels()) == [NAME, "7"]
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], [0.25, 0.75], atol=1e-3)


def test_the_regions_of_two_rectifiers_are_quadrants(ax):
    y = pf.propagate(chain(2, RELU, dense([1, 2]), output_names=(NAME,)), pf.Normal([0, 0], std=1), "plt")
    y.plot("regions", ax)
    signs = {tuple(np.sign(path.vertices.mean(axis=0))) for path in ax.collections[0].get_paths()}
    assert signs == {(-1, -1), (-1, 1), (1, -1), (1, 1)}


def test_shares_come_largest_first_and_the_smallest_are_pooled(ax):
    shares = np.arange(30) / 435
    plot_shares([*map(str, range(29)), NAME], shares, np.full(30, 0.001), ax)
    assert texts(ax.get_yticklabels())[:2] == [NAME, "28"]
    assert texts(ax.get_yticklabels())[-1] == "15 others"
    assert len(ax.patches) == MOST_BARS
    assert sum(bar.get_width() for bar in ax.patches) == pytest.approx(1)


def test_an_empty_budget(ax):
    assert (
        pf.budget(chain(1, RELU), pf.Normal([1], std=0)).plot(ax).get_xlabel() == "the output does not vary"
    )


def test_without_axes_a_figure_is_made():
    figure = pf.propagate(chain(1, RELU), pf.Normal([1], std=0)).plot().figure
    assert pyplot.get_fignums() == [figure.number]
    pyplot.close(figure)


def test_refusals_leave_no_figure_open(ax):
    y = pf.propagate(random_mlp([2, 4, 12]), pf.Normal([0, 0], std=1), "linearization")
    with pytest.raises(ArgumentError, match="density, classes, regions"):
        y.plot("pie")
    with pytest.raises(ArgumentError, match=r"y\[k\].plot\(\)"):
        y.plot()
    with pytest.raises(UnsupportedError, match="method='plt'"):
        y.plot("regions")
