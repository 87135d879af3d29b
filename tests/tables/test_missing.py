"""Blank cells as laws, against the conditionals of the distributions that made the training rows."""

import cloudpickle
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import pushforward as pf
from pushforward.errors import TableError
from pushforward.tables.missing import BLANK_MODELS, fit_blanks
from pushforward.tables.missing.normals import Normals
from tests.networks import chain, dense

NAN = np.nan
UNITS = np.array([1e-4, 1.0, 1e5])
MEAN, CORRELATION = np.array([3.0, -1.0, 10.0]), np.array([[1, 0.8, 0.3], [0.8, 1, 0.5], [0.3, 0.5, 1]])

each_kind = pytest.mark.parametrize("kind", BLANK_MODELS)
# Fifty imputations leave a sampling error of 0.14 standard deviations, and the kernel widens them.
SLACK = {"mixture": 0.1, "mice": 0.4}


def normal_rows(n=2000):
    return np.random.default_rng(0).multivariate_normal(MEAN, CORRELATION, n) * UNITS


def fitted(train, **options):
    return fit_blanks(train, [f"c{j}" for j in range(train.shape[1])], **options)


def frequencies(law, column):
    values, counts = np.unique(law.sample(20_000)[:, column], return_counts=True)
    return dict(zip(values, counts / 20_000, strict=True))


@each_kind
@pytest.mark.parametrize("blank_share", [0, 0.4])
def test_the_conditional_normal_is_recovered_in_any_units(kind, blank_share):
    train = normal_rows()
    train[np.random.default_rng(1).random(train.shape) < blank_share] = NAN
    law = fitted(train, kind=kind).law(np.array([NAN, 0.0, NAN]) * UNITS)
    assert list(law.uncertain) == [0, 2]
    np.testing.assert_allclose(law.mean() / UNITS, [3.8, 0, 10.5], atol=SLACK[kind])
    np.testing.assert_allclose(law.std() / UNITS, [0.6, 0, 0.75**0.5], rtol=SLACK[kind])


@each_kind
def test_training_blanks_that_depend_on_other_cells_do_not_bias_the_law(kind):
    # c0 is mostly blank where c1 is high, so the values of it that remain average 0.5 too low.
    train = normal_rows()
    train[(train[:, 1] > -1) & (np.arange(len(train)) % 8 > 0), 0] = NAN
    assert fitted(train, kind=kind).law(np.full(3, NAN)).mean()[0] / UNITS[0] == pytest.approx(
        3, abs=SLACK[kind]
    )


@each_kind
def test_a_row_blank_in_every_feature_gets_the_unconditional_law(kind):
    law = fitted(normal_rows(), kind=kind).law(np.full(3, NAN))
    np.testing.assert_allclose(law.mean() / UNITS, MEAN, atol=SLACK[kind])
    np.testing.assert_allclose(law.std() / UNITS, 1, rtol=SLACK[kind])
    np.testing.assert_allclose(law.cov() / np.outer(law.std(), law.std()), CORRELATION, atol=SLACK[kind])


def test_the_mixture_finds_what_one_normal_cannot():
    # A cross: c1 is c0 or its negative, so that the two are uncorrelated.
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, 1500)
    train = np.column_stack([x, x * rng.choice([-1, 1], 1500) + 0.1 * rng.normal(size=1500)])
    draws = fitted(train).law(np.array([2, NAN])).sample(5000)[:, 1]
    assert np.mean(abs(abs(draws) - 2) < 0.6) > 0.9
    assert np.mean(draws > 0) == pytest.approx(0.5, abs=0.15)


@each_kind
def test_a_binary_blank_is_a_choice_that_follows_the_known_cells(kind):
    rng = np.random.default_rng(0)
    flag = rng.random(3000) < 0.3
    model = fitted(
        np.column_stack([np.where(flag, 0.0507, -0.0446), flag + rng.normal(size=3000)]), kind=kind
    )
    for x in (NAN, -0.5, 1.5):
        seen = frequencies(model.law(np.array([NAN, x])), 0)
        assert set(seen) == {0.0507, -0.0446}
        truth = 0.3 if np.isnan(x) else expit(np.log(3 / 7) + x - 0.5)
        assert seen[0.0507] == pytest.approx(truth, abs=SLACK[kind] / 2)


