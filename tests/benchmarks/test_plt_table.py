"""The benchmark of PLT's Table 1, in its quick form, on generated data."""

import json

import numpy as np
import onnx.parser
import onnxruntime
from scipy.stats import norm

from benchmarks import joint_cases, plt_table
from benchmarks.tabular import Task


def published_cases(folder, body, centres):
    graph = f"""<ir_version: 8, opset_import: ["" : 17]> net (float[N, 4] x) => (float[N, 1] y)
    <float[4, 1] w = {{1, 2, -1, 1}}> {{ {body} }}"""
    onnx.save(onnx.parser.parse_model(graph), folder / "model.onnx")
    case = {"id": "a", "percent_uncertain": 25, "features": [0] * 4, "uncertain": [0, 1, 2, 3]}
    case |= {"centres": centres, "kernel_covariance": np.eye(4).tolist(), "reported": {"plt": {"l1": 0.1}}}
    (folder / "cases.json").write_text(json.dumps({"cases": [case]}))
    return list(joint_cases.authors_cases(folder))


def test_more_rows_only_add_work(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(plt_table, "use_one_thread", lambda: None)
    plt_table.main(["--quick", "--rows", "1", "--output", str(tmp_path)])
    first = capsys.readouterr()
    plt_table.main(["--quick", "--rows", "2", "--details", "--output", str(tmp_path)])
    second = capsys.readouterr()
    assert not set(first.err.splitlines()) & set(second.err.splitlines())
    assert len(first.err.splitlines()) == len(second.err.splitlines()) > 0
    cells = second.out.splitlines()[2].split(" | ")[1:4]
    ours, _, adf = np.array([cell.split("; ") for cell in cells], float)
    assert (ours < np.minimum(adf, 0.01)).tolist() == [True, True]
    assert "of 4 rows" in second.out
    assert "L2 / Hellinger" in second.out


def test_the_reference_counts_each_component_with_its_weight(tmp_path):
    (case,) = published_cases(tmp_path, "y = MatMul(x, w)", [[0] * 4, [0] * 4, [2] * 4])
    edges = np.linspace(-4, 9, joint_cases.BINS + 1)
    masses = joint_cases.Histogram(joint_cases.Sampler(case), edges[None], seed=0).extend(2**18).masses()
    expected = np.diff(2 * norm.cdf(edges, 0, 7**0.5) + norm.cdf(edges, 6, 7**0.5)) / 3
    assert abs(masses - expected).sum() < 0.01


def test_the_exported_network_is_the_fitted_one():
    x = np.random.default_rng(0).normal(50, 3, size=(40, 3))
    fitted = Task(list("abc"), x, x[:, 0] - x[:, 1], x, x[:, 0], classifies=False).fit((5, 4), seed=0)
    (y,) = onnxruntime.InferenceSession(plt_table.exported(fitted)).run(None, {"input": np.float32(x)})
    np.testing.assert_allclose(y[:, 0], fitted.predict(x), atol=1e-4)


def test_lines_takes_over_from_plt(tmp_path):
    cases = published_cases(tmp_path, "h = Relu(x) y = MatMul(h, w)", [[1] * 4])
    (row,) = plt_table.measure(cases, plt_table.QUICK, 1e-3, tmp_path).to_dict("records")
    assert not row["by plt"]
    assert row["ours l1"] < 0.03
