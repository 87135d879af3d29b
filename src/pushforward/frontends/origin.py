"""The source of a network, kept so that the network can be checked wherever it is used."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from pushforward.arrays import Floats, as_floats
from pushforward.errors import ModelError, UnsupportedError
from pushforward.frontends.meaning import meaning_at, with_meaning
from pushforward.frontends.runtime import DISAGREEMENT, InBatches, Run, Trial, foreign_network
from pushforward.graph import ops
from pushforward.graph.folding import frozen
from pushforward.graph.network import Network
from pushforward.graph.passes import classifier_head, without_head

if TYPE_CHECKING:
    from torch import Tensor

_ROUNDING = "the rounding of an integer input that is uncertain, or not a whole number"
# Of rows that come in a batch, so many are checked.
_MOST_CHECKED = 4


class Changeable(Protocol):
    """A source that its owner may change after it was read."""

    def was_rebuilt(self) -> bool:
        """Whether something that the graph refers to, or has a copy of, is no longer in the source."""

    def was_adjusted(self) -> bool:
        """Whether any plain setting has changed since this was last asked."""

    def trains_differently(self, trial: Trial) -> bool:
        """Whether the source is being trained in a mode in which it does not act as the graph does."""

    def read_again(self) -> "Imported": ...

    def forward(self, x: "Tensor") -> "Tensor":
        """The source's own outputs [rows, outputs], with gradients."""

    def gradients(self, net: Network, trial: Trial) -> "Gradients": ...


@dataclass(frozen=True)
class Gradients:
    """`net` is the graph, with the weights detached that get no gradient from the source.

    Attributes:
        reach_input: Whether the source passes a gradient to its input.
        agree: Whether all those that it does pass are the graph's.
    """

    net: Network
    reach_input: bool = True
    agree: bool = True


@dataclass(frozen=True)
class Imported:
    """What a reader makes of a source. `flags_blanks` says that it is known to tell the model of blanks."""

    net: Network
    trial: Trial
    changeable: Changeable | None = None
    flags_blanks: bool = False


