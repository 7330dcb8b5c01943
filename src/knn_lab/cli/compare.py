"""The `compare` command, whose table also ends a `--multirun`."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from rich.cells import cell_len
from rich.padding import Padding

from knn_lab.cli.terminal import align_columns, open_console
from knn_lab.results.compare import compare_results
from knn_lab.results.formatting import COMMAND, remove_control_characters

NUMERIC_COLUMNS = ("CV", "test")
TEXT_COLUMNS = ("differs by", "model")


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog=f"{COMMAND} compare", description="Show finished runs side by side."
    )
    parser.add_argument(
        "result_dirs",
        nargs="+",
        type=Path,
        metavar="RESULT_DIR",
        help="a directory that a run wrote",
    )
    print_comparison(parser.parse_args(argv).result_dirs)


def print_comparison(result_dirs: Sequence[Path]) -> None:
    comparison = compare_results(result_dirs)
    console = open_console(sys.stdout)
    headings = list(comparison.rows[0])
    lines = _format_table(comparison.rows, headings)
    # On a narrow terminal the text columns move under their row, where they can wrap.
    moved = []
    if console.is_terminal and max(map(cell_len, lines)) > console.width:
        moved = [heading for heading in headings if heading in TEXT_COLUMNS]
        lines = _format_table(
            comparison.rows, [heading for heading in headings if heading not in TEXT_COLUMNS]
        )
    console.print(f"\n{lines[0]}", style="bold", soft_wrap=True)
    for line, row in zip(lines[1:], comparison.rows, strict=True):
        console.print(line, soft_wrap=True)
        if details := "; ".join(f"{heading}: {row[heading]}" for heading in moved if row[heading]):
            console.print(Padding.indent(remove_control_characters(details), 2), style="dim")
    console.print()
    for note in comparison.notes:
        console.print(remove_control_characters(note), soft_wrap=not console.is_terminal)


def _format_table(rows: list[dict[str, str]], headings: list[str]) -> list[str]:
    cells = [[row[heading] for heading in headings] for row in rows]
    return align_columns(
        [headings, *cells], numeric_columns=[headings.index(heading) for heading in NUMERIC_COLUMNS]
    )
