import cloudpickle
import joblib
import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn import preprocessing as pre
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor, make_column_selector
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor, VotingRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

import pushforward as pf
from pushforward.errors import ModelError
from pushforward.frontends.load import load
from tests.frontends.modules import kinds

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
X = RNG.normal([10, -3, 0, 200], [2, 1, 0.1, 30], (60, 4))
Y = np.exp(X[:, 2]) + X[:, 0] / 10
TABLE = pd.DataFrame(X, columns=list("abcd")).assign(
    colour=RNG.choice(["red", "green", "blue"], 60, p=[0.8, 0.1, 0.1]), doors=RNG.choice([2, 4, 5], 60)
)
LABELS = np.array(["yes", "no", "maybe"])[np.arange(60) % 3]


def regressor(**options):
    return MLPRegressor(hidden_layer_sizes=(5,), max_iter=3, random_state=0, **options)


def classifier():
    return MLPClassifier(hidden_layer_sizes=(5,), max_iter=3, random_state=0)


def coded(net, table):
    """The table as the network takes it: text by its position among the labels."""
    columns = [table[name] for name in net.feature_names]
    return np.column_stack(
        [c if c.dtype.kind in "if" else c.map(net.categories[k].index) for k, c in enumerate(columns)]
    )


def assert_regresses_alike(model, x=X):
    net = load(model)
    assert net.lacking(lambda op: True) == []
    rows = coded(net, x) if isinstance(x, pd.DataFrame) else x
    np.testing.assert_allclose(net(rows), model.predict(x).reshape(len(x), -1), rtol=1e-9, atol=1e-10)
    return net


@pytest.mark.parametrize(
    "step",
    [
        *(pre.StandardScaler(), pre.StandardScaler(with_mean=False), pre.StandardScaler(with_std=False)),
        *(pre.RobustScaler(), pre.MaxAbsScaler(), pre.MinMaxScaler((-1, 2), clip=True), "passthrough"),
        *(PCA(2), PCA(3, whiten=True), TruncatedSVD(2), SelectKBest(f_regression, k=2)),
        make_union(PCA(1), pre.StandardScaler()),
    ],
    ids=lambda step: type(step).__name__,
)
def test_preprocessing(step):
    assert_regresses_alike(make_pipeline(step, regressor()).fit(X, Y), 1.5 * X)


@pytest.mark.parametrize("activation", ["relu", "tanh", "logistic", "identity"])
def test_activations_and_two_targets(activation):
    model = make_pipeline(pre.StandardScaler(), regressor(activation=activation)).fit(X, X[:, :2])
    assert kinds(assert_regresses_alike(model)).count("Scale") == 0


@pytest.mark.skipif("loss" not in MLPRegressor().get_params(), reason="needs scikit-learn 1.7")
def test_poisson_regression():
    model = make_pipeline(pre.StandardScaler(), regressor(loss="poisson")).fit(X, Y)
    assert kinds(assert_regresses_alike(model)) == ["Dense", "Rectifier", "Dense", "exp"]


@pytest.mark.parametrize(
    "options",
    [{"transformer": pre.MinMaxScaler()}, {"func": np.log1p, "inverse_func": np.expm1}, {}],
)
def test_transformed_targets(options):
    assert_regresses_alike(
        TransformedTargetRegressor(make_pipeline(pre.StandardScaler(), regressor()), **options).fit(X, Y)
    )


@pytest.mark.filterwarnings("ignore:Skipping features")
@pytest.mark.parametrize("imputer", [SimpleImputer, KNNImputer, IterativeImputer])
def test_an_imputer_passes_known_values(imputer):
    holed = X.copy()
    holed[::7, 0] = holed[:, 2] = np.nan
    assert_regresses_alike(make_pipeline(imputer(add_indicator=True), regressor()).fit(holed, Y))


