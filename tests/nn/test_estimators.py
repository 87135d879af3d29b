"""The estimators as scikit-learn users meet them: the contract, known uncertainties, and refusals."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special
from scipy.stats import qmc
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import check_estimator

from pushforward import PushforwardError
from pushforward.errors import TrainingError
from pushforward.nn import DVIClassifier, DVIRegressor

RNG = np.random.default_rng(0)
X = pd.DataFrame({"a": RNG.uniform(-2, 2, 2000), "b": RNG.uniform(0, 1000, 2000), "constant": 7.0})
NOISE_STD = 0.3 * np.exp(0.4 * X.a)
Y = 50 + 3 * X.a - 0.002 * X.b + NOISE_STD * RNG.normal(size=2000)
LABELS = np.where(RNG.random(2000) < special.expit(3 * X.a), "yes", "no")
POINTS = pd.DataFrame({"a": [-1.0, 0.3, 1.0], "b": 500.0, "constant": 7.0})


@pytest.fixture(scope="module")
def regressor():
    return DVIRegressor((16,), max_steps=500, random_state=0).fit(X, Y)


@pytest.fixture(scope="module")
def classifier():
    return DVIClassifier((16,), max_steps=300, random_state=0).fit(X, LABELS)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("kind", [DVIRegressor, DVIClassifier])
def test_scikit_learn_contract(kind):
    check_estimator(kind((8,), max_steps=30, learning_rate=0.1))


def test_regressor_recovers_the_mean_and_the_varying_noise(regressor):
    mean, std = regressor.predict(POINTS, return_std=True)
    np.testing.assert_allclose(mean, 49 + 3 * POINTS.a, atol=0.1)
    np.testing.assert_allclose(std, 0.3 * np.exp(0.4 * POINTS.a), rtol=0.2)
    parts = regressor.predict_variance(POINTS)
    np.testing.assert_allclose(parts.total, std**2)
    assert not parts.input.any()


def test_validation_scores_are_in_the_targets_units(regressor):
    true_score = -0.5 * np.log(2 * np.pi * np.e * NOISE_STD**2).mean()
    assert regressor.validation_scores_.max() == pytest.approx(true_score, abs=0.2)


def test_weight_variance_grows_away_from_the_data(regressor):
    near, far = regressor.predict_variance(POINTS.iloc[:2].assign(a=[0, 20])).weight
    assert far > 10 * near > 0


@pytest.mark.parametrize("correlation", [0, 1])
def test_regressor_variance_parts_match_sampled_inputs(regressor, correlation):
    cov = [[0.2**2, 20 * correlation, 0], [20 * correlation, 100**2, 0], [0, 0, 0]]
    moved = pd.DataFrame(
        qmc.MultivariateNormalQMC(POINTS.iloc[1], cov, rng=0).random(1024), columns=X.columns
    )
    exact, parts = regressor.predict_variance(moved), regressor.predict_variance(POINTS[1:2], input_cov=cov)
    sampled = regressor.predict(moved).var(), exact.weight.mean(), exact.noise.mean()
    np.testing.assert_allclose(np.ravel(parts), sampled, rtol=0.05)


def test_every_form_of_one_input_uncertainty_agrees(regressor):
    std = pd.Series({"constant": 0, "b": 100, "a": 0.2})
    expected = regressor.predict(POINTS, True, input_std=[0.2, 100, 0])
    for given in (
        {"input_std": std},
        {"input_std": pd.DataFrame([std] * 3)},
        {"input_cov": pd.DataFrame(np.diag(std**2), std.index, std.index)},
        {"input_cov": [np.diag([0.04, 1e4, 0])] * 3},
    ):
        np.testing.assert_allclose(regressor.predict(POINTS, True, **given), expected)
    np.testing.assert_allclose(regressor.predict(POINTS, True, input_std=0), regressor.predict(POINTS, True))


def test_each_row_keeps_its_own_uncertainty_across_chunks(regressor):
    rows, std = pd.concat([X, X]), np.linspace(0, 1, 4000)[:, None] * [1, 0, 0]
    together = regressor.predict(rows, True, input_std=std)[1]
    np.testing.assert_allclose(together[-2:], regressor.predict(rows[-2:], True, input_std=std[-2:])[1])


def test_homoscedastic_noise_with_two_targets_and_a_fixed_prior():
    noise = np.random.default_rng(1).normal(size=(2000, 2)) * [0.5, 200]
    model = DVIRegressor((), noise="homoscedastic", prior="fixed", max_steps=300, random_state=0)
    parts = model.fit(X, X[["a", "b"]] + noise).predict_variance(POINTS)
    np.testing.assert_allclose(np.sqrt(parts.noise), [[0.5, 200]] * 3, rtol=0.1)


def test_a_constant_target_is_predicted():
    model = DVIRegressor((8,), random_state=0).fit(X[:9], np.full(9, 4.0))
    np.testing.assert_allclose(model.predict(X[:9]), 4, atol=0.05)


def test_stops_early_when_there_is_nothing_to_learn():
    x = np.random.default_rng(1).normal(size=(120, 21))
    model = DVIRegressor(kl_weight=0, max_steps=1000, patience=3, random_state=0).fit(x[:, 1:], x[:, 0])
    assert model.n_steps_ < 300


def test_fit_ignores_torchs_global_state():
    state = torch.get_rng_state()
    first = DVIRegressor(max_steps=3, random_state=1).fit(X, Y).predict(POINTS)
    assert torch.equal(torch.get_rng_state(), state)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            again = DVIRegressor(max_steps=3, random_state=1).fit(X, Y)
        np.testing.assert_array_equal(again.predict(POINTS), first)


def test_classifier_recovers_the_probabilities_with_and_without_input_noise(classifier):
    assert list(classifier.classes_) == ["no", "yes"]
    np.testing.assert_allclose(classifier.predict_proba(POINTS)[:, 1], special.expit(3 * POINTS.a), atol=0.06)
    z, weights = np.polynomial.hermite_e.hermegauss(40)
    p = special.expit(3 * (POINTS.a.to_numpy()[:, None] + 0.6 * z))
    blurred = classifier.predict_proba(POINTS, input_std=[0.6, 0, 0])
    np.testing.assert_allclose(blurred[:, 1], p @ weights / weights.sum(), atol=0.05)
    np.testing.assert_allclose(blurred.sum(1), 1)


def test_classifier_variance_parts_match_sampled_inputs(classifier):
    point, std = POINTS[1:2], np.array([0.3, 0, 0])
    z = special.ndtri((np.arange(200) + 0.5) / 200)[:, None]
    moved = pd.DataFrame(point.to_numpy() + z * std, columns=X.columns)
    exact, parts = classifier.predict_variance(moved), classifier.predict_variance(point, input_std=std)
    assert not exact.input.any()
    np.testing.assert_allclose(parts.input[0], classifier.predict_proba(moved).var(0), rtol=0.15)
    np.testing.assert_allclose(parts.weight[0], exact.weight.mean(0), rtol=0.15)
    np.testing.assert_allclose(parts.noise[0], exact.noise.mean(0), rtol=0.05)


def test_a_class_with_one_row_is_trained_on():
    labels = np.r_[["rare"], LABELS[1:300]]
    x = X[:300].assign(b=np.r_[1e4, X.b[1:300]])
    model = DVIClassifier((16,), max_steps=200, kl_weight=0, random_state=0).fit(x, labels)
    assert model.predict_proba(x[:1])[0, 1] > 10 * model.predict_proba(x[1:])[:, 1].mean()


def with_value(table, row, value):
    changed = table.copy()
    changed.iloc[row] = value
    return changed


@pytest.mark.parametrize(
    ("model", "x", "y", "message"),
    [
        (DVIRegressor(), with_value(X, (5, 1), np.nan), Y, "X holds NaN at row 5, column 'b'"),
        (DVIClassifier(), with_value(X, (2, 0), np.inf).to_numpy(), LABELS, "X holds inf at row 2, column 0"),
        (DVIRegressor(), X, with_value(Y, 8, np.nan), "y holds NaN at row 8"),
        (DVIRegressor(), X.assign(b=X.b * 1e200), Y, "column 'b', overflows"),
        (DVIRegressor(), X, Y[:5], "inconsistent numbers of samples"),
        (DVIRegressor(), X, LABELS, "y must be numbers"),
        (DVIClassifier(), X, ["yes"] * 2000, "only one class, 'yes'"),
        (DVIClassifier(), X[:3], ["yes", None, "no"], "y holds a missing label at row 1"),
        (DVIClassifier(), X[:3], ["yes", "no", np.nan], "y holds a missing label at row 2"),
        (DVIClassifier(), X, Y, "continuous"),
        (DVIRegressor(hidden=50), X, Y, r"such as \(50,\)"),
        (DVIRegressor(hidden=(0,)), X, Y, "Each width in hidden"),
        (DVIRegressor(hidden=(), activation="swish"), X, Y, "no activation 'swish'"),
        (DVIRegressor(noise="constant"), X, Y, "homoscedastic"),
        (DVIRegressor(prior="flat"), X, Y, "empirical_bayes"),
        (DVIRegressor(max_steps=0), X, Y, "max_steps"),
        (DVIRegressor(learning_rate=0), X, Y, "learning_rate"),
        (DVIRegressor(kl_weight=np.nan), X, Y, "kl_weight"),
        (DVIRegressor(validation_fraction=1), X, Y, "validation_fraction"),
    ],
)
def test_fit_refuses(model, x, y, message):
    with pytest.raises(PushforwardError, match=message):
        model.fit(x, y)
    with pytest.raises(NotFittedError):
        model.predict(x)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"X": with_value(POINTS, (1, 0), np.nan)}, "NaN at row 1, column 'a'"),
        ({"X": POINTS.assign(a=[0, 0, 1e300])}, "Row 2 .* too far"),
        ({"X": POINTS[["b", "a", "constant"]]}, "feature names"),
        ({"input_std": [0.1, -1, 0]}, "-1.0 at row 0, column 'b'"),
        ({"input_std": [0.1, 0.1]}, r"got shape \(2,\)"),
        ({"input_std": pd.Series({"a": 1, "c": 1, "b": 1})}, "it has 'c', and it lacks 'constant'"),
        ({"input_cov": [[1, 0.9, 0.9], [0.9, 1, -0.9], [0.9, -0.9, 1]]}, "eigenvalue"),
        ({"input_std": 1, "input_cov": np.eye(3)}, "not both"),
    ],
)
def test_predict_refuses(regressor, given, message):
    with pytest.raises(PushforwardError, match=message):
        regressor.predict(**{"X": POINTS} | given)


def test_a_far_outlier_neither_breaks_nor_stalls_training():
    x = np.random.default_rng(1).normal(size=(4000, 3))
    y = x[:, 0] + 0.1 * x[:, 2]
    x[:4, 1] = [1e3, -1e3, 300, -300]
    model = DVIRegressor((32, 32), max_steps=200, learning_rate=0.05, random_state=0).fit(x[:, :2], y)
    assert model.score(x[4:, :2], y[4:]) > 0.97


@pytest.mark.parametrize(
    "options",
    [
        {"learning_rate": 1e3},
        {"learning_rate": 1e3, "max_steps": 1},
        {"learning_rate": 10, "max_steps": 1, "validation_fraction": 0},
    ],
)
def test_divergence_is_refused_and_keeps_the_earlier_fit(options):
    model = DVIRegressor(max_steps=2, random_state=0).fit(X, Y)
    before = model.predict(POINTS)
    with pytest.raises(TrainingError, match=r"diverged.*Lower learning_rate"):
        model.set_params(**options).fit(X[["a"]], Y)
    np.testing.assert_array_equal(model.predict(POINTS), before)


def test_default_fit_on_concrete(data_folder):
    table = pd.read_csv(data_folder / "uci" / "concrete.csv")
    test = table.iloc[np.load(data_folder / "uci" / "concrete.splits.npz")["test"][0]]
    training = table.drop(test.index)
    model = DVIRegressor(random_state=0).fit(training.drop(columns="target"), training.target)
    mean, std = model.predict(test.drop(columns="target"), return_std=True)
    assert np.sqrt(np.mean((mean - test.target) ** 2)) < 0.4 * test.target.std()
    assert np.mean(abs(mean - test.target) < 1.96 * std) > 0.88
