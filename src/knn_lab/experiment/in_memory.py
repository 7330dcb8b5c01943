"""Searching and refitting on all rows of a table, with no test split and no file."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from knn_lab.config.names import is_import_path
from knn_lab.config.schema import Settings
from knn_lab.data.dataset import Dataset
from knn_lab.exceptions import UserError
from knn_lab.experiment.preparation import prepare_tuning_problem
from knn_lab.experiment.refit import fit_tuned_model, refit_configuration
from knn_lab.experiment.resources import limit_blas_threads
from knn_lab.model.configuration import TunedConfiguration
from knn_lab.model.model import Model
from knn_lab.results.metrics import MemberMetrics
from knn_lab.tuning.executors import open_executor
from knn_lab.tuning.problem import TuningProblem
from knn_lab.tuning.search import Search

type Loader = Callable[..., Dataset]  # `load_dataset` or `load_arrays`, with its table bound


class SearchOutput(NamedTuple):
    model: Model
    best_params: dict[str, Any]
    best_score: float
    members: list[MemberMetrics]
    notes: list[str]


class RefitOutput(NamedTuple):
    model: Model
    problem: TuningProblem
    notes: list[str]


def search_in_memory(
    settings: Settings, load: Loader, *, scoring: Any, cv: Any, labels: np.ndarray | None
) -> SearchOutput:
    """Search, and fit the chosen model. The arguments are those of `prepare_tuning_problem`."""
    with limit_blas_threads(), open_executor(settings.executor, settings.n_jobs) as executor:
        data = prepare_tuning_problem(settings, load, scoring=scoring, cv=cv, labels=labels)
        search_result = Search(data.problem).run(executor)
        model, ensemble = fit_tuned_model(data.problem, search_result, executor)
    best = search_result.best_candidate
    best_score = data.problem.sign * float(best.signed_fold_scores.mean())
    notes = [data.split.describe(), *(diagnostic.message for diagnostic in data.diagnostics)]
    return SearchOutput(model, best.params, best_score, ensemble.members, notes)


def refit_in_memory(
    settings: Settings,
    load: Loader,
    configuration: TunedConfiguration,
    *,
    trust: bool,
    scoring: Any = None,
    labels: np.ndarray | None = None,
) -> RefitOutput:
    """Fit and calibrate `configuration`. Without `trust`, it may name no user's function."""
    if not trust:
        check_no_import_paths(configuration.settings, configuration.member_params)
    for name in ("metric", "weights"):  # these decide how the table is read and what is imported
        if values := [params[name] for params in configuration.member_params if name in params]:
            setattr(settings.search_space, name, values)
    with limit_blas_threads(), open_executor(settings.executor, settings.n_jobs) as executor:
        data = prepare_tuning_problem(settings, load, scoring=scoring, labels=labels)
        model = refit_configuration(data.problem, configuration, executor)
    return RefitOutput(model, data.problem, [note.message for note in data.diagnostics])


def check_no_import_paths(
    config: dict[str, Any], member_params: Sequence[dict[str, Any]] = ()
) -> None:
    """Raise `UserError` if a refit with these stored values would import a user's function."""
    keys = [("scorer", "name"), ("metric", "name"), ("split", "splitter")]
    names = [config.get(section, {}).get(key) for section, key in keys]
    names += config.get("scorer", {}).get("extra", [])
    for params in member_params:
        names += [params.get("metric"), params.get("weights")]
    for name in filter(None, names):
        if is_import_path(name) and name != "knn_lab.evaluation.scorers.half_r2":
            raise UserError(
                f"Refitting this model calls {name}, and importing that runs its code. If you "
                "trust it, pass trust=True to load_model, or --trust to the refit command."
            )
