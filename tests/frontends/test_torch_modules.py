import copy
import pickle

import cloudpickle
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

from pushforward.errors import ArgumentError, ModelError
from pushforward.frontends.load import load, load_for
from tests.frontends.modules import ZOO, Function, kinds, resnet, side_by_side, trained


def rows(shape, count=5, dtype=torch.float32):
    return 2 * torch.randn(count, *shape, generator=torch.Generator().manual_seed(1), dtype=dtype)


def assert_same(net, module, tolerance=2e-5):
    x = rows(net.input_shape, dtype=next(module.parameters(), torch.empty(0)).dtype)
    expected = module(x.clone()).detach().flatten(1)
    np.testing.assert_allclose(net(x), expected, atol=tolerance, rtol=tolerance)


def mlp(*head):
    return trained(
        nn.Sequential(nn.Linear(3, 5), nn.ReLU(inplace=True), nn.Dropout(), nn.Linear(5, 2), *head)
    )


@pytest.mark.parametrize("name", ZOO)
def test_a_module_becomes_a_graph_with_the_same_outputs(name):
    make, shape = ZOO[name]
    module = make()
    net = load(module, input_shape=shape)
    assert net.lacking(lambda op: True) == []
    assert_same(net, module)


def test_ops_that_only_the_torch_reader_has():
    def write_through_view(x):
        y = x.clone()
        y[:, 0] = 2 * x[:, 1]
        y[..., 1:3] = 0.5
        return y

    def aliased(x):
        h = x.tanh()
        k = h
        h += x
        return 2 * k

    module = side_by_side(
        *(
            nn.AdaptiveAvgPool2d((3, 2)),
            nn.AdaptiveMaxPool2d((2, 1)),
            nn.LogSigmoid(),
            write_through_view,
            aliased,
        ),
        *(
            nn.Upsample(scale_factor=1.5, mode="bilinear"),
            nn.UpsamplingBilinear2d((3, 9)),
            nn.CircularPad2d(1),
        ),
        lambda x: x.masked_fill(torch.eye(4, 5, dtype=torch.bool), 3.0),
    )
    net = load(module, input_shape=(2, 4, 5))
    assert net.lacking(lambda op: True) == []
    assert_same(net, module)


def test_a_perceptron_needs_no_shape_and_gives_a_minimal_graph():
    module = mlp(nn.Softmax(1)).double()
    net = load(module)
    assert kinds(net) == ["Dense", "Rectifier", "Dense", "Softmax"]
    assert net.outputs.probabilities
    assert_same(net, module, 1e-14)
    assert_same(load(net, output="logits"), module[:-1], 1e-14)
    assert_same(pickle.loads(pickle.dumps(net)), module, 1e-14)


def test_gradients_reach_the_parameters_and_training_is_seen():
    module = trained(
        nn.Sequential(
            parametrizations.weight_norm(nn.Linear(3, 4)), nn.BatchNorm1d(4), nn.PReLU(), nn.Linear(4, 1)
        )
    )
    with torch.no_grad():
        net = load(module)
    x, parameters = rows((3,)), list(module.parameters())
    ours = torch.autograd.grad(net.forward(x).square().sum(), parameters)
    torch.testing.assert_close(ours, torch.autograd.grad(module(x).square().sum(), parameters))

    before, optimizer = net(x), torch.optim.SGD(parameters, lr=0.1)
    module.train()(x).sum().backward()
    optimizer.step()
    assert net.live
    assert not np.allclose(net(x), before)
    assert_same(net, module.eval())
    assert_same(cloudpickle.loads(cloudpickle.dumps(net)), module)


def test_a_module_in_training_mode_is_read_as_in_evaluation_and_left_unchanged():
    module = nn.Sequential(nn.ReLU(inplace=True), resnet(), nn.Dropout()).train()
    module[1].parts[0].eval()
    state, modes = copy.deepcopy(module.state_dict()), [part.training for part in module.modules()]
    net = load_for(module, (2, 9, 8))
    x = rows((2, 9, 8))
    net.forward(x)
    assert torch.equal(x, rows((2, 9, 8)))
    assert [part.training for part in module.modules()] == modes
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)
    assert_same(net, module.eval())


def test_plain_tensors_hooks_and_several_outputs():
    mean, std, body = torch.tensor([1.0, -2, 3]), torch.tensor([2.0, 0.5, 4]), mlp()
    body[0].register_forward_hook(lambda module, inputs, y: y + 1)
    net = load(Function(lambda x, f: {"y": f((x - mean) / std), "label": x.argmax(1), "x": x}, body))
    x = rows((3,))
    assert "Foreign" not in kinds(net)
    np.testing.assert_allclose(net(x), torch.hstack([body((x - mean) / std), x]).detach(), atol=1e-5)


def test_every_op_that_we_lack_is_listed_and_the_module_runs_itself():
    module = Function(lambda x, f: f(torch.fft.fft(x).abs().cumsum(1)).sigmoid(), mlp())
    net = load(module)
    assert kinds(net) == ["Foreign"]
    assert [text.split()[0] for text in net.lacking(lambda op: True)] == ["fft_fft", "cumsum"]
    assert net.outputs.probabilities
    assert_same(cloudpickle.loads(cloudpickle.dumps(net)), module)
    with pytest.raises(ModelError, match="logits"):
        load(net, output="logits")


