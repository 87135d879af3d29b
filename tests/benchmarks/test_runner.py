"""`python -m benchmarks` writes each job's block and nothing else, and the docs have a block for every job."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest

from benchmarks import __main__ as runner
from benchmarks.blocks import marked, write_block
from benchmarks.harness import span
from benchmarks.jobs import JOBS, Job

SCRIPT = """
import os, pathlib, sys
if sys.argv[1] == "fail":
    print("half a table")
    sys.exit(3)
if sys.argv[1] != "mute":
    folder = pathlib.Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    print("kept", len(list(folder.iterdir())), "threads", os.environ.get("OMP_NUM_THREADS"))
    (folder / "run.npz").touch()
"""
TOYS = {
    "fails": Job("toy fail", 1),
    "mute": Job("toy mute", 1),
    "one": Job("toy {output}", 1),
    "both": Job("toy {output}", 1, all_cores=True, by_name=True),
}


def block(name, text="old"):
    return f"<!-- benchmarks: {name} -->\n\n{text}\n\n<!-- /benchmarks -->\n"


@pytest.fixture
def page(tmp_path, monkeypatch):
    """The docs of a clone that has the toy jobs, on an idle machine of two cores."""
    for folder in ("benchmarks", "docs"):
        (tmp_path / folder).mkdir()
    (tmp_path / "benchmarks/__init__.py").touch()
    (tmp_path / "benchmarks/toy.py").write_text(SCRIPT)
    (tmp_path / "docs/page.md").write_text("Prose.\n".join(map(block, TOYS)))
    toys = {
        "ROOT": tmp_path,
        "OUTPUT": tmp_path / "output",
        "JOBS": TOYS,
        "CORES": 2,
        "busy_cores": lambda: 0,
    }
    for name, value in toys.items():
        monkeypatch.setattr(runner, name, value)
    return tmp_path / "docs/page.md"


def test_every_job_has_a_module_and_one_block_and_every_block_a_job():
    docs = runner.ROOT / "docs"
    assert sorted(name for name, _ in marked(docs)) == sorted(JOBS)
    assert sum(page.read_text("utf-8").count("<!-- benchmarks") for page in docs.glob("*.md")) == len(JOBS)
    assert all(find_spec(f"benchmarks.{job.command.split()[0]}") for job in JOBS.values())


def test_only_the_block_changes(page):
    before = page.read_text()
    write_block("one", "µs \\1 \\g<0>\n", page.parent)
    assert page.read_text("utf-8") == before.replace(block("one"), block("one", "µs \\1 \\g<0>"))


@pytest.mark.parametrize("text", ["", block("one") * 2, "<!-- benchmarks: one -->\nProse.\n" + block("both")])
def test_a_missing_repeated_or_open_block_stops_the_job_before_it_runs(page, text, capsys):
    page.write_text(text)
    assert runner.main(["one"]) == 1
    assert "It needs one" in capsys.readouterr().err
    assert page.read_text() == text
    assert not runner.OUTPUT.exists()


def test_writers_side_by_side_lose_nothing(page):
    with ThreadPoolExecutor(len(TOYS)) as pool:
        list(pool.map(lambda name: write_block(name, "new", page.parent), TOYS))
    assert page.read_text() == "Prose.\n".join(block(name, "new") for name in TOYS)


def test_a_failure_leaves_its_block_and_the_others_go_on(page, capsys):
    assert runner.main([]) == 1
    assert "python -m benchmarks fails mute\n" in capsys.readouterr().err
    text = page.read_text()
    assert [name for name in TOYS if block(name) not in text] == ["one"]
    assert "kept 0 threads 1\n\n*`python -m benchmarks one`: " in text


def test_runs_are_kept_only_on_request(page, tmp_path):
    folder = ["--output", str(tmp_path / "mine")]
    for options, kept in [([], 0), ([], 0), (["--resume"], 1), (folder, 0), (folder, 1)]:
        assert runner.main(["one", *options]) == 0
        assert f"kept {kept}" in page.read_text()
        assert page.read_text().count("resumed") == kept


def test_a_job_needs_its_cores_idle_unless_forced(page, monkeypatch, capsys):
    monkeypatch.setattr(runner, "busy_cores", lambda: 1.1)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert runner.main(["one"]) == 0
    assert runner.main(["both"]) == 1
    assert "--force" in capsys.readouterr().err
    assert "busy" not in page.read_text()
    assert runner.main(["both", "--force"]) == 0
    assert "threads None" in page.read_text()
    assert "on a busy machine" in page.read_text()


def test_an_unknown_name_stops_everything(page, capsys):
    with pytest.raises(SystemExit):
        runner.main(["one", "eno"])
    assert "no job eno" in capsys.readouterr().err
    assert block("one") in page.read_text()


def test_listing_needs_no_torch():
    code = "import sys, benchmarks.__main__ as runner; runner.main(['--list']); assert 'torch' not in sys.modules"
    listed = subprocess.check_output([sys.executable, "-c", code], cwd=runner.ROOT, text=True)
    assert all(f"| {name} |" in listed for name in JOBS)


def test_a_span_has_two_digits():
    assert [span([7280.0, 0.0512, 3]), span([35_100.0, 35_200])] == ["0.051 to 7,300", "35,000"]
