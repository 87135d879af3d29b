"""Why the log-likelihood on red wine is below DVI's: the UCI protocol with one thing changed at a time.

python -m benchmarks.wine
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks import uci
from benchmarks.checkpoints import Record, command_line, resume, use_one_thread
from benchmarks.harness import print_table
from pushforward.nn import FixedPrior, HomoscedasticGaussian
from pushforward.nn.training import Rows, Schedule

# Wu et al. list 1,588 rows, where the public set has 1,599.
ABSENT_ROWS, OTHER_SPLITS = 11, 4


def row_scores(splits: uci.Splits, schedule: Schedule, **options: Any) -> Record:
    """The log-likelihood [splits, rows] of each test row."""
    model = uci.fitted(splits, "relu", [uci.SETS["wine"].width], schedule, **options)
    return {"rows": model.log_densities(splits.test).numpy() - np.log(splits.scale)[:, None]}


def without_least_likely(scores: np.ndarray, tests: np.ndarray) -> list[float]:
    """Each split's mean without the wines whose own mean, over the splits that test them, is lowest."""
    counts = np.bincount(tests.ravel())
    means = np.bincount(tests.ravel(), scores.ravel()) / np.maximum(counts, 1)
    kept = ~np.isin(tests, np.argsort(means)[:ABSENT_ROWS])
    return list(np.mean(scores, axis=1, where=kept))


def main(arguments: Sequence[str] | None = None) -> None:
    options, benchmark = command_line(__doc__).parse_args(arguments), uci.SETS["wine"]
    table, tests = uci.generated_set() if options.quick else uci.read_set("wine")
    schedule = Schedule(2 if options.quick else benchmark.steps, benchmark.batch_size, uci.LEARNING_RATE)
    splits, rng = uci.make_splits(table, tests), np.random.default_rng(0)
    every = Rows(*(torch.cat(parts, 1) for parts in zip(splits.training, splits.validation, strict=True)))

    def scores(name: str, splits: uci.Splits, **changes: Any) -> np.ndarray:
        job = partial(row_scores, splits, schedule, **changes)
        return resume(options.output / "wine", "wine", (name, schedule), job)["rows"]

    standard = scores("standard", splits)
    shuffled = [rng.permutation(len(table))[tests] for _ in range(OTHER_SPLITS)]
    noise = HomoscedasticGaussian(batch_shape=splits.scale.shape)
    found = {
        "As above": standard.mean(1),
        f"{OTHER_SPLITS * len(tests)} other random splits": np.concatenate(
            [scores(f"other {k}", uci.make_splits(table, rows)).mean(1) for k, rows in enumerate(shuffled)]
        ),
        "Homoscedastic noise, where DVI has -0.96 ± 0.01": scores("flat", splits, likelihood=noise).mean(1),
        "A fixed prior of 1 / fan-in": scores("fixed", splits, prior=FixedPrior()).mean(1),
        "Training on 90%, to the end": scores("all", splits._replace(training=every, validation=None)).mean(
            1
        ),
        "Training on 90%, stopped by the test rows (no fair score)": scores(
            "oracle", splits._replace(training=every, validation=splits.test)
        ).mean(1),
        f"Without the {ABSENT_ROWS} least likely wines (no fair score)": without_least_likely(
            standard, tests
        ),
    }
    print_table(
        ["Protocol", "Log-likelihood"], ([name, uci.summary(values)] for name, values in found.items())
    )


if __name__ == "__main__":
    use_one_thread()
    main()
