"""The benchmark of blanks, in its quick form, on generated data."""

import numpy as np
import pandas as pd

from benchmarks import missing


def table(folder, features):
    """Two classes, decided by the first of some strongly correlated features."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 1)) + 0.4 * rng.normal(size=(300, features))
    pd.DataFrame(x).assign(target=(x[:, 0] > 0).astype(int)).to_csv(folder / "generated.csv", index=False)
    return folder / "generated.csv"


def test_modelling_blanks_beats_mean_imputation_and_measure_next_beats_chance(tmp_path):
    loss = missing.losses([table(tmp_path, 4)], rows=40, splits=1).mean()
    assert loss["complete"] < loss["then measure_next"] < loss["then a random blank"] < loss["mixture"]
    assert max(loss["mixture"], loss["mice"]) < loss["mean imputation"]
