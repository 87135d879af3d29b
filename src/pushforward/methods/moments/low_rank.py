"""Propagation of a covariance that is never held: a factor of it goes through, a few columns at a time.

Each column, or probe, costs a few evaluations. A node keeps only sums over probes, so memory does not grow
with the rank. Where the outputs are few, their rows are pulled back to the input and to every op's noise. The
input's share of their covariance is then exact, and no two shares are correlated by chance.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import chdtri
from torch import Tensor

from pushforward.evaluate.torch_affine import linear_part, times_matrix
from pushforward.evaluate.torch_rules import apply
from pushforward.graph import ops
from pushforward.graph.network import Network, Value
from pushforward.graph.nodes import Node
from pushforward.methods.moments.activations import Expand
from pushforward.methods.moments.adjoint import pull_back
from pushforward.methods.moments.checks import check_memory
from pushforward.methods.moments.coefficients import Activation
from pushforward.methods.moments.gaussians import Gaussians, OutputMoments
from pushforward.methods.moments.groups import GroupOp, groups_between
from pushforward.methods.moments.input_probes import InputProbes
from pushforward.methods.moments.probes import (
    Batches,
    GroupRule,
    ProbeRule,
    ProductRule,
    UnaryRule,
    flat,
    unflat,
)
from pushforward.progress import Progress
from pushforward.results.distances import moment_distances

# A batch's widest tensor has about this many entries, to stay in cache.
_BATCH_ENTRIES = 2**20
LEAST_BATCH, _MOST_BATCH = 32, 256
# No more outputs than this are pulled back.
_MOST_ROWS = 32
# They see each probe paired with more others, which costs far less than more probes. The rules share out so many.
_PAIRINGS = 20
# The error is estimated from so many doublings, and taken at this upper quantile of such an estimate.
_DOUBLINGS, _CONFIDENCE = 3, 0.9
# The copies of the widest batch that may be alive at once, and the numbers that a fitted unit keeps.
_WORKING_COPIES, _KEPT_NUMBERS = 7, 8

_LARGEST_POOLED = 31 * 2**20


class Rank(NamedTuple):
    """Where the rank stopped, and the estimated distance from the full result, over the outputs' spread."""

    rank: int
    error: float

    @classmethod
    def worst(cls, ranks: "Sequence[Rank]") -> "Rank":
        return cls(*map(max, zip(*ranks, strict=True)))


def propagate_low_rank(
    net: Network, x: Gaussians, expand: Expand, max_gib: float, tol: float, max_rank: int
) -> tuple[OutputMoments, Rank]:
    """The outputs' moments, and the worst of the rows' ranks.

    A row's rank doubles until its estimated distance from the full covariance's result is within `tol`.
    """
    with_gradients = torch.is_grad_enabled()
    # Pulling rows back needs autograd, which takes no tensor that was made in inference mode.
    with torch.inference_mode(False), torch.set_grad_enabled(with_gradients):
        shared = _Shared(net, expand, x.mean, max_rank)
        check_memory(shared.entries * x.mean.element_size(), max_gib, "the low-rank covariance")
        # Once glibc has freed a block of this size, it stops handing each batch's pages back to the system.
        np.empty(_LARGEST_POOLED, np.uint8)
        found = [_settled(_Stream(shared, row).doublings(max_rank), tol) for row in x.split(1)]
    moments, ranks = zip(*found, strict=True)
    return OutputMoments.joined(list(moments)), Rank.worst(ranks)


