"""The engineer's second job: the probability of passing a limit, which is set in each row to make it 1e-6."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from scipy import stats
from scipy.special import logsumexp, ndtr
from sklearn.cluster import KMeans

import pushforward as pf
from benchmarks.checkpoints import Record, resume
from benchmarks.race import engineer, peers
from benchmarks.race.engineer import Surrogate
from benchmarks.race.track import OURS, Entrant, Race, root_mean_square

PROBABILITY = 1e-6

_ROWS = 6
_CENTRES = 7
_WIDENING = 2.0


def rare_limit(
    output: Callable[[np.ndarray], np.ndarray], dimension: int, points: int
) -> tuple[float, float]:
    """The limit that `output` of standard normals passes with `PROBABILITY`, and that one's relative noise.

    A widened normal finds the failure regions. Unit normals on clusters of its hits then measure them, with
    the widened normal kept in the mixture, so that a region that was missed would still count.
    """
    rng = np.random.default_rng(0)

    def sample(centres: np.ndarray, scales: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The limit, the points past it and their weights, from an equal mixture of normals."""
        chosen = rng.integers(len(centres), size=points)
        z = centres[chosen] + scales[chosen, None] * rng.standard_normal((points, dimension))
        y, squares = output(z), np.square(z).sum(axis=1, keepdims=True)
        distances = squares - 2 * z @ centres.T + np.square(centres).sum(axis=1)
        log_ratios = (squares - distances / scales**2) / 2 - dimension * np.log(scales)
        weights = len(centres) * np.exp(-logsumexp(log_ratios, axis=1)) / points
        order = np.argsort(-y)
        hits = order[: np.searchsorted(weights[order].cumsum(), PROBABILITY) + 1]
        return float(y[hits[-1]]), z[hits], weights[hits]

    origin = np.zeros((1, dimension))
    _, hits, weights = sample(origin, np.array([_WIDENING]))
    clusters = KMeans(_CENTRES, random_state=0).fit(hits, sample_weight=weights / weights.max())
    scales = np.array([_WIDENING, *[1] * _CENTRES])
    limit, _, weights = sample(np.vstack([origin, clusters.cluster_centers_]), scales)
    return limit, float(np.sqrt(np.square(weights / PROBABILITY).sum() - 1 / points))


def reference(surrogate: Surrogate, points: int) -> Record:
    def output(row: np.ndarray, z: np.ndarray) -> np.ndarray:
        return surrogate.model(row + engineer.measurement_errors(z))[:, 0]

    found = [
        rare_limit(partial(output, row), len(engineer.UNCERTAIN), points) for row in surrogate.rows[:_ROWS]
    ]
    limits, noises = np.transpose(found)
    return {"limits": limits, "noise": root_mean_square(noises)}


def by_pushforward(surrogate: Surrogate, row: np.ndarray, limit: float, rtol: float, seed: int) -> float:
    columns = engineer.PLACES.argmax(axis=1)
    marginals = [
        stats.uniform(x - engineer.HALF_WIDTH, 2 * engineer.HALF_WIDTH)
        if name in engineer.UNIFORM
        else stats.norm(x, engineer.STD)
        for name, x in zip(engineer.UNCERTAIN, row[columns], strict=True)
    ]
    law = pf.Partial(row, columns, pf.Joint(marginals, engineer.CORRELATION))
    return pf.probability(surrogate.net, law, above=limit, rtol=rtol, seed=seed).value


def by_openturns(surrogate: Surrogate, row: np.ndarray, limit: float, points: int, seed: int) -> float:
    """Cross-entropy importance sampling, with `points` at each level and the quantile of its own example."""
    ot = peers.openturns(seed)
    function = ot.PythonFunction(
        len(engineer.UNCERTAIN),
        1,
        func_sample=lambda errors: surrogate.model(row + np.asarray(errors) @ engineer.PLACES).astype(float),
    )
    output = ot.CompositeRandomVector(function, ot.RandomVector(engineer.openturns_errors(ot)))
    algorithm = ot.StandardSpaceCrossEntropyImportanceSampling(
        ot.ThresholdEvent(output, ot.Greater(), limit), 0.3
    )
    algorithm.setMaximumOuterSampling(1)
    algorithm.setBlockSize(points)
    algorithm.run()
    return algorithm.getResult().getProbabilityEstimate()


def by_sobol_loop(surrogate: Surrogate, row: np.ndarray, limit: float, points: int, seed: int) -> float:
    return float(np.mean(surrogate.model(row + engineer.sobol_errors(points, seed)) > limit))


def by_distprop(surrogate: Surrogate, row: np.ndarray, limit: float, _effort: None, _seed: int) -> float:
    """The tail of the normal law with its moments."""
    mean, std = engineer.linearised(surrogate, row[None])
    return ndtr((mean - limit) / std).item()


def races(folder: Path, quick: bool) -> list[Race]:
    surrogate, points = Surrogate(quick), 2 ** (15 if quick else 20)
    found = resume(folder, "tail-reference", points, partial(reference, surrogate, points))

    def each_row(answer: Callable[..., float]) -> Callable[[float | None, int], list[float]]:
        return lambda effort, seed: [
            answer(surrogate, surrogate.rows[k], float(limit), effort, seed * _ROWS + k)
            for k, limit in enumerate(found["limits"])
        ]

    def errors(answers: list[float]) -> np.ndarray:
        return np.array(answers) / PROBABILITY - 1

    entrants = [
        Entrant(OURS, each_row(by_pushforward), (0.3, 0.1, 0.03, 0.01)),
        Entrant("Sobol loop", each_row(by_sobol_loop), (2**14, 2**18)),
        Entrant("OpenTURNS", each_row(by_openturns), (1000, 3000, 8000), "openturns"),
        Entrant("distprop", each_row(by_distprop), package="distprop"),
    ]
    return [Race("Tail of 1e-6", "Relative error", entrants, errors, float(found["noise"]))]
