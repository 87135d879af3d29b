"""Saving and loading: round trips, foreign and damaged files, and failures half way."""

import errno
import json
import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch

from pushforward.errors import ModelError
from pushforward.nn import DVIClassifier, DVIRegressor, FixedPrior

X = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 2)), columns=["größe", "b"])


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "model.safetensors"
    DVIRegressor((4,), max_steps=2).fit(X, X.b).save(path)
    return path


@pytest.mark.parametrize(
    ("model", "x", "y"),
    [
        (DVIRegressor((4, 3), "tanh", covariance="full", prior=FixedPrior(2)), X, X.b),
        (DVIRegressor((np.int64(4),), noise="homoscedastic"), X.to_numpy(), X),
        (DVIClassifier(()), X, pd.Series(np.where(X.b > 0, "ja", "nö"))),
        (DVIClassifier((4,), random_state=3), X, X.b > 0),
        (DVIClassifier((4,)), X[:20], np.arange(20, dtype=np.int8) % 3),
        (DVIClassifier((4,)), X[:20], np.datetime64("2020-01-01") + np.arange(20) % 2),
    ],
)
def test_round_trip(model, x, y, tmp_path):
    model.set_params(max_steps=2).fit(x, y).save(tmp_path / "model")
    loaded = type(model).load(str(tmp_path / "model"))
    assert loaded.get_params() == model.get_params()
    assert vars(loaded).keys() == vars(model).keys()
    np.testing.assert_array_equal(loaded.predict(x), model.predict(x), strict=True)
    parts = (m.predict_variance(x[:3], input_std=0.1) for m in (loaded, model))
    np.testing.assert_array_equal(*parts)


def test_options_changed_since_the_fit_are_not_saved_with_its_weights(tmp_path):
    model = DVIRegressor((4,), max_steps=2, random_state=np.random.RandomState(0)).fit(X, X.b)
    model.set_params(activation="tanh").save(tmp_path / "model")
    np.testing.assert_array_equal(DVIRegressor.load(tmp_path / "model").predict(X), model.predict(X))


def rewrite(path, change):
    with safetensors.safe_open(path, "pt") as file:
        description = json.loads(file.metadata()["pushforward"])
    change(description)
    tensors = safetensors.torch.load(path.read_bytes())
    path.write_bytes(safetensors.torch.save(tensors, {"pushforward": json.dumps(description)}))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "Cannot read"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "damaged"),
        (lambda path: path.write_bytes(pickle.dumps(DVIRegressor())), "not written by DVIRegressor.save"),
        (lambda path: path.write_bytes(safetensors.torch.save({})), "not written by DVIRegressor.save"),
        (lambda path: rewrite(path, lambda d: d.update(version=2)), "version 2.*Upgrade"),
        (lambda path: rewrite(path, lambda d: d.update(kind="DVIClassifier")), "Use DVIClassifier.load"),
        (lambda path: rewrite(path, lambda d: d["options"].update(hidden=[10**6] * 2)), "damaged"),
        (lambda path: rewrite(path, lambda d: d["arrays"].pop("y_scale_")), "damaged"),
        (lambda path: rewrite(path, lambda d: d["options"].update(hidden=[1] * 10**5)), "more layers"),
        (
            lambda path: rewrite(path, lambda d: d["arrays"]["x_scale_"].update(values=[1])),
            "of x is impossible",
        ),
        (
            lambda path: rewrite(path, lambda d: d["arrays"]["y_scale_"].update(values=0)),
            "of y is impossible",
        ),
        (lambda path: rewrite(path, lambda d: d["arrays"]["x_mean_"].update(dtype="U500000000")), "limit"),
        (lambda path: path.write_bytes(path.read_bytes()[:-8] + b"\xff" * 8), "not finite"),
        (lambda path: path.write_bytes(safetensors.torch.save({}, {"pushforward": "[" * 10**5})), "damaged"),
    ],
)
def test_unusable_files_are_refused(saved, damage, message):
    damage(saved)
    with pytest.raises(ModelError, match=message):
        DVIRegressor.load(saved)


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(errno.ENOSPC, "No space left"), ModelError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_save_leaves_the_old_file_and_nothing_else(saved, monkeypatch, failure, raised):
    def fail(descriptor):
        raise failure

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        DVIRegressor((5,), max_steps=2).fit(X, X.b).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_saving_into_a_missing_folder_is_refused(saved):
    with pytest.raises(ModelError, match="Cannot write"):
        DVIRegressor.load(saved).save(saved.parent / "missing" / "model")


def test_a_read_only_file_is_not_replaced(saved):
    before = saved.read_bytes()
    saved.chmod(0o444)
    with pytest.raises(ModelError, match="read-only"):
        DVIRegressor((5,), max_steps=2).fit(X, X.b).save(saved)
    assert saved.read_bytes() == before


def test_files_of_version_1_predict_what_their_release_did():
    stored, x = (
        Path(__file__).parents[1] / "stored" / "version1",
        pd.DataFrame({"a": [1, -0.2], "b": [0.5, 1]}),
    )
    regressor = DVIRegressor.load(stored / "regressor.safetensors")
    assert regressor.prior == FixedPrior(2)
    found = regressor.predict(x, return_std=True, input_std=0.1)
    np.testing.assert_allclose(found, [[2.000763, 1.800612], [0.233212, 0.233265]], atol=1e-6)
    classifier = DVIClassifier.load(stored / "classifier.safetensors")
    assert classifier.predict(x).tolist() == ["high", "low"]
    np.testing.assert_allclose(
        classifier.predict_proba(x, input_std=0.1)[:, 0], [0.998756, 0.181511], atol=1e-6
    )
