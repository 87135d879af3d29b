import io

import pytest

from pushforward import progress
from pushforward.progress import Progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "quiet", "shown"), [(Terminal, 0, True), (Terminal, 1e9, False), (io.StringIO, 0, False)]
)
def test_only_the_outermost_bar_of_a_long_run_shows_and_only_on_a_terminal(monkeypatch, stream, quiet, shown):
    stderr = stream()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", stderr)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", quiet)
    with Progress("[rows]", 2) as outer, Progress("samples") as inner:
        inner.advance()
        outer.advance()
    assert ("[rows]" in stderr.getvalue()) == shown
    assert "samples" not in stderr.getvalue()
