import pytest

from benchmarks import resnet_ptpe


def test_the_quick_run_is_accurate_and_resumes(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(resnet_ptpe, "use_one_thread", lambda: None)
    arguments = ["--quick", "--network", "gelu", "--variance", "100", "--output", str(tmp_path)]
    resnet_ptpe.main(arguments)
    first = capsys.readouterr()
    rows = [line.strip("| ").split(" | ") for line in first.out.strip().splitlines()[2:]]
    errors = {row[2]: float(row[5]) for row in rows}
    assert list(errors) == list(resnet_ptpe.METHODS)
    assert errors["ptpe3"] == pytest.approx(0, abs=0.03)
    resnet_ptpe.main(arguments)
    assert capsys.readouterr() == (first.out, "")
