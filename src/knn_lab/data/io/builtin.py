"""The built-in tables. Boston is bundled; the others are scikit-learn's."""

from dataclasses import replace
from pathlib import Path

import pyarrow as pa
lazy import sklearn.datasets

from knn_lab.config.dataset import DatasetSettings
from knn_lab.data.io.readers import read_table
from knn_lab.data.table import ReadOptions, Table, split_names
from knn_lab.exceptions import UserError
from knn_lab.utils.diagnostics import Diagnostic
from knn_lab.utils.text import suggest_choices

BOSTON_FILE = Path(__file__).parents[2] / "tables" / "boston.csv"
TARGETS_AND_TASKS = {
    "boston": ("MEDV", "regression"),
    "breast_cancer": ("diagnosis", "classification"),
    "diabetes": ("progression", "regression"),
    "digits": ("digit", "classification"),
    "iris": ("species", "classification"),
    "wine": ("cultivar", "classification"),
}
_BOSTON_CREDIT = Diagnostic(
    "source", None, "Boston housing is from Harrison and Rubinfeld (1978); MEDV is in $1,000s."
)
_BOSTON_B_DROPPED = Diagnostic(
    "column_dropped",
    "B",
    "Dropped 'B': it is derived from each town's share of Black residents, on the authors' "
    "assumption that segregation raises house prices. dataset.keep=[B] overrides this.",
)


def read_builtin(settings: DatasetSettings) -> tuple[Table, DatasetSettings]:
    """Return the table `settings.builtin`, and `settings` with its target and task."""
    name = str(settings.builtin)
    if name not in TARGETS_AND_TASKS:
        raise UserError(
            f"There is no built-in data set {name!r}. {suggest_choices(name, TARGETS_AND_TASKS)}"
        )
    target, task = TARGETS_AND_TASKS[name]
    if settings.target is None:
        task = task if settings.task == "auto" else settings.task
        settings = replace(settings, target=target, task=task)
    if name == "boston":
        return _read_boston(settings)
    load = getattr(sklearn.datasets, f"load_{name}")
    bunch = load(scaled=False) if name == "diabetes" else load()
    y = bunch.target if name == "diabetes" else bunch.target_names[bunch.target]
    columns = map(pa.array, (*bunch.data.T, y))
    return Table.from_columns(name, [*bunch.feature_names, target], columns), settings


def _read_boston(settings: DatasetSettings) -> tuple[Table, DatasetSettings]:
    table = read_table(BOSTON_FILE, ReadOptions())
    table = replace(table, source="boston", diagnostics=(_BOSTON_CREDIT,), layout_hint="")
    if {"b", "B"}.intersection(split_names([*settings.keep, settings.target], table.names)):
        return table, settings
    return table.add_diagnostics(_BOSTON_B_DROPPED), replace(settings, drop=[*settings.drop, "B"])
