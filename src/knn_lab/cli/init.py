"""The `init` command: writes a starter conf/ and a DVC pipeline for the user's dataset."""

import argparse
import re
import shutil
import subprocess
import textwrap
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from knn_lab.config.composition import compose_settings
from knn_lab.config.composition.yaml_files import format_config_file
from knn_lab.config.schema import Settings
from knn_lab.config.tracking import redact_secrets
from knn_lab.exceptions import UserError
from knn_lab.results.formatting import COMMAND
from knn_lab.results.manifest import MANIFEST_FILE, REPORT_NAMES, RESULT_NAMES
from knn_lab.results.metrics import METRICS_FILE

PLACEHOLDER_PATH = "my_table.csv"
# Written even at their defaults, since users edit them first.
STARTER_KEYS = {
    "dataset": ("path", "target", "task", "drop"),
    "split": ("group", "time"),
    "scorer": ("name",),
    "study": ("n_trials",),
}
CURVE_PARAMETERS = {"knn": "n_neighbors", "radius": "radius", "centroid": "shrink_threshold"}
APPENDED_LINES = {
    ".gitignore": (
        *("__pycache__/", ".knn_lab/", "/mlflow.db*", "/mlruns/", "/dvc_plots/"),
        *("/experiments/*/*", "!/experiments/*/metrics.json"),
    ),
    # Converted line endings would no longer match the manifest's checksum.
    ".gitattributes": ("/experiments/** -text",),
}

_EXPERIMENT_HEADER = """\
# @package _global_
# Any setting may go here. `{command} experiment={name} --cfg job` shows them all.
"""
_PIPELINE_TEMPLATE = """\
vars:
  - conf/experiment/{name}.yaml:dataset

stages:
  tune:
    # The outputs depend on output_dir and report, so change those here and below.
    cmd: >-
      python -m knn_lab --params params.yaml experiment={name}
      output_dir=experiments/{name} report={report}
    deps: # also list a test file, or a file with your own scorer, if you add one
{dependencies}
    params:
      - params.yaml:
    outs: # every file of the result, so that a checkout restores one complete run
{outputs}
    metrics:
      - experiments/{name}/metrics.json:
          cache: false

params:
  - conf/experiment/{name}.yaml

plots:
  - experiments/{name}/curve.csv:
      template: scatter
      x: {curve_parameter}
      y: score
"""
_PARAMS_FILE = """\
# What `dvc exp run -S key=value` sets, as if typed after the command. null leaves a key to conf/.
seed: null
model: null
metric: null
algorithm: null
scorer: null
search_space: null
split: null
study:
  n_trials: null
  timeout: null
"""
_DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog=f"{COMMAND} init",
        description="Write a starter conf/ and dvc.yaml in the working directory.",
        epilog=f"example: {COMMAND} init dataset.path=churn.csv dataset.target=churned",
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="settings to write")
    settings = compose_settings(parser.parse_args(argv).overrides)
    _check_settings(settings)
    has_dataset = bool(settings.dataset.path and settings.dataset.target)
    settings.dataset.path = settings.dataset.path or PLACEHOLDER_PATH
    stem = Path(settings.dataset.path).name.partition(".")[0]
    name = re.sub(r"[^\w-]+", "_", settings.name or stem).strip("_") or "my_table"

    experiment_path = Path("conf", "experiment", f"{name}.yaml")
    files = {
        experiment_path: _format_experiment(settings, name),
        Path("dvc.yaml"): _format_pipeline(settings, name),
        Path("params.yaml"): _PARAMS_FILE,
    }
    if existing := [str(path) for path in files if path.exists()]:
        raise UserError(f"init overwrites no file, and found {' and '.join(existing)}.")
    files |= _initialize_repository()
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    for file_name, lines in APPENDED_LINES.items():
        _append_missing_lines(Path(file_name), lines)

    print(f"Wrote {', '.join(map(str, files))}.")
    if not has_dataset:
        print(f"Set dataset.path and dataset.target in {experiment_path}.")
    print(f"Then run `dvc repro`, or without DVC `{COMMAND} experiment={name}`.")


def _check_settings(settings: Settings) -> None:
    path, uri = settings.dataset.path, settings.tracking.uri
    if settings.dataset.builtin:
        raise UserError("init takes no built-in dataset. Set dataset.path and dataset.target.")
    if path and not Path(path).is_file():
        raise UserError(f"dataset.path: there is no file {path}.")
    if uri and redact_secrets(uri) != uri:
        raise UserError(
            "tracking.uri contains a secret. Keep it out of conf/: set MLFLOW_TRACKING_URI."
        )


def _format_experiment(settings: Settings, name: str) -> str:
    """Return the YAML of the starter keys and of every value that differs from its default."""
    defaults = asdict(compose_settings())
    values: dict[str, Any] = {"name": name, "seed": settings.seed}
    for section, content in asdict(settings).items():
        if isinstance(content, dict):
            selected = {
                key: value
                for key, value in content.items()
                if key in STARTER_KEYS.get(section, ()) or value != defaults[section].get(key)
            }
            values |= {section: selected} if selected else {}
        elif content != defaults[section]:
            values[section] = content
    return _EXPERIMENT_HEADER.format(command=COMMAND, name=name) + format_config_file(values)


def _format_pipeline(settings: Settings, name: str) -> str:
    dependencies = ["conf", "${dataset.path}"]
    if settings.dataset.test_path:
        dependencies.append("${dataset.test_path}")
    for import_path in (settings.scorer.name, settings.metric.name):
        module = re.split(r"[:.](?=\w+$)", import_path)[0].removesuffix(".py")
        if Path(source := f"{module.replace('.', '/')}.py").is_file():
            dependencies.append(source)
    excluded = {METRICS_FILE, *(() if settings.report else REPORT_NAMES)}
    outputs = sorted({MANIFEST_FILE, *RESULT_NAMES} - excluded)
    return _PIPELINE_TEMPLATE.format(
        name=name,
        report=str(settings.report).lower(),
        dependencies=_format_yaml_list(dependencies),
        outputs=_format_yaml_list([f"experiments/{name}/{output}" for output in outputs]),
        curve_parameter=CURVE_PARAMETERS[settings.model.name],
    )


def _format_yaml_list(items: list[str]) -> str:
    return textwrap.indent(yaml.safe_dump(items, allow_unicode=True), " " * 6).rstrip()


def _initialize_repository() -> dict[Path, str]:
    """Run `git init` if needed, and return the files that `dvc init` would write if needed."""
    ancestors = [Path.cwd(), *Path.cwd().parents]
    if any((directory / ".dvc" / "config").is_file() for directory in ancestors):
        return {}
    has_git = any((directory / ".git").exists() for directory in ancestors)
    if not has_git and shutil.which("git"):
        has_git = subprocess.run(["git", "init", "--quiet"], check=False).returncode == 0
    return {
        Path(".dvc", "config"): _DVC_CONFIG + ("" if has_git else "    no_scm = true\n"),
        Path(".dvc", ".gitignore"): "/config.local\n/tmp\n/cache\n",
    }


def _append_missing_lines(path: Path, lines: Sequence[str]) -> None:
    with path.open("ab+") as file:
        file.seek(0)
        present = file.read().splitlines()
        missing = [line.encode() for line in lines if line.encode() not in present]
        file.write(b"\n".join([b""] * bool(present) + missing + [b""]) if missing else b"")
