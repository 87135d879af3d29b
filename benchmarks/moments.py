"""The Gaussian methods on the surrogates: their error, and what a row of a batch costs in Sobol samples."""

from collections.abc import Sequence

import numpy as np
import onnxruntime
import torch

import pushforward as pf
from benchmarks.checkpoints import command_line
from benchmarks.harness import best_time, geometric_mean, print_table, seconds_per_sample, sobol_outputs
from benchmarks.surrogates import SHAPES, rows, surrogate
from pushforward.methods import PTPE, Method

METHODS: dict[str, str | Method] = {
    "PTPE 1": PTPE(1),
    "PTPE 2": PTPE(2),
    "PTPE 3": PTPE(3),
    "PTPE 3, diagonal": PTPE(covariance="diagonal"),
    "Hermite": "hermite",
    "ADF": "adf",
    "Linearization": "linearization",
    "Unscented": "unscented",
    "Active subspace": "active_subspace",
}
STDS, CENTRES, BATCH = (0.05, 0.5), 5, 1000


def errors(name: str, std: float, centres: int) -> dict[str, float]:
    """The root mean square error of (mean, std) over a few rows, in units of the output's std."""
    net, session = pf.load(surrogate(name)), onnxruntime.InferenceSession(surrogate(name))
    found: dict[str, list[float]] = {label: [] for label in (*METHODS, "1,024 Sobol points")}
    for centre in rows()[:centres]:
        spread = np.full(len(centre), std)
        truth, cheap = (sobol_outputs(session, centre, spread, n, n).astype(float) for n in (2**18, 2**10))
        answers = [pf.propagate(net, pf.Normal(centre, std=spread), method)[0] for method in METHODS.values()]
        for label, y in zip(found, [*answers, cheap], strict=True):
            found[label].append(np.hypot(y.mean() - truth.mean(), y.std() - truth.std()) / truth.std())
    return {label: float(np.sqrt(np.mean(np.square(values)))) for label, values in found.items()}


def costs(name: str, batch: int) -> dict[str, float]:
    """The time of one row of a float32 batch, over that of one Sobol sample through onnxruntime."""
    net, session = pf.load(surrogate(name)), onnxruntime.InferenceSession(surrogate(name))
    mean = torch.tensor(np.resize(rows(), (batch, net.input_size)), dtype=torch.float32)
    cov = 0.25 * torch.eye(net.input_size).expand(batch, -1, -1)
    sample = seconds_per_sample(session, rows()[0], np.full(net.input_size, 0.5))
    return {
        label: best_time(lambda method=method: pf.propagate_moments(net, mean, cov, method))[1]
        / batch
        / sample
        for label, method in METHODS.items()
        if method != "active_subspace"
    }


def main(arguments: Sequence[str] | None = None) -> None:
    quick = command_line(__doc__).parse_args(arguments).quick
    names, centres, batch = (list(SHAPES)[:1], 1, 4) if quick else (list(SHAPES), CENTRES, BATCH)
    error_tables = [[errors(name, std, centres) for name in names] for std in STDS]
    cost_tables = [costs(name, batch) for name in names]
    headings = [*(f"Error, input std {std}" for std in STDS), *(f"Cost, {name}" for name in names)]
    lines = []
    for label in error_tables[0][0]:
        cells = [f"{geometric_mean(table[label] for table in tables):.2%}" for tables in error_tables]
        cells += [f"{table[label]:.0f}" if label in table else "" for table in cost_tables]
        lines.append([label, *cells])
    print_table(["Method", *headings], lines)


if __name__ == "__main__":
    main()
