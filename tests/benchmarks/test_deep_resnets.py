"""The experiment on deep ResNets runs and resumes, with the stated depths and an honest reference."""

import numpy as np
import pytest
import torch
from torch import nn

from benchmarks import deep_resnets
from benchmarks.harness import one_thread_session
from benchmarks.torch_models import sampled_moments, to_onnx
from pushforward.results.distances import moment_distances


def test_quick_mode_resumes_with_only_the_missing_run(tmp_path, capsys):
    arguments = ["--quick", "--output", str(tmp_path), "--activations", "gelu", "--depths", "13", "--details"]
    deep_resnets.main(arguments)
    first = capsys.readouterr()
    assert first.out.count("| gelu | 13 | 1000 |") == 3
    assert "of 4 cases" in first.out
    assert "nan" not in first.out
    min(tmp_path.glob("*/*reference*.npz")).unlink()
    deep_resnets.main(arguments)
    assert capsys.readouterr().err.count("Running") == 1 < first.err.count("Running")


@pytest.mark.parametrize("depth", [13, 33, 65])
def test_depth_counts_the_3x3_convolutions(depth):
    model = deep_resnets.resnet(depth, nn.ReLU())
    assert sum(isinstance(m, nn.Conv2d) and m.kernel_size == (3, 3) for m in model.modules()) == depth
    assert model(torch.zeros(2, 64)).shape == (2, 10)


def test_the_stated_noise_of_a_reference_is_about_its_real_error():
    torch.manual_seed(0)
    model, image = nn.Linear(64, 10, bias=False), np.linspace(0, 1, 64)
    weight = model.weight.detach().double().numpy()
    found = sampled_moments(one_thread_session(to_onnx(model, torch.zeros(1, 64))), image, 0.5, 2**12)
    errors = moment_distances(found.mean, found.cov, weight @ image, 0.25 * weight @ weight.T)
    np.testing.assert_allclose(np.log2(found.noise), np.log2(errors), atol=1)
