"""A model is what its own runtime gives, at the points where it is used and as it is now."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from scipy.special import expit, ndtr
from skl2onnx import to_onnx
from sklearn.compose import TransformedTargetRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC
from torch import nn

import pushforward as pf
from pushforward.errors import ModelError, UnsupportedError

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


class Of(nn.Module):
    """A module that computes `function(module, x)`, with these attributes."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.function(self, x)


def onnx_model(nodes, width, kind=TensorProto.FLOAT, **weights):
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info("x", kind, [None, width])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.float32(value), name) for name, value in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


def line(slope):
    layer = nn.Linear(1, 1, bias=False)
    nn.init.constant_(layer.weight, slope)
    return layer


@pytest.mark.parametrize("method", ["auto", "sobol", "monte_carlo", "unscented"])
def test_an_average_of_softmaxes_gets_no_second_one(method):
    module = Of(lambda _, x: (x.softmax(1) + (2 * x).softmax(1)) / 2)
    y = pf.propagate(module, pf.Normal([4.0, 0.0], 1e-3), method)
    assert y.class_probabilities()[0] == pytest.approx((expit(4) + expit(8)) / 2, abs=1e-4)
    row = pf.propagate_table(module, pd.DataFrame({"a": [4.0], "b": [0.0]}), {"a": 1e-3}, method=method)
    assert row["p_0"][0] == pytest.approx((expit(4) + expit(8)) / 2, abs=1e-4)


def test_an_average_of_sigmoids_gets_no_second_one():
    y = pf.propagate(Of(lambda _, x: (x.sigmoid() + (2 * x).sigmoid()) / 2), pf.Normal([-2.0], 1e-3))
    assert y.class_probabilities()[1] == pytest.approx((expit(-2) + expit(-4)) / 2, abs=1e-4)
    assert y.decision_probabilities()[0] == pytest.approx(1, abs=1e-3)


def test_shares_are_probabilities_where_the_inputs_are_positive():
    y = pf.propagate(Of(lambda _, x: x / x.sum(1, keepdim=True)), pf.Normal([9.0, 1.0], 1e-3))
    assert y.class_probabilities() == pytest.approx([0.9, 0.1], abs=1e-4)


def test_logits_that_sum_to_one_by_chance_still_get_their_softmax():
    y = pf.propagate(Of(lambda _, x: 1.0 * x), pf.Normal([1.0, 0.0], 0))
    assert y.class_probabilities()[0] == pytest.approx(expit(1))


def test_outputs_that_leave_the_unit_interval_at_the_law_are_not_confined_to_it():
    module = Of(lambda _, x: torch.cat([0.5 + 1e-5 * x, 0.5 - 1e-5 * x], 1))
    p = pf.probability(module, pf.Normal([5e4], 1e3), above=1, output=0)
    assert p.value == pytest.approx(0.5, abs=0.02)


RANDOM = {
    "weights": lambda _, x: x * (1 + torch.randn(1)),
    "far from zero": lambda _, x: x + (x - 50).relu() * torch.randn(1),
    "behind a branch": lambda _, x: x + torch.randn_like(x) if x.max() > 50 else x,
    "from numpy": lambda _, x: x + (x - 50).relu() * np.random.default_rng().normal(),
    "faint": lambda _, x: 1000 + x + (x > 50) * 0.05 * np.random.default_rng().normal(),
    "dropout": lambda _, x: nn.functional.dropout((x - 50).relu().expand(-1, 20), training=True),
}


@pytest.mark.parametrize("function", RANDOM.values(), ids=RANDOM)
def test_a_random_module_is_refused(function):
    with pytest.raises(ModelError, match="random=True"):
        pf.propagate(Of(function), pf.Normal([100.0], 1))
    with pytest.raises(ModelError, match="random=True"):
        pf.propagate_table(Of(function), pd.DataFrame({"x": [0.0, 1.0, 100.0, 2.0]}), {"x": 1})


def test_a_draw_that_the_output_ignores_is_allowed():
    y = pf.propagate(Of(lambda _, x: (torch.rand(1), 2 * x)[1]), pf.Normal([1.0], 1), "plt")
    assert y.std()[0] == pytest.approx(2)


def test_a_random_onnx_model_is_refused():
    nodes = [
        helper.make_node("RandomNormal", [], ["noise"], shape=[1], seed=1.0),
        helper.make_node("Add", ["x", "noise"], ["y"]),
    ]
    with pytest.raises(ModelError, match="random=True"):
        pf.load(onnx_model(nodes, 1))


def test_a_dynamically_quantised_model_sees_each_draw_alone():
    nodes = [
        helper.make_node("DynamicQuantizeLinear", ["x"], ["q", "scale", "zero"]),
        helper.make_node("DequantizeLinear", ["q", "scale", "zero"], ["near"]),
        helper.make_node("Add", ["near", "offset"], ["y"]),
    ]
    # Alone, a number is the end of its own range, and so comes back whole.
    net = pf.load(onnx_model(nodes, 1, offset=1000))
    x = np.array([[0.3], [200.0], [7.7]])
    assert net(x) == pytest.approx(x + 1000, abs=1e-3)


