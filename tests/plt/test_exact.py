"""Piecewise linear networks under normal, mixture and uniform laws, against closed forms and sampling."""

import json
import pickle

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

import pushforward as pf
from pushforward.errors import ArgumentError, NoDensityError, UnsupportedError, WorkLimitError
from pushforward.graph import ops
from pushforward.methods.plt.forecast import forecast
from tests.networks import RELU, chain, dense, random_mlp
from tests.plt.oracles import empirical_cdf, relu_moments, sobol_draws


def plt(net, law, tol=1e-9):
    return pf.propagate(net, law, method="plt", tol=tol)


def disguised_linear(matrix, seed=0):
    """x -> matrix @ x, through hidden units that cut the space into many regions."""
    matrix, rng = np.array(matrix, dtype=float, ndmin=2), np.random.default_rng(seed)
    hidden, bias = rng.normal(size=(7, matrix.shape[1])), rng.normal(size=7)
    back = matrix @ np.linalg.pinv(hidden)
    first = dense(np.vstack([hidden, -hidden]), np.concatenate([bias, -bias]))
    return chain(matrix.shape[1], first, RELU, dense(np.hstack([back, -back]), -back @ bias))


def random_normal(d, seed=0):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(d, d)) / 2 + np.eye(d)
    return rng.normal(size=d), root @ root.T


@pytest.mark.parametrize("d", [1, 2, 3])
def test_a_linear_map_of_a_normal(d):
    (mean, cov), matrix = random_normal(d), np.random.default_rng(1).normal(size=(d, d))
    y = plt(disguised_linear(matrix), pf.Normal(mean, cov=cov))
    truth = stats.multivariate_normal(matrix @ mean, matrix @ cov @ matrix.T)
    assert y.info.work["regions"] > 4
    np.testing.assert_allclose(y.mean(), truth.mean, atol=1e-12)
    np.testing.assert_allclose(y.cov(), truth.cov, atol=1e-12)
    points = truth.rvs(9, random_state=0).reshape(9, d)
    np.testing.assert_allclose(y.pdf(points), truth.pdf(points), rtol=1e-8)

    w = np.arange(1.0, d + 1)
    scalar, expected = y.project(w), stats.norm(w @ truth.mean, np.sqrt(w @ truth.cov @ w))
    q = np.array([1e-6, 0.025, 0.5, 0.9, 1 - 1e-6])
    t = expected.ppf(q)
    np.testing.assert_allclose(scalar.cdf(t), q, atol=1e-13)
    np.testing.assert_allclose(scalar.sf(t), 1 - q, atol=1e-13)
    np.testing.assert_allclose(scalar.pdf(t), expected.pdf(t), atol=1e-10)
    np.testing.assert_allclose(scalar.ppf(q), t, atol=1e-7)
    assert scalar.sf(expected.isf(1e-12)) == pytest.approx(1e-12, rel=1e-2)


@pytest.mark.parametrize("d", [1, 2, 3])
def test_a_linear_map_of_a_mixture(d):
    rng = np.random.default_rng(d)
    # The last component is far enough away to get a box of its own.
    means, weights, w = rng.normal(size=(4, d)) * [[1], [1], [3], [1e4]], [0.1, 0.2, 0.3, 0.4], np.ones(d)
    for covs in (random_normal(d)[1], np.array([random_normal(d, seed)[1] for seed in range(4)])):
        y = plt(disguised_linear(w), pf.GaussianMixture(means, covs, weights))
        truth = stats.norm(means @ w, np.sqrt(covs @ w @ w))
        t = means @ w + 0.3
        np.testing.assert_allclose(y[0].cdf(t), truth.cdf(t[:, None]) @ weights, atol=1e-10)
        np.testing.assert_allclose(y[0].pdf(t), truth.pdf(t[:, None]) @ weights, atol=1e-10)
        mean = truth.mean() @ weights
        assert y.mean()[0] == pytest.approx(mean)
        assert y.var()[0] == pytest.approx((truth.var() + (truth.mean() - mean) ** 2) @ weights)


