"""The `refit` command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from knn_lab.results.formatting import COMMAND
lazy from knn_lab.cli.summary import print_refit_summary
lazy from knn_lab.experiment.refit_run import run_refit


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog=f"{COMMAND} refit",
        description="Fit a tuned configuration to new rows and calibrate it, with no search. "
        "The new result has no test score.",
    )
    add = parser.add_argument
    add("result_dir", metavar="RESULT_DIR", type=Path, help="the directory that a run printed")
    add("file", metavar="FILE", type=Path, help="a table with the model's columns and its target")
    add("overrides", metavar="KEY=VALUE", nargs="*", help="such as tracking.register=NAME")
    add("-o", "--output", metavar="NEW_DIR", type=Path, required=True, help="the new result")
    add("--trust", action="store_true", help="import the Python functions that the result names")
    arguments = parser.parse_intermixed_args(argv)
    output_directory = arguments.output.expanduser()
    run = run_refit(
        arguments.result_dir.expanduser(),
        arguments.file.expanduser(),
        output_directory,
        arguments.overrides,
        trust=arguments.trust,
    )
    print_refit_summary(output_directory, *run)