@pytest.mark.parametrize(
    "encoder",
    [
        pre.OneHotEncoder(),
        pre.OneHotEncoder(drop="first", sparse_output=False),
        pre.OneHotEncoder(min_frequency=12, handle_unknown="infrequent_if_exist"),
        make_pipeline(SimpleImputer(strategy="most_frequent"), pre.OneHotEncoder()),
        pre.OrdinalEncoder(),
        pre.TargetEncoder(),
    ],
)
def test_columns_by_name_with_text_and_numeric_categories(encoder):
    columns = ColumnTransformer(
        [
            ("scaled", pre.StandardScaler(), make_column_selector("^[ad]$")),
            ("encoded", encoder, ["colour", "doors"]),
            ("ignored", "drop", ["b"]),
        ],
        remainder="passthrough",
        transformer_weights={"scaled": 2},
    )
    net = assert_regresses_alike(make_pipeline(columns, regressor()).fit(TABLE, Y), TABLE)
    assert net.feature_names == tuple(TABLE)
    assert net.categories == {4: ("blue", "green", "red"), 5: (2, 4, 5)}


@pytest.mark.parametrize("selector", [[3, -4], slice(1, 3), [True, False, True, False]])
def test_columns_by_position(selector):
    columns = ColumnTransformer([("scaled", pre.StandardScaler(), selector)], remainder=pre.MaxAbsScaler())
    assert_regresses_alike(make_pipeline(columns, regressor()).fit(X, Y))


@pytest.mark.parametrize("labels", [LABELS, LABELS == "no"], ids=["three classes", "binary"])
@pytest.mark.parametrize("route", ["direct", "onnx", "onnx without zipmap"])
def test_a_classifier_gives_probabilities_in_the_order_of_its_classes(labels, route):
    labels = labels if labels.dtype.kind == "U" else 7 - 4 * labels
    model = make_pipeline(SimpleImputer(), pre.StandardScaler(), classifier()).fit(X, labels)
    options = {"zipmap": route == "onnx"}
    net = load(model if route == "direct" else to_onnx(model, np.float32(X), options=options))
    assert kinds(net) == ["Dense", "Rectifier", "Dense", "Softmax"]
    assert net.outputs.classes == tuple(model.classes_)
    assert net.outputs.probabilities
    np.testing.assert_allclose(net(X), model.predict_proba(X), atol=1e-5)
    assert load(net, output="logits").outputs.size == len(model.classes_)


def test_skl2onnx_with_one_input_for_each_column():
    table = TABLE.astype(dict.fromkeys("abcd", "float32") | {"colour": object})
    parts = [("n", pre.MinMaxScaler(), list("abcd")), ("c", pre.OneHotEncoder(), ["colour", "doors"])]
    model = make_pipeline(ColumnTransformer(parts), regressor()).fit(table, X[:, :2])
    net = load(to_onnx(model, table))
    assert net.lacking(lambda op: True) == []
    assert net.feature_names == tuple(table)
    assert net.categories == {4: ("blue", "green", "red"), 5: (2, 4, 5)}
    np.testing.assert_allclose(net(coded(net, table)), model.predict(table), atol=1e-5)


def test_the_labels_of_a_multi_label_classifier_are_not_rival_classes():
    model = classifier().fit(X / 100, X[:, :3] > X[:, :3].mean(0))
    net = load(model)
    assert (net.outputs.names, net.outputs.classes) == (("0", "1", "2"), None)
    np.testing.assert_allclose(net(X), model.predict_proba(X), atol=1e-12)


def test_a_search_stands_for_its_best_estimator():
    assert_regresses_alike(GridSearchCV(regressor(), {"alpha": [0.1, 1]}, cv=2).fit(X, Y))


def test_every_step_that_we_lack_is_listed_and_the_estimator_runs_itself():
    parts = [("n", pre.PolynomialFeatures(), ["a", "b"]), ("c", pre.OneHotEncoder(), ["colour"])]
    steps = ColumnTransformer(parts), pre.StandardScaler(), RandomForestClassifier(3, random_state=0)
    model = make_pipeline(*steps).fit(TABLE, LABELS)
    net, expected = cloudpickle.loads(cloudpickle.dumps(load(model))), model.predict_proba(TABLE)
    assert [text.split()[0] for text in net.lacking(lambda op: True)] == [
        "PolynomialFeatures",
        "RandomForestClassifier",
    ]
    assert (net.outputs.classes, net.outputs.probabilities) == (("maybe", "no", "yes"), True)
    np.testing.assert_array_equal(net(coded(net, TABLE)), expected)
    with pytest.raises(ModelError, match="logits"):
        load(model, output="logits")


