"""Proof that an event is impossible, or certain, by interval arithmetic."""

import numpy as np

from pushforward.errors import UnsupportedError
from pushforward.graph.lowering import lower
from pushforward.methods.plt.bounds import output_extent
from pushforward.methods.plt.patches import patches_of
from pushforward.methods.tails.event import Event

# The probability that is left outside the region over which the bounds hold.
OUTSIDE = 1e-16
_MOST_PARTS = 64


def settled(event: Event) -> bool | None:
    """Whether the event holds, if that is the same for all but `OUTSIDE` of the probability."""
    if abs(event.level) >= np.finfo(float).max:
        return event.level < 0
    if event.net.outputs.probabilities:
        lowest, highest = sorted([0.0, event.sign])
        if not lowest <= event.level < highest:
            return event.level < lowest
    try:
        patches = patches_of(event.law, OUTSIDE)
        if len(patches) > _MOST_PARTS:
            return None
        extents = [output_extent(lower(event.net, patch.part.embedding), patch, False) for patch in patches]
    except UnsupportedError:
        return None
    middles, radii = np.array(extents)[:, :, event.output].T
    # Round-off must not move a point mass at the end of the range to the other side of the level.
    radii += 1e-12 * (abs(middles) + radii)
    if (event.sign * middles + radii <= event.level).all():
        return False
    return True if (event.sign * middles - radii > event.level).all() else None
