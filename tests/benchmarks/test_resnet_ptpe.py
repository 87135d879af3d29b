import numpy as np
import pytest

from benchmarks import resnet_ptpe


def test_the_quick_run_is_accurate_and_resumes(tmp_path, capsys):
    arguments = ["--quick", "--network", "relu", "--variance", "100", "--output", str(tmp_path)]
    arguments += ["--method", *resnet_ptpe.METHODS]
    resnet_ptpe.main(arguments)
    first = capsys.readouterr()
    header, _, row = (line.strip("| ").split(" | ") for line in first.out.strip().splitlines())
    errors = dict(zip(header[2:], map(float, row[2:]), strict=True))
    assert set(errors) > set(resnet_ptpe.METHODS)
    assert errors["ptpe3"] == pytest.approx(0, abs=0.03)
    resnet_ptpe.main(arguments)
    assert capsys.readouterr() == (first.out, "")


def test_each_error_stands_beside_the_published_one():
    def normal(mean, std):
        return {"mean": np.array([mean]), "cov": np.array([[std**2]])}

    entry = {"reference": normal(0, 1), "predictions": {"ptpe3": normal(9, 9), "ptpe3_8term": normal(3, 5)}}
    for method, expected in [("ptpe3", ["1 (3)", "0 (24)", "1 (5)"]), ("auto", ["1", "0", "1"])]:
        errors = ("mean", "cov", "wasserstein")
        assert [resnet_ptpe.error_cell(normal(1, 1), method, entry, error) for error in errors] == expected