def test_a_branch_on_values_is_taken_for_each_row_alone(capfd):
    net = load(Function(lambda x: x if x.sum() > 0 else -x), input_shape=1)
    assert "torch.export cannot trace" in net.lacking(lambda op: True)[0]
    np.testing.assert_array_equal(net([[3.0], [-1.0], [-0.5]]), [[3], [1], [0.5]])
    assert capfd.readouterr() == ("", "")


def test_pickled_modules_load_only_when_allowed(tmp_path):
    module = mlp()
    torch.save(module, tmp_path / "model.pt")
    torch.export.save(torch.export.export(module, (rows((3,)),)), tmp_path / "model.pt2")
    for path in tmp_path.iterdir():
        with pytest.raises(ModelError, match="allow_pickle=True"):
            load(path)
        net = load(path, allow_pickle=True)
        assert kinds(net) == ["Dense", "Rectifier", "Dense"]
        assert_same(net, module)


def with_nan():
    module = mlp()
    module[3].bias.data[0] = torch.nan
    return module


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (resnet, {}, "input_shape"),
        (resnet, {"input_shape": (144,)}, "input_shape"),
        (mlp, {"input_shape": (4,)}, r"shape \(1, 4\)"),
        (mlp, {"input_shape": (10**6, 10**6)}, "past the limit"),
        (with_nan, {}, "'3.bias' hold NaN"),
        (lambda: nn.LazyLinear(2), {"input_shape": 3}, "no values yet"),
        (lambda: Function(nn.functional.dropout), {"input_shape": 30}, "different outputs"),
        (lambda: nn.BatchNorm1d(2, track_running_stats=False), {"input_shape": (2, 3)}, "each batch"),
        (lambda: mlp().state_dict(), {}, "not only its state_dict"),
    ],
)
def test_refusals(make, options, message):
    with pytest.raises(ModelError, match=message):
        load(make(), **options)


@pytest.mark.parametrize(
    "options", [{"output": "scores"}, {"input_shape": (0, 3)}, {"input_shape": (None, 3)}]
)
def test_impossible_options(options):
    with pytest.raises(ArgumentError, match=next(iter(options))):
        load(mlp(), **options)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_module_on_a_gpu():
    module = resnet()
    x = rows((2, 9, 8))
    expected = module(x).detach()
    net = load(module.cuda(), input_shape=(2, 9, 8))
    np.testing.assert_allclose(net(x), expected, atol=1e-5)
    torch.testing.assert_close(net.forward(x.cuda()).cpu(), expected, atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: x * (1 - torch.exp(-((x / 270 - 1) ** 2) * 1e4) / 2), [270.0, 271]),
        (lambda x: x * torch.sigmoid(1e9 * x), [1e-9, -2e-9]),
        (lambda x: x.clamp(min=torch.tensor([0, -1e15])), [-1, 0.3]),
        (lambda x: x.clamp(max=torch.tensor([0, torch.inf])), [1, 0.3]),
        (lambda x: x.masked_fill(torch.tensor([True, False, False]), -torch.inf).softmax(1), [3.0, 1, 2]),
    ],
    ids=["notch far from zero", "gate in tiny units", "huge bound", "open bound", "masked class"],
)
def test_what_the_trial_rows_cannot_show_is_still_right(function, x):
    net = load(Function(function), input_shape=len(x))
    np.testing.assert_allclose(net([x]), function(torch.tensor([x])), rtol=1e-5)


def test_other_names_of_ops_have_a_graph():
    module = Function(
        lambda x: torch.hstack(
            [torch.concat([x.subtract(1), x.divide(3)], 1).absolute(), x.multiply(x.clip(0))]
        )
    )
    net = load(module, input_shape=3)
    assert net.lacking(lambda op: True) == []
    assert_same(net, module)


def test_a_module_that_refuses_negative_inputs():
    module = Function(lambda x, table: x[:, :1] * table(x[:, 1].long()), nn.Embedding(3, 2))
    x = torch.tensor([[0.5, 2], [-3, 0]])
    np.testing.assert_allclose(load(module, input_shape=2)(x), module(x).detach())


@pytest.mark.parametrize(
    "module",
    [
        Function(lambda x, f: f(x.view(x.size(0), -1)), nn.Linear(10, 1)),
        Function(lambda x, f: f(x)[0][:, -1], nn.LSTM(2, 3, batch_first=True)),
    ],
    ids=["view", "first state"],
)
def test_a_program_runs_only_on_the_batch_that_it_was_exported_for(module):
    assert_same(load(torch.export.export(module, (rows((5, 2), count=3),))), module)


def test_a_program_without_a_batch_axis_is_refused():
    with pytest.raises(ModelError, match="no batch axis"):
        load(torch.export.export(nn.Linear(4, 4), (torch.ones(4),)))


def test_logic_on_booleans_has_rules_and_that_on_integers_has_none():
    def logic(x):
        a, b = x > 0, x.flip(1) > -1
        both = a.clone()
        both &= b
        known = torch.tensor([True, False, True])
        return torch.cat([a & b, a | b, a ^ b, ~a, a + b, both, a & known, a ^ True], 1).float()

    net = load(module := Function(logic), input_shape=3)
    assert net.lacking(lambda op: True) == []
    assert_same(net, module)
    bits = Function(lambda x: (x.long() & 2).float())
    assert_same(load(bits, input_shape=3), bits)
