"""Formatting of numbers, parameters, paths and users' text for display."""

import math
import shlex
import unicodedata
from pathlib import Path
from typing import Any

COMMAND = "python -m knn_lab"

# The parameters that set the size of a neighborhood. A model has exactly one.
SIZE_PARAMETER_TITLES = {
    "n_neighbors": "k",
    "radius": "radius",
    "shrink_threshold": "shrink_threshold",
}
SCORER_TITLES = {
    "r2": "R²",
    "mae": "MAE",
    "mse": "MSE",
    "rmse": "RMSE",
    "roc_auc": "ROC AUC",
    "balanced_accuracy": "balanced accuracy",
    "f1_macro": "macro F1",
    "log_loss": "log loss",
    "brier_score": "Brier score",
}
MINKOWSKI_TITLES = {"1": "Manhattan", "2": "Euclidean", "inf": "Chebyshev"}


def get_scorer_title(name: str) -> str:
    return SCORER_TITLES.get(name, name)


def format_number(value: float | None, reference: float | None = None) -> str:
    """Format with four significant digits, or with the decimals of a larger `reference`."""
    if value is None or math.isnan(value):
        return "undefined"
    magnitude = float(f"{max(abs(value), abs(reference or 0)):.3e}")
    if not 1e-4 <= magnitude < 1e12:
        return f"{value:.3e}" if magnitude else "0"
    return f"{value:z,.{max(0, 3 - math.floor(math.log10(magnitude)))}f}"


def format_interval(interval: list[float] | None) -> str:
    if not interval or None in interval:
        return "undefined"
    return " to ".join(format_number(end, max(interval, key=abs) / 10) for end in interval)


def join_words(items: list[str], conjunction: str = "and") -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def format_parameter(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return "none" if value is None else str(value)


def list_active_parameters(params: dict[str, Any]) -> list[str]:
    """Return `name=value` for each parameter that is not unset or "none"."""
    return [
        f"{name}={format_parameter(value)}"
        for name, value in params.items()
        if value not in (None, "none")
    ]


def format_parameters(params: dict[str, Any]) -> str:
    return " ".join(list_active_parameters(params))


def format_distance(params: dict[str, Any]) -> str:
    """Return the display name of the distance that `metric` and `p` select."""
    metric = params.get("metric", "minkowski")
    if metric != "minkowski":
        return metric.capitalize() if metric.capitalize() in MINKOWSKI_TITLES.values() else metric
    p = format_parameter(params.get("p", 2))
    return MINKOWSKI_TITLES.get(p, f"Minkowski (p={p})")


def abbreviate_params(params: dict[str, Any]) -> str:
    """Return the size, weighting and distance in a few words, such as "k=7 distance p=1"."""
    words = [
        f"{title}={format_parameter(params[name])}"
        for name, title in SIZE_PARAMETER_TITLES.items()
        if name in params
    ]
    distance = f"p={format_parameter(params['p'])}" if "p" in params else params.get("metric")
    return " ".join(filter(None, [*words, params.get("weights"), distance]))


def select_index_parameters(speed: dict[str, Any]) -> dict[str, Any]:
    """Return `algorithm` from speed.json, and `leaf_size` if the algorithm is a tree."""
    names = ["algorithm"] if speed["algorithm"] == "brute" else ["algorithm", "leaf_size"]
    return {name: speed[name] for name in names}


def remove_control_characters(text: object) -> str:
    """Replace the characters that a terminal would interpret, or XML reject, with spaces."""
    return "".join(
        " "
        if unicodedata.category(character) in ("Cc", "Cs") or character in "\ufffe\uffff"
        else character
        for character in str(text)
    )


def shorten_path(path: Path) -> str:
    """Return `path` relative to the working directory, if it is inside it."""
    absolute = path.absolute()
    return str(absolute.relative_to(Path.cwd()) if absolute.is_relative_to(Path.cwd()) else path)


def format_command(*arguments: str | Path) -> str:
    words = [shorten_path(word) if isinstance(word, Path) else word for word in arguments]
    return f"{COMMAND} {shlex.join(words)}"


def format_predict_command(result_directory: Path) -> str:
    return format_command("predict", result_directory, "new.csv", "-o", "predictions.csv")
