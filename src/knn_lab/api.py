"""`tune` and `load_model`."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

lazy import pandas as pd

from knn_lab.auto.tuned import TunedModel, wrap_model
from knn_lab.exceptions import UserError
from knn_lab.model.serialization import read_model
lazy from knn_lab.auto.result import TuneResult
lazy from knn_lab.config.composition import compose_settings
lazy from knn_lab.config.composition.overrides import check_repeated_lists
lazy from knn_lab.config.schema import Settings
lazy from knn_lab.data.io.frame import join_target, move_index_to_columns
lazy from knn_lab.experiment.resources import precompile_kernels
lazy from knn_lab.experiment.run import run_experiment


def tune(
    frame: Any,
    target: Any,
    overrides: Iterable[str] | Mapping[str, Any] = (),
    *,
    scorer: Any = None,
) -> TuneResult:
    """Run an experiment on a table in memory, as the command does on a file.

    Parameters
    ----------
    frame : DataFrame or ndarray of shape (n_samples, n_features)
        The table. An index of dates, or one that a setting names, counts as a column.
    target : str, int or array-like of shape (n_samples,)
        The name of the column to predict, or its values.
    overrides : iterable of str or dict, default=()
        Settings as the command takes them: `["study.n_trials=20"]` or `{"study.n_trials": 20}`.
    scorer : str, callable or None, default=None
        A scorer's name, a function `f(y_true, y_pred)` or a `make_scorer` object.

    Returns
    -------
    TuneResult
        The scores, the model and the result directory. A notebook displays its summary.

    Examples
    --------
    >>> result = tune(frame, target="churned", overrides={"seed": 1})  # doctest: +SKIP
    >>> result.model.predict(new_frame)  # doctest: +SKIP
    """
    if isinstance(overrides, Mapping):
        overrides = {**overrides, "scorer": scorer} if isinstance(scorer, str) else overrides
    else:
        overrides = [overrides] if isinstance(overrides, str) else list(overrides or ())
        overrides += [f"scorer={scorer}"] if isinstance(scorer, str) else []
        check_repeated_lists(overrides)
    keys = {override.partition("=")[0] for override in overrides}
    if isinstance(overrides, Mapping) and isinstance(section := overrides.get("dataset"), Mapping):
        keys |= {f"dataset.{key}" for key in section}
    if keys & {"dataset.path", "dataset.builtin"}:
        raise UserError("tune takes its rows from the frame: name no other table in overrides.")
    settings = compose_settings(overrides)
    settings.dataset.path = settings.dataset.builtin = None
    frame, settings.dataset.target = _build_table(frame, target, settings)

    function = None if isinstance(scorer, str) else scorer
    with precompile_kernels():
        result = run_experiment(settings, frame=frame, scorer=function)
    return TuneResult(
        **vars(result), model=wrap_model(result.saved_model, scoring=function, trust=True)
    )


def _build_table(frame: Any, target: Any, settings: Settings) -> tuple[pd.DataFrame, str]:
    """Return one DataFrame with the features and the target, and the target's name."""
    has_values = pd.api.types.is_list_like(target)
    if isinstance(frame, pd.DataFrame):
        names = [settings.dataset.id, settings.split.group, settings.split.time]
        frame = move_index_to_columns(frame, names, include_dates=True)
    elif not has_values:
        raise UserError(
            f"With a column name as target, tune takes a pandas DataFrame, not "
            f"{type(frame).__name__}. For an array, pass the target's values."
        )
    if not has_values:
        return frame, str(target)
    if len(target) != (row_count := frame.shape[0] if hasattr(frame, "shape") else len(frame)):
        raise UserError(
            f"One target is supported: the name of a column, or its {row_count:,} values. "
            f"target has {len(target):,} items."
        )
    return join_target(frame, target)


def load_model(
    result_dir: str | PathLike[str], *, trust: bool = False, allow_scale_change: bool = False
) -> TunedModel:
    """Open the model of a result directory, as a fitted scikit-learn estimator.

    Parameters
    ----------
    result_dir : str or path-like
        The directory that a run printed, or its model/ directory.
    trust : bool, default=False
        Import, and so run, the user's functions that the model names.
    allow_scale_change : bool, default=False
        Warn, and raise no error, when a column of new rows seems to be in another unit.

    Returns
    -------
    TunedClassifier or TunedRegressor

    Examples
    --------
    >>> load_model("result").predict(new_frame)  # doctest: +SKIP
    """
    path = Path(result_dir).expanduser()
    model = read_model(path, trust=trust, allow_scale_change=allow_scale_change)
    return wrap_model(model, trust=trust)
