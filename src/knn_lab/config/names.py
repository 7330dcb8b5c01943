"""Validates and normalizes the names in a configuration, before any heavy import."""

from knn_lab.exceptions import UserError
from knn_lab.neighbors.metrics import METRICS
from knn_lab.utils.text import suggest_choices


def is_import_path(name: str) -> bool:
    """Return whether `name` has the form `module.attribute` or `module:attribute`."""
    return "." in name or ":" in name


def normalize_name(name: str) -> str:
    """Lowercase a built-in name. Import paths are case-sensitive."""
    return name if is_import_path(name) else name.lower()


def check_metric_name(name: str) -> None:
    """Raise UserError unless `name` is "auto", a built-in metric or an import path."""
    if name != "auto" and name not in METRICS and not is_import_path(name):
        raise UserError(
            f"There is no metric {name!r}. {suggest_choices(name, METRICS)} "
            "For a custom distance, use metric=my_module.my_function."
        )
