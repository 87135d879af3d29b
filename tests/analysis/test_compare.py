"""`compare` against distances that have closed forms."""

import time
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import pushforward as pf
from pushforward.analysis import compare_reference
from pushforward.analysis.compare_reference import DISTANCES, Reference, Summary
from pushforward.errors import ArgumentError, UnsupportedError, WorkLimitError
from pushforward.graph import ops
from pushforward.methods.base import Method
from tests.networks import RELU, chain, dense, random_mlp

STANDARD = pf.Normal([0], std=1)


@dataclass(frozen=True)
class Scripted(Method):
    """Sobol sampling of a law shifted by `shift`, whose first run takes `start_up` seconds more."""

    shift: float = 0.0
    start_up: float = 0.0
    shortfall: str = ""
    refusal: str = ""
    runs: list = field(default_factory=list, repr=False)

    def run(self, net, law, tol, seed):
        if self.refusal:
            raise UnsupportedError(self.refusal)
        self.runs.append(0 if self.runs else self.start_up)
        y = pf.propagate(net, pf.Normal(law.mean() + self.shift, std=law.std()), "sobol", tol, seed)
        y.info = replace(y.info, converged=not self.shortfall, shortfall=self.shortfall)
        return y


def test_linearization_is_shown_failing_on_a_rectifier_that_is_just_off():
    table = pf.compare(chain(1, RELU), pf.Normal([-0.01], std=1), ["linearization", "plt", "hermite"])
    mean = stats.norm.pdf(0.01) - 0.01 * stats.norm.sf(0.01)
    failing = table.loc["linearization"]
    assert failing["cov"] == pytest.approx(1)
    assert failing["mean"] == pytest.approx(mean / 0.337**0.5, abs=0.005)
    assert failing["l1"] > 0.85
    assert table.loc["plt", "l1"] < 3 * table.loc["reference", "l1"] < 0.006
    # Right moments with the wrong shape.
    assert table.loc["hermite", "wasserstein"] < 0.003
    assert table.loc["hermite", "l1"] > 0.5


def test_distances_from_a_shifted_normal():
    table = pf.compare(chain(1, dense([3])), STANDARD, [Scripted(shift=0.5)])
    assert list(table.columns) == ["seconds", *DISTANCES, "status"]
    l2 = np.sqrt((1 - np.exp(-1 / 16)) / (3 * np.sqrt(np.pi)))
    expected = [4 * stats.norm.cdf(0.25) - 2, l2, np.sqrt(1 - np.exp(-1 / 32)), 0.5, 0, 0.5]
    np.testing.assert_allclose(table.iloc[0][list(DISTANCES)].astype(float), expected, atol=0.006)


def test_the_reference_states_its_own_noise():
    weights, ratios = np.random.default_rng(0).normal(size=(2, 6)), []
    for seed in range(12):
        reference = Reference(chain(6, dense(weights)), pf.Normal(np.zeros(6), std=1), 1, 0.01, seed)
        masses = np.diff(stats.norm(0, np.linalg.norm(weights[1])).cdf(reference.edges))
        actual = reference.distances(Summary(masses, np.zeros(2), weights @ weights.T))
        ratios.append([actual[name] / reference.noise[name] for name in DISTANCES])
        assert reference.converged
        assert reference.noise["l1"] <= 0.02
    np.testing.assert_allclose(np.sqrt(np.mean(np.square(ratios), axis=0)), 1, atol=0.45)


def test_by_default_every_method_is_run_or_says_why_not():
    table = pf.compare(random_mlp([6, 8, 2]), pf.Normal(np.zeros(6), std=0.3), tol=0.02)
    assert list(table.index) == ["auto", *pf.methods.NAMES, "reference"]
    refused = table["status"].str.startswith("refused")
    assert list(table.index[refused]) == ["plt"]
    assert table[refused].iloc[:, :-1].isna().all(axis=None)
    assert (table[~refused].iloc[:, :-1] >= 0).all(axis=None)


def test_refusals_and_shortfalls_are_shown_and_do_not_stop_the_rest():
    methods = [Scripted(refusal="No rule."), Scripted(shortfall="Out of work."), "sobol"]
    status = pf.compare(chain(1, RELU), STANDARD, methods, tol=0.02)["status"]
    assert list(status[:3]) == ["refused: No rule.", "not converged: Out of work.", "ok"]


def test_a_reference_that_stops_at_its_limit_says_so(monkeypatch):
    monkeypatch.setattr(compare_reference, "MAX_EVALUATIONS", 4096)
    row = pf.compare(random_mlp([6, 8, 1]), pf.Normal(np.zeros(6), std=1), []).loc["reference"]
    assert row["status"].startswith("not converged: its own noise after 4,096")
    assert row["l1"] > 0.002


def test_compilation_is_not_timed(monkeypatch):
    method = Scripted(start_up=20)
    monkeypatch.setattr(time, "perf_counter", lambda: sum(method.runs))
    assert pf.compare(chain(1, RELU), STANDARD, [method], tol=0.02)["seconds"].iloc[0] == 0


@pytest.mark.parametrize("law", [pf.Normal([2], std=0), pf.Normal([-40], std=1)])
def test_a_constant_output(law):
    table = pf.compare(chain(1, RELU), law, "sobol", tol=0.02, ax=Figure().subplots())
    np.testing.assert_allclose(table[list(DISTANCES)], 0, atol=1e-9)


def test_the_overlay_shows_the_chosen_output():
    ax, net = Figure().subplots(), chain(1, dense([[1], [1]], [0, 100]), output_names=("a", "$b$"))
    pf.compare(net, STANDARD, ["sobol", Scripted(refusal="No.")], output="$b$", tol=0.02, ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["reference", "sobol"]
    assert ax.get_xlabel() == "$b$"
    assert ax.get_xlim() == pytest.approx((95.8, 104.2), abs=0.5)


def test_bad_requests_are_refused():
    with pytest.raises(ArgumentError, match="no method 'sobel'"):
        pf.compare(chain(1, RELU), STANDARD, ["sobol", "sobel"])
    with pytest.raises(WorkLimitError, match="at most 2,048 outputs"):
        pf.compare(chain(3000, ops.Scale()), pf.Normal(np.zeros(3000), std=1))


def test_whole_numbers_do_not_lie_on_the_edges_of_bins():
    # Sixteen steps over 24 bins would put every other value on an edge.
    table = pf.compare(chain(1, dense([1])), pf.Joint([stats.randint(0, 17)]), ["sobol"], tol=0.01)
    assert table.loc["sobol", "l1"] < 0.04


def test_a_method_that_overflows_does_not_stop_the_rest():
    net = chain(1, ops.Smooth("exp"), ops.Smooth("tanh"))
    status = pf.compare(net, pf.Normal([0], std=30), ["ptpe", "sobol"], tol=0.02)["status"]
    assert "not finite" in status["ptpe"]
    assert status["sobol"] == "ok"


def test_labels_show_only_the_options_that_were_changed():
    table = pf.compare(chain(1, RELU), STANDARD, [pf.methods.PTPE(order=1), pf.methods.ADF()], tol=0.02)
    assert list(table.index) == ["PTPE(order=1)", "ADF()", "reference"]