@pytest.mark.parametrize("d", [1, 2, 3, 4, 5])
def test_a_sum_of_uniforms(d):
    y = plt(disguised_linear(np.ones(d)), pf.Uniform(np.zeros(d), np.ones(d)))[0]
    truth, t = stats.irwinhall(d), np.array([0.13, 0.5, 0.77]) * d
    np.testing.assert_allclose(y.cdf(t), truth.cdf(t), atol=1e-12)
    np.testing.assert_allclose(y.pdf(t), truth.pdf(t), atol=1e-9)
    np.testing.assert_allclose([y.mean(), y.var()], truth.stats(), atol=1e-12)
    np.testing.assert_allclose(y.interval(1.0), (0, d), atol=1e-12)


def test_orthant_probability_in_three_dimensions():
    correlation = np.array([[1, 0.6, -0.3], [0.6, 1, 0.2], [-0.3, 0.2, 1]])
    y = plt(chain(3, RELU, dense([1, 1, 1])), pf.Normal(np.zeros(3), cov=correlation))[0]
    orthant = 1 / 8 + np.arcsin([0.6, -0.3, 0.2]).sum() / (4 * np.pi)
    assert y.cdf(0) == pytest.approx(orthant, abs=1e-14)
    np.testing.assert_allclose(y.point_masses(), [[0], [orthant]], atol=1e-14)


def test_the_maximum_of_three_normals():
    net = chain((1, 3), ops.MaxPool((3,), (3,), ((0, 0),), (1,)))
    y, t = plt(net, pf.Normal(np.zeros(3), std=1))[0], np.linspace(-2, 4, 7)
    np.testing.assert_allclose(y.cdf(t), special.ndtr(t) ** 3, atol=1e-14)
    assert y.mean() == pytest.approx(1.5 / np.sqrt(np.pi), abs=1e-13)


def test_relu_has_a_point_mass():
    y = plt(chain(1, RELU), pf.Normal([0.0], std=1))[0]
    np.testing.assert_allclose(y.cdf([np.nextafter(0, -1), 0]), [0, 0.5], atol=1e-15)
    assert y.sf(0) == pytest.approx(0.5)
    assert list(y.ppf([0, 0.3, 0.5, 1])) == [0, 0, 0, np.inf]
    assert y.ppf(0.9) == pytest.approx(special.ndtri(0.9))
    assert y.pdf(0) == pytest.approx(stats.norm.pdf(0))


@pytest.mark.parametrize(("mean", "std"), [(-0.01, 1), (2, 3), (-40, 1), (1e6, 1e-6), (-5, 1)])
def test_relu_moments(mean, std):
    y = plt(chain(1, RELU), pf.Normal([mean], std=std))
    expected = (mean, std**2) if mean == 1e6 else relu_moments(mean, std)
    np.testing.assert_allclose([y.mean()[0], y.var()[0]], expected, rtol=1e-8, atol=1e-300)


@pytest.mark.parametrize("mean", [0.1, 0.7, 1.3, 2.9])
def test_a_point_mass_made_by_cancellation_is_not_moved_by_round_off(mean):
    lesser_of_x_and_one = chain(1, dense([[1], [-1], [1]], [0, 0, -1]), RELU, dense([1, -1, -1]))
    y = plt(lesser_of_x_and_one, pf.Normal([mean], std=0.37))[0]
    assert (y.cdf(1), y.sf(1), y.ppf(0.9999)) == (1, 0, 1)
    assert y.cdf(np.nextafter(1, 0)) == pytest.approx(stats.norm.cdf(1, mean, 0.37))


def test_perfectly_correlated_inputs_cancel():
    y = plt(chain(2, dense([1, -1])), pf.Normal([3.0, 1.0], cov=np.ones((2, 2))))
    assert (y.mean()[0], y.std()[0], y[0].interval()) == (2, 0, (2, 2))
    with pytest.raises(NoDensityError, match="isolated values"):
        y[0].pdf(2)


def test_both_tails_of_the_absolute_value_count():
    y = plt(chain(1, ops.Rectifier(leak=-1.0)), pf.Normal([0.0], std=1))[0]
    assert y.sf(4.8916) == pytest.approx(2 * special.ndtr(-4.8916), rel=1e-9)
    assert y.sf(-1000) == 1


