import math

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from scipy.special import expit, softmax
from sklearn.compose import make_column_transformer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import pushforward as pf
from pushforward.graph import ops
from tests.networks import RELU, chain, dense, random_mlp

IDENTITY = chain(1, dense([1]), feature_names=("x",))
SUM = chain(2, dense([1, 1]), feature_names=("a", "b"))


def one_row(net, cells, spec=None, **options):
    spec = spec and {"version": 1, **spec}
    return pf.propagate_table(net, pd.DataFrame([cells]), spec=spec, **options).iloc[0]


def correlated(value):
    return {"correlations": [{"columns": ["a", "b"], "value": value}]}


def test_the_table_comes_back_unchanged_with_its_index():
    table = pd.DataFrame(
        {"id": ["007", "008"], "b": [1, 2], "a": pd.array([1, None]), "status": "new"}, [5, 5]
    )
    before = table.copy()
    result = pf.propagate_table(SUM, table, std={"a": 1})
    pd.testing.assert_frame_equal(table, before)
    pd.testing.assert_frame_equal(result[table.columns], before)
    assert result["mean"].tolist() == pytest.approx([2, math.nan], abs=1e-3, nan_ok=True)
    assert "row 2, column 'a': blank" in result["result_status"].iloc[1]
    assert list(pf.propagate_table(SUM, table[:0], std={"a": 1})) == list(result)


def test_a_torch_module_takes_its_shape_from_the_table():
    module = torch.nn.Linear(2, 1)
    row = one_row(module, {"a": 0, "b": 0, "b_std": 2})
    assert row["std"] == pytest.approx(2 * abs(module.weight[0, 1].item()), rel=1e-3)


@pytest.mark.parametrize(
    ("entry", "law"),
    [
        ({"std": "5%"}, stats.norm(-2, 0.1)),
        ({"std": {"column": "u"}}, stats.norm(-2, 0.3)),
        ({"std": {"column": "u", "relative": True}}, stats.norm(-2, 0.6)),
        ({"law": "uniform", "half_width": 1}, stats.uniform(-3, 2)),
        ({"law": "uniform", "std": 1}, stats.uniform(-2 - 3**0.5, 2 * 3**0.5)),
        ({"law": "triangular", "half_width": "50%"}, stats.triang(0.5, -3, 2)),
        ({"law": "lognormal", "std": "100%"}, stats.lognorm(math.log(2) ** 0.5, scale=2**0.5)),
    ],
)
def test_each_law_and_size_means_what_the_docs_say(entry, law):
    row = one_row(IDENTITY, {"x": round(law.mean()), "u": 0.3}, {"columns": {"x": entry}, "coverage": 0.9})
    assert row["status"] == "ok"
    assert (row["mean"], row["std"]) == pytest.approx((law.mean(), law.std()), abs=2e-3 * law.std())
    assert law.cdf([row["lower"], row["upper"]]) == pytest.approx([0.05, 0.95], abs=1e-3)


@pytest.mark.parametrize("law", ["normal", "uniform", "triangular", "lognormal"])
@pytest.mark.parametrize("method", ["auto", "ptpe"])
def test_no_spread_gives_the_usual_columns(law, method):
    spec = {"columns": {"x": {"law": law, "std": 0}}}
    row = one_row(IDENTITY, {"x": 3}, spec, above=3, below=4, method=method)
    assert row[["mean", "std", "lower", "upper", "p_above", "p_below", "error"]].tolist() == [
        3,
        0,
        3,
        3,
        0,
        1,
        0,
    ]


def test_a_point_mass_on_the_limit_counts_as_below():
    row = one_row(chain(1, RELU), {"x": 0, "x_std": 1}, above=0, below=0, method="plt")
    assert row[["lower", "p_above", "p_below"]].tolist() == pytest.approx([0, 0.5, 0.5], abs=1e-3)


@pytest.mark.parametrize("method", ["auto", "sobol", "ptpe"])
def test_perfectly_correlated_errors_cancel(method):
    row = one_row(
        chain(2, dense([1, -1])), {"a": 3, "b": 1}, correlated(1), std={"a": 1, "b": 1}, method=method
    )
    assert (row["mean"], row["std"], row["status"]) == (pytest.approx(2), pytest.approx(0, abs=1e-12), "ok")


