"""Blanks stay possible: supports, censored readings, stray training values, models that read blankness."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import pushforward as pf
from pushforward.tables.missing import BLANK_MODELS, fit_blanks
from pushforward.tables.missing.strays import stray_values
from tests.networks import chain, dense

NAN = np.nan
FIRST, SECOND = chain(2, dense([1, 0])), chain(2, dense([0, 1]))
each_kind = pytest.mark.parametrize("kind", BLANK_MODELS)

# Each column as a rising function of a normal score, and what its values must be.
COLUMNS = {
    "rainfall": (lambda z: stats.expon.isf(stats.norm.sf(z)), lambda x: x > 0),
    "share": (lambda z: expit(2 * z + 1), lambda x: (x > 0) & (x < 1)),
    "count": (lambda z: stats.poisson.ppf(stats.norm.cdf(z), 3), lambda x: (x >= 0) & (x % 1 == 0)),
    "spike": (lambda z: 5 * np.expm1(z - 0.25).clip(0), lambda x: x >= 0),
    "debt": (lambda z: -np.exp(-z), lambda x: x < 0),
    "grade": (lambda z: 2.5 * np.digitize(z, [-1, 0, 1]), lambda x: np.isin(x, [0, 2.5, 5, 7.5])),
}


def scores(n=1500, correlation=0.6, seed=0):
    return np.random.default_rng(seed).multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], n)


def frame(rows):
    return pd.DataFrame(rows, columns=["a", "b"])


@each_kind
@pytest.mark.parametrize("name", COLUMNS)
def test_draws_keep_to_the_columns_support_and_shape(kind, name):
    (curve, is_possible), z = COLUMNS[name], scores()
    train = np.column_stack([curve(z[:, 0]), z[:, 1]])
    model = fit_blanks(train, "ab", kind=kind)
    for b in (-4, 4, -0.5):
        draws = model.law(np.array([NAN, b])).sample(20_000)[:, 0]
        assert is_possible(draws).all()
    truth = curve(np.random.default_rng(1).normal(-0.3, 0.8, 20_000))
    assert stats.ks_2samp(draws, truth).statistic < 0.1
    row = pf.propagate_table(FIRST, frame([[NAN, -0.5]]), train=frame(train), blanks=kind).iloc[0]
    assert row["status"] == "ok"
    assert is_possible(np.array([row["lower"], row["upper"]])).all()
    assert row["mean"] == pytest.approx(draws.mean(), abs=0.03 * draws.std())


@each_kind
def test_a_logarithm_of_a_blank_is_always_answered(kind):
    z = scores(400)
    train = frame(np.column_stack([np.rint(14 + 110 * np.exp(0.8 * z[:, 0])), z[:, 1]]))
    logged = make_column_transformer((FunctionTransformer(np.log1p), ["a"]), remainder="passthrough")
    model = make_pipeline(logged, LinearRegression()).fit(train, np.log1p(train["a"]))
    result = pf.propagate_table(model, train[:20].assign(a=NAN), train=train, blanks=kind, tol=0.01)
    assert (result["status"] == "ok").all()
    assert (result["lower"] > 0).all()


@each_kind
@pytest.mark.parametrize("rows", [150, 1500])
def test_intervals_hold_with_one_blank(kind, rows):
    held = []
    for seed in range(4):
        train, test = frame(scores(rows, 0.8, seed)), frame(scores(100, 0.8, 10 + seed))
        result = pf.propagate_table(FIRST, test.assign(a=NAN), train=train, blanks=kind, tol=0.01)
        held += test["a"].between(result["lower"], result["upper"]).tolist()
    assert 0.92 <= np.mean(held) <= 0.985


@pytest.mark.parametrize("method", ["plt", "ptpe", "monte_carlo"])
def test_a_named_method_still_answers_blanks_that_keep_to_a_support(method):
    train = frame(np.exp(scores()))
    result = pf.propagate_table(FIRST, frame([[NAN, 1]]), train=train, method=method, tol=0.03)
    assert result["mean"][0] == pytest.approx(np.exp(0.32), rel=0.1)


def test_blanks_far_from_any_bound_stay_exact():
    result = pf.propagate_table(FIRST, frame([[NAN, 100]]), train=frame(100 + scores()), method="plt")
    assert result["method"][0] == "plt"


@each_kind
@pytest.mark.parametrize(("cell", "low", "high"), [("<99.5", -np.inf, 99.5), ("≥ 101", 101, np.inf)])
def test_a_censored_cell_has_the_blanks_law_cut_at_its_limit(kind, cell, low, high):
    train = frame(100 + scores())
    whole = fit_blanks(train.to_numpy(), "ab", kind=kind).law(np.full(2, NAN)).sample(400_000)
    kept = whole[(whole[:, 0] >= low) & (whole[:, 0] <= high)]
    own, other = (
        pf.propagate_table(net, frame([[cell, NAN]]), train=train, blanks=kind).iloc[0]
        for net in (FIRST, SECOND)
    )
    assert low <= own["lower"] < own["upper"] <= high
    found = [own["mean"], own["std"], own["lower"], own["upper"], other["mean"], other["std"]]
    a, b = kept.T
    assert found == pytest.approx(
        [a.mean(), a.std(), *np.quantile(a, [0.025, 0.975]), b.mean(), b.std()], abs=0.02
    )


@each_kind
@pytest.mark.parametrize(
    ("cell", "low", "high"), [("<0.5", 0, 0.5), ("<1e-6", 0, 1e-6), (">1000", 1000, np.inf)]
)
def test_a_censored_cell_keeps_to_the_support_even_beyond_the_training_rows(kind, cell, low, high):
    rows, train = frame([[cell, "<2"]]), frame(np.exp(scores()))
    row = pf.propagate_table(FIRST, rows, train=train, blanks=kind, tol=0.01, budget=True).iloc[0]
    assert low <= row["lower"] < row["upper"] <= high
    assert row["status"].startswith("outside the training data" if cell in ("<1e-6", ">1000") else "ok")
    assert row["measure_next"] == "a"


def test_a_censored_cell_without_training_rows_is_named():
    (status,) = pf.propagate_table(FIRST, frame([["<0.5", 1]]))["status"]
    assert "column 'a': '<0.5' is only a limit; pass --train" in status


def test_a_limit_settles_a_column_of_two_values():
    train = frame(np.column_stack([5.0 * (scores()[:, 0] > 0), scores()[:, 1]]))
    result = pf.propagate_table(FIRST, frame([[">1", 0], [">9", 0]]), train=train)
    assert (result["mean"][0], result["std"][0]) == (5, 0)
    assert "within this row's limit" in result["status"][1]


def test_censored_training_cells_are_not_taken_for_ordinary_blanks():
    train = frame(np.exp(scores())).astype(object)
    train.loc[train["a"] < 0.7, "a"] = "<0.7"
    result = pf.propagate_table(FIRST, frame([[NAN, NAN]]), train=train, below=0.35)
    assert result["p_below"][0] == pytest.approx(stats.norm.cdf(np.log(0.35)), abs=0.03)


@each_kind
@pytest.mark.parametrize(("value", "count"), [(-999, 1), (1e9, 1), (200, 1), (-999, 60), (9999, 20)])
def test_a_stray_training_value_counts_as_a_blank(kind, value, count, caplog):
    clean, rows = frame(20 + 2 * scores(300)), frame([[NAN, 21], [21, NAN]])
    clean.iloc[7 : 7 + count, 0] = NAN
    expected, found = (
        pf.propagate_table(chain(2, dense([1, 1])), rows, train=train, blanks=kind, tol=0.01)
        for train in (clean, clean.fillna(value))
    )
    pd.testing.assert_frame_equal(found, expected)
    assert f"Training row 8 has {value:g} in column a" in caplog.text


@pytest.mark.parametrize(
    "law", [stats.norm(), stats.expon(), stats.lognorm(1.5), stats.t(3), stats.poisson(2)]
)
@pytest.mark.parametrize("rows", [30, 1000])
def test_an_honest_tail_has_no_strays(law, rows):
    columns = law.rvs((200, rows), random_state=0).astype(float)
    assert np.mean([bool(stray_values(column)) for column in columns]) <= 0.02


def test_errors_hold_with_too_many_combinations_to_list():
    # Every combination is equally common, so the blanks are independent fair coins.
    train = pd.DataFrame(itertools.product([0.0, 1.0], repeat=9), columns=list("abcdefghi"))
    weights = np.random.default_rng(0).normal(0, 2, 9)
    net, rows = chain(9, dense(weights)), train[:1] * NAN
    expected = expit(train.to_numpy() @ weights).mean()
    results = pd.concat(
        pf.propagate_table(net, rows, train=train, classes=["n", "y"], seed=seed) for seed in range(5)
    )
    assert (results["error"] <= 1e-3).all()
    assert (abs(results["p_y"] - expected) <= results["error"]).mean() >= 0.8
    shares = pf.propagate_table(net, rows, train=train, budget=True, tol=0.01).filter(like="share_")
    np.testing.assert_allclose(shares.iloc[0], weights**2 / (weights**2).sum(), atol=0.02)


def telling_blanks(share_of_ones):
    """Rows in which a is blank three times in ten, and labels that follow b, or its being blank."""
    rng, train = np.random.default_rng(0), frame(scores(2000))
    blank = rng.random(2000) < 0.3
    usual = expit(train["a"] + train["b"] - 2.5)
    labels = rng.random(2000) < np.where(blank, share_of_ones or usual, usual)
    return train.assign(a=train["a"].mask(blank)), labels.astype(int)


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(SimpleImputer(add_indicator=True), LogisticRegression()),
        make_pipeline(SimpleImputer(strategy="constant", fill_value=99), LogisticRegression()),
        HistGradientBoostingClassifier(max_iter=30),
    ],
)
def test_a_model_that_reads_blankness_still_sees_it(model):
    train, labels = telling_blanks(0.9)
    rows = frame([[NAN, 0.0], [0.5, 0.0], ["<0", 0.0], [NAN, NAN]])
    result = pf.propagate_table(model.fit(train, labels), rows, train=train, budget=True, tol=0.01)
    own = model.predict_proba(rows[:2].astype(float))[:, 1]
    np.testing.assert_allclose(result["p_1"][:2], own, atol=1e-6)
    assert own[0] > 0.8
    assert result["p_1"][2] < 0.3
    assert result["p_1"][3] == pytest.approx(0.9, abs=0.05)
    assert result["measure_next"].tolist() == ["", "", "a", "b"]


def test_a_blank_that_is_a_category_of_its_own_stays_one():
    train, labels = telling_blanks(0.9)
    train["a"] = (train["a"] > 0).map({True: "high", False: "low"}).astype(object).mask(train["a"].isna())
    coded = make_column_transformer((OneHotEncoder(), ["a"]), remainder="passthrough")
    model, rows = make_pipeline(coded, LogisticRegression()).fit(train, labels), train[:12]
    result = pf.propagate_table(model, rows, train=train)
    assert rows["a"].isna().any()
    np.testing.assert_allclose(result["p_1"], model.predict_proba(rows)[:, 1], atol=1e-6)


@pytest.mark.parametrize("add_indicator", [False, True])
def test_blanks_that_tell_the_model_nothing_are_drawn(add_indicator):
    complete = frame(scores(2000))
    train = complete.assign(a=complete["a"].mask(np.arange(2000) % 4 == 0))
    model = make_pipeline(SimpleImputer(add_indicator=add_indicator), LinearRegression())
    slope = model.fit(train, complete.sum(axis=1))[-1].coef_[0]
    result = pf.propagate_table(model, frame([[NAN, 0]]), train=train)
    assert result["std"][0] == pytest.approx(0.8 * slope, rel=0.1)


def test_the_training_rows_code_for_missing_is_no_reading():
    train = frame(20 + scores(300))
    train.loc[:5, "a"] = -999
    (status,) = pf.propagate_table(FIRST, frame([[-999, 20]]), train=train)["status"]
    assert "-999 seems to stand for a missing value" in status


@each_kind
@pytest.mark.parametrize(("name", "side", "limit"), [("rainfall", "below", 0), ("share", "above", 1)])
def test_a_limit_outside_the_support_is_never_passed(kind, name, side, limit):
    train = frame(np.column_stack([COLUMNS[name][0](scores()[:, 0]), scores()[:, 1]]))
    row = pf.propagate_table(FIRST, frame([[NAN, 0]]), train=train, blanks=kind, **{side: limit}).iloc[0]
    assert (row[f"p_{side}"], row["status"]) == (0, "ok")


def test_clusters_stay_apart():
    train = scores(600, 0) + 12 * (np.arange(600) % 2)[:, None]
    draws = fit_blanks(train, "ab").law(np.array([NAN, 12])).sample(5000)[:, 0]
    assert np.mean(abs(draws - 12) < 4) > 0.99


@pytest.mark.parametrize(("rows", "share", "seed"), [(1000, 0.05, 11), (1000, 0.05, 3), (100, 0.2, 1)])
def test_a_small_cluster_stays_apart(rows, share, seed):
    rng = np.random.default_rng(seed)
    train = rng.normal(size=(rows, 2)) + 8 * (rng.random(rows) < share)[:, None]
    draws = fit_blanks(train, "ab").law(np.array([NAN, 8])).sample(3000)[:, 0]
    assert np.mean(abs(draws - 8) < 4) > 0.95


def test_a_uniform_column_is_not_taken_for_clusters():
    even = (np.arange(300) + 0.5) / 150 - 1
    train = np.column_stack([scores(300)[:, 0], np.random.default_rng(1).permutation(even)])
    drawn = fit_blanks(train, ["a", "c"]).law(np.array([0.0, NAN])).sample(20_000)[:, 1]
    assert stats.kstest(drawn, stats.uniform(-1, 2).cdf).statistic < 0.02
