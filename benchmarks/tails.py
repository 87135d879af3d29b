"""`probability` at 1e-6 and 1e-9: its accuracy, and its cost in Sobol samples through ONNX Runtime.

The references share no code with it. They come from a widened normal, and then from a normal fitted to that
one's hits, with three million passes through ONNX Runtime. They are kept, so a second run repeats only the timing.
"""

import zlib
from collections.abc import Sequence
from functools import partial

import numpy as np
import onnxruntime
from scipy.stats import multivariate_normal

import pushforward as pf
from benchmarks.checkpoints import Record, command_line, resume
from benchmarks.harness import best_time, geometric_mean, print_table, seconds_per_sample, short
from benchmarks.surrogates import rows, surrogate

# The network, how many of its inputs are uncertain, and their standard deviation.
CASES = [
    ("relu50x2", 2, 0.5),
    ("relu50x2", 4, 0.5),
    ("relu50x2", 10, 0.1),
    ("relu50x2", 10, 0.3),
    ("relu128x3", 10, 0.2),
    ("tanh50x2", 6, 0.3),
]
LEVELS = (1e-6, 1e-9)
SEEDS, DRAWS = 20, 2**20
# The same for `--quick`.
QUICK = [("relu16x2", 4, 0.3)], 1, 2**14


def reference(
    session: onnxruntime.InferenceSession, mean: np.ndarray, std: np.ndarray, level: float, draws: int
) -> Record:
    """A limit that is passed with about the probability `level`, that probability, and its 95% error."""
    rng, d = np.random.default_rng(0), int(np.count_nonzero(std))

    def outputs(z: np.ndarray) -> np.ndarray:
        x = np.tile(np.float32(mean), (len(z), 1))
        x[:, std > 0] += std[std > 0] * z
        return np.concatenate([session.run(None, {"input": part})[0][:, 0] for part in np.split(x, 256)])

    law, wide = (
        multivariate_normal(np.zeros(d), variance) for variance in (1, 1 - 2 * np.log(level) / max(d, 4))
    )
    z = wide.rvs(draws, rng)
    y, weights = outputs(z), np.exp(law.logpdf(z) - wide.logpdf(z)) / draws
    order = np.argsort(-y)
    hits = order[: np.searchsorted(np.cumsum(weights[order]), level) + 1]
    limit, spread = y[hits[-1]], np.cov(z[hits].T, aweights=weights[hits])
    fitted = multivariate_normal(np.average(z[hits], 0, weights[hits]), spread + 0.7 * np.eye(d))
    z = np.concatenate([wide.rvs(draws, rng), fitted.rvs(draws, rng)])
    terms = (outputs(z) > limit) * 2 * np.exp(law.logpdf(z) - np.logaddexp(wide.logpdf(z), fitted.logpdf(z)))
    return {"reference": [limit, terms.mean(), 1.96 * terms.std() / np.sqrt(len(terms))]}


def main(arguments: Sequence[str] | None = None) -> None:
    options = command_line(__doc__).parse_args(arguments)
    cases, seeds, draws = QUICK if options.quick else (CASES, SEEDS, DRAWS)
    costs, errors, held, table = [], [], [], []
    for row, (name, d, spread) in enumerate(cases):
        path = surrogate(name)
        net, session = pf.load(path), onnxruntime.InferenceSession(path)
        mean, std = rows()[row], spread * (np.arange(10) >= 10 - d)
        law, one_sample = pf.Normal(mean, std), seconds_per_sample(session, mean, std)
        for level in LEVELS:
            job = partial(reference, session, mean, std, level, draws)
            settings = (zlib.crc32(path.read_bytes()), row, d, spread, level, draws)
            limit, truth, slack = resume(options.output / "tails", name, settings, job)["reference"]
            runs = [
                best_time(partial(pf.probability, net, law, above=limit, seed=s), 1) for s in range(seeds)
            ]
            errors.append([abs(p.value / truth - 1) for p, _ in runs])
            held.append([abs(p.value - truth) <= np.hypot(p.error, slack) for p, _ in runs])
            costs.append(np.median([seconds for _, seconds in runs]) / one_sample)
            known, method = f"{truth:.2e} ± {slack / truth:.1%}", runs[0][0].info.method
            figures = f"{max(errors[-1]):.1%}", f"{np.mean(held[-1]):.0%}", f"{costs[-1]:,.0f}"
            table.append([name, d, spread, known, method, *figures])
    print_table(
        ["Network", "Inputs", "Std", "Reference", "Method", "Worst error", "Errors held", "Passes"], table
    )
    print(
        f"Within 10%: {np.mean(np.array(errors) <= 0.1):.1%}. Errors held: {np.mean(held):.1%}. "
        f"Geometric mean: {short(geometric_mean(costs))} passes."
    )


if __name__ == "__main__":
    main()
