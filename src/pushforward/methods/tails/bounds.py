"""Proof that an event is impossible, or certain, by interval arithmetic."""

from numbers import Real

import numpy as np

from pushforward.arrays import Floats
from pushforward.errors import UnsupportedError
from pushforward.graph import ops
from pushforward.graph.lowering import lower
from pushforward.graph.network import Network
from pushforward.graph.passes import last_step
from pushforward.laws.base import Law
from pushforward.laws.mapped import Mapped, through
from pushforward.laws.parts import Embedding
from pushforward.methods.plt.bounds import extent_within, output_extent
from pushforward.methods.plt.patches import patches_of
from pushforward.methods.tails.event import Event

# The probability that is left outside the region over which the bounds hold.
OUTSIDE = 1e-16
_MOST_PARTS = 64


def settled(event: Event) -> bool | None:
    """Whether the event holds, if that is the same for all but `OUTSIDE` of the probability."""
    if abs(event.level) >= np.finfo(float).max:
        return event.level < 0
    lowest, highest = sorted(event.sign * end for end in _ends(event.net))
    if not lowest <= event.level < highest:
        return event.level < lowest
    try:
        if (extents := _extents(event.net, event.law)) is None:
            return None
    except UnsupportedError:
        return None
    middles, radii = np.array(extents)[:, :, event.output].T
    # Round-off must not move a point mass at the end of the range to the other side of the level.
    radii += 1e-12 * (abs(middles) + radii)
    if (event.sign * middles + radii <= event.level).all():
        return False
    return True if (event.sign * middles - radii > event.level).all() else None


def _extents(net: Network, law: Law) -> list[Floats] | None:
    """The outputs' middles and half-widths [2, outputs] on each of some regions that cover the law."""
    if not isinstance(law, Mapped):
        patches = patches_of(law, OUTSIDE)
        few = len(patches) <= _MOST_PARTS
        return [output_extent(lower(net, p.part.embedding), p, False) for p in patches] if few else None
    corners = []
    for patch in patches_of(law.latent, OUTSIDE):
        embedding = patch.part.embedding
        middle, radius = embedding((patch.high + patch.low)[None] / 2)[0], (patch.high - patch.low) / 2
        corners += [middle + side * abs(embedding.basis()) @ radius for side in (-1, 1)]
    low, high = through(law.curves, np.array([np.min(corners, axis=0), np.max(corners, axis=0)]))
    stages = lower(net, Embedding((low + high) / 2, law.uncertain, (high - low)[law.uncertain] / 2))
    return [extent_within(stages, stages.entry[0].copy(), abs(stages.entry[1:]).sum(axis=0))]


def _ends(net: Network) -> tuple[float, float]:
    """What the last op confines the outputs to. It leaves no round-off, so a limit may lie on an end."""
    node = last_step(net.nodes)
    if isinstance(node.op, ops.Rectifier) and isinstance(node.op.leak, Real) and node.op.leak == 0:
        return node.op.low, node.op.high
    return (0.0, 1.0) if net.outputs.probabilities else (-np.inf, np.inf)
