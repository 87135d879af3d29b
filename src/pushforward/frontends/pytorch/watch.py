"""What may become of a module after it was read: replaced parts, other settings, and stopped gradients."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pushforward.arrays import Floats
from pushforward.frontends.origin import Gradients, Imported
from pushforward.frontends.pytorch.randomness import seeded
from pushforward.frontends.pytorch.running import ModuleRunner, as_input, evaluating, restored
from pushforward.frontends.runtime import Trial
from pushforward.frontends.tracing.constants import Live, found_in, with_detached
from pushforward.graph import ops
from pushforward.graph.network import Network

_SETTINGS = (bool, int, float, str, FunctionType, type(None))
# Gradients agree if they differ by less than this share of their length, or of the longest one's round-off.
_AGREEMENT, _ROUND_OFF = 0.02, 1e-4


class Watch:
    """A module's state when it was read. `copied` holds each weight that the graph has only a copy of."""

    def __init__(
        self, module: nn.Module, copied: Sequence[tuple[Live, Floats]], read_again: Callable[[], Imported]
    ) -> None:
        self._module, self._copied, self.read_again = module, copied, read_again
        self._parts, self._settings = _parts(module), _settings(module)
        self._differs: dict[tuple[bool, ...], bool] = {}
        self._gradients: dict[tuple[bool, ...], Gradients] = {}

    def was_rebuilt(self) -> bool:
        parts = _parts(self._module)
        if len(parts) != len(self._parts) or any(a is not b for a, b in zip(parts, self._parts, strict=True)):
            return True
        return not all(_equal(ops.value_of(weight), copy) for weight, copy in self._copied)

    def was_adjusted(self) -> bool:
        before, self._settings = self._settings, _settings(self._module)
        return before != self._settings

    def trains_differently(self, trial: Trial) -> bool:
        modes = tuple(getattr(layer, "training", False) for layer in self._module.modules())
        if not any(modes) or not any(isinstance(p, nn.Parameter) and p.requires_grad for p in self._parts):
            return False
        if modes not in self._differs:
            self._differs[modes] = _mode_matters(
                self._module, torch.tensor(trial.x if trial.takes_batches() else trial.x[:1])
            )
        return self._differs[modes]

    def forward(self, x: Tensor) -> Tensor:
        return ModuleRunner(self._module).forward(x)

    def gradients(self, net: Network, trial: Trial) -> Gradients:
        """Compared once, as an exported program shows no `no_grad`, `detach` or custom backward pass."""
        parameters = [part for part in self._parts if isinstance(part, nn.Parameter)]
        key = tuple(parameter.requires_grad for parameter in parameters)
        if key not in self._gradients:
            learnt = [parameter for parameter in parameters if parameter.requires_grad]
            self._gradients[key] = self._compared(
                net, torch.tensor(trial.x[np.isfinite(trial.y).all(1)]), learnt
            )
        return self._gradients[key]

    def _compared(self, net: Network, rows: Tensor, parameters: Sequence[Tensor]) -> Gradients:
        if not len(rows):
            return Gradients(net)
        # One row at a time, in case the module mixes them.
        theirs = _gradients(lambda x: torch.cat([self.forward(row) for row in x.split(1)]), rows, parameters)
        ours = _gradients(net.forward, rows, parameters)
        pairs = [(a, b) for a, b in zip(theirs, ours, strict=True) if a is not None and b is not None]
        floor = _ROUND_OFF * max((float(a.norm()) for a, _ in pairs), default=0)
        half = any(parameter.element_size() < 4 for parameter in parameters)
        agree = half or not any((a - b).norm() > _AGREEMENT * a.norm() + floor for a, b in pairs)
        stopped = [p for p, a, b in zip(parameters, theirs[1:], ours[1:], strict=True) if a is None is not b]
        return Gradients(_detached(net, stopped) if stopped else net, theirs[0] is not None, agree)


@torch.no_grad()
def _mode_matters(module: nn.Module, rows: Tensor) -> bool:
    """Whether a call leaves other outputs, buffers or random state than it would in evaluation mode."""

    def traces() -> list[Tensor]:
        with restored(module), seeded(module, 0):
            y = module(as_input(rows, module))
            return [*found_in(y, Tensor), *map(torch.clone, module.buffers()), torch.get_rng_state()]

    try:
        with evaluating(module):
            expected = traces()
        pairs = zip(traces(), expected, strict=True)
        # Attention takes another route in evaluation mode, which rounds differently.
        return not all(torch.allclose(a.double(), b.double(), 1e-3, 1e-5, equal_nan=True) for a, b in pairs)
    except (RuntimeError, ValueError, TypeError):
        # It takes no such batch, or needs labels to train.
        return True


def _gradients(
    function: Callable[[Tensor], Tensor], rows: Tensor, parameters: Sequence[Tensor]
) -> list[Tensor | None]:
    """Those of a fixed mix of the outputs, by the rows and then by each parameter."""
    x = rows.clone().requires_grad_()
    y = function(x).flatten()
    if not y.requires_grad:
        return [None] * (1 + len(parameters))
    found = torch.autograd.grad(y, [x, *parameters], torch.arange(len(y)).cos().to(y), allow_unused=True)
    return [None if gradient is None else gradient.to("cpu", torch.float64) for gradient in found]


def _detached(net: Network, tensors: Sequence[Tensor]) -> Network:
    detach = partial(with_detached, tensors=tensors)
    nodes = (replace(node, op=ops.with_weights(node.op, detach)) for node in net.nodes)
    return replace(net, nodes=tuple(nodes))


def _parts(module: nn.Module) -> list[Any]:
    """Its layers and tensors, each in every place that it stands."""
    layers = [layer for _, layer in module.named_modules(remove_duplicate=False)]
    # A module keeps its parameters, buffers and hooks in dictionaries.
    tables = [
        value for layer in layers for value in vars(layer).values() if isinstance(value, dict) and value
    ]
    return layers + [
        part for table in tables for part in table.values() if isinstance(part, Tensor) or callable(part)
    ]


def _settings(module: nn.Module) -> list[Any]:
    values = (value for layer in module.modules() for value in vars(layer).values())
    return [id(v) if isinstance(v, Tensor) else v for v in values if isinstance(v, (Tensor, *_SETTINGS))]


def _equal(value: Floats, copy: Floats) -> bool:
    return value.shape == copy.shape and bool(((value == copy) | np.isnan(copy)).all())
