"""The main command: one experiment, or one for each combination under `--multirun`."""

import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NoReturn
lazy from importlib.metadata import version

import yaml

from knn_lab.cli.help import format_help
from knn_lab.config.composition import compose_settings
from knn_lab.config.composition.files import read_params
from knn_lab.config.composition.overrides import check_repeated_lists, expand_sweep
from knn_lab.config.schema import Settings
from knn_lab.config.tracking import redact_secrets
from knn_lab.exceptions import UserError
from knn_lab.results.formatting import COMMAND
lazy from knn_lab.cli.compare import print_comparison
lazy from knn_lab.cli.summary import print_summary
lazy from knn_lab.cli.terminal import TerminalProgress
lazy from knn_lab.experiment.resources import precompile_kernels
lazy from knn_lab.experiment.run import run_experiment
lazy from knn_lab.tracking.tracker import Tracker
lazy from knn_lab.utils.jit import register_compile_callback

NO_DATASET_MESSAGE = f"""Name a table and the column to predict, or a built-in experiment:
  {COMMAND} dataset.path=churn.csv dataset.target=churned
  {COMMAND} experiment=boston
{COMMAND} --help lists the rest."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. Settings are typed as key=value; see {COMMAND} --help.")


def main(argv: Sequence[str]) -> None:
    options = _parse_arguments(argv)
    if options.help or options.overrides == ["help"]:
        print(format_help(options.config_dir))
        return
    if options.version:
        print("knn-lab", version("knn-lab"))
        return

    check_repeated_lists(options.overrides)
    sweep = expand_sweep(options.overrides) if options.multirun else [options.overrides]
    params = read_params(options.params) if options.params else []
    if params:
        _print_to_stderr(f"{options.params} overrides conf/ with {' '.join(params)}")
    files = {"config_file": options.config, "config_dir": options.config_dir}
    runs = [compose_settings([*params, *overrides], **files) for overrides in sweep]
    if options.cfg:
        print(*(_format_yaml(settings, options.package) for settings in runs), sep="---\n", end="")
    elif not all(settings.dataset.path or settings.dataset.builtin for settings in runs):
        raise UserError(NO_DATASET_MESSAGE)
    elif options.multirun:
        _run_sweep(runs, [" ".join(overrides) for overrides in sweep])
    else:
        _run_experiment(runs[0])


def _parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--help", "-h", action="store_true")
    parser.add_argument("--version", action="store_true")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--cfg", "-c", choices=["job"])
    parser.add_argument("--package", "-p")
    parser.add_argument("--resolve", action="store_true")  # Hydra's flag; here always on
    parser.add_argument("--config", type=Path)
    parser.add_argument("--params", type=Path)
    parser.add_argument("--config-dir", "-cd", type=Path)
    return parser.parse_intermixed_args(argv)


def _print_to_stderr(text: str) -> None:
    print(redact_secrets(text), file=sys.stderr)


def _format_yaml(settings: Settings, section: str | None) -> str:
    values = settings.to_config()
    if section is not None and not isinstance(values.get(section), dict):
        raise UserError(f"--package takes a section such as search_space, not {section!r}.")
    selected = values[section] if section else values
    return yaml.safe_dump(selected, sort_keys=False, allow_unicode=True)


def _run_experiment(settings: Settings) -> Path:
    # The tracker starts first, so that its process imports MLflow while this one imports the rest.
    with (
        Tracker(settings.tracking) as tracker,
        TerminalProgress(settings.study.timeout) as progress,
        precompile_kernels(),
    ):
        register_compile_callback(_announce_compilation)
        result = run_experiment(settings, progress=progress, tracker=tracker)
    print_summary(result)
    return result.result_dir


@cache  # prints once
def _announce_compilation() -> None:
    _print_to_stderr(
        "Compiling the search code for this machine. It is cached, so later runs start sooner."
    )


def _run_sweep(runs: list[Settings], labels: list[str]) -> None:
    """Run each experiment, continuing after a failure, and print their comparison."""
    _separate_output_dirs(runs)
    result_dirs, failures = [], []
    for number, (settings, label) in enumerate(zip(runs, labels, strict=True), start=1):
        _print_to_stderr(f"\nRun {number} of {len(runs)}: {label}")
        try:
            result_dirs.append(_run_experiment(settings))
        except UserError as error:
            failures.append(f"{label}: {error}")
    if result_dirs:
        print_comparison(result_dirs)
    if failures:
        raise UserError("\n".join([f"{len(failures)} of {len(runs)} runs failed.", *failures]))


def _separate_output_dirs(runs: list[Settings]) -> None:
    """Runs that name one directory get numbered directories inside it, as in Hydra."""
    uses = Counter(settings.output_dir for settings in runs)
    for number, settings in enumerate(runs):
        if settings.output_dir and uses[settings.output_dir] > 1:
            settings.output_dir = str(Path(settings.output_dir, str(number)))
