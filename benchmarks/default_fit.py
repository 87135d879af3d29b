"""What `DVIRegressor()` costs at its defaults: time on concrete, and memory on 100,000 rows.

python -m benchmarks.default_fit
"""

import time
from collections.abc import Sequence

import numpy as np

from benchmarks.checkpoints import command_line, use_one_thread
from benchmarks.harness import peak_gib, print_table
from benchmarks.uci import generated_set, read_set
from pushforward.nn import DVIRegressor


def measure(name: str, training: np.ndarray, test: np.ndarray, steps: int | None) -> list[object]:
    """Both tables end in the target. The memory is the whole process's peak so far."""
    start = time.process_time()
    model = DVIRegressor(max_steps=steps, random_state=0).fit(training[:, :-1], training[:, -1])
    seconds = time.process_time() - start
    rmse = np.sqrt(np.mean((model.predict(test[:, :-1]) - test[:, -1]) ** 2))
    return [
        name,
        f"{len(training):,}",
        model.n_steps_,
        f"{seconds:.1f}",
        f"{peak_gib():.2f}",
        f"{rmse:.3f}",
    ]


def main(arguments: Sequence[str] | None = None) -> None:
    quick = command_line(__doc__).parse_args(arguments).quick
    table, tests = generated_set() if quick else read_set("concrete")
    size, steps = (100, 2) if quick else (100_000, None)
    generated = np.random.default_rng(0).normal(size=(size + size // 10, 21))
    generated[:, -1] = np.sin(generated[:, 0]) + generated[:, 1] * generated[:, 2] + 0.1 * generated[:, -1]
    rows = [
        measure("concrete, first split", np.delete(table, tests[0], 0), table[tests[0]], steps),
        measure("20 generated features, noise 0.1", *np.split(generated, [size]), steps),
    ]
    print_table(["Data", "Rows", "Steps", "CPU seconds", "Peak memory (GiB)", "Test RMSE"], rows)


if __name__ == "__main__":
    use_one_thread()
    main()
