"""UCI regression on the standard splits, with all splits of a set trained as one batched model.

    python -m benchmarks.uci [--activations relu gelu tanh] [--depths 1 2] [--sets NAME ...]

Finished runs are kept, so the command resumes where it stopped.
"""

import math
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.preprocessing import StandardScaler

from benchmarks.checkpoints import Record, command_line, record_path, resume, use_one_thread
from benchmarks.harness import data_folder, print_table
from pushforward.nn.likelihoods import GaussianLikelihood, HeteroscedasticGaussian
from pushforward.nn.perceptron import perceptron
from pushforward.nn.priors import EmpiricalBayesPrior, Prior
from pushforward.nn.training import Rows, Schedule, VariationalModel, train


class Benchmark(NamedTuple):
    """How a set is trained, and its published figures.

    DVI is from Wu et al. (2019), Table 2; PBP and dropout are from Gal and Ghahramani (2016), Table 1.
    """

    steps: int
    batch_size: int
    dvi: tuple[float, float]
    pbp_and_dropout: tuple[str, str]
    pbp_and_dropout_rmse: tuple[str, str]
    width: int = 50


SETS = {
    "concrete": Benchmark(3000, 64, (-3.06, 0.01), ("-3.16 ± 0.02", "-3.04"), ("5.67 ± 0.09", "5.23")),
    "energy": Benchmark(3000, 64, (-1.01, 0.06), ("-2.04 ± 0.02", "-1.99"), ("1.80 ± 0.05", "1.66")),
    "kin8nm": Benchmark(3000, 128, (1.13, 0.00), ("0.90 ± 0.01", "0.95"), ("0.10 ± 0.00", "0.10")),
    "naval": Benchmark(12000, 64, (6.29, 0.04), ("3.73 ± 0.01", "3.80"), ("0.01 ± 0.00", "0.01")),
    "power": Benchmark(4000, 128, (-2.80, 0.00), ("-2.84 ± 0.01", "-2.80"), ("4.12 ± 0.03", "4.02")),
    "protein": Benchmark(5000, 256, (-2.85, 0.01), ("-2.97 ± 0.00", "-2.89"), ("4.73 ± 0.01", "4.36"), 100),
    "wine": Benchmark(1500, 64, (-0.90, 0.01), ("-0.97 ± 0.01", "-0.93"), ("0.64 ± 0.01", "0.62")),
    "yacht": Benchmark(3000, 64, (-0.47, 0.03), ("-1.63 ± 0.02", "-1.55"), ("1.02 ± 0.05", "1.11")),
}
LEARNING_RATE = 0.02


class Splits(NamedTuple):
    """Standardised rows [splits, rows, ...], and each split's standard deviation of the target."""

    training: Rows
    validation: Rows | None
    test: Rows
    scale: np.ndarray


def read_set(name: str) -> tuple[np.ndarray, np.ndarray]:
    """The table, whose last column is the target, and the test rows [splits, rows] of each split."""
    folder = data_folder() / "uci"
    table = pd.read_csv(next(folder.glob(f"{name}.csv*"))).to_numpy(float)
    return table, np.load(folder / f"{name}.splits.npz")["test"]