def test_discrete_and_continuous_parts_combine():
    law = pf.Mixture([pf.Normal([2.0], std=0), pf.Uniform([-1.0], [1.0])], [0.25, 0.75])
    y = plt(chain(1, RELU), law)
    np.testing.assert_allclose(y[0].point_masses(), [[0, 2], [0.375, 0.25]])
    np.testing.assert_allclose(y[0].ppf([0.2, 0.5625, 0.8]), [0, 0.5, 2])
    np.testing.assert_allclose(y.histogram([[0, 0.5, 2]]), [0.5625, 0.4375])
    assert y.mean()[0] == pytest.approx(0.25 * 2 + 0.75 / 4)


def test_joint_histogram_of_independent_outputs():
    law = pf.Normal([0.1, -0.4, 0.3], std=[1, 0.5, 2])
    edges = [np.array([-np.inf, -1, 0.1, 2]), np.linspace(-1, 1, 6), np.array([-3, 0, np.inf])]
    masses = plt(disguised_linear(np.eye(3)), law).histogram(edges)
    each = [np.diff(stats.norm.cdf(e, m, s)) for e, m, s in zip(edges, law.mean(), law.std(), strict=True)]
    np.testing.assert_allclose(masses, np.einsum("i,j,k->ijk", *each), atol=1e-13)


def test_density_on_rank_deficient_regions():
    y = plt(chain(2, RELU, dense([[1, 0], [0, 3], [0, 4]])), pf.Normal([0.0, 0.0], std=1))
    with pytest.raises(NoDensityError, match=r"dimension 2.*surface_pdf"):
        y.pdf([1, 3, 4])
    phi, points = stats.norm.pdf, [[0.5, 3, 4], [0.5, 3, 5], [0, 3, 4], [0.5, 0, 0], [0, 0, 0]]
    np.testing.assert_allclose(y.surface_pdf(points, 2)[:2], [phi(0.5) * phi(1) / 5, 0])
    np.testing.assert_allclose(y.surface_pdf(points, 1)[:4], [0, 0, phi(1) / 10, phi(0.5) / 2])
    np.testing.assert_allclose(y.surface_pdf(points, 0), [0, 0, 0, 0, 0.25])


def test_joint_density_integrates_over_fibres():
    (mean, cov), matrix = random_normal(3), np.array([[1, 2, 0], [0, 1, -1.0]])
    truth = stats.multivariate_normal(matrix @ mean, matrix @ cov @ matrix.T)
    points = truth.rvs(5, random_state=1)
    np.testing.assert_allclose(
        plt(disguised_linear(matrix), pf.Normal(mean, cov=cov)).pdf(points), truth.pdf(points)
    )


@pytest.mark.parametrize("tol", [1e-3, 1e-7])
def test_class_probabilities_meet_their_bound(tol):
    y = plt(disguised_linear([3.0, -4.0]), pf.Normal([0.5, 0.1], std=1), tol)
    truth = integrate.quad(lambda t: special.expit(t) * stats.norm.pdf(t, 1.1, 5), -60, 60, epsabs=1e-13)[0]
    assert abs(y.class_probabilities() - [1 - truth, truth]).max() <= y.error.class_probabilities()[0] <= tol
    np.testing.assert_allclose(y.decision_probabilities(), special.ndtr([-0.22, 0.22]))


@pytest.mark.parametrize("output", [None, 0.5, 1, "a"])
def test_an_unknown_output_is_refused(output):
    with pytest.raises(ArgumentError, match="There is no output"):
        plt(chain(1, RELU), pf.Normal([0.0], std=1))[output]


def test_a_count_of_bins_is_refused():
    with pytest.raises(ArgumentError, match="arrays of edges"):
        plt(chain(1, RELU), pf.Normal([0.0], std=1)).histogram(10)


def test_ties_go_to_the_first_output():
    y = plt(chain(2, RELU, dense([[1, 0], [0, 1], [1, 0]])), pf.Normal([0.0, 0.0], std=1))
    np.testing.assert_allclose(y.decision_probabilities(), [5 / 8, 3 / 8, 0], atol=1e-14)


