"""The benchmarks of blanks and of PLT's table, in their quick form, on generated data."""

import json

import numpy as np
import onnx.parser
import pandas as pd
import pytest

from benchmarks import missing, plt_table

QUICK = plt_table.Settings(tol=1e-3, noise=5e-3, most_samples=2**16)


def table(folder, features):
    """Two classes, decided by the first of some strongly correlated features."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 1)) + 0.4 * rng.normal(size=(300, features))
    pd.DataFrame(x).assign(target=(x[:, 0] > 0).astype(int)).to_csv(folder / "generated.csv", index=False)
    return folder / "generated.csv"


def test_modelling_blanks_beats_mean_imputation_and_measure_next_beats_chance(tmp_path):
    loss = missing.losses([table(tmp_path, 4)], rows=40, splits=1).mean()
    assert loss["complete"] < loss["then measure_next"] < loss["then a random blank"] < loss["mixture"]
    assert max(loss["mixture"], loss["mice"]) < loss["mean imputation"]


def test_the_table_is_measured_and_a_broken_run_resumes(tmp_path):
    log, cases = tmp_path / "log.jsonl", list(plt_table.table_cases(table(tmp_path, 2), 2, (0.5, 1e-6)))
    records = plt_table.run(cases, QUICK, log)
    assert (records["ours l1"] < 0.02).all()
    assert records["ours l1"].mean() < records["ADF l1"].mean()
    assert "below the published in 1 of 2" in plt_table.report(records)
    log.write_text(log.read_text()[:-20])
    resumed = plt_table.run(cases, QUICK, log)
    assert list(resumed["seconds"][:3]) == list(records["seconds"][:3])
    assert resumed["ours l1"][3] == pytest.approx(records["ours l1"][3])
    assert len([json.loads(line) for line in log.read_text().splitlines()]) == 4


def test_the_authors_cases_are_read_and_lines_takes_over_from_plt(tmp_path):
    graph = """<ir_version: 8, opset_import: ["" : 17]> net (float[N, 4] x) => (float[N, 1] y)
    <float[4, 1] w = {1, 2, -1, 1}> { h = Relu(x) y = MatMul(h, w) }"""
    onnx.save(onnx.parser.parse_model(graph), tmp_path / "model.onnx")
    case = {"id": "a", "percent_uncertain": 25, "features": [0] * 4, "uncertain": [0, 1, 2, 3]}
    case |= {"centres": [[1] * 4], "kernel_covariance": np.eye(4).tolist(), "reported": {"plt": {"l1": 0.1}}}
    (tmp_path / "cases.json").write_text(json.dumps({"cases": [case] * 3}))
    records = plt_table.run(plt_table.authors_cases(tmp_path, 1), QUICK, tmp_path / "log.jsonl")
    assert list(records["method"]) == ["lines"]
    assert records["ours l1"][0] < 0.03