def test_rows_that_meet_only_far_from_zero_are_run_alone():
    module = Of(lambda _, x: x / (x.abs().max() / 50).clamp(min=1))
    y = pf.propagate(module, pf.Normal([100.0], 5), "monte_carlo", tol=0.05)
    assert y.mean()[0] == pytest.approx(50, abs=1e-3)


def test_a_graph_that_is_wrong_at_the_law_gives_way_to_the_module():
    module = Of(lambda _, x: x if torch.compiler.is_exporting() else x.clamp(max=50))
    assert pf.propagate(module, pf.Normal([100.0], 1)).mean()[0] == pytest.approx(50)
    assert pf.propagate(module, pf.Normal([0.0], 1)).info.kind == "exact"


def replace_parameter(module):
    module.layer.weight = nn.Parameter(torch.tensor([[6.0]]))


CHANGES = {
    "parameter": replace_parameter,
    "layer": lambda module: setattr(module, "layer", line(6)),
    "number": lambda module: setattr(module, "gain", 3.0),
    "plain tensor": lambda module: module.plain.mul_(3),
    "other plain tensor": lambda module: setattr(module, "plain", torch.tensor(3.0)),
    "gate": lambda module: module.gate.data.neg_(),
    "hook": lambda module: module.layer.register_forward_hook(lambda _, x, y: 3 * y),
}
USES = {
    "call": lambda net: net([[1.0]]),
    "forward": lambda net: net.forward(torch.ones(1, 1)).detach(),
    "propagate": lambda net: pf.propagate(net, pf.Normal([1.0], 0.1), "plt").mean(),
    "moments": lambda net: pf.propagate_moments(net, torch.ones(1, 1), torch.ones(1, 1))[0].detach(),
    "table": lambda net: pf.propagate_table(net, pd.DataFrame({"x": [1.0]}), {"x": 0.1})["mean"],
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_module_that_was_changed_after_loading_gives_its_new_output(change, use):
    module = Of(
        lambda m, x: m.layer(torch.where(m.gate > 0, x, 3 * x)) * m.gain * m.plain,
        layer=line(2),
        gain=1.0,
        plain=torch.tensor(1.0),
        gate=nn.Parameter(torch.ones(1)),
    )
    net = pf.load(module)
    assert np.asarray(use(net)).item() == pytest.approx(2)
    change(module)
    assert np.asarray(use(net)).item() == pytest.approx(6)


def test_logits_and_pickles_follow_a_replaced_layer():
    module = nn.Sequential(line(2), nn.Sigmoid())
    logits = pf.load(module, output="logits")
    module[0] = line(6)
    assert pickle.loads(pickle.dumps(logits))([[1.0]]).item() == logits([[1.0]]).item() == 6


def test_a_module_with_other_outputs_must_be_loaded_again():
    module = nn.Sequential(line(2))
    net = pf.load(module)
    module[0] = nn.Linear(1, 3)
    with pytest.raises(ModelError, match="Load it again"):
        net([[1.0]])


class Switching(nn.Module):
    def __init__(self, in_buffer):
        super().__init__()
        self.in_buffer, self.scale = in_buffer, 1.0
        self.register_buffer("gain", torch.ones(1))

    def train(self, mode=True):
        if self.in_buffer:
            self.gain.fill_(1 if mode else 100)
        else:
            self.scale = 1.0 if mode else 100.0
        return super().train(mode)

    def forward(self, x):
        return x * self.scale * self.gain


@pytest.mark.parametrize("in_buffer", [False, True])
def test_a_module_is_read_as_its_own_eval_leaves_it(in_buffer):
    module = nn.Sequential(Switching(in_buffer))
    assert pf.propagate(module, pf.Normal([1.0], 0.01)).mean()[0] == pytest.approx(100, abs=0.01)
    assert module[0].training
    assert module(torch.ones(1, 1)).item() == 1


def without_gradients(module, x):
    with torch.no_grad():
        hidden = module.first(x)
    return module.second(hidden)


@pytest.mark.parametrize("function", [lambda m, x: m.second(m.first(x).detach()), without_gradients])
@pytest.mark.parametrize("moments", [False, True])
def test_no_gradient_passes_where_torch_passes_none(function, moments):
    module, x = Of(function, first=line(2), second=line(3)), torch.ones(1, 1, requires_grad=True)
    net = pf.load(module)
    (pf.propagate_moments(net, x, torch.ones(1, 1))[0] if moments else net.forward(x)).sum().backward()
    assert x.grad is None
    assert module.first.weight.grad is None
    assert module.second.weight.grad.item() == pytest.approx(2)


def test_a_gradient_that_is_stopped_on_one_path_only():
    net, x = pf.load(Of(lambda _, x: x + 2 * x.detach()), input_shape=1), torch.ones(1, 1, requires_grad=True)
    net.forward(x).sum().backward()
    assert x.grad.item() == 1
    with pytest.raises(UnsupportedError, match="detach"):
        pf.propagate_moments(net, x, torch.ones(1, 1))
    assert pf.propagate(net, pf.Normal([0.0], 1), "linearization").std()[0] == pytest.approx(3)


def test_margins_are_not_passed_off_as_probabilities():
    x = np.float32([[-1], [1]] * 20)
    model = to_onnx(LinearSVC().fit(x, [0, 1] * 20), x)
    y = pf.propagate(model, pf.Normal([1.0], 1))
    assert y.decision_probabilities()[1] == pytest.approx(ndtr(1), abs=2e-3)
    with pytest.raises(ModelError, match="decision_probabilities"):
        y.class_probabilities()
    with pytest.raises(ModelError, match="--regression"):
        pf.propagate_table(model, pd.DataFrame({"x": [1.0]}), {"x": 0.1})


@pytest.mark.parametrize("last", ["Relu", "Floor"], ids=["graph", "runtime"])
def test_an_integer_input_is_rounded_on_every_path(last):
    nodes = [
        helper.make_node("Cast", ["x"], ["real"], to=TensorProto.FLOAT),
        helper.make_node(last, ["real"], ["y"]),
    ]
    net = pf.load(onnx_model(nodes, 1, TensorProto.INT64))
    expected = 5 + ndtr((5.4 - 5.5) / 0.1)
    assert net([[5.4]]).item() == net.forward(torch.tensor([[5.4]])).item() == 5
    assert pf.propagate(net, pf.Normal([5.4], 0.1)).mean()[0] == pytest.approx(expected, abs=1e-3)
    table = pd.DataFrame({"x": [5.4, 5.4], "x_std": [0, 0.1]})
    assert list(pf.propagate_table(net, table)["mean"]) == pytest.approx([5, expected], abs=1e-3)
    assert pf.propagate_table(net, table[["x"]])["mean"][0] == 5


def halve_in_place(x):
    x /= 2
    return x


STEPS = {
    "iterative": IterativeImputer(keep_empty_features=True),
    "neighbours": KNNImputer(keep_empty_features=True),
    "simple": SimpleImputer(keep_empty_features=True, add_indicator=True),
    "in place": make_pipeline(FunctionTransformer(halve_in_place), SimpleImputer(keep_empty_features=True)),
}


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_what_runs_in_scikit_learn_runs_here(step, named):
    x = np.random.default_rng(0).normal(size=(40, 3))
    y, rows = x[:, 0] + x[:, 2], x[:5].copy()
    x[:, 1] = np.nan
    framed = (
        (lambda v: pd.DataFrame(dict(zip("abc", v.T.copy(), strict=True)), copy=False)) if named else np.copy
    )
    model = make_pipeline(step, MLPRegressor(hidden_layer_sizes=4, max_iter=5, random_state=0)).fit(
        framed(x), y
    )
    assert pf.load(model)(rows)[:, 0] == pytest.approx(model.predict(framed(rows.copy())))
    found = pf.propagate(model, pf.Normal(rows[0], 1e-6)).mean()
    assert found == pytest.approx(model.predict(framed(rows[:1].copy())), abs=1e-5)


def test_an_inverse_function_need_not_be_hashable():
    x = np.arange(10.0)[:, None]
    model = TransformedTargetRegressor(
        MLPRegressor(hidden_layer_sizes=2, max_iter=5),
        func=np.poly1d([0.5, 0]),
        inverse_func=np.poly1d([2, 0]),
    ).fit(x, x[:, 0])
    assert pf.load(model)(x)[:, 0] == pytest.approx(model.predict(x))


def test_fitting_an_estimator_again_leaves_its_network_alone():
    x = np.arange(10.0)[:, None]
    model = MLPRegressor(hidden_layer_sizes=2, max_iter=5, random_state=0).fit(x, x[:, 0])
    net, before = pf.load(model), model.predict([[3.0]])
    model.set_params(random_state=1).fit(x, -x[:, 0])
    assert pf.propagate(net, pf.Normal([3.0], 0)).mean() == pytest.approx(before)


@pytest.mark.parametrize("function", [lambda _, x: torch.fft.fft(x), lambda _, x: (x, x * 1j)])
def test_a_complex_output_is_refused(function):
    with pytest.raises(ModelError, match="view_as_real"):
        pf.load(Of(function), input_shape=2)


def test_labelled_rows_and_weights_are_matched_by_name():
    x = pd.DataFrame({"a": [0.0, 1.0, 0.0], "b": [0.0, 0.0, 1.0]})
    net = pf.load(LinearRegression().fit(x, 3 * x["a"]))
    assert net(x[["b", "a"]])[:, 0] == pytest.approx([0, 3, 0])
    model = onnx_model([helper.make_node("Identity", ["x"], ["y"])], 2)
    helper.set_model_props(model, {"output_names": '["u", "v"]'})
    y = pf.propagate(model, pf.Normal([1.0, 5.0], 1))
    assert y.project(pd.Series({"v": 1.0, "u": 0.0})).mean() == pytest.approx(5)
    assert y.pdf(pd.DataFrame({"v": [5.0], "u": [1.0]}))[0] == pytest.approx(1 / (2 * np.pi))
