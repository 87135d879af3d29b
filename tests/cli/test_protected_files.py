"""What the commands refuse to overwrite, before any work, and what a replaced file keeps."""

import os
import stat
import sys
from pathlib import Path

import pytest

from pushforward.cli import options
from pushforward.tables import workers
from tests.cli.watching import watching_rows

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions and links")

RUN = "run model.onnx rows.csv --std a=1"
WRITERS = [
    (f"{RUN} -o", "out.csv"),
    (f"{RUN} --report", "page.html"),
    ("compare model.onnx rows.csv --std a=1 --plot", "plot.png"),
]


@pytest.fixture
def no_work(monkeypatch):
    monkeypatch.setattr(options, "load_model", lambda *_: pytest.fail("The work began."))


@pytest.mark.parametrize(("words", "name"), [*WRITERS, ("demo --plot", "plot.png")])
@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize("protected", ["file", "folder"])
def test_a_read_only_file_or_folder_is_refused(cli, no_work, words, name, linked, protected):
    path = Path("signed", name)
    path.parent.mkdir()
    path.write_text("signed off")
    Path(name).symlink_to(path)
    (path if protected == "file" else path.parent).chmod(0o555)
    result = cli(f"{words} {name if linked else path}")
    assert (result.code, result.out) == (1, "")
    assert ("it is read-only" if protected == "file" else "is not writable") in result.err
    assert [file.read_text() for file in path.parent.iterdir()] == ["signed off"]


@pytest.mark.parametrize(("words", "name"), WRITERS)
@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_an_input_under_another_name_is_refused(cli, no_work, words, name, link):
    link(Path(name), "rows.csv")
    assert "would replace another file of this run" in cli(f"{words} {name}").err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-o loop.csv", "not a regular file"),
        ("-o dangling.csv", "there is no folder"),
        (f"-o {'n' * 245}.csv", "too long"),
        ("-o out.csv --report out.csv", "would replace another file"),
        ("-o out.csv --report out.csv.checkpoint", "has the name of a checkpoint"),
    ],
)
def test_a_name_that_cannot_work_is_refused(cli, no_work, words, message):
    Path("loop.csv").symlink_to("loop.csv")
    Path("dangling.csv").symlink_to("missing/out.csv")
    assert message in cli(f"{RUN} {words}").err


def test_a_file_that_is_protected_during_the_run_is_kept_and_so_are_the_answers(cli, monkeypatch):
    answer = workers.answer_chunk

    def protect(job, chunk):
        Path("out.csv").write_text("signed off")
        Path("out.csv").chmod(0o444)
        return answer(job, chunk)

    monkeypatch.setattr(workers, "answer_chunk", protect)
    assert "The 2 finished rows are kept" in cli(f"{RUN} -o out.csv").err
    assert Path("out.csv").read_text() == "signed off"


def test_a_replaced_file_keeps_its_link_permissions_and_owner(cli):
    real = Path("real.csv")
    real.touch()
    real.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(real, 1234, 5678)
    before = real.stat()
    Path("out.csv").symlink_to(real)
    assert cli(f"{RUN} -o out.csv").code == 0
    assert Path("out.csv").is_symlink()
    assert real.read_text().startswith("id,a,b,mean")
    after = real.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)


def test_the_checkpoint_of_a_private_output_is_private(cli):
    Path("rows.csv").write_text("a,b\n" + "1,2\n" * 200)
    Path("out.csv").touch(0o600)
    with watching_rows(interrupt_at=1):
        cli("run model.onnx rows.csv -o out.csv")
    assert stat.S_IMODE(Path("out.csv.checkpoint").stat().st_mode) == 0o600


def test_the_demo_overwrites_no_file_of_the_users(cli):
    assert "would be overwritten" in cli("demo --save .").err
    assert Path("rows.csv").read_text().startswith("id,a,b")
    Path("pushforward-demo.png").write_text("mine")
    assert "pushforward-demo-2.png" in cli("demo").out
    assert Path("pushforward-demo.png").read_text() == "mine"
    assert Path("pushforward-demo-2.png").read_bytes().startswith(b"\x89PNG")
