"""The probability of an event, with a relative error however rare it is, or between guaranteed bounds."""

import math
import warnings
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from pushforward.analysis.problem import (
    check_seed,
    check_tolerance,
    checked_as_loaded,
    checked_problem,
    input_names,
    loaded_problem,
)
from pushforward.arrays import as_floats
from pushforward.errors import ArgumentError, ConvergenceWarning, UnsupportedError
from pushforward.evaluate.compiled import compiles
from pushforward.evaluate.work import (
    PER_SECOND,
    affordable_rows,
    check_limit,
    measured_operations,
    network_operations,
)
from pushforward.graph.composition import own_causes
from pushforward.graph.conditions import ALWAYS, limits_of
from pushforward.graph.criteria import Criterion, limit_criterion, truth_criterion
from pushforward.graph.network import Network
from pushforward.laws.base import Law
from pushforward.laws.pushed import Clipped, Pushed
from pushforward.methods.tails.costly import MOST_VARIATES, costly_probability
from pushforward.methods.tails.event import Event, event_of
from pushforward.methods.tails.sampler import FLOOR, Tail, TailSampler, Tolerances
from pushforward.progress import Progress
from pushforward.results.distribution import output_position
from pushforward.results.info import Info
from pushforward.results.probability import Probability

_RTOL, _SECONDS = 0.1, 10.0
# The work of drawing one variate of a point and weighing it under the proposal.
_PER_VARIATE = 10_000
_LEAST_EVALUATIONS, _FEW_EVALUATIONS, _MOST_EVALUATIONS = 500, 2**14, 2**22
# What reading and checking a model may have taken of the user's limit.
_CHECKS = 128
# A model is costly from so many seconds a row on.
_COSTLY = 1e-3
# The scouts for a small continuous network, for any other, and for a table's row; and the most work for them.
_FEW_SCOUTS, _MOST_SCOUTS, _ROW_SCOUTS, _SCOUTING = 2**13, 2**18, 2**14, PER_SECOND
# The evaluations that design points may take, if they do not come with the probability.
_EXPLAINING = 2**17
_FEW_BOXES = 2**12