def make_splits(table: np.ndarray, tests: np.ndarray) -> Splits:
    """A tenth of each split's other rows validates; the rest train, and set the standardisation."""
    parts, scales = [], []
    for seed, test in enumerate(tests):
        rest = np.random.default_rng(seed).permutation(np.setdiff1d(np.arange(len(table)), test))
        validation, training = np.split(rest, [len(rest) // 10])
        scaler = StandardScaler().fit(table[training])
        parts.append([scaler.transform(table[rows]) for rows in (training, validation, test)])
        scales.append(scaler.scale_[-1])
    stacked = (torch.tensor(np.stack(part), dtype=torch.float32) for part in zip(*parts, strict=True))
    training, validation, test = (Rows(t[..., :-1].contiguous(), t[..., -1:].contiguous()) for t in stacked)
    return Splits(training, validation, test, np.array(scales))


def generated_set() -> tuple[np.ndarray, np.ndarray]:
    x = np.random.default_rng(0).normal(size=(120, 4))
    x[:, -1] = 10 * np.sin(x[:, 0]) + x[:, -1]
    return x, np.arange(24).reshape(2, 12)


def fitted(
    splits: Splits,
    activation: str,
    hidden: Sequence[int],
    schedule: Schedule,
    likelihood: GaussianLikelihood | None = None,
    prior: Prior | None = None,
) -> VariationalModel:
    """One model for each split, by default with heteroscedastic noise and the empirical-Bayes prior."""
    generator = torch.Generator().manual_seed(0)
    widths = [splits.training.x.shape[-1], *hidden, 1 if likelihood else 2]
    network = perceptron(widths, activation, "diagonal", generator, splits.scale.shape)
    model = VariationalModel(network, likelihood or HeteroscedasticGaussian(), prior or EmpiricalBayesPrior())
    train(model, splits.training, splits.validation, schedule, generator)
    return model


def run(splits: Splits, activation: str, hidden: Sequence[int], schedule: Schedule) -> Record:
    """Each split's scores, in the units of the target."""
    model = fitted(splits, activation, hidden, schedule)
    with torch.no_grad():
        residuals = model.network(splits.test.x).mean[..., 0] - splits.test.y[..., 0]
    return {
        "validation": model.score(splits.validation).numpy() - np.log(splits.scale),
        "test": model.score(splits.test).numpy() - np.log(splits.scale),
        "rmse": residuals.square().mean(-1).sqrt().numpy() * splits.scale,
    }


def run_depths(name: str, activation: str, options: Namespace) -> dict[int, Record]:
    """The set's records by depth. A set outside `options.sets` gives only those that are already finished."""
    benchmark = SETS[name]
    table, tests = generated_set() if options.quick else read_set(name)
    schedule = Schedule(2 if options.quick else benchmark.steps, benchmark.batch_size, LEARNING_RATE)
    folder, records = options.output / ("uci-quick" if options.quick else "uci"), {}
    for depth in options.depths:
        settings = (activation, [benchmark.width] * depth, schedule)
        key = (folder, f"{name}-{activation}-{depth}", (*settings, len(tests)))
        if name in options.sets or record_path(*key).exists():
            records[depth] = resume(*key, partial(run, make_splits(table, tests), *settings))
    return records


def choose_depth(by_depth: dict[int, Record]) -> Record:
    """Each split takes the depth that scores best on its own validation rows."""
    records = list(by_depth.values())
    chosen = np.argmax([record["validation"] for record in records], axis=0)
    scores = {key: np.choose(chosen, [record[key] for record in records]) for key in ("test", "rmse")}
    return scores | {"depth": np.array(list(by_depth))[chosen]}


def standard_error(values: Sequence[float]) -> float:
    return float(np.std(values, ddof=1) / math.sqrt(len(values)))


def matches(values: Sequence[float], published: tuple[float, float]) -> bool:
    """Whether the mean is at most two standard errors of the difference below the published one."""
    return bool(np.mean(values) >= published[0] - 2 * math.hypot(standard_error(values), published[1]))


def summary(values: Sequence[float]) -> str:
    digits = 5 if abs(np.mean(values)) < 0.01 else 3
    return f"{np.mean(values):.{digits}f} ± {standard_error(values):.{digits}f}"


def report(results: dict[str, dict[str, dict[int, Record]]]) -> None:
    """Print the tables of results[activation][set][depth]."""
    chosen = {
        activation: {name: choose_depth(runs) for name, runs in sets.items() if runs}
        for activation, sets in results.items()
    }

    def ours(name: str, key: str) -> list[str]:
        return [cell(sets[name][key], name, key) if name in sets else "not run" for sets in chosen.values()]

    print_table(
        ["Log-likelihood", *results, "DVI", "PBP", "Dropout"],
        (
            [n, *ours(n, "test"), "{:.2f} ± {:.2f}".format(*b.dvi), *b.pbp_and_dropout]
            for n, b in SETS.items()
        ),
    )
    print_table(
        ["RMSE", *results, "PBP", "Dropout"],
        ([name, *ours(name, "rmse"), *b.pbp_and_dropout_rmse] for name, b in SETS.items()),
    )


def cell(values: Sequence[float], name: str, key: str) -> str:
    return (
        f"**{summary(values)}**" if key == "test" and not matches(values, SETS[name].dvi) else summary(values)
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = command_line(__doc__)
    parser.add_argument("--activations", nargs="+", default=["relu", "gelu", "tanh"])
    parser.add_argument(
        "--depths",
        nargs="+",
        type=int,
        default=[1],
        help="numbers of hidden layers; validation chooses among them",
    )
    parser.add_argument(
        "--sets", nargs="*", choices=SETS, default=SETS, help="train only these, and report all finished runs"
    )
    options = parser.parse_args(arguments)
    report({a: {name: run_depths(name, a, options) for name in SETS} for a in options.activations})


if __name__ == "__main__":
    use_one_thread()
    main()