class _Shared:
    """What all rows share. `entries` is about the most numbers that are alive at once."""

    def __init__(self, net: Network, expand: Expand, like: Tensor, max_rank: int) -> None:
        self.net, self._expand, self.pulls = net, expand, net.outputs.size <= _MOST_ROWS
        self._nonlinear = {
            k: node for k, node in enumerate(net.nodes) if k and not isinstance(node.op, ops.Affine)
        }
        self._groups = {
            k: groups_between(node.op, net.nodes[node.inputs[0]].shape, node.shape, like)
            for k, node in self._nonlinear.items()
            if isinstance(node.op, GroupOp)
        }
        furthest = np.maximum.accumulate([net.last_reader[k] for k in range(len(net.nodes) - 1)])
        self._bypassed = {
            k
            for k, node in self._nonlinear.items()
            if furthest[k - 1] > k and isinstance(node.op, Activation)
        }
        example = expand(ops.Rectifier(), like.new_ones(1), like.new_ones(1))
        self._sides = 2 if self._bypassed and example.gain != example.terms[0][1] else 1
        widest = max(
            [node.size for node in net.nodes] + [g.members.numel() // 4 for g in self._groups.values()]
        )
        size = min(
            max(_BATCH_ENTRIES // (widest * (1 + self._sides)), LEAST_BATCH), _MOST_BATCH, max_rank // 4
        )
        self._size = 1 << (int(size).bit_length() - 1)
        kept = _KEPT_NUMBERS + 3 * net.outputs.size * self.pulls
        self.entries = (
            (_WORKING_COPIES + len(example.terms)) * (1 + self._sides) * self._size * widest
            + kept * sum(node.size for node in self._nonlinear.values())
            + sum(groups.entries for groups in self._groups.values())
            + 3 * net.outputs.size**2
        )

    def start(self) -> tuple[Batches, dict[int, ProbeRule]]:
        """Fresh rules, with the same draws for every row."""
        batches = Batches(self._size, self._sides, np.random.default_rng(0))

        def rule(position: int, node: Node) -> ProbeRule:
            if position in self._groups:
                return GroupRule(node, batches, self._groups[position])
            if isinstance(node.op, ops.Multiply | ops.MatMul):
                return ProductRule(node, batches)
            return UnaryRule(node, batches, self._expand, position in self._bypassed)

        return batches, {k: rule(k, node) for k, node in self._nonlinear.items()}


def _settled(doublings: Iterator[tuple[int, OutputMoments]], tol: float) -> tuple[OutputMoments, Rank]:
    """A doubling moves the result by about the error that it leaves, whose square the next one halves."""
    last, squares, error = None, np.empty(0), math.inf
    for rank, moments in doublings:
        if not all(x.isfinite().all() for x in moments):
            return moments, Rank(rank, math.inf)
        if last is not None:
            squares = np.append(squares / 2, _distance(last, moments) ** 2)[-_DOUBLINGS:]
            freedom = len(squares) * (1 + min(moments.mean.numel(), _MOST_ROWS))
            error = math.sqrt(squares.mean() * freedom / chdtri(freedom, _CONFIDENCE))
        last = moments
        if error <= tol:
            break
    return moments, Rank(rank, error)


def _distance(before: OutputMoments, after: OutputMoments) -> float:
    """The Wasserstein distance over the outputs' spread. It leaves out the correlations of many outputs."""
    means, covs = (
        torch.cat(pair).detach().double().cpu().numpy() for pair in zip(before, after, strict=True)
    )
    # Round-off in the means, which no rank would mend, is no change.
    shift = (abs(means[1] - means[0]) - 8 * torch.finfo(after.mean.dtype).eps * abs(means[1])).clip(0)
    if len(shift) <= _MOST_ROWS:
        first, second = (covs + covs.mT) / 2
        return moment_distances(shift, first, 0 * shift, second).wasserstein
    stds = covs.diagonal(0, 1, 2).clip(0) ** 0.5
    return float(np.linalg.norm([shift, stds[1] - stds[0]]) / (np.linalg.norm(stds[1]) or 1.0))


class _Stream:
    """One Gaussian on its way through the network."""

    def __init__(self, shared: _Shared, x: Gaussians) -> None:
        self._batches, self._rules = shared.start()
        self._net, self._x, self._batch, self._pulls = shared.net, x, self._batches.size, shared.pulls
        self._inputs = InputProbes(x, shared.net.input_shape, self._batch, self._batches.rng)
        self._rows: dict[int, Tensor] = {}
        # Each rule's summed variance in the outputs, and how many pairings that earns it.
        self._shares, self._pairings = dict.fromkeys(self._rules, 0.0), dict.fromkeys(self._rules, 1)
        self._rank, self._products = 0, x.mean.new_zeros((shared.net.outputs.size,) * 2)

    def doublings(self, max_rank: int) -> Iterator[tuple[int, OutputMoments]]:
        """Ranks and their results. The first batch only finds the rows."""
        self._refit()
        with Progress("Propagating a factor of the covariance", max_rank) as progress:
            while (goal := 2 * self._rank) <= max_rank:
                while self._rank + self._batch < goal:
                    self._advance(None)
                    progress.advance(self._batch)
                mean = self._refit()
                if self._pulls:
                    linear = self._x.cov_of(
                        unflat(self._rows[0], self._net.input_shape).reshape(len(self._products), -1)
                    )
                    cov = linear + self._products / (goal - self._batch)
                    self._share_out_pairings(float(cov.detach()[0].trace()) * (goal - self._batch))
                    yield goal, OutputMoments(mean, cov)
                else:
                    yield goal, OutputMoments(mean, self._products[None] / goal)

    def _share_out_pairings(self, total: float) -> None:
        most = self._batch // 2 - 1
        for position, share in self._shares.items():
            self._pairings[position] = (
                min(1 + int(_PAIRINGS * min(abs(share) / total, 1)), most) if total > 0 else 1
            )

    def _refit(self) -> Tensor:
        """Take a batch, and fit each rule as it passes to all that the rule has seen. Returns the mean."""
        mean = self._advance(self._x.mean.clone().reshape(1, *self._net.input_shape))
        assert mean is not None
        if self._pulls:
            self._pull_rows()
        return mean.reshape(1, -1)

    def _advance(self, mean: Tensor | None) -> Tensor | None:
        shape = self._net.input_shape
        start = unflat(self._batches.noiseless(flat(self._inputs.next_batch().reshape(-1, *shape))), shape)
        self._rank += self._batch
        probes, mean = self._walk((start, mean), self._step)
        if not self._pulls:
            for left, right in self._batches.pairs(probes.reshape(len(probes), -1)):
                self._add_products(left, right)
        return mean

    def _step(
        self, position: int, node: Node, *inputs: tuple[Tensor, Tensor | None]
    ) -> tuple[Tensor, Tensor | None]:
        probes, means = zip(*inputs, strict=True)
        fitting = means[0] is not None
        if isinstance(node.op, ops.Affine):
            return linear_part(node.op, *probes), apply(node.op, *means) if fitting else None
        rule = self._rules[position]
        rule, batches = self._rules[position], self._batches
        pairs = zip(*map(batches.pairs, probes), strict=True)
        first, *others = (rule.statistic(*zip(*pair, strict=True)) for pair in pairs)
        rule.total = total = sum(others, first + rule.total)
        mean = rule.fit(total / self._rank, *means) if fitting else None
        carried, shares = rule.carry(*probes), []
        for number, noise in enumerate(self._noises(position, probes)):
            if number == 0:
                carried[batches.size :].add_(noise)
            if self._rows:
                shares.append(times_matrix(flat(noise), self._rows[position]))
        if shares:
            left, right = (torch.cat([*map(side, shares)]) for side in (batches.left, batches.right))
            self._add_products(left / len(shares), right)
            self._shares[position] += float((left * right).detach().sum()) / len(shares)
        return carried, mean

    def _noises(self, position: int, probes: Sequence[Tensor]) -> Iterator[Tensor]:
        """Several pairings take both signs of the earlier noise, so that its products with the linear part cancel."""
        pairings = self._pairings[position]
        signs = (1,) if pairings == 1 else (1, -1)
        for sign in signs:
            whole = (self._batches.whole(x, sign) for x in probes)
            yield from self._rules[position].noises(pairings // len(signs), *whole)

    def _add_products(self, left: Tensor, right: Tensor) -> None:
        self._products = self._products + left.T @ right

    def _pull_rows(self) -> None:
        """The linear maps [outputs, units] to the outputs, from the input and from the noise of each rule."""
        sources, size = [0, *self._rules], self._net.outputs.size

        def linear(*changes: Tensor) -> Tensor:
            at = dict(zip(sources, changes, strict=True))

            def step(position: int, node: Node, *inputs: Tensor) -> Tensor:
                if isinstance(node.op, ops.Affine):
                    return linear_part(node.op, *inputs)
                return self._rules[position].carry(*inputs) + at[position]

            return self._walk(at[0], step)

        zeros = [self._products.new_zeros(size, *self._net.nodes[k].shape) for k in sources]
        rows = pull_back(linear, zeros, torch.eye(size).to(self._products), True)
        self._rows = dict(zip(sources, map(flat, rows), strict=True))

    def _walk(self, start: Value, step: Callable[..., Value]) -> Value:
        positions = iter(range(1, len(self._net.nodes)))
        return self._net.walk(start, lambda node, *inputs: step(next(positions), node, *inputs))
