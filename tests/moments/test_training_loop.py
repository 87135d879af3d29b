"""A module that is trained through its moments."""

import copy
import warnings

import pytest
import torch
from torch import nn

import pushforward as pf
from pushforward.errors import TrainingModeWarning
from pushforward.frontends.pytorch import reader

MEAN = torch.linspace(-1, 1, 8).reshape(2, 4)


def around(*layers):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 4), *layers, nn.Linear(4, 2))


def test_a_step_on_the_weights_of_norms_is_followed_without_reading_the_module_again(monkeypatch):
    norms = [nn.BatchNorm1d(4), nn.LayerNorm(4), nn.GroupNorm(1, 4), nn.RMSNorm(4)]
    model = around(*norms).eval()
    net = pf.load(model, input_shape=(4,))
    monkeypatch.setattr(reader, "_traced", lambda *_: pytest.fail("The module was read again."))
    pf.propagate_moments(net, MEAN, torch.ones(2, 4))[0].sum().backward()
    torch.optim.Adam(model.parameters(), 0.1).step()
    torch.testing.assert_close(pf.propagate_moments(net, MEAN, 0 * MEAN)[0], model(MEAN))


class Dropping(nn.Module):
    def forward(self, x):
        return nn.functional.dropout(x, 0.01, self.training)


@pytest.mark.parametrize("layer", [nn.BatchNorm1d(4), Dropping()], ids=["batch norm", "dropout"])
def test_training_mode_is_not_ignored_in_silence(layer):
    model = around(layer).train()
    net, state = pf.load(model, input_shape=(4,)), copy.deepcopy(model.state_dict())
    with pytest.warns(TrainingModeWarning, match=r"training mode.*model.eval"):
        mean, _ = pf.propagate_moments(net, MEAN, 0 * MEAN)
    torch.testing.assert_close(model.state_dict(), state, atol=0, rtol=0)
    with warnings.catch_warnings(action="error"):
        with torch.no_grad():
            pf.propagate_moments(net, MEAN, 0 * MEAN)
        layer.eval()
        pf.propagate_moments(net, MEAN, 0 * MEAN)
    torch.testing.assert_close(mean, model(MEAN))


def test_refreshed_statistics_are_followed():
    model = around(nn.BatchNorm1d(4)).eval()
    net = pf.load(model, input_shape=(4,))
    before = model(MEAN)
    torch.optim.swa_utils.update_bn([3 + MEAN], model)
    assert not torch.allclose(model(MEAN), before, atol=0.1)
    torch.testing.assert_close(pf.propagate_moments(net, MEAN, 0 * MEAN)[0], model(MEAN))


def test_many_inputs_that_narrow_at_once_need_no_covariance_of_their_own():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(40_000, 3), nn.Tanh(), nn.Linear(3, 2)).double()
    mean, variances = (torch.rand(2, 200, 200, dtype=torch.float64, requires_grad=True) for _ in range(2))
    weight = model[1].weight
    hidden = model[:2](mean), weight * variances.reshape(2, 1, -1) @ weight.T
    results = []
    for net, x in ((model, (mean, variances)), (model[2:], hidden)):
        value, cov = pf.propagate_moments(net, *x, pf.methods.PTPE(max_gib=0.1))
        results.append([value, cov, *torch.autograd.grad(value.sum() + cov.sum(), [mean, variances, weight])])
    torch.testing.assert_close(*results)