@each_kind
def test_categories_have_no_order_and_carry_their_numbers_with_them(kind):
    rng = np.random.default_rng(0)
    category = rng.integers(3, size=1500)
    train = np.column_stack([category, np.array([0, 10, -10])[category] + rng.normal(size=1500)])
    model = fitted(train, categorical=[0], kind=kind)
    assert model.law(np.array([1, NAN])).mean()[1] == pytest.approx(10, abs=0.5)
    draws = model.law(np.full(2, NAN)).sample(5000)
    assert set(draws[:, 0]) == {0, 1, 2}
    assert np.mean(abs(draws[:, 1] - np.array([0, 10, -10])[draws[:, 0].astype(int)]) < 4) > 0.97
    for x, expected in ((0, 0), (10, 1), (-10, 2)):
        assert frequencies(model.law(np.array([NAN, x])), 0)[expected] > 0.9


@each_kind
def test_indicator_columns_stay_exclusive(kind):
    train = np.eye(3)[np.random.default_rng(0).choice(3, 600, p=[0.5, 0.3, 0.2])]
    draws = fitted(train, kind=kind).law(np.array([NAN, NAN, 0])).sample(5000)
    assert np.mean(draws.sum(axis=1) == 1) > 0.95
    assert draws[:, 0].mean() == pytest.approx(5 / 8, abs=SLACK[kind] / 2)


def test_very_many_discrete_blanks_keep_their_rates():
    rates = np.linspace(0.05, 0.5, 14)
    train = (np.random.default_rng(0).random((1500, 14)) < rates).astype(float)
    draws = fitted(train).law(np.full(14, NAN)).sample(20_000)
    assert len(np.unique(draws, axis=0)) > 1000
    np.testing.assert_allclose(draws.mean(axis=0), train.mean(axis=0), atol=0.02)


@each_kind
def test_a_category_that_training_lacks_says_nothing(kind):
    rng = np.random.default_rng(0)
    category = rng.integers(3, size=600)
    model = fitted(np.column_stack([category, category + rng.normal(size=600)]), categorical=[0], kind=kind)
    law = model.law(np.array([7, NAN]))
    np.testing.assert_allclose(law.mean(), [7, 1], atol=0.5)


@each_kind
def test_constant_and_duplicated_columns(kind):
    x = np.random.default_rng(0).normal(size=300)
    law = fitted(np.column_stack([x, 2 * x, np.full(300, 0.1)]), kind=kind).law(np.array([0.5, NAN, NAN]))
    assert (law.mean()[2], law.std()[2]) == (0.1, 0)
    assert law.mean()[1] == pytest.approx(1, abs=0.1)
    assert law.std()[1] < 0.25


@pytest.mark.parametrize(
    "noise",
    [pf.Normal([3e-4, 0, 1e6], std=[0, 0, 2]), pf.Joint([3e-4, 0, stats.uniform(1e6 - 12**0.5, 48**0.5)])],
)
def test_blanks_and_noise_combine(noise):
    model, row = fitted(normal_rows()), np.array([3e-4, NAN, 1e6])
    alone, y = model.law(row), pf.propagate(chain(3, dense([0, 1, 1])), model.law(row, noise), "sobol")
    assert y.mean()[0] == pytest.approx(alone.mean()[1] + 1e6, abs=0.01)
    assert y.var()[0] == pytest.approx(alone.std()[1] ** 2 + 4, rel=0.01)
    assert model.law(np.array([3e-4, 0, 1e6]), noise) is noise


@each_kind
def test_a_law_depends_on_its_row_alone_and_survives_pickling(kind):
    model, row = fitted(normal_rows(200), kind=kind), np.array([NAN, 0.5, NAN])
    copy, first = cloudpickle.loads(cloudpickle.dumps(model)), model.law(row).sample(20)
    model.law(np.array([3e-4, NAN, NAN]))
    for other in (model, copy, fitted(normal_rows(200), kind=kind)):
        np.testing.assert_array_equal(other.law(row).sample(20), first)
    np.testing.assert_array_equal(row, [NAN, 0.5, NAN])