class Origin:
    """A source and its graph. The networks that it gives have no origin, and so are not checked again."""

    def __init__(self, imported: Imported, logits: bool = False) -> None:
        self._logits = logits
        self._last: tuple[Floats, Network] | None = None
        self.imported, self._whole = imported, with_meaning(imported.net, imported.trial)
        self._net = self._finished(self._whole)

    def network(self) -> Network:
        """The network that users hold."""
        return self._net.following(self)

    def for_logits(self) -> "Origin":
        self.present()
        return Origin(self.imported, logits=True)

    def present(self, x: "np.ndarray | Tensor | None" = None) -> Network:
        """The network of the source as it is now, for rows like x. It costs microseconds if nothing changed."""
        if (changeable := self.imported.changeable) is not None:
            if changeable.was_rebuilt():
                self._adopt(changeable.read_again())
            elif x is not None and len(x) and changeable.was_adjusted():
                self._confirmed(self._as_rows(x[:_MOST_CHECKED]))
        return self._rounding if x is not None and self._needs_rounding(x) else self._net

    def checked(self, points: Floats, fractional: bool = False) -> Network:
        """The network that is right at these points [n, inputs]; a model that is random there is refused.

        A graph that agrees with the source costs one call of each. `fractional` says that an integer input
        may be no whole number, even if it is one at all these points.
        """
        net = self.present()
        if fractional or self._needs_rounding(points):
            return self._rounding
        # Several questions are often asked of one law.
        if net.live or self._last is None or not np.array_equal(self._last[0], points):
            whole, y = self._confirmed(self._as_rows(points))
            net = self._net if whole is self._whole else self._finished(whole)
            self._last = (
                points,
                net if y is None or self._logits else meaning_at(net, points, y.astype(np.float64)),
            )
        return self._last[1]

    def differentiable(self, x: "Tensor") -> Gradients:
        import torch

        net, imported = self.present(x), self.imported
        if imported.changeable is None or net.is_foreign or not torch.is_grad_enabled():
            return Gradients(net)
        found = imported.changeable.gradients(self._whole, imported.trial)
        return replace(found, net=net if found.net is self._whole else self._finished(found.net))

    def with_gradients(self, x: "Tensor") -> Network:
        found = self.differentiable(x)
        if not found.agree or (x.requires_grad and not found.reach_input):
            raise UnsupportedError(
                "The module stops or changes its gradient on some paths only, which has no counterpart in its "
                "graph. Remove that detach, no_grad or custom backward pass, or call this under torch.no_grad()."
            )
        return found.net

    def forward(self, x: "Tensor") -> "Tensor":
        found, changeable = self.differentiable(x), self.imported.changeable
        if found.agree or changeable is None:
            return found.net.forward(x if found.reach_input else x.detach())
        if self._logits:
            raise ModelError(
                "The module changes its own gradients, so those of its logits are not known. Pass a module "
                "that ends in its logits, without output='logits'."
            )
        return changeable.forward(x.reshape(len(x), *found.net.input_shape)).to(x)

    def in_runtime(self, prepare: Run, reason: str) -> Network:
        """The network that hands its rows to the source, after `prepare`."""
        return self._finished(self._foreign(self.imported.trial.after(prepare), reason))

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_last": None}

    def _adopt(self, imported: Imported) -> None:
        whole = with_meaning(imported.net, imported.trial)
        if whole.outputs.size != self._whole.outputs.size:
            raise ModelError(
                "The module has another number of outputs than when it was loaded. Load it again."
            )
        self._net = self._finished(whole)
        self.imported, self._whole = imported, whole

    @cached_property
    def _rounding(self) -> Network:
        return self._net if self._whole.is_foreign else self.in_runtime(np.copy, _ROUNDING)

    def _needs_rounding(self, x: "np.ndarray | Tensor") -> bool:
        whole = sorted(self._whole.input.whole)
        return bool(whole) and bool(
            np.modf(as_floats(x, "x").reshape(len(x), self._whole.input_size)[:, whole])[0].any()
        )

    def _as_rows(self, x: "np.ndarray | Tensor") -> Floats:
        return as_floats(x, "x").reshape(len(x), *self._whole.input_shape)

    def _confirmed(self, x: Floats) -> tuple[Network, np.ndarray | None]:
        """The whole model for rows like x, and its outputs there if the source gives any."""
        whole, first = self._whole, self.imported.trial
        if not whole.is_foreign:
            with suppress(ModelError):
                if (quick := first.together(x)).agrees_closely(frozen(whole)):
                    return whole, quick.y
        if (trial := first.where_possible(x)) is None:
            return whole, None
        if whole.is_foreign:
            return whole if trial.takes_batches() else _row_by_row(whole), trial.y
        if not trial.confirms(frozen(whole)) and self.imported.changeable is not None:
            self._adopt(self.imported.changeable.read_again())
        agrees = not self._whole.is_foreign and trial.confirms(frozen(self._whole))
        return self._whole if agrees else self._foreign(trial, DISAGREEMENT), trial.y

    def _foreign(self, trial: Trial, reason: str) -> Network:
        whole = self._whole
        net = foreign_network(trial, (reason,), None, may_hide_head=bool(classifier_head(whole.nodes)))
        return replace(whole, nodes=(whole.nodes[0], *net.nodes[1:]))

    def _finished(self, whole: Network) -> Network:
        return logits_of(whole) if self._logits else whole


def logits_of(net: Network) -> Network:
    last = net.nodes[-1].op
    if isinstance(last, ops.Foreign) and last.may_hide_head:
        raise ModelError(
            f"output='logits' needs a graph, but there is no rule for {', '.join(last.unsupported)}. "
            "Pass a model that ends in its logits, without that option."
        )
    if net.outputs.probabilities and classifier_head(net.nodes) is None:
        raise ModelError(
            "The model gives probabilities, but does not end in a softmax or sigmoid that could be left out. "
            "Load it without output='logits'."
        )
    return without_head(net)


def _row_by_row(net: Network) -> Network:
    source, model, *head = net.nodes
    assert isinstance(model.op, ops.Foreign)
    alone = replace(model, op=replace(model.op, run=InBatches(model.op.run, 1)))
    return replace(net, nodes=(source, alone, *head))
