"""Propagation of a mean and a full covariance."""

from pushforward.errors import WorkLimitError
from pushforward.graph.network import Network
from pushforward.methods.moments.activations import Expand
from pushforward.methods.moments.base import Moments
from pushforward.methods.moments.cutting import output_piece
from pushforward.methods.moments.gaussians import Gaussians
from pushforward.methods.moments.pieces import block_key, mean_key
from pushforward.methods.moments.schedule import Schedule
from pushforward.progress import Progress

# On a CPU, rows go through in chunks whose largest block has about this many entries, to stay in cache.
_CHUNK_ENTRIES = 2**20
# The temporary copies of its largest block that a task may make.
_WORKING_COPIES = 4


def propagate_full(net: Network, x: Gaussians, expand: Expand, max_gib: float) -> Moments:
    """The outputs' moments, with every covariance between units kept."""
    output = output_piece(net, x, expand)
    schedule = Schedule([mean_key(output), block_key(output, output)])
    gib = (schedule.peak + _WORKING_COPIES * schedule.largest) * x.mean.element_size() / 2**30
    check_memory(gib, max_gib, "the full covariance", "PTPE(covariance='diagonal') or method 'auto'")
    rows = int(max_gib / gib)
    chunks = x.split(
        max(1, min(rows, _CHUNK_ENTRIES // schedule.largest) if x.mean.is_cpu else min(rows, len(x.mean)))
    )
    with Progress("Propagating covariances", 100) as progress:
        percent = 100 / (schedule.work * len(chunks))
        return Moments.joined(
            [
                Moments(*schedule.run(chunk, lambda entries: progress.advance(entries * percent)))
                for chunk in chunks
            ]
        )


def check_memory(gib: float, max_gib: float, what: str, remedy: str) -> None:
    if gib > max_gib:
        raise WorkLimitError(
            f"For this network {what} needs about {gib:,.1f} GiB, and the limit is max_gib={max_gib:g}. "
            f"Use {remedy}, or raise max_gib."
        )
