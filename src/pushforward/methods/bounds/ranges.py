"""The limits that always or never hold, by interval arithmetic. It costs one pass through the network."""

import numpy as np

from pushforward.arrays import Floats
from pushforward.errors import ModelError, UnsupportedError
from pushforward.graph.conditions import Condition, Limit, constant, limits_of, substituted
from pushforward.graph.criteria import Criterion
from pushforward.graph.lowering import lower
from pushforward.graph.network import Network
from pushforward.laws.base import Law
from pushforward.laws.mapped import Mapped, through
from pushforward.laws.parts import Embedding
from pushforward.methods.plt.bounds import extent_within, output_extent
from pushforward.methods.plt.patches import Patch, patches_of

# The probability that is left outside the region over which the ranges hold, if the law is unbounded.
_OUTSIDE = 1e-16
_MOST_PARTS = 64


def simplified(criterion: Criterion, law: Law) -> tuple[Condition, float]:
    """The condition without those limits, and the probability with which it may differ from the whole."""
    condition = substituted(criterion.condition, _known(criterion, law))
    if not (limits := limits_of(condition)):
        return condition, 0.0
    try:
        patches = patches_of(law.latent if isinstance(law, Mapped) else law, _OUTSIDE)
        if len(patches) > _MOST_PARTS and not isinstance(law, Mapped):
            return condition, 0.0
        middles, radii = np.stack(_extents(criterion.net, law, patches), axis=-1)
    except UnsupportedError:
        return condition, 0.0
    # Round-off must not move a point mass at the end of a range to the other side of a limit.
    radii += 1e-12 * (abs(middles) + radii)
    settled: dict[Limit, Condition] = {}
    for limit in limits:
        holds = np.array([limit.excess(middles - radii), limit.excess(middles + radii)]) > 0
        if holds.all() or not holds.any():
            settled[limit] = constant(holds.all())
    return substituted(condition, settled), max(patch.lost for patch in patches) * bool(settled)


def _known(criterion: Criterion, law: Law) -> dict[Limit, Condition]:
    """The limits on values that depend on no uncertain input."""
    uncertain = set(law.uncertain.tolist())
    known = [
        limit
        for limit in limits_of(criterion.condition)
        if uncertain.isdisjoint(criterion.reads[limit.output])
    ]
    if not known:
        return {}
    y = criterion.net.compute(law.from_normal(np.zeros((1, law.variates))))[0]
    if not law.variates and not np.isfinite(y).all():
        raise ModelError(f"The model gives {y} for this input. Check its weights and the input's units.")
    return {limit: constant(limit.excess(y) > 0) for limit in known if not np.isnan(y[limit.output])}


def _extents(net: Network, law: Law, patches: list[Patch]) -> list[Floats]:
    """The outputs' middles and half-widths [2, outputs] on each of some regions that cover the law."""
    if not isinstance(law, Mapped):
        return [output_extent(lower(net, p.part.embedding), p, False) for p in patches]
    corners = []
    for patch in patches:
        embedding = patch.part.embedding
        middle, radius = embedding((patch.high + patch.low)[None] / 2)[0], (patch.high - patch.low) / 2
        corners += [middle + side * abs(embedding.basis()) @ radius for side in (-1, 1)]
    low, high = through(law.curves, np.array([np.min(corners, axis=0), np.max(corners, axis=0)]))
    stages = lower(net, Embedding((low + high) / 2, law.uncertain, (high - low)[law.uncertain] / 2))
    return [extent_within(stages, stages.entry[0].copy(), abs(stages.entry[1:]).sum(axis=0))]