@pytest.mark.parametrize("step", [SimpleImputer(missing_values=0.0), pre.PowerTransformer("box-cox")])
def test_steps_that_are_not_affine_are_not_taken_for_it(step):
    model = make_pipeline(step, regressor()).fit(np.abs(X), Y)
    net = load(model)
    assert kinds(net) == ["Foreign"]
    np.testing.assert_allclose(net(np.abs(X))[:, 0], model.predict(np.abs(X)))


def test_a_joblib_file_loads_only_when_allowed(tmp_path):
    model, path = regressor().fit(X, Y), tmp_path / "model.joblib"
    joblib.dump(model, path)
    with pytest.raises(ModelError, match="allow_pickle=True"):
        load(path)
    np.testing.assert_allclose(load(path, allow_pickle=True)(X)[:, 0], model.predict(X))
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ModelError, match="cannot be unpickled"):
        load(path, allow_pickle=True)
    path.write_bytes(b"cabsent_module\nModel\n.")
    with pytest.raises(ModelError, match=r"absent_module.*PYTHONPATH"):
        load(path, allow_pickle=True)


def test_refusals():
    with pytest.raises(ModelError, match="not fitted"):
        load(make_pipeline(pre.StandardScaler(), regressor()))
    with pytest.raises(ModelError, match="no predict_proba"):
        load(LinearSVC().fit(X, LABELS))
    broken = regressor().fit(X, Y)
    broken.coefs_[1][0] = np.nan
    with pytest.raises(ModelError, match="'layer_2' hold NaN"):
        load(broken)


def dropping_the_id(step, last):
    return make_pipeline(
        ColumnTransformer([("n", step, list("abcd")), ("c", pre.OneHotEncoder(), ["colour"])]), last
    )


@pytest.mark.parametrize(
    ("model", "as_onnx"),
    [
        (make_pipeline(ColumnTransformer([("n", pre.StandardScaler(), list("abcd"))]), regressor()), False),
        (make_pipeline(ColumnTransformer([("n", pre.StandardScaler(), list("abcd"))]), regressor()), True),
        (dropping_the_id(pre.PowerTransformer(), regressor()), False),
        (make_pipeline(ColumnTransformer([("n", pre.Normalizer(), list("abcd"))]), regressor()), True),
        (
            TransformedTargetRegressor(
                dropping_the_id("passthrough", regressor()), transformer=pre.PowerTransformer()
            ),
            False,
        ),
        (VotingRegressor([("a", dropping_the_id(pre.StandardScaler(), regressor()))]), False),
    ],
)
def test_a_text_column_that_a_pipeline_drops_is_not_read(model, as_onnx):
    table = TABLE.astype(dict.fromkeys("abcd", "float32")).assign(id=[f"p{k}" for k in range(60)])
    table = table.astype({"id": object, "colour": object})
    model.fit(table, Y)
    answers = pf.propagate_table(to_onnx(model, table) if as_onnx else model, table[:3])
    np.testing.assert_allclose(answers["mean"], model.predict(table[:3]), atol=1e-5)


def test_a_calibrated_pipeline_keeps_its_categories():
    model = CalibratedClassifierCV(dropping_the_id(pre.StandardScaler(), classifier()), cv=2, ensemble=False)
    net = load(model.fit(TABLE, LABELS))
    np.testing.assert_allclose(net(coded(net, TABLE)), model.predict_proba(TABLE))


def test_onnx_text_that_is_not_one_hot_is_refused_beside_text_that_is():
    table = pd.DataFrame({"colour": TABLE["colour"], "label": LABELS}, dtype=object)
    parts = [("c", pre.OneHotEncoder(), ["colour"]), ("l", pre.OrdinalEncoder(), ["label"])]
    model = make_pipeline(ColumnTransformer(parts), regressor()).fit(table, Y)
    with pytest.raises(ModelError, match="takes text"):
        load(to_onnx(model, table))


def test_outputs_that_happen_to_sum_to_one_are_not_rival_classes():
    shares = np.column_stack([X[:, 0] > 10, X[:, 0] <= 10])
    multi_label = make_pipeline(pre.StandardScaler(), classifier()).fit(X, shares)
    multi_label[-1].coefs_[-1][:], multi_label[-1].intercepts_[-1][:] = 0, [2, -2]
    assert load(multi_label).outputs.classes is None
    assert not load(RandomForestRegressor(2).fit(X, 1.0 * shares)).outputs.probabilities
    with pytest.raises(ModelError, match="several targets"):
        load(RandomForestClassifier(2).fit(X, shares))
