"""The race runs and resumes, its references are right, and every tool is given the same problem."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import pushforward as pf
from benchmarks.race import __main__ as race
from benchmarks.race import analyst, engineer, researcher, tails
from benchmarks.race.report import time_ratios, verdict
from benchmarks.race.track import Entrant, Race, run_race

# On age, sex, bmi, bp, s1 and s2: a uniform column, the exact one, and both correlated pairs.
WEIGHTS = np.array([1.0, 5, 1, -1, 1, 1, 0, 0, 0, 0])
LINEAR_STD = 0.25 * np.sqrt(5 - 2 * 0.3 + 2 * 0.8)


def linear_job(weights):
    module = torch.nn.Linear(len(weights), 1, bias=False)
    module.weight.data = torch.tensor(weights, dtype=torch.float32)[None]
    rows = np.arange(20.0).reshape(2, 10) / 10
    net = pf.load(module, input_shape=(10,))
    return SimpleNamespace(module=module, net=net, model=lambda x: x @ weights[:, None], rows=rows)


@pytest.mark.parametrize(
    ("job", "title"), [("engineer", "Tail of 1e-6."), ("analyst", "Blank cells."), ("researcher", "Logits")]
)
def test_quick_mode_resumes_with_only_the_missing_run(job, title, tmp_path, capsys):
    arguments = ["--quick", "--output", str(tmp_path), "--jobs", job, "--details"]
    race.main(arguments)
    first = capsys.readouterr()
    assert title in first.out
    assert "\n| Sobol loop" in first.out
    assert (tmp_path / "race-quick" / f"race-{job}.png").read_bytes().startswith(b"\x89PNG")
    min(tmp_path.glob("*/*Sobol*.npz")).unlink()
    race.main(arguments)
    assert capsys.readouterr().err.count("Running") == 1 < first.err.count("Running")


def test_errors_pool_the_seeds_and_a_missing_peer_is_named(tmp_path, capsys):
    entrants = [
        Entrant("here", lambda n, seed: [seed / n], (1, 2)),
        Entrant("gone", None, package="no_such_peer"),
    ]
    laps = list(run_race(Race("toy", "Error", entrants, np.array, 0), tmp_path, quick=False))
    assert [lap["error"] for lap in laps] == pytest.approx(np.sqrt(5 / 3) / np.array([1, 2]))
    assert "no_such_peer is not installed" in capsys.readouterr().err


def test_time_ratios_interpolate_our_best_runs_and_never_extrapolate():
    ours = pd.DataFrame({"error": [0.1, 0.2, 0.001], "ms": [1.0, 5, 100]})
    theirs = pd.DataFrame({"error": [1, 0.01, 0.0001], "ms": [0.5, 30, 1e4]})
    np.testing.assert_allclose(time_ratios(theirs, ours), [0.5, 3, np.nan])
    cells = [verdict(theirs.iloc[rows], ours) for rows in ([], [0], [1], [0, 1], [1, 2])]
    assert cells == ["", "off by 1", "3", "**0.5 to 3**", "3; **more exact**"]


@pytest.mark.parametrize(("output", "sides"), [(lambda z: z[:, 0], 1), (lambda z: abs(z[:, 0]), 2)])
def test_the_tail_reference_is_within_its_noise_of_a_closed_form(output, sides):
    limit, noise = tails.rare_limit(output, 9, 2**16)
    assert noise < 0.03
    assert sides * stats.norm.sf(limit) == pytest.approx(1e-6, rel=3 * noise)


@pytest.mark.parametrize(
    ("package", "answer", "effort"),
    [
        ("pushforward", engineer.by_pushforward, 0.01),
        ("scipy", engineer.by_sobol_loop, 4096),
        ("scipy", engineer.by_shared_points, 4096),
        ("openturns", engineer.by_openturns, 4096),
        ("punpy", engineer.by_punpy, 16384),
        ("distprop", engineer.by_distprop, None),
    ],
)
def test_each_tool_gets_the_moments_of_a_linear_model(package, answer, effort):
    pytest.importorskip(package)
    job = linear_job(WEIGHTS)
    means, stds, *_ = answer(job, effort, 0).T
    np.testing.assert_allclose(means, job.rows @ WEIGHTS, atol=0.02)
    np.testing.assert_allclose(stds, LINEAR_STD, rtol=0.02)


@pytest.mark.parametrize(
    ("package", "answer", "effort"),
    [
        ("pushforward", tails.by_pushforward, 0.1),
        ("openturns", tails.by_openturns, 3000),
        ("distprop", tails.by_distprop, None),
    ],
)
def test_each_tool_gets_the_tail_of_a_linear_model(package, answer, effort):
    pytest.importorskip(package)
    weights = np.eye(10)[4] + np.eye(10)[5]
    job = linear_job(weights)
    limit = stats.norm.isf(1e-6, job.rows[0] @ weights, 0.25 * np.sqrt(2 + 2 * 0.8))
    assert answer(job, job.rows[0], limit, effort, 0) == pytest.approx(1e-6, rel=0.2)


def test_conditioning_by_hand_agrees_with_openturns():
    pytest.importorskip("openturns")
    job = analyst.Classifier(quick=True)
    np.testing.assert_allclose(
        analyst.by_sobol_loop(job, 1024, 0), analyst.by_openturns(job, 1024, 0), atol=0.01
    )


@pytest.mark.parametrize(
    ("package", "answer"),
    [
        ("scipy", researcher.by_shared_points),
        ("openturns", researcher.by_openturns),
        ("punpy", researcher.by_punpy),
    ],
)
def test_each_sampler_adds_white_noise_to_an_image(package, answer):
    pytest.importorskip(package)
    job = SimpleNamespace(images=np.arange(6.0).reshape(2, 3), model=lambda x: x)
    for image, (mean, cov) in zip(job.images, answer(job, 0.1, 4096, 0), strict=True):
        np.testing.assert_allclose(mean, image, atol=0.01)
        np.testing.assert_allclose(cov, 0.01 * np.eye(3), atol=0.001)
