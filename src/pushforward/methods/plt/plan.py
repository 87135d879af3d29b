"""A problem as PLT sees it, prepared once for both the forecast and the run."""

from functools import cached_property

from pushforward.graph.lowering import lower
from pushforward.graph.network import Network
from pushforward.graph.stages import Stages
from pushforward.laws.base import Law
from pushforward.methods.plt.patches import Patch, patches_of


class Plan:
    """The law's patches, which miss at most `tail`, and the network in the coordinates of each."""

    def __init__(self, net: Network, law: Law, tol: float, tail: float) -> None:
        self._net, self.law, self.tol = net, law, tol
        self.patches = patches_of(law, tail)
        self._stages: dict[Patch, Stages] = {}

    @cached_property
    def net(self) -> Network:
        """With its present weights, since the result evaluates it later when it is asked for draws."""
        return self._net.snapshot()

    def stages(self, patch: Patch) -> Stages:
        if patch not in self._stages:
            self._stages[patch] = lower(self.net, patch.part.embedding)
        return self._stages[patch]
