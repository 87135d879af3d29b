import csv
import io
import json
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from pushforward.cli import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out)))

    def column(self, name):
        return [float(row[name]) for row in self.rows]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working folder, with y = 3 a + 4 b in model.onnx and two rows in rows.csv."""
    monkeypatch.chdir(tmp_path)
    write_linear_model("model.onnx", [[3, 4]], feature_names=["a", "b"])
    (tmp_path / "rows.csv").write_text("id,a,b\n007,1,2\n008,-1,0.5\n")
    return tmp_path


@pytest.fixture
def cli(capsys):
    """Runs a command in this process. Its words are split at spaces."""

    def invoke(words, *more):
        with pytest.raises(SystemExit) as stop:
            main([*words.split(), *more])
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return invoke


@pytest.fixture
def linear_model():
    return write_linear_model


def write_linear_model(path, weight, then=None, **names):
    """An ONNX file for `x @ weight.T`, followed by the op named `then`."""
    weight = np.array(weight, dtype=np.float32)
    nodes = [helper.make_node("Gemm", ["x", "w"], ["y"], transB=1)]
    nodes += [helper.make_node(then, ["y"], ["z"])] if then else []
    ports = zip(("x", nodes[-1].output[0]), weight.shape[::-1], strict=True)
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["rows", n]) for name, n in ports)
    graph = helper.make_graph(nodes, "linear", [x], [y], [numpy_helper.from_array(weight, "w")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    helper.set_model_props(model, {key: json.dumps(value) for key, value in names.items()})
    onnx.save(model, path)
