"""The console, and the progress of a run on it."""

import math
import sys
from collections.abc import Sequence
from datetime import timedelta
from time import monotonic
from typing import Self, TextIO

from rich import progress as rich_progress
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column

from knn_lab.results.formatting import format_number, remove_control_characters
from knn_lab.utils.progress import Progress

PLAIN_UPDATE_COUNT = 4  # lines per study, where a progress bar cannot be redrawn
MAX_RESUMED_TRIAL_SECONDS = 0.02


def open_console(stream: TextIO) -> Console:
    """Return a console that interprets no markup, so that users' text stays text."""
    if reconfigure := getattr(stream, "reconfigure", None):
        reconfigure(errors="backslashreplace")  # a label that the encoding lacks must not be fatal
    return Console(file=stream, markup=False, emoji=False, highlight=False)


def align_columns(rows: Sequence[Sequence[str]], numeric_columns: Sequence[int]) -> list[str]:
    """Return a line per row. The columns at the indices `numeric_columns` are right-aligned."""
    columns = []
    for position, column in enumerate(zip(*rows, strict=True)):
        cells = list(map(remove_control_characters, column))
        width = max(map(cell_len, cells))
        pads = [(cell, " " * (width - cell_len(cell))) for cell in cells]
        columns.append(
            [pad + cell if position in numeric_columns else cell + pad for cell, pad in pads]
        )
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]


class TerminalProgress(Progress):
    """A bar on a terminal and a few plain lines anywhere else, both on standard error."""

    def __init__(self, timeout: float | None = None) -> None:
        self._deadline = monotonic() + (timeout or math.inf)
        self._console = open_console(sys.stderr)
        self._bar = rich_progress.Progress(
            rich_progress.SpinnerColumn("line"),
            rich_progress.TextColumn("{task.description}", markup=False),
            rich_progress.BarColumn(bar_width=20),
            rich_progress.TextColumn(
                "{task.fields[status]}", markup=False, table_column=Column(no_wrap=True)
            ),
            console=self._console,
            transient=True,
            refresh_per_second=5,
            redirect_stdout=False,
            disable=not self._console.is_interactive,
        )
        self._task = self._bar.add_task("Starting", total=None, status="")
        self._checkpoint: tuple[int, float] | None = None  # trial count and time
        self._plain_update_count = 0

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def start_phase(self, text: str) -> None:
        self._checkpoint, self._plain_update_count = None, 0
        self._bar.remove_task(self._task)
        self._task = self._bar.add_task(remove_control_characters(text), total=None, status="")
        if self._bar.disable:
            self._write(text)

    def show_notice(self, text: str) -> None:
        self._write(text, style="yellow")

    def update_trials(self, done: int, total: int, best_score: float | None) -> None:
        parts = [f"{done}/{total} trials"]
        if best_score is not None:
            parts.append(f"best {format_number(best_score)}")
        if (remaining := self._estimate_remaining_time(done, total)) is not None:
            parts.append(f"{remaining} left")
        status = ", ".join(parts)
        self._bar.update(self._task, completed=done, total=total, status=status)
        due = PLAIN_UPDATE_COUNT * done // max(total, 1)
        if self._bar.disable and due > self._plain_update_count:
            self._plain_update_count = due
            self._write(f"  {status}")

    def _estimate_remaining_time(self, done: int, total: int) -> timedelta | None:
        """Extrapolate from the trials so far, except the resumed ones, which took no time."""
        now = monotonic()
        if self._checkpoint is None or now - self._checkpoint[1] < MAX_RESUMED_TRIAL_SECONDS:
            self._checkpoint = (done, now)
        start_count, start_time = self._checkpoint
        if not start_count < done < total:
            return None
        seconds = min(
            (now - start_time) / (done - start_count) * (total - done), self._deadline - now
        )
        return timedelta(seconds=max(1, round(seconds)))

    def _write(self, text: str, style: str | None = None) -> None:
        self._console.print(remove_control_characters(text), style=style, soft_wrap=True)