def assert_agrees_with_draws(y, draws, atol):
    scale = draws.std(0)
    np.testing.assert_allclose((y.mean() - draws.mean(0)) / scale, 0, atol=atol)
    np.testing.assert_allclose((y.cov() - np.cov(draws.T)) / np.outer(scale, scale), 0, atol=3 * atol)
    t = np.quantile(draws[:, 0], [0.05, 0.5, 0.9]) + 1e-4 * scale[0]
    np.testing.assert_allclose(y[0].cdf(t), empirical_cdf(draws[:, 0], t), atol=atol)
    np.testing.assert_allclose(y.class_probabilities(), special.softmax(draws, axis=1).mean(0), atol=atol)
    winners = np.bincount(draws.argmax(1), minlength=len(y)) / len(draws)
    np.testing.assert_allclose(y.decision_probabilities(), winners, atol=atol)
    edges = [
        np.linspace(column.min() - 1e-3 * s, column.max(), 4)
        for column, s in zip(draws.T, scale, strict=True)
    ]
    np.testing.assert_allclose(y.histogram(edges), np.histogramdd(draws, edges)[0] / len(draws), atol=atol)


@pytest.mark.parametrize("activation", [RELU, ops.Rectifier(leak=0.2), ops.Rectifier(-0.5, 1.0)])
@pytest.mark.parametrize("d", [1, 2, 3])
def test_random_networks_agree_with_sampling(activation, d):
    net, rng = random_mlp([4, 8, 6, 3], activation, seed=d), np.random.default_rng(d)
    for law in (pf.Normal(np.zeros(d), std=0.7), pf.Uniform(-np.ones(d), 2), pf.KDE(rng.normal(size=(5, d)))):
        partial = pf.Partial(rng.normal(size=4), [3, 0, 1][:d], law)
        assert_agrees_with_draws(plt(net, partial, 1e-3), sobol_draws(net, partial, 16), 2e-3)


def onnxruntime_rows(path):
    session = onnxruntime.InferenceSession(path)
    port = session.get_inputs()[0]
    if isinstance(port.shape[0], str):
        return lambda x: session.run(None, {port.name: np.float32(x)})[0].astype(float)
    return lambda x: np.array(
        [session.run(None, {port.name: np.float32(r).reshape(port.shape)})[0][0] for r in x], float
    )


@pytest.mark.parametrize("name", ["iris", "wine"])
def test_the_papers_networks_agree_with_onnxruntime(data_folder, name):
    path = data_folder / "plt" / name / "model.onnx"
    cases = json.loads(path.with_name("cases.json").read_text())["cases"]
    for case in {len(case["uncertain"]): case for case in cases}.values():
        blanks = pf.GaussianMixture(case["centres"], case["kernel_covariance"])
        law = pf.Partial(case["features"], case["uncertain"], blanks)
        assert_agrees_with_draws(plt(path, law, 1e-3), sobol_draws(onnxruntime_rows(path), law), 2e-3)


def test_acas_xu_agrees_with_onnxruntime(data_folder):
    path = data_folder / "onnx" / "acasxu_1_1.onnx"
    law = pf.Normal([-0.3, 0.05, 0.3, 0.1, 0.1], std=[0.005, 0.02, 0, 0, 0])
    y = plt(path, law, 1e-3)
    assert_agrees_with_draws(y, sobol_draws(onnxruntime_rows(path), law, 15), 4e-3)
    assert np.all(y.error.std() <= 1e-3 * y.std())


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**32),
    d=st.integers(1, 3),
    uniform=st.booleans(),
    scale=st.sampled_from([1, 0.1, 1 / 3]),
)
def test_region_masses_sum_to_one_on_degenerate_networks(seed, d, uniform, scale):
    # Small whole weights give dead and repeated units, and planes through one another's vertices.
    rng, steps = np.random.default_rng(seed), []
    for shape in [(9, d), (6, 9), (2, 6)]:
        steps += [dense(scale * rng.integers(-1, 2, shape), scale * rng.integers(-1, 2, shape[0])), RELU]
    net = chain(d, *steps[:-1])
    law = pf.Uniform(-np.ones(d), 1) if uniform else pf.Normal(np.zeros(d), std=1)
    y = plt(net, law)
    assert y.region_masses().sum() == pytest.approx(1, abs=1e-13)
    assert y.region_masses().min() > -1e-15
    assert y.decision_probabilities().sum() == pytest.approx(1, abs=1e-13)
    assert y.histogram([[-np.inf, -1, 0, 1, np.inf]] * 2).sum() == pytest.approx(1, abs=1e-13)
    np.testing.assert_allclose(y[0].cdf([-1, 0, 1]) + y[0].sf([-1, 0, 1]), 1, atol=1e-13)
    draws = sobol_draws(net, law, 12)
    assert np.all(abs(y.mean() - draws.mean(0)) <= 0.02 * y.std() + 2e-3)


