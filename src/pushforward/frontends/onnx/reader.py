"""An ONNX model as a network."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import ModelProto, NodeProto, helper

from pushforward.arrays import Shape
from pushforward.errors import ModelError, PushforwardError
from pushforward.frontends.onnx.file import answer, metadata_list, open_model, producer
from pushforward.frontends.onnx.ports import Port, column_names, find_ports, network_shape
from pushforward.frontends.onnx.session import Runner
from pushforward.frontends.onnx.walk import Walk, trace
from pushforward.frontends.runtime import Trial, checked_graph, foreign_network, named, trial_rows
from pushforward.frontends.tracing.tracer import Traced, Tracer
from pushforward.graph import ops
from pushforward.graph.network import Network


def read_onnx(source: Path | ModelProto, input_shape: Shape | None, example_shape: Shape | None) -> Network:
    try:
        model = open_model(source)
        outputs, classes = answer(model.graph)
        ports = find_ports(model.graph, input_shape, example_shape)
        net = _network(model, ports, outputs)
    except PushforwardError:
        raise
    except Exception as cause:
        # A damaged file can fail anywhere in onnx, protobuf or NumPy, which share no class of error.
        raise ModelError(f"The ONNX model is not valid: {cause!r}. Export it again.") from cause
    one_each = 1 < len(outputs) == net.outputs.size
    return named(
        net,
        metadata_list(model, "feature_names") or column_names(ports),
        metadata_list(model, "output_names") or (outputs if one_each else None),
        metadata_list(model, "classes") or classes,
    )


def _network(model: ModelProto, ports: list[Port], outputs: list[str]) -> Network:
    y, trial = _traced_and_tried(model, ports, outputs)
    net = checked_graph(y, trial)
    if isinstance(net, Network):
        return net
    runner = trial.run
    assert isinstance(runner, Runner)
    if any(port.is_text for port in ports) and not runner.categories:
        raise ModelError(
            f"The model takes text, and there is no rule for {', '.join(net)}. Encode its text columns one-hot."
        )
    head = producer(model.graph, outputs[0]) if len(outputs) == 1 else None
    if head is not None and head.op_type in ("Softmax", "LogSoftmax", "Sigmoid"):
        return _foreign_with_head(model, head, runner, trial, net)
    return foreign_network(trial, net, runner.categories)


def _traced_and_tried(model: ModelProto, ports: list[Port], outputs: list[str]) -> tuple[Traced, Trial]:
    """Tracing comes first, since it refuses absurd sizes before the runtime would allocate them."""

    def attempt(ports: list[Port]) -> tuple[Traced, Trial]:
        y = trace(model, ports, outputs)
        categories = y.tracer.categories
        rows = trial_rows(network_shape(ports), categories, _whole_columns(ports))
        return y, Trial.of(Runner.of(model, ports, outputs, categories), rows)

    if (ports[0].batch or 0) <= 1:
        return attempt(ports)
    # A fixed leading axis is a batch if the model treats its rows alike and apart.
    try:
        y, trial = attempt(ports)
        if trial.takes_batches():
            return y, trial
    except ModelError:
        pass
    return attempt([port.without_batch() for port in ports])


def _whole_columns(ports: list[Port]) -> np.ndarray:
    return np.repeat([not port.is_real for port in ports], [port.size for port in ports])


def _foreign_with_head(
    model: ModelProto, head: NodeProto, whole: Runner, trial: Trial, unsupported: tuple[str, ...]
) -> Network:
    """The runtime gives the logits and our own op the rest, so that the head can be taken off."""
    runner = Runner.of(model, whole.ports, head.input, whole.categories)
    body = foreign_network(Trial.of(runner, trial.x), unsupported, whole.categories).nodes[1]
    assert isinstance(body.op, ops.Foreign)
    rows = whole.ports[0].batch or 1
    (logits,) = runner.tensors(trial.x[:1].flatten(1).numpy().repeat(rows, 0))
    tracer = Tracer(tuple(trial.x.shape[1:]))
    tracer.nodes.append(replace(body, op=replace(body.op, may_hide_head=False)))
    tracer.categories.update(whole.categories)
    walk = Walk(model, tracer)
    shape = logits.shape if rows == 1 else (-(-len(logits) // rows), *logits.shape[1:])
    walk.define(head.input[0], Traced(tracer, 1, shape), helper.np_dtype_to_tensor_dtype(logits.dtype))
    walk.visit(head)
    y = walk.value(head.output[0])
    assert isinstance(y, Traced)
    return tracer.finish(y)
