"""Rewrites of a graph."""

from collections.abc import Sequence
from dataclasses import replace

from pushforward.graph import ops
from pushforward.graph.network import Network, Node


def prune(nodes: Sequence[Node], output: int) -> tuple[Node, ...]:
    """The input and the nodes that the one at `output` depends on, renumbered."""
    needed = {0, output}
    for position in range(output, 0, -1):
        if position in needed:
            needed.update(nodes[position].inputs)
    new_position = {old: new for new, old in enumerate(sorted(needed))}
    return tuple(
        replace(nodes[old], inputs=tuple(new_position[source] for source in nodes[old].inputs))
        for old in new_position
    )


def classifier_head(nodes: Sequence[Node]) -> Node | None:
    """The final softmax, log-softmax or sigmoid, looking through reshapes."""
    node = nodes[-1]
    while isinstance(node.op, ops.Reshape):
        node = nodes[node.inputs[0]]
    match node.op:
        case ops.Softmax() | ops.Smooth(kind="sigmoid"):
            return node
    return None


def ends_in_probabilities(nodes: Sequence[Node]) -> bool:
    head = classifier_head(nodes)
    return head is not None and not (isinstance(head.op, ops.Softmax) and head.op.log)


def without_head(net: Network) -> Network:
    """The network that gives the logits: `net` without a final softmax, log-softmax or sigmoid."""
    head = classifier_head(net.nodes)
    if head is None:
        return net
    outputs = replace(net.outputs, probabilities=False)
    return replace(net, nodes=prune(net.nodes, head.inputs[0]), outputs=outputs)
