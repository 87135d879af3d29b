"""Any supported source of a model, as a network."""

from pathlib import Path
from typing import Any, Literal

from pushforward.arrays import Shape
from pushforward.graph.network import Network
from pushforward.graph.passes import without_head


def load(
    source: Any,
    *,
    output: Literal["logits"] | None = None,
    input_shape: Shape | None = None,
    allow_pickle: bool = False,
    example_shape: Shape | None = None,
) -> Network:
    """Read a trained model."""
    if isinstance(source, Network):
        net = source
    else:
        from pushforward.frontends.onnx.reader import read_onnx

        net = read_onnx(source if hasattr(source, "graph") else Path(source), input_shape)
    return without_head(net) if output == "logits" else net