def test_correlated_inputs_share_the_variance():
    row = one_row(SUM, {"b": 0, "a": 0}, correlated(0.8), std={"a": 1, "b": 1}, budget=True)
    assert row["std"] ** 2 == pytest.approx(3.6, rel=2e-3)
    assert row[["share_a", "share_b"]].tolist() == pytest.approx([0.5, 0.5], abs=0.01)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[1, 0.9, 0.9], [0.9, 1, -0.9], [0.9, -0.9, 1]], "a, b, c.*smallest eigenvalue .* -0.8"),
        ([[1, 0.5, 0], [0.4, 1, 0], [0, 0, 1]], "symmetric.*a, b"),
        ([[1, 0, 0], [0, 2, 0], [0, 0, 1]], "diagonal.*column b"),
    ],
)
def test_impossible_correlations_are_refused_by_name(matrix, message):
    spec = {"correlations": [{"columns": list("abc"), "matrix": matrix}]}
    with pytest.raises(pf.PushforwardError, match=message):
        one_row(chain(3, dense([1, 1, 1])), dict.fromkeys("abc", 0), spec)


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_reading_that_is_no_number_fails_its_row(value):
    assert one_row(IDENTITY, {"x": value}, std={"x": 1})["status"].startswith("error: row 1, column 'x'")


@pytest.mark.parametrize("method", ["auto", "sobol"])
def test_a_rare_event_gets_a_relative_error_and_both_its_regions(method):
    net = chain(6, dense(np.full(6, 6**-0.5)), ops.Rectifier(leak=-1))
    row = one_row(
        net, dict.fromkeys("abcdef", 0), std=dict.fromkeys("abcdef", 1), above=4.8916, method=method
    )
    assert row["p_above"] == pytest.approx(1e-6, rel=0.1)
    assert row["p_above_error"] <= 1.1e-7


def test_limits_out_of_reach_give_one_and_zero():
    assert one_row(IDENTITY, {"x": 0, "x_std": 1}, above=-1000)["p_above"] == pytest.approx(1, abs=1e-3)
    row = one_row(chain(1, ops.Rectifier(-math.inf, 1)), {"x": 0, "x_std": 1}, above=2)
    assert row["p_above"] + row["p_above_error"] <= 1e-12
    assert row["status"] == "ok"


def test_a_missed_tolerance_is_in_the_status():
    method = pf.methods.MonteCarlo(max_evaluations=2048)
    row = one_row(IDENTITY, {"x": 0, "x_std": 1}, method=method, tol=1e-5)
    assert row["status"].startswith("not converged")
    assert 1e-5 < row["error"] < 0.2


@pytest.mark.parametrize("method", ["ptpe", "hermite", "adf", "linearization", "unscented"])
@pytest.mark.parametrize("classes", [None, ["p", "q"]])
def test_a_batch_of_moments_equals_its_rows_one_by_one(method, classes):
    net, rng = random_mlp([2, 8, 2]), np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(0.1, 1, (4, 4)), columns=["a", "b", "a_std", "b_std"])
    spec, limit = {"version": 1, **correlated(0.6)}, None if classes else 0.3
    result = pf.propagate_table(net, table, spec=spec, method=method, classes=classes, above=limit)
    for _, row in result.iterrows():
        std = row[["a_std", "b_std"]].to_numpy(float)
        y = pf.propagate(
            net, pf.Normal(row[["a", "b"]], cov=np.outer(std, std) * [[1, 0.6], [0.6, 1]]), method
        )
        if classes:
            gap = y.project([-1, 1])
            assert row["p_q"] == pytest.approx(stats.norm(gap.mean(), gap.std()).expect(expit), abs=1e-3)
        else:
            expected = [y[1].mean(), y[1].std(), *y[1].interval(), y[1].sf(0.3)]
            assert row[["mean_1", "std_1", "lower_1", "upper_1", "p_above_1"]].tolist() == pytest.approx(
                expected
            )
    assert result.filter(like="error").isna().all(axis=None)


def test_sampling_rows_together_holds_its_errors():
    net = chain(5, dense(np.full(5, 5**-0.5)), ops.Smooth("exp"))
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 5)), columns=list("abcde"))
    law, held = stats.lognorm(0.3, scale=np.exp(table.sum(axis=1) / 5**0.5)), []
    for seed in range(4):
        result = pf.propagate_table(net, table, dict.fromkeys(table, 0.3), above=1, tol=0.01, seed=seed)
        moments = (result[["mean", "std"]].to_numpy().T - [law.mean(), law.std()]) / law.std()
        ends = law.cdf(result[["lower", "upper"]].T) - [[0.025], [0.975]]
        held += [abs(np.vstack([moments, ends])).max(axis=0) <= result["error"]]
        held += [abs(result["p_above"] - law.sf(1)) <= result["p_above_error"] + 1e-12]
        assert (result["error"] <= 0.01).all()
    assert np.mean(held) >= 0.9


