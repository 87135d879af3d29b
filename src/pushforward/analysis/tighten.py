"""Which tolerances to tighten, and by how much, so that an event becomes rare enough."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pushforward.analysis.probability import Question, asked, probability
from pushforward.analysis.problem import check_tolerance, input_names, loaded_problem
from pushforward.analysis.tighten_model import Trend, cheapest_step, measured_trend
from pushforward.arrays import Floats, labelled
from pushforward.errors import ArgumentError, ConvergenceWarning, UnsupportedError
from pushforward.graph.network import Network
from pushforward.laws.base import Law
from pushforward.laws.pushed import Clipped
from pushforward.laws.scaled import Scaled
from pushforward.methods.tails.response import ModelResponse
from pushforward.methods.tails.sampler import FLOOR
from pushforward.names import Names
from pushforward.progress import Progress
from pushforward.results.probability import Probability
from pushforward.sampling.growth import REPLICATES, first_size

MAX_INPUTS, MIN_FACTOR = 200, 0.01
_MOST_STEPS = 40
# In logs of factors: the limits of a step's reach, and a step that is short enough to end with.
_LONGEST, _SHORTEST, _SETTLED = 1.4, 0.002, 0.04
_ROUGH = 0.1
# The draws for slopes, and the evaluations that those may take in all.
_FEWEST_DRAWS, _MOST_DRAWS, _SLOPE_EVALUATIONS = 2**8, 2**13, 2**18
_TRIAL_DRAWS = 256


@dataclass(frozen=True, eq=False, repr=False)
class Tightening:
    """Factors on the inputs' spreads, and what they achieve.

    Attributes:
        factors: [inputs], at most 1.
        law: The inputs' law with these factors.
        probability: The event's under that law, from a fresh estimate.
        before: The same as the law was.
        costs: [inputs], each input's cost times (1 / factor - 1).
        obstacle: If the target was not reached, why. The factors are then the best that were found.
        names: The inputs'.
    """

    factors: Floats
    law: Law
    probability: Probability
    before: Probability
    costs: Floats
    obstacle: str
    names: tuple[str, ...]

    @property
    def reached(self) -> bool:
        """Whether `probability.upper` is within the target."""
        return not self.obstacle

    @property
    def cost(self) -> float:
        return float(self.costs.sum())

    def __repr__(self) -> str:
        changed = [k for k in np.argsort(self.factors, kind="stable") if self.factors[k] < 1]
        shown = [f"{self.names[k]} by {self.factors[k]:.3g}" for k in changed[:10]] + ["..."] * (
            len(changed) > 10
        )
        return (
            f"<Tightening{'' if self.reached else ', target not reached'}: {', '.join(shown) or 'none'}; "
            f"probability {self.probability.figure}, was {self.before.figure}>"
        )


def tighten(
    net: Any,
    law: Law,
    *,
    target: float,
    event: str | None = None,
    above: float | None = None,
    below: float | None = None,
    output: int | str = 0,
    costs: Any = 1.0,
    min_factors: Any = MIN_FACTOR,
    rtol: float = 0.03,
    seed: int = 0,
    max_evaluations: int | None = None,
) -> Tightening:
    """The cheapest factors on the inputs' spreads that bring an event's probability down to a target.

    Each input is drawn in towards its mean. A factor f costs the input's cost times (1 / f - 1), so halving a spread
    costs that once, and halving it again twice more. Discrete inputs and the model's own noise stay as they are. It
    takes about ten calls of `probability`, whose arguments the others are.

    Args:
        target: The highest probability that will do, from 1e-12 on.
        costs: One number, one for each input, or a dict by name in which the others have 1. An infinite cost keeps
            an input as it is.
        min_factors: The least factors that can be had, given in the same way; in a dict the others have 0.01.
        rtol: That of the fresh estimate. The aim is lower than the target by a little more than this.
        max_evaluations: For each estimate, and again for its slopes.

    Warns:
        ConvergenceWarning: If the target was not reached.
    """
    check_tolerance(target, "target")
    if target < 10 * FLOOR:
        raise ArgumentError(f"target must be at least {10 * FLOOR:g}; got {target!r}.")
    network, law = loaded_problem(net, law)
    question: dict[str, Any] = {"event": event, "above": above, "below": below, "output": output}
    question["max_evaluations"] = max_evaluations
    before = probability(network, law, **question, rtol=rtol, seed=seed)
    search = _Tightener(network, law, question, costs, min_factors, seed)
    factors, p = (np.ones(law.size), before) if before.upper <= target else search.run(before, target, rtol)
    if obstacle := "" if p.upper <= target else search.obstacle(p, target):
        message = f"tighten did not reach target={target:g}: {obstacle}. The best found is {p.figure}."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    spent = np.where(factors < 1, search.costs, 0) * (1 / factors - 1)
    return Tightening(factors, search.law_at(factors), p, before, spent, obstacle, search.names)


class _Tightener:
    """Steps by the probability's measured trend, within a reach that adapts, until a fresh estimate confirms one."""

    def __init__(
        self, net: Network, law: Law, question: dict[str, Any], costs: Any, min_factors: Any, seed: int
    ) -> None:
        self._net, self._law, self._question, self._seed = net, law, question, seed
        self._inner = law.law if isinstance(law, Clipped) else law
        self.names = input_names(net, law)[: law.size]
        self.costs, self._least = (
            self._each(costs, "costs", 1.0),
            self._each(min_factors, "min_factors", MIN_FACTOR),
        )
        if not ((self.costs >= 0).all() and ((self._least > 0) & (self._least <= 1)).all()):
            raise ArgumentError("costs must be 0 or more, and min_factors above 0 and at most 1.")
        draws = np.sort(self._inner.sample(_TRIAL_DRAWS), axis=0)
        continuous = 2 * np.count_nonzero(np.diff(draws, axis=0), axis=0) > _TRIAL_DRAWS
        continuous[[*net.categories, *net.input.whole]] = False
        self.free = np.flatnonzero(continuous & (self.costs < np.inf) & (self._least < 1))
        if len(self.free) > MAX_INPUTS:
            raise UnsupportedError(
                f"tighten takes up to {MAX_INPUTS} uncertain inputs; got {len(self.free):,}. Give the others an "
                "infinite cost."
            )
        try:
            self._centre = self._inner.mean()
        except UnsupportedError:
            self._centre = self._inner.from_normal(np.zeros((1, law.variates)))[0]

    def law_at(self, factors: Floats) -> Law:
        """A sensor's range stays as it is."""
        if (factors == 1).all():
            return self._law
        scaled = Scaled(self._inner, self._centre, factors)
        return Clipped(scaled, self._law.low, self._law.high) if isinstance(self._law, Clipped) else scaled

    def run(self, before: Probability, target: float, rtol: float) -> tuple[Floats, Probability]:
        logs = step = np.zeros(len(self.free))
        floor, reach, aim, close = np.log(self._least[self.free]), _LONGEST, target / (1 + 2 * rtol), False
        # The best so far is the cheapest that is rare enough, or else the rarest.
        best = (max(before.value, aim), 0.0), logs
        with Progress("Tightening") as progress:
            for number in range(_MOST_STEPS if len(self.free) else 0):
                progress.advance()
                chance, trend = self._assessed(logs, rtol if close else max(rtol, _ROUGH))
                prices = self.costs[self.free] * np.exp(-logs)
                best = min(best, ((max(chance, aim), float(prices.sum())), logs), key=lambda pair: pair[0])
                if trend is None:
                    # With bounded inputs, a step can leave the event out of reach altogether.
                    logs, step, reach = logs - step / 2, step / 2, abs(step).max() / 2
                    continue
                low, high, last = np.maximum(floor - logs, -reach), np.minimum(-logs, reach), step
                step, suffices = cheapest_step(trend, prices, low, high, aim)
                logs, length, close = logs + step, abs(step).max(), abs(np.log(chance / aim)) < 0.5
                if not suffices and length < min(_SETTLED, reach / 2):
                    break
                if suffices and close and length < _SETTLED:
                    factors, p = self._confirmed(logs, rtol, number)
                    if p.upper <= target:
                        return factors, p
                    aim /= 1 + rtol
                if close or step @ last < 0:
                    reach = max(length / 2, _SHORTEST)
                elif length > 0.9 * reach:
                    reach = min(1.5 * reach, _LONGEST)
        factors, p = self._confirmed(best[1], rtol, _MOST_STEPS)
        # A gain that the estimates cannot show is not worth a cost.
        return (factors, p) if p.upper < before.lower else (np.ones(self._law.size), before)

    def obstacle(self, p: Probability, target: float) -> str:
        if not p.converged and p.lower <= target:
            return "the probability could not be pinned down"
        if not len(self.free):
            return "no input can be tightened"
        if len(p.design_points) and p.value > 0.25:
            return "the event holds at or near the inputs' means, so those must move"
        own = [name for name, share in zip(p.names, p.importance, strict=True) if share > 0.1]
        return f"what is left comes from {', '.join(own)}" if own else "no factors that are allowed will do"

    def _factors(self, logs: Floats) -> Floats:
        factors = np.ones(self._law.size)
        factors[self.free] = np.where(logs > -1e-3, 1, np.maximum(np.exp(logs), self._least[self.free]))
        return factors

    def _confirmed(self, logs: Floats, rtol: float, number: int) -> tuple[Floats, Probability]:
        question = self._asked(logs, rtol, self._seed + 1 + number)
        return self._factors(logs), question.explained(question.answered())

    def _assessed(self, logs: Floats, rtol: float) -> tuple[float, Trend | None]:
        question = self._asked(logs, rtol, self._seed)
        p, guide, tail, real = question.answered(sampled=True)
        if not (guide and p.value):
            return p.value, None
        event = real or guide
        # The slopes have a limit of their own, apart from the estimate's.
        response = ModelResponse(question.criterion.net, event.response.law, event.response.limits, np.inf)
        draws = np.clip(
            (question.max_evaluations or _SLOPE_EVALUATIONS) / (1 + len(self.free)),
            _FEWEST_DRAWS,
            _MOST_DRAWS,
        )
        moved, rng = (self.free, self._centre[self.free]), np.random.default_rng(self._seed)
        proposal, count = tail and tail.proposal, REPLICATES * first_size(draws)
        return p.value, measured_trend(event, response, proposal, p.value, moved, count, rng)

    def _asked(self, logs: Floats, rtol: float, seed: int) -> Question:
        return asked(self._net, self.law_at(self._factors(logs)), **self._question, rtol=rtol, seed=seed)

    def _each(self, given: Any, name: str, default: float) -> Floats:
        if isinstance(given, Mapping):
            names, each = Names(self.names, "input"), np.full(len(self.names), default)
            for key, value in given.items():
                each[names.require(str(key), f"in {name}")] = labelled(value, name).values.item()
            return each
        each = labelled(given, name).along(-1, self.names, "the inputs").values.ravel()
        if each.size not in (1, len(self.names)):
            raise ArgumentError(f"{name} has {each.size} numbers, but there are {len(self.names)} inputs.")
        return np.broadcast_to(each, len(self.names))
