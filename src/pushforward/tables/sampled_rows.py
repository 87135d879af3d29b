"""A row's numbers from a stratified Sobol sample, without the set-up of `propagate`.

The sample grows until the numbers that the table shows are within `tol`. `propagate` would go on until the
whole CDF is, which takes several times as many points.
"""

import math
from collections.abc import Sequence

from pushforward.graph.network import Network
from pushforward.methods.sampling.compiled import MOST_COMPILED_OPERATIONS
from pushforward.methods.sampling.component import Component
from pushforward.methods.sampling.schedule import REPLICATES, Size
from pushforward.methods.sampling.stratum import Evaluator, Stratum
from pushforward.methods.sampling.work import network_operations
from pushforward.tables.questions import Classification, Regression
from pushforward.tables.sampled_columns import ClassSums, OutputValues

# Past these, `propagate` takes over: its set-up no longer counts, and it may know a better method.
_LEAST_TOL, _MOST_INPUTS, _MOST_VALUES = 1e-4, 256, 2**22
# Hardly any row needs fewer points than this over tol, and fewer than 256 say too little of the error.
_POINTS_PER_TOL, _FEWEST_POINTS = 16, 256
# Strata get points in proportion to this power of their weights, as suits errors that fall as points^-0.8.
_ALLOCATION_POWER = 0.75
# Components that together weigh this share of tol are left out of class probabilities, and added to the error.
_IGNORED_SHARE = 0.05


def can_sample_rows(net: Network, tol: float) -> bool:
    """Whether the work for a row is so little that its set-up matters."""
    small = network_operations(net) <= MOST_COMPILED_OPERATIONS and net.input_size <= _MOST_INPUTS
    return small and tol >= _LEAST_TOL


def sample_row(
    question: Regression | Classification, components: Sequence[Component], tol: float, seed: int
) -> list[float] | None:
    """The question's columns under a mixture of `components`; None if this cannot bring them within `tol`."""
    net = question.net
    evaluator = net.memo("evaluator of components", lambda: Evaluator(net))
    sample: OutputValues | ClassSums
    if isinstance(question, Regression):
        sample = OutputValues(question, tol)
    else:
        components, ignored = _without_lightest(components, _IGNORED_SHARE * tol)
        sample = ClassSums(net.outputs.probabilities, ignored, tol)
    weights = [component.weight for component in components]
    points, strata = Size.at_most(max(_FEWEST_POINTS, _POINTS_PER_TOL / tol)).points, list[Stratum]()
    while REPLICATES * sum(sizes := _allocate(weights, points)) * net.outputs.size <= _MOST_VALUES:
        strata = strata or [Stratum(evaluator, c, seed, k, sizes[k]) for k, c in enumerate(components)]
        for k, stratum in enumerate(strata):
            if sizes[k] > stratum.drawn:
                sample.add(k, stratum.draw(sizes[k]), stratum.round_off)
        numbers, error = sample.columns([weight / size for weight, size in zip(weights, sizes, strict=True)])
        if error <= tol:
            return numbers
        if not math.isfinite(error):
            break
        # Errors seldom fall faster than 1 / points, so this step seldom overshoots.
        points <<= math.ceil(math.log2(error / tol))
    return None


def _without_lightest(components: Sequence[Component], allowed: float) -> tuple[list[Component], float]:
    """The components that remain when the lightest go, up to the `allowed` weight; and the weight that went."""
    kept, ignored = sorted(components, key=lambda component: -component.weight), 0.0
    while ignored + kept[-1].weight <= allowed:
        ignored += kept.pop().weight
    return kept, ignored


def _allocate(weights: Sequence[float], points: int) -> list[int]:
    """A power of two for each stratum, which together are about `points`."""
    shares = [weight**_ALLOCATION_POWER for weight in weights]
    return [1 << max(1, round(math.log2(points * share / sum(shares)))) for share in shares]