def test_sampling_a_classifiers_rows_together_holds_its_errors():
    net = chain(4, dense([0.5] * 4))
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 4)), columns=list("abcd"))
    result = pf.propagate_table(net, table, dict.fromkeys(table, 2), classes=["p", "q"], tol=0.01)
    expected = [stats.norm(logit, 2).expect(expit) for logit in table.sum(axis=1) / 2]
    assert (abs(result["p_q"] - expected) <= result["error"]).mean() >= 0.9
    assert (result["error"] <= 0.01).all()


@pytest.mark.parametrize("method", ["auto", "ptpe"])
def test_an_absurd_row_costs_only_itself(method):
    net, table = random_mlp([4, 8, 1]), pd.DataFrame(1.0, range(3), list("abcd"))
    table["a_std"] = [1, 1e308, 1]
    result = pf.propagate_table(net, table, dict.fromkeys("bcd", 1), method=method, tol=0.02)
    assert [status.partition(":")[0] for status in result["status"]] == ["ok", "error", "ok"]
    assert result["mean"][0] == pytest.approx(result["mean"][2])


def test_separate_sigmoids_are_not_mistaken_for_a_softmax():
    row = one_row(chain(2, ops.Smooth("sigmoid")), {"a": 2, "b": 3})
    assert row[["p_0", "p_1"]].tolist() == pytest.approx(expit([2, 3]))


def test_probabilities_from_a_foreign_model_are_not_normalised_twice():
    class Odd(torch.nn.Module):
        def forward(self, x):
            return torch.from_numpy(softmax(x.detach().numpy(), axis=-1))

    net = pf.load(Odd(), input_shape=(2,))
    row = one_row(net, {"a": 0, "b": 3}, classes=["p", "q"])
    assert net.is_foreign
    assert row["p_q"] == pytest.approx(expit(3))


def test_blanks_follow_the_training_rows_and_combine_with_noise():
    train = pd.DataFrame(np.random.default_rng(0).multivariate_normal([0, 0], [[1, 1.6], [1.6, 4]], 2000))
    table = pd.DataFrame({"id": [1, 2, 3], "a": [1, None, 1], "b": [None, None, 2], "a_std": [0, None, 0.5]})
    result = pf.propagate_table(SUM, table, train=train.set_axis(["a", "b"], axis=1), budget=True, tol=0.01)
    assert result["mean"].tolist() == pytest.approx([2.6, 0, 3], abs=0.2)
    assert result["std"].tolist() == pytest.approx([1.2, 8.2**0.5, 0.5], rel=0.1)
    assert result["measure_next"].tolist() == ["b", "b", ""]


def test_a_column_blank_throughout_is_kept_and_needs_training_data():
    table, train = pd.DataFrame({"a": [1, 2], "b": None}), pd.DataFrame({"a": np.arange(30.0), "b": None})
    result = pf.propagate_table(SUM, table, train=train)
    assert result["b"].isna().all()
    assert result["status"].str.contains("error.*column b").all()


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
def test_a_pipeline_with_categories_gives_its_own_probabilities():
    rng = np.random.default_rng(0)
    train = pd.DataFrame(
        {"size": rng.normal(size=200), "alloy": rng.choice(["None", "steel"], 200, p=[0.3, 0.7])}
    )
    train["note"] = "dropped by the pipeline"
    columns = make_column_transformer((StandardScaler(), ["size"]), (OneHotEncoder(), ["alloy"]))
    model = make_pipeline(
        columns, MLPClassifier(hidden_layer_sizes=(4,), max_iter=30, learning_rate_init=0.1, random_state=0)
    )
    model.fit(train, np.where(train["alloy"] == "steel", "pass", "fail"))
    table = pd.DataFrame({"size": 0.0, "alloy": ["None", " Steel", None, "brass"], "note": "text"})
    result = pf.propagate_table(model, table, train=train)
    known = model.predict_proba(pd.DataFrame({"size": 0.0, "alloy": ["None", "steel"], "note": ""}))
    assert result[["p_fail", "p_pass"]][:2].to_numpy() == pytest.approx(known)
    assert result["p_pass"][2] == pytest.approx(known[:, 1] @ [0.3, 0.7], abs=0.1)
    assert "'brass' is not one of the model's categories" in result["status"][3]
    without_note = pf.propagate_table(model, table.drop(columns="note"), train=train.drop(columns="note"))
    pd.testing.assert_frame_equal(without_note, result.drop(columns="note"))
    with pytest.raises(pf.PushforwardError, match="'alloy' is a category"):
        pf.propagate_table(model, table, std={"alloy": 1})


def test_an_unknown_model_of_blanks_is_refused_without_training_rows():
    with pytest.raises(pf.PushforwardError, match="mixture, mice"):
        one_row(SUM, {"a": 0, "b": 0}, blanks="mean")
