import io
import sys

import pytest

from knn_lab.cli import terminal
from knn_lab.cli.terminal import TerminalProgress


class Screen(io.StringIO):
    def isatty(self):
        return True


def test_piped_progress_prints_few_plain_lines(capsys, monkeypatch):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    with TerminalProgress() as progress:
        progress.start_phase("Searching [bold]x\x1b[2J")
        progress.show_notice("Compiling.")
        for done in range(1001):
            progress.update_trials(done, 1000, 0.75)
    out, err = capsys.readouterr()
    lines = err.splitlines()
    assert out == ""
    assert lines[:2] == ["Searching [bold]x [2J", "Compiling."]
    assert len(lines) == 6
    assert lines[-1] == "  1000/1000 trials, best 0.7500"


@pytest.mark.parametrize(("timeout", "left"), [(None, "0:01:20"), (50, "0:00:30")])
def test_progress_bar_estimates_time_after_resume(monkeypatch, timeout, left):
    screen, now = Screen(), [0.0]
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(terminal, "monotonic", lambda: now[0])
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    with TerminalProgress(timeout) as progress:
        progress.start_phase("Searching")
        for done in range(21):  # replayed from the journal, in no time
            progress.update_trials(done, 40, 0.5)
        for done in (22, 24):
            now[0] += 10
            progress.update_trials(done, 40, 0.8125)
    assert f"24/40 trials, best 0.8125, {left} left" in screen.getvalue()
