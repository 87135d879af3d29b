"""The training benchmarks run, resume, and keep test rows out of every choice."""

import numpy as np
import pytest
import torch

from benchmarks import mnist, noise_training, uci, vae, wine


@pytest.mark.parametrize(
    ("script", "options", "row"),
    [
        (uci, ["--activations", "relu"], "| yacht |"),
        (mnist, [], "| Dropout |"),
        (vae, ["--latent", "2"], "| 2 | Ordinary, equal time |"),
        (wine, [], "| A fixed prior"),
    ],
)
def test_quick_mode_resumes_with_only_the_missing_run(script, options, row, tmp_path, capsys):
    arguments = ["--quick", "--output", str(tmp_path), *options]
    script.main(arguments)
    first = capsys.readouterr()
    assert row in first.out
    assert "nan" not in first.out
    min(tmp_path.glob("*/*.npz")).unlink()
    script.main(arguments)
    assert capsys.readouterr().err.count("Running") == 1 < first.err.count("Running")


def test_every_recipe_for_noise_takes_a_step(tmp_path, capsys, monkeypatch):
    monkeypatch.delitem(noise_training.MODELS, "CNN")
    noise_training.main(["--quick", "--output", str(tmp_path)])
    printed = capsys.readouterr().out
    assert all(f"| MLP | {label} | 1 |" in printed for label in noise_training.RECIPES)
    assert "nan" not in printed


def test_the_least_likely_wines_are_left_out_of_every_split(monkeypatch):
    monkeypatch.setattr(wine, "ABSENT_ROWS", 1)
    scores, tests = np.array([[-1.0, -9, -3], [-2, -4, -7]]), np.array([[0, 5, 2], [2, 3, 5]])
    assert wine.without_least_likely(scores, tests) == [-2, -3]


def test_sets_that_are_left_out_are_reported_as_not_run(tmp_path, capsys):
    uci.main(["--quick", "--output", str(tmp_path), "--sets", "wine"])
    printed = capsys.readouterr()
    assert printed.err.count("Running") == printed.err.count("Running wine") == 3
    assert "| yacht | not run | not run | not run |" in printed.out


def test_splits_are_disjoint_and_standardised_on_the_training_rows():
    table, tests = uci.generated_set()
    splits = uci.make_splits(table, tests)
    parts = [rows.y[1, :, 0] for rows in (splits.training, splits.validation, splits.test)]
    assert len(torch.cat(parts).unique()) == len(table)
    assert parts[0].mean() == pytest.approx(0, abs=1e-6)
    np.testing.assert_allclose(np.diff(parts[2]) * splits.scale[1], np.diff(table[tests[1], -1]), atol=1e-4)


def test_depth_is_chosen_on_validation_scores():
    shallow = {"validation": [1, 0], "test": [-5, 9], "rmse": [1, 2]}
    deep = {"validation": [0, 1], "test": [9, -6], "rmse": [3, 4]}
    chosen = uci.choose_depth({1: shallow, 2: deep})
    assert (list(chosen["test"]), list(chosen["rmse"]), list(chosen["depth"])) == ([-5, -6], [1, 4], [1, 2])


def test_rotation_by_a_right_angle_moves_pixels_exactly():
    images = torch.rand(2, 28, 28, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(mnist.rotated(images.flatten(1), 90), images.rot90(1, (1, 2)).flatten(1))
