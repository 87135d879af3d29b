"""Rare events of a costly model. A surrogate does the searching, and real evaluations correct its probability.

Each round's evaluations are drawn from a proposal that was fitted on the surrogate, and teach the next one. So a
poor surrogate costs evaluations, but the estimate is unbiased with any.
"""

import numpy as np

from pushforward.arrays import Floats
from pushforward.methods.tails.event import Event
from pushforward.methods.tails.hunt import Hunt
from pushforward.methods.tails.proposal import Proposal
from pushforward.methods.tails.rounds import Control, normal_points, sample_law, sample_proposal
from pushforward.methods.tails.sampler import AIM, NO_HITS, WORK_LIMIT, Tail, TailSampler, improved, judged
from pushforward.methods.tails.search import descend, find_regions
from pushforward.methods.tails.surrogate import RadialSurrogate
from pushforward.sampling.growth import REPLICATES, first_size

# With more variates, a few thousand points teach a surrogate nothing.
MOST_VARIATES = 200
_SCALES = (0.5, 1.6, 2.4, 3.6, 5.4, 8.0)
_COMMON = 0.2
# An allowance for differences not met is part of the error, which therefore needs fewer hits than otherwise.
_TRUSTED_HITS = 40
_FIRST_ROUND, _MOST_BLIND_STEPS, _REFITS = 128, 6, 2
# After so many evaluations without a round to trust, the model is searched itself if there is room for that.
_PATIENCE, _DIRECT_ROOM = 2**12, 2**13
_SEARCH_POINTS, _TRIAL_POINTS, _MOST_POINTS = 2**16, 2**11, 2**20


def costly_probability(sampler: TailSampler, event: Event) -> tuple[Tail, Event | None]:
    """Also the event of the last surrogate, on which design points cost nothing; None if the model was searched."""
    response = event.response
    response.memory, rng = [], sampler.rng
    count = REPLICATES * first_size(min(max(128, 4 * event.variates), event.room / 4))
    plain = Tail(*sample_law(event, rng, count, sampler.progress))
    if plain.value >= _COMMON or sampler.goal.excess(*plain[:2]) <= 1:
        return sampler.common(event, plain, count), _stand_in(event)
    _explore(event, rng, count)
    tail = _corrected(sampler, event)
    if tail.error == np.inf and event.room >= _DIRECT_ROOM:
        response.memory = None
        return sampler.probability(event), None
    stand_in = _stand_in(event)
    return sampler.bounded(event, tail, plain), stand_in


def _stand_in(event: Event) -> Event:
    surrogate = RadialSurrogate(event.response, event.scales)
    return Event(surrogate, event.condition, np.ones(len(event.scales)), np.inf)


def _explore(event: Event, rng: np.random.Generator, count: int) -> None:
    """Evaluate draws from ever wider normals, until many are hits."""
    for scale in _SCALES:
        size = REPLICATES * first_size(min(count / 4 if scale < 1 else count, event.room / 8))
        z = scale * next(normal_points(event.variates, size, size, rng))
        hits = np.count_nonzero(event.margins(z) > 0)
        if scale > 1 and 6 * hits >= size:
            return


def _corrected(sampler: TailSampler, event: Event) -> Tail:
    rng, size, blind = sampler.rng, _FIRST_ROUND, 0
    tail, before, start = Tail(0.0, np.inf, NO_HITS), None, event.room
    while event.room >= 4 * REPLICATES and blind < _MOST_BLIND_STEPS:
        stand_in = _stand_in(event)
        if (proposal := _proposal(sampler, stand_in)) is None:
            event.margins(_most_promising(stand_in, rng))
            blind += 1
            continue
        size = (
            REPLICATES * first_size(size) if 2 * size <= event.room else event.room // REPLICATES * REPLICATES
        )
        many = min(16 * size, _MOST_POINTS)
        control = before and Control(
            stand_in, sample_proposal(stand_in, proposal, rng, many, sampler.progress)
        )
        last = sample_proposal(event, proposal, rng, size, sampler.progress, control)
        tail = judged(sampler.goal, proposal, before or last, last, _TRUSTED_HITS if before else np.inf)
        if sampler.goal.excess(tail.value, tail.error) <= AIM or event.room < size:
            break
        if tail.error == np.inf and start - event.room >= _PATIENCE and event.room >= _DIRECT_ROOM:
            break
        before, size = last, 2 * size
    error = tail.error + sampler.goal.slight * tail.value
    short = WORK_LIMIT if sampler.goal.excess(tail.value, error) > 1 else ""
    return tail._replace(error=error, shortfall=tail.shortfall or short)


def _proposal(sampler: TailSampler, stand_in: Event) -> Proposal | None:
    """The search, the hunt and some refits, all on the surrogate."""
    rng, proposal, chance = sampler.rng, None, 0.0

    def refitted(old: Proposal) -> tuple[Proposal, float]:
        last = sample_proposal(stand_in, old, rng, _TRIAL_POINTS, sampler.progress)
        return improved(stand_in, old, last), last.value

    if len((centres := find_regions(stand_in.within(_SEARCH_POINTS), rng).centres).z):
        proposal, chance = refitted(sampler.proposal_at(stand_in, centres))
    hunt = Hunt(stand_in.within(_SEARCH_POINTS), rng, sampler.goal.slight, _TRIAL_POINTS, sampler.progress)
    if region := hunt.region(proposal, max(chance, sampler.goal.atol, 1e-300)):
        proposal = proposal.including(region) if proposal else region
    if proposal:
        for _ in range(_REFITS):
            proposal = refitted(proposal)[0]
    return proposal


def _most_promising(stand_in: Event, rng: np.random.Generator) -> Floats:
    """Where a surrogate that shows no event comes nearest to one."""
    starts = 3 * rng.standard_normal((REPLICATES, stand_in.variates))
    return descend(stand_in.within(_SEARCH_POINTS), starts).z