def test_polygons_are_in_the_units_of_the_inputs():
    law = pf.Partial([0, 5, 0], [0, 2], pf.Uniform([-1, -2], [3, 2]))
    corners, masses, _ = plt(random_mlp([3, 6, 1]), law).polygons()
    areas = [abs(p[:, 0] @ np.roll(p[:, 1], 1) - p[:, 1] @ np.roll(p[:, 0], 1)) / 2 for p in corners]
    np.testing.assert_allclose(np.array(areas) / 16, masses)


def test_too_many_regions_or_dimensions_are_refused_with_a_remedy():
    net = random_mlp([3, 200, 200, 200, 1])
    with pytest.raises(WorkLimitError, match=r"about \de\+0\d linear regions.*'lines'"):
        plt(net, pf.Normal(np.zeros(3), std=1))
    with pytest.raises(WorkLimitError, match="more than 10 "):
        pf.propagate(net, pf.Normal(np.zeros(3), std=[1, 0, 0]), method=pf.methods.PLT(max_regions=10))
    for d in (4, 10):
        with pytest.raises(UnsupportedError, match=f"{d} .*dimensions.*'lines'"):
            plt(random_mlp([d, 4, 1]), pf.Normal(np.zeros(d), std=1))


@pytest.mark.parametrize("d", [1, 2, 3])
def test_the_forecast_is_of_the_right_size(d):
    net = random_mlp([d, 20, 20, 1])
    for law in (pf.Normal(np.ones(d), std=0.3), pf.Uniform(-np.ones(d), 1)):
        assert 1 / 4 < forecast(net, law, 1e-3).regions / plt(net, law, 1e-3).info.work["regions"] < 4
    assert forecast(random_mlp([d, 4, 1], ops.Smooth("tanh")), law, 1e-3) is None


def test_moments_look_further_out_when_the_network_may_be_steep_there():
    # Beyond 7.5 std lies a probability of 3e-14, yet half the variance.
    net = chain(1, dense([[1], [-1], [1]], [0, 0, -7.5]), RELU, dense([1, -1, 3e7]))
    y = plt(net, pf.Normal([0.0], std=1), 1e-3)
    truth = 1 + 9e14 * relu_moments(-7.5, 1)[1] + 6e7 * special.ndtr(-7.5)
    assert abs(y.std()[0] - truth**0.5) <= y.error.std()[0] + 1e-9 <= 1e-3


def test_saturated_class_probabilities_are_those_of_the_decisions():
    net, law = random_mlp([2, 6, 4]), pf.Normal([0.0, 0.0], std=1e4)
    y, draws = plt(net, law, 1e-3), sobol_draws(net, law)
    np.testing.assert_allclose(y.class_probabilities(), special.softmax(draws, axis=1).mean(0), atol=1e-3)
    assert y.error.class_probabilities().max() <= 1e-3


@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize(("slope", "tol"), [(0.5, 1e-6), (1e2, 1e-8), (1e5, 1e-3), (1e8, 1e-3), (1e8, 1e-8)])
def test_class_probabilities_across_a_cliff(d, slope, tol):
    y = plt(chain(d, dense(np.full(d, slope / d**0.5), 0.3 * slope)), pf.Normal(np.zeros(d), std=1), tol)

    def gain_over_a_step(logit):
        return special.expit(-logit) * np.diff(stats.norm.pdf([logit / slope - 0.3, logit / slope + 0.3]))[0]

    truth = special.ndtr(0.3) + integrate.quad(gain_over_a_step, 0, 50, epsabs=1e-12)[0] / slope
    assert abs(y.class_probabilities()[1] - truth) <= y.error.class_probabilities()[1] <= tol


