"""Blank cells: each model of blanks against mean imputation, `measure_next` against chance, and intervals.

    python -m benchmarks.missing [--rows 80] [--splits 2] [--details]

Cells of the test rows are blanked at random, on every classification table. The last two columns reveal one
blank in each row, under the default model. The random one is averaged over up to four of the row's blanks.

It also counts, on every table, how often a row's 95% interval holds the output of the complete row.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import pandas as pd

import pushforward as pf
from benchmarks.harness import data_folder, print_table
from benchmarks.tabular import Task, read_task
from pushforward.analysis.budget import measure_next
from pushforward.sampling.points import Points
from pushforward.tables.missing import BLANK_MODELS, BlankModel, fit_blanks

BLANK_SHARES = {"1/3": 1 / 3, "1/2": 1 / 2}

_DRAWS = 1024
_LEAST_PROBABILITY = 1e-6
_RANDOM_BLANKS = 4


def draws(law: pf.Law, seed: int) -> np.ndarray:
    return law.from_uniform(Points(law.variates, seed).uniform(range(1), 0, _DRAWS)[0])


def row_losses(
    net: pf.Network, models: dict[str, BlankModel], task: Task, k: int, blanks: np.ndarray
) -> dict[str, float]:
    """The log losses of test row `k` when the cells at `blanks`, which come in random order, are withheld."""
    complete, default = task.test[k], models[BLANK_MODELS[0]]

    def loss(law: pf.Law) -> float:
        return -np.log(max(net(draws(law, k))[:, task.test_target[k]].mean(), _LEAST_PROBABILITY))

    def withheld(cells: np.ndarray) -> np.ndarray:
        return np.where(np.isin(np.arange(len(complete)), cells), np.nan, complete)

    def after_measuring(cell: int) -> float:
        return loss(default.law(withheld(blanks[blanks != cell])))

    row = withheld(blanks)
    chosen = measure_next(net, default.law(row), blanks) if len(blanks) else -1
    return {
        "complete": loss(pf.Normal(complete, std=0)),
        "mean imputation": loss(pf.Normal(np.where(np.isnan(row), task.train.mean(axis=0), row), std=0)),
        **{kind: loss(model.law(row)) for kind, model in models.items()},
        "then a random blank": float(
            np.mean([after_measuring(j) for j in blanks[:_RANDOM_BLANKS].tolist() or [-1]])
        ),
        "then measure_next": after_measuring(chosen),
    }


def losses(paths: list[Path], rows: int, splits: int) -> pd.DataFrame:
    """The mean log loss of each treatment, by share of blanks and table."""
    records = []
    for path in paths:
        for seed in range(splits):
            task, rng = read_task(path, rows, seed), np.random.default_rng(seed)
            if not task.classifies:
                break
            net = pf.load(task.fit((32, 32), seed))
            models = {kind: fit_blanks(task.train, task.names, kind=kind, seed=seed) for kind in BLANK_MODELS}
            for label, share in BLANK_SHARES.items():
                for k in range(len(task.test)):
                    blanks = rng.permutation(np.flatnonzero(rng.random(len(task.names)) < share))
                    records.append(
                        {"blank": label, "table": path.stem, **row_losses(net, models, task, k, blanks)}
                    )
    return pd.DataFrame(records).groupby(["blank", "table"], sort=False).mean()


def coverage(paths: list[Path], rows: int, splits: int) -> pd.DataFrame:
    """By table and model of blanks, the share of 95% intervals that hold, with a third of the cells blank."""
    records = []
    for path, seed in itertools.product(paths, range(splits)):
        task = read_task(path, rows, seed)
        net, blank = (
            pf.load(task.fit((32, 32), seed)),
            np.random.default_rng(seed).random(task.test.shape) < 1 / 3,
        )
        for kind in BLANK_MODELS:
            model = fit_blanks(task.train, task.names, kind=kind, seed=seed)
            for k in np.flatnonzero(blank.any(axis=1)).tolist():
                y = net(draws(model.law(np.where(blank[k], np.nan, task.test[k])), k))
                (lower, upper), complete = np.quantile(y, [0.025, 0.975], axis=0), net(task.test[[k]])[0]
                held = np.isclose(complete, complete.clip(lower, upper), rtol=1e-9, atol=0)
                records.append({"table": path.stem, "kind": kind, "held": held.mean()})
    return pd.DataFrame(records).pivot_table("held", "table", "kind", sort=False)


def report(loss: pd.DataFrame, held: pd.DataFrame, details: bool) -> None:
    shown = loss if details else loss.groupby("blank", sort=False).mean()
    print_table(
        [name.capitalize().replace("Mice", "MICE") for name in (*shown.index.names, *shown.columns)],
        ([*np.atleast_1d(key), *(f"{value:.3f}" for value in row)] for key, row in shown.iterrows()),
    )
    if details:
        print_table(
            ["Table", *held.columns], ([name, *(f"{x:.1%}" for x in row)] for name, row in held.iterrows())
        )
    shares = (f"{held[kind].mean():.1%} under `{kind}` (at least {held[kind].min():.1%})" for kind in held)
    print(f"Intervals held, over {len(held)} tables: {', '.join(shares)}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=80, help="test rows of each table, at most")
    parser.add_argument("--splits", type=int, default=2, help="random splits of each table")
    parser.add_argument("--details", action="store_true", help="a row for each table")
    options = parser.parse_args()
    paths = sorted((data_folder() / "tabular").glob("*.csv"))
    sizes = options.rows, options.splits
    report(losses(paths, *sizes), coverage(paths, *sizes), options.details)


if __name__ == "__main__":
    main()
