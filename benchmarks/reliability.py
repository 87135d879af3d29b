"""`probability` beside OpenTURNS's reliability methods: evaluations and time for a true error of 5%.

Every problem is a NumPy function with a probability in closed form or by quadrature. Each method gets the smallest
of its sizes at which the root mean square error over the seeds is within 5%; if there is none, that error is shown.
"""

import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

import pushforward as pf
from benchmarks.checkpoints import command_line
from benchmarks.harness import print_table

ERROR, SEEDS, MOST_EVALUATIONS = 0.05, 10, 10**6
sf = stats.norm.sf
Margin = Callable[[np.ndarray], np.ndarray]


class Problem(NamedTuple):
    """The `margin` of so many standard normals is above 0 with this `probability`."""

    margin: Margin
    inputs: int
    probability: float


PROBLEMS = {
    "A plane": Problem(lambda z: z.sum(axis=1) / 20**0.5 - 5, 20, sf(5)),
    "Log-normal load and strength": Problem(
        lambda z: np.exp(0.3 * z[:, 0]) - np.exp(1.5 + 0.1 * z[:, 1]), 2, sf(1.5 / 0.1**0.5)
    ),
    "A paraboloid": Problem(
        lambda z: z[:, 0] - 3.5 - 0.15 * (z[:, 1:] ** 2).sum(axis=1),
        6,
        stats.chi2(5).expect(lambda square: sf(3.5 + 0.15 * square)),
    ),
    "A product": Problem(
        lambda z: z[:, 0] * z[:, 1] - 9, 2, 2 * stats.norm.expect(lambda z: sf(9 / z), lb=0.1)
    ),
    "Four in series": Problem(lambda z: z.max(axis=1) - 4.5, 4, 1 - sf(-4.5) ** 4),
    "Three in parallel": Problem(lambda z: z.min(axis=1) - 2, 3, sf(2) ** 3),
    "A corner behind a plane": Problem(
        lambda z: np.maximum(z[:, 0] - 5, 10 * (z[:, 1:].min(axis=1) - 0.8)), 9, sf(5) + sf(0.8) ** 8
    ),
}


def ours(margin: Margin, inputs: int, seed: int, limit: int | None) -> float:
    law = pf.Normal(np.zeros(inputs), std=1.0)
    return pf.probability(margin, law, above=0, seed=seed, max_evaluations=limit).value


def theirs(method: str, margin: Margin, inputs: int, seed: int, size: int) -> float:
    import openturns as ot

    ot.Log.Show(ot.Log.NONE)
    ot.RandomGenerator.SetSeed(seed)
    function = ot.PythonFunction(inputs, 1, func_sample=lambda z: margin(np.asarray(z))[:, None])
    event = ot.ThresholdEvent(
        ot.CompositeRandomVector(function, ot.RandomVector(ot.Normal(inputs))), ot.Greater(), 0
    )
    if method == "subset":
        sampler = ot.SubsetSampling(event)
    elif method == "entropy":
        sampler = ot.StandardSpaceCrossEntropyImportanceSampling(event)
    else:
        # Off the mean, where a symmetric problem has no gradient.
        solver = ot.Cobyla()
        solver.setMaximumCallsNumber(2000)
        solver.setStartingPoint([0.1] * inputs)
        form = ot.FORM(solver, event)
        form.run()
        if method == "form":
            return form.getResult().getEventProbability()
        sampler = ot.PostAnalyticalImportanceSampling(form.getResult())
    sampler.setBlockSize(size // 10)
    sampler.setMaximumOuterSampling(10)
    sampler.setMaximumCoefficientOfVariation(0.0)
    sampler.run()
    return sampler.getResult().getProbabilityEstimate()


SIZES = [500 * 2**k for k in range(8)]
METHODS: dict[str, tuple[Callable[..., float], Sequence[Any]]] = {
    "Ours": (ours, [None]),
    "Ours, at most 4,000": (ours, [4000]),
    "FORM": (partial(theirs, "form"), [0]),
    "FORM, then sampling": (partial(theirs, "sampling"), SIZES),
    "Subset simulation": (partial(theirs, "subset"), SIZES[2:]),
    "Cross-entropy": (partial(theirs, "entropy"), SIZES[:-1]),
}


def cell(problem: Problem, run: Callable[..., float], sizes: Sequence[Any], seeds: int) -> str:
    rows = []

    def counted(z: np.ndarray) -> np.ndarray:
        rows.append(len(z))
        if len(z) > 1 and sum(rows) > seeds * MOST_EVALUATIONS:
            raise RuntimeError("It does not stop.")
        return problem.margin(z)

    for size in sizes:
        rows.clear()
        start = time.process_time()
        try:
            values = np.array([run(counted, problem.inputs, seed, size) for seed in range(seeds)])
        except (RuntimeError, TypeError):
            return "fails"
        seconds = (time.process_time() - start) / seeds
        if (error := np.sqrt(np.mean((values / problem.probability - 1) ** 2))) <= ERROR:
            return f"{sum(rows) / seeds:,.0f}; {seconds * 1e3:,.0f} ms"
    return f"{error:.0%} off" if error < 10 else f"{error:,.0f}x off"


def main(arguments: Sequence[str] | None = None) -> None:
    quick = command_line(__doc__).parse_args(arguments).quick
    methods, problems = (dict([*each.items()][: 2 if quick else None]) for each in (METHODS, PROBLEMS))

    def row(named: tuple[str, Problem]) -> list[object]:
        name, problem = named
        cells = (cell(problem, *method, 3 if quick else SEEDS) for method in methods.values())
        return [name, problem.inputs, f"{problem.probability:.1e}", *cells]

    with warnings.catch_warnings(action="ignore", category=pf.ConvergenceWarning):
        ours(*PROBLEMS["A product"][:2], 0, 4000)
        table = [row(named) for named in problems.items()]
    print_table(["Problem", "Inputs", "Probability", *methods], table)
    solved = [sum(str(cells[k]).endswith(" ms") for cells in table) for k in range(3, 3 + len(methods))]
    print(
        f"Of {len(table)} problems our default solves {solved[0]}, "
        f"and no method of OpenTURNS more than {max(solved[2:], default=0)}."
    )


if __name__ == "__main__":
    main()