@each_kind
def test_a_column_without_training_data_is_refused_by_name_only_where_it_is_blank(kind):
    train = normal_rows(200)
    train[:, 1] = NAN
    model = fit_blanks(train, ["age", "bmi", "bp"], kind=kind)
    with pytest.raises(TableError, match="no value in column bmi"):
        model.law(np.array([3e-4, NAN, 1e6]))
    assert model.law(np.array([NAN, 25, 1e6])).mean()[1] == 25


@each_kind
@pytest.mark.parametrize("rows", [2, 3, 6])
def test_fewer_rows_than_columns(kind, rows):
    train = np.random.default_rng(0).normal(size=(rows, 8))
    law = fitted(train, kind=kind).law(np.array([NAN] * 4 + [0.0] * 4))
    assert np.isfinite(law.sample(10)).all()


def test_a_seldom_filled_column_of_a_long_table_is_still_learnt():
    train = normal_rows(100_000)[:, :2]
    train[20:, 0] = NAN
    assert fitted(train, kind="mice").law(np.array([NAN, -1])).std()[0] > 0.3 * UNITS[0]


def test_refusals():
    with pytest.raises(TableError, match="Training row 2 is infinite in column c1"):
        fitted(np.array([[1, 2], [3, np.inf], [4, 5]]))
    with pytest.raises(TableError, match="at least 2 training rows"):
        fitted(np.array([[1, 2], [NAN, NAN]]))
    with pytest.raises(TableError, match="mixture, mice"):
        fitted(normal_rows(10), kind="mean")
    with pytest.raises(TableError, match=r"c0 takes 600\); the limit is 500"):
        fitted(np.arange(600.0)[:, None], categorical=[0])
    for value in (1e300, np.inf):
        with pytest.raises(TableError, match="column c1 is too far"):
            fitted(normal_rows(50)).law(np.array([NAN, value, 0]))


def test_unrelated_known_choices_do_not_distort_a_blank_category():
    rng, n, shares, shifts = np.random.default_rng(0), 6000, np.array([0.5, 0.3, 0.2]), np.array([0, 8, -8])
    region = rng.choice(3, n, p=shares)
    age = 45 + shifts[region] + 6 * rng.normal(size=n)
    train = np.column_stack([age, region, rng.random(n) < 0.3, rng.choice([1, 2, 5], n)])
    model = fit_blanks(train, ["age", "region", "smoker", "grade"], categorical=[1, 3])
    posterior = shares * stats.norm.pdf(44, 45 + shifts, 6)
    for smoker, grade in [(0, 1), (0, 5), (1, 2), (1, 5)]:
        draws = model.law(np.array([44, np.nan, smoker, grade])).sample(4000)
        assert np.mean(draws[:, 1] == 2) == pytest.approx(posterior[2] / posterior.sum(), abs=0.08)


@pytest.mark.parametrize("seed", range(3))
def test_conditionals_equal_the_textbooks(seed):
    rng = np.random.default_rng(seed)
    roots = rng.normal(size=(2, 6, 6))
    normals = Normals(np.full(2, 0.5), rng.normal(size=(2, 6)), roots @ roots.mT + 0.1 * np.eye(6))
    rows = np.where(rng.random((8, 6)) < [0, 0.5, 0.5, 0.5, 0.5, 0.5], NAN, rng.normal(size=(8, 6)))
    found = normals.given(rows)
    for k, (mean, cov) in enumerate(zip(normals.means, normals.covs, strict=True)):
        covs = []
        for i, row in enumerate(rows):
            blank, known = np.isnan(row), ~np.isnan(row)
            gain = cov[blank][:, known] @ np.linalg.inv(cov[known][:, known])
            covs += list((cov[blank][:, blank] - gain @ cov[known][:, blank]).ravel())
            density = stats.multivariate_normal(mean[known], cov[known][:, known]).logpdf(row[known])
            assert found.log_densities[k, i] - known.sum() * np.log(2 * np.pi) / 2 == pytest.approx(density)
            np.testing.assert_allclose(found.filled[k, i, blank], mean[blank] + gain @ (row - mean)[known])
            np.testing.assert_allclose(found.filled[k, i, known], row[known])
        np.testing.assert_allclose(found.covs[k], covs)


@pytest.mark.parametrize("unit", [1e-170, 1e160])
def test_a_column_whose_variance_no_float_holds_is_refused(unit):
    with pytest.raises(TableError, match=r"column c1 .* units"):
        fitted(normal_rows(50) * [1, unit, 1])