def probability(
    net: Any,
    law: Law,
    *,
    event: str | None = None,
    above: float | None = None,
    below: float | None = None,
    output: int | str = 0,
    method: Literal["auto", "bounds"] = "auto",
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    max_evaluations: int | None = None,
    max_seconds: float | None = None,
) -> Probability:
    """The probability of an event, down to 1e-12 with a relative error; and where the event happens.

    Args:
        net: A `Network`, or anything that `load` takes.
        law: The distribution of one input row.
        event: Comparisons joined by `and`, `or` and `not`, such as "stress > 250 or argmax(y) != 0". It has the names
            and functions of `Network.derive`.
        above, below: In place of an event, P(y > above) or P(y <= below), which match `sf` and `cdf`.
        output: The position or name of that y.
        method: "auto" is exact where PLT is affordable, and otherwise samples. "bounds" gives a guaranteed `lower`
            and `upper` by branch and bound.
        rtol: The error wanted, as a share of the probability; 0.1, unless "bounds" is given an `atol`.
        atol: The width of an interval that will also do; 1e-13. So it is the smallest probability that matters.
        seed: The same seed gives the same result.
        max_evaluations: For "auto", the most rows to put through the model; 2^22, and fewer for a large one. Below
            2^14 the search runs on a surrogate.
        max_seconds: For "bounds", when to stop; 10.

    Warns:
        ConvergenceWarning: If neither tolerance was reached. `lower` and `upper` still hold.
    """
    _check_work(method, max_evaluations, max_seconds)
    goal = _goal(method, rtol, atol)
    question = replace(
        asked(net, law, event, above, below, output, seed=seed, max_evaluations=max_evaluations), goal=goal
    )
    p = question.explained(
        question.bounded(max_seconds or _SECONDS) if method == "bounds" else question.answered()
    )
    if not p.converged:
        wanted = f"rtol={goal.rtol:g}" if goal.rtol else f"atol={goal.atol:g}"
        warnings.warn(
            f"probability did not reach {wanted}: {p.info.shortfall} It is at most {p.upper:.2g}.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return p


def asked(
    net: Any,
    law: Law,
    event: str | None,
    above: float | None,
    below: float | None,
    output: int | str,
    *,
    rtol: float = _RTOL,
    seed: int,
    max_evaluations: int | None,
) -> "Question":
    """The question that these arguments of `probability` put."""
    if sum(given is not None for given in (event, above, below)) != 1:
        raise ArgumentError(
            'Give either above or below, or else an event, such as event="y[0] < 2 or y[0] > 5".'
        )
    if event is not None and output != 0:
        raise ArgumentError("output goes with above or below. In an event, name the output, or write y[i].")
    check_seed(seed)
    net, given = loaded_problem(net, law)
    network, law = checked_as_loaded(net, given, event)
    clip = given if isinstance(given, Clipped) and not isinstance(given.law, Pushed) else None
    if event is None:
        criterion = limit_criterion(
            network, output_position(network.outputs, output), *checked_limit(above, below)
        )
    else:
        criterion = truth_criterion(network)
    return Question(criterion, law, Tolerances(rtol), seed, max_evaluations, clip=clip)


def row_probability(
    net: Network, law: Law, output: int, side: str, value: float, *, rtol: float, atol: float, seed: int
) -> Probability:
    """`probability` for one row of many: with fewer scouts, no design points and no warning."""
    network, law = checked_problem(net, law)
    criterion = limit_criterion(network, output, side, value)
    return (
        Question(criterion, law, Tolerances(rtol, atol), seed, most_scouts=_ROW_SCOUTS).answered().probability
    )


class Answer(NamedTuple):
    """`event` is where to look for design points, if there can be any, and `tail` what sampling has found.

    If that event is a surrogate's, `real` is the model's.
    """

    probability: Probability
    event: Event | None = None
    tail: Tail | None = None
    real: Event | None = None


@dataclass(frozen=True)
class Question:
    """A checked problem's event, and what is wanted of its probability."""

    criterion: Criterion
    law: Law
    goal: Tolerances
    seed: int
    max_evaluations: int | None = None
    most_scouts: int = _MOST_SCOUTS
    # The law as it was given, if `law` is what it clips.
    clip: Clipped | None = None

    def answered(self, sampled: bool = False) -> Answer:
        """By the first of these that meets the goal: the outputs' ranges, PLT (unless `sampled`), sampling."""
        # Every table imports this module, and few need the geometry behind these.
        from pushforward.analysis.probability_exact import exact_probability
        from pushforward.methods.bounds.ranges import simplified

        net, law = self.criterion.net, self.law
        condition, outside = simplified(self.criterion, law)
        if outside > self.goal.atol:
            condition, outside = self.criterion.condition, 0.0
        if not limits_of(condition):
            reason = (
                "the outputs' ranges settle the event" if law.variates else "every input is known exactly"
            )
            info = Info("bounds" if law.variates else "evaluation", "exact", reason=reason)
            return Answer(Probability(float(condition == ALWAYS), outside, info))
        event = event_of(net, law, condition, self._limit)
        exact = None if sampled else exact_probability(net, condition, law, self.goal)
        answer = Answer(exact, event.within(_EXPLAINING)) if exact else self._sampled(event)
        p = replace(answer.probability, error=answer.probability.error + outside)
        if not sampled and (not p.converged or (not p.value and p.error)):
            p = self._narrowed(p)
        return answer._replace(probability=p)

    def bounded(self, max_seconds: float) -> Answer:
        try:
            p, interrupted = self._by_boxes(max_seconds=max_seconds)
        except UnsupportedError as refusal:
            if not refusal.instead:
                raise
            # It names methods of `propagate`.
            raise type(refusal)(refusal.cause, "Use method 'auto' for an estimate.") from None
        if not (0 < p.value < 1 and self.law.variates) or interrupted:
            return Answer(p)
        net, condition, _ = self.criterion
        return Answer(p, event_of(net, self.law, condition, min(self._limit, _EXPLAINING)))

    def explained(self, answer: Answer) -> Probability:
        """With design points and importance."""
        from pushforward.methods.tails.design_points import (
            DesignPoints,
            design_points,
            directions,
            importance,
            in_inputs,
            on_the_edge,
        )

        (p, event, tail, real), net = answer, self.criterion.net
        names, own = input_names(net, self.law), self.law.size - len(net.input.causes)
        law, rng = event.response.law if event else self.law, np.random.default_rng(self.seed)
        regions = towards = DesignPoints(np.empty((0, law.variates)), np.empty(0))
        if event and p.value > 0:
            regions = design_points(event, rng, tail)
            if real:
                hits = tail.last.kept.z[tail.last.margins > 0] if tail and tail.last else regions.z[:0]
                regions = on_the_edge(real, regions, hits)
            towards = directions(event, rng, regions)
        points, shares = in_inputs(law, regions, own)
        each, causes = importance(law, towards), np.array(net.input.causes)
        return replace(
            p,
            design_points=points.clip(self.clip.low, self.clip.high) if self.clip else points,
            shares=shares,
            importance=np.r_[each[:own], [each[own:][causes == cause].sum() for cause in own_causes(net)]],
            names=names,
        )

    def _by_boxes(
        self, max_seconds: float = math.inf, max_boxes: int | None = None
    ) -> tuple[Probability, bool]:
        """Also whether the user interrupted it."""
        from pushforward.methods.bounds.method import bound_probability

        rtol, atol = self.goal
        lower, upper, boxes, cause = found = bound_probability(
            self.criterion, self.law, atol=atol, rtol=rtol, max_seconds=max_seconds, max_boxes=max_boxes
        )
        remedy = "Raise max_seconds, loosen" if cause == "time" else "Loosen"
        shortfall = cause and (
            f"the bounds are {upper - lower:.2g} apart after {boxes:,} boxes (cause: {cause}). {remedy} rtol or atol, "
            "or use method 'auto' for an estimate."
        )
        info = Info("bounds", "exact", not cause, work={"boxes": boxes}, shortfall=shortfall)
        return Probability.between(lower, upper, info), found.interrupted

    def _narrowed(self, p: Probability) -> Probability:
        """A few boxes may rule out what a search could not."""
        from pushforward.methods.bounds.method import fits_in_boxes

        # Where the goal is met, only a proof would be worth the work.
        if not compiles(self.criterion.net) or (p.converged and not fits_in_boxes(self.law)):
            return p
        try:
            proved, _ = self._by_boxes(max_boxes=_FEW_BOXES)
        except UnsupportedError:
            return p
        if proved.error < p.error and (proved.converged or not p.value):
            return replace(proved, info=replace(proved.info, reason="boxes ruled out more than the search"))
        if p.value <= proved.upper < p.upper:
            return replace(p, error=max(proved.upper - p.value, min(p.error, p.value)))
        return p

    @property
    def _limit(self) -> int:
        net = self.criterion.net
        if self.max_evaluations:
            return self.max_evaluations - _CHECKS
        affordable = affordable_rows(net, network_operations(net) + _PER_VARIATE * self.law.variates)
        return min(max(affordable, _FEW_EVALUATIONS), _MOST_EVALUATIONS)

    def _scouts(self) -> int:
        """A model that may jump needs more, since no climb leads to an island."""
        net = self.criterion.net
        affordable = _SCOUTING // max(network_operations(net), measured_operations(net))
        return min(_FEW_SCOUTS if compiles(net) else _MOST_SCOUTS, self.most_scouts, affordable)

    def _is_costly(self, event: Event) -> bool:
        if (self.max_evaluations or math.inf) < _FEW_EVALUATIONS:
            return True
        # The few rows on which the model was checked may have been held up.
        for z in np.random.default_rng(0).standard_normal((3, 16, event.variates)):
            if measured_operations(self.criterion.net) < _COSTLY * PER_SECOND:
                return False
            event.margins(z)
        return True

    def _sampled(self, event: Event) -> Answer:
        with Progress("Rare event") as progress:
            sampler = TailSampler(self.goal, np.random.default_rng(self.seed), progress, self._scouts)
            if event.variates <= MOST_VARIATES and self._is_costly(event):
                tail, stand_in = costly_probability(
                    sampler, event.within(event.room - min(_CHECKS, event.room / 8))
                )
            else:
                tail, stand_in = sampler.probability(event), None
        evaluations = event.response.evaluations
        shortfall = tail.shortfall and (
            f"{tail.shortfall}, after {evaluations:,} evaluations. "
            "Loosen rtol or atol, or raise max_evaluations."
        )
        regions = len(tail.proposal.shares) if tail.proposal else 0
        method = "sobol" if not regions else "surrogate" if stand_in else "importance_sampling"
        work = {"evaluations": evaluations, "regions": regions, "scouts": tail.scouts}
        reason = "plt is not exact for this network and law, or would cost more"
        info = Info(method, "statistical", not shortfall, reason, work, shortfall)
        p = Probability(tail.value, tail.error, info)
        return Answer(p, stand_in, tail, event) if stand_in else Answer(p, event, tail)


def _goal(method: str, rtol: float | None, atol: float | None) -> Tolerances:
    if method not in ("auto", "bounds"):
        raise ArgumentError(f"method must be 'auto' or 'bounds'; got {method!r:.80}.")
    for name, tolerance in (("rtol", rtol), ("atol", atol)):
        if tolerance is not None:
            check_tolerance(tolerance, name)
    return Tolerances(rtol or (0.0 if atol and method == "bounds" else _RTOL), atol or FLOOR)


def _check_work(method: str, max_evaluations: int | None, max_seconds: float | None) -> None:
    check_limit(max_evaluations, "max_evaluations", _LEAST_EVALUATIONS)
    if (max_evaluations if method == "bounds" else max_seconds) is not None:
        raise ArgumentError("max_evaluations goes with method 'auto', and max_seconds with method 'bounds'.")
    if max_seconds is not None and not (isinstance(max_seconds, Real) and max_seconds > 0):
        raise ArgumentError(f"max_seconds must be a number above 0; got {max_seconds!r:.80}.")


def checked_limit(above: float | None, below: float | None) -> tuple[str, float]:
    side, given = ("above", above) if below is None else ("below", below)
    limit = as_floats(given, side)
    if limit.size != 1 or math.isnan(limit.item()):
        raise ArgumentError(f"{side} must be one number; got {given!r:.80}.")
    return side, limit.item()