def test_five_sharp_classes_in_three_dimensions_meet_their_bound():
    net, law = random_mlp([3, 6, 5], seed=1), pf.Normal(np.zeros(3), std=30)
    y, draws = plt(net, law, 1e-3), sobol_draws(net, law)
    np.testing.assert_allclose(y.class_probabilities(), special.softmax(draws, axis=1).mean(0), atol=5e-4)
    assert y.error.class_probabilities().max() <= 1e-3


@pytest.mark.parametrize("method", ["plt", "lines"])
@pytest.mark.parametrize("size", [1e160, 1e-170])
def test_outputs_too_large_or_small_to_square(method, size):
    y = pf.propagate(chain(1, RELU, dense(size)), pf.Normal([0.0], std=1), method)[0]
    mean, variance = relu_moments(0, 1)
    found = np.array([y.mean(), y.std(), y.ppf(0.9), y.pdf(size) * size * size]) / size
    np.testing.assert_allclose(found, [mean, variance**0.5, special.ndtri(0.9), stats.norm.pdf(1)], rtol=1e-8)


def test_narrow_components_far_apart_keep_their_digits():
    y = plt(chain(1, dense(1)), pf.GaussianMixture([[0], [1e9]], [[1e-18]]))[0]
    np.testing.assert_allclose(y.cdf([0, 1e-9]), stats.norm.cdf([0, 1]) / 2, atol=1e-12)
    assert y.ppf(stats.norm.cdf(1) / 2) == pytest.approx(1e-9, rel=1e-9, abs=0)


def test_the_ends_of_an_unbounded_output_have_infinite_errors():
    y = plt(chain(1, dense(1)), pf.Normal([0], std=1))[0]
    assert y.error.interval(1) == (np.inf, np.inf)


def test_draws_come_from_the_weights_that_were_propagated():
    module = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.ones_(module.weight)
    y = plt(module, pf.Uniform([0], [1]))
    torch.nn.init.constant_(module.weight, -1)
    assert min(y.sample(20).min(), y[0].sample(20).min()) > 0


def _ramp(x):
    return x[:, 0]


@pytest.mark.parametrize("law", [pf.Joint([stats.beta(2, 1)]), pf.Density(_ramp, [0], [1])])
def test_a_result_on_a_grid_can_be_pickled(law):
    y = pickle.loads(pickle.dumps(plt(chain(1, dense(1)), law, tol=1e-4)))
    assert y.mean() == pytest.approx([2 / 3], abs=1e-4)


def test_a_quantile_in_a_gap_is_its_lower_end():
    y = plt(chain(1, dense(1)), pf.Mixture([pf.Uniform([0], [1]), pf.Uniform([2], [7])]))[0]
    np.testing.assert_allclose(y.ppf([0, 0.25, 0.5, 0.6, 1]), [0, 0.5, 1, 3, 7], atol=1e-10)


@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize("slope", [1e4, 1e6, 1e8, 1e11])
def test_moments_across_a_cliff(d, slope):
    net = chain(d, dense(np.full(d, slope / d**0.5), 0.3 * slope), ops.Rectifier(0.0, 1.0))
    y = plt(net, pf.Normal(np.zeros(d), std=1))[0]
    mean, square = (
        stats.norm.sf(1 / slope - 0.3)
        + integrate.quad(lambda v, k: v**k * stats.norm.pdf(v / slope - 0.3), 0, 1, args=(k,))[0] / slope
        for k in (1, 2)
    )
    assert abs(y.mean() - mean) <= y.error.mean() + 1e-14 < 1e-5
    assert abs(y.std() - (square - mean**2) ** 0.5) <= y.error.std() + 1e-14 < 1e-5


def test_the_least_tolerance_gives_round_off():
    with pytest.warns(pf.ConvergenceWarning):
        y = plt(chain(2, dense([0.6, 0.8])), pf.Normal([0, 0], std=1), tol=5e-324)
    assert y[0].cdf(1) == pytest.approx(stats.norm.cdf(1), abs=1e-14)
