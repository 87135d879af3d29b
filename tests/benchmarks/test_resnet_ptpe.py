import numpy as np
import pytest

from benchmarks import resnet_ptpe


def test_the_quick_run_is_accurate_and_resumes(tmp_path, capsys):
    arguments = ["--quick", "--network", "relu", "--variance", "100", "--output", str(tmp_path)]
    resnet_ptpe.main(arguments)
    first = capsys.readouterr()
    rows = [line.strip("| ").split(" | ") for line in first.out.splitlines() if line.startswith("| relu")]
    errors = {row[2]: float(row[5]) for row in rows}
    assert list(errors) == list(resnet_ptpe.METHODS)
    assert errors["ptpe3"] == pytest.approx(0, abs=0.03)
    resnet_ptpe.main(arguments)
    assert capsys.readouterr() == (first.out, "")


def test_each_error_stands_beside_the_published_one():
    def normal(mean, std):
        return {"mean": np.array([mean]), "cov": np.array([[std**2]])}

    entry = {"reference": normal(0, 1), "predictions": {"ptpe3": normal(9, 9), "ptpe3_8term": normal(3, 5)}}
    assert resnet_ptpe.error_cells(normal(1, 1), "ptpe3", entry) == ["1 (3)", "0 (24)", "1 (5)"]
    assert resnet_ptpe.error_cells(normal(1, 1), "auto", entry) == ["1", "0", "1"]
