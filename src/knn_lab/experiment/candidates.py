"""The table of candidates and the metrics of a finished search."""

import numpy as np
import pandas as pd

from knn_lab.config.parameters import TRANSFORM_PARAMETERS
from knn_lab.results.candidates import find_rising_edges
from knn_lab.results.metrics import SearchMetrics
from knn_lab.tuning.search import Search, SearchResult
from knn_lab.tuning.trial import Trial


def build_candidate_table(search_result: SearchResult) -> pd.DataFrame:
    """Return a row per candidate. A trial that was scored again on all rows has those scores."""
    trials = list({trial.number: trial for trial in search_result.trials}.values())
    sizes = [len(trial.signed_scores) for trial in trials]
    starts = np.cumulative_sum(sizes, include_initial=True)
    trial_columns = pd.DataFrame(
        [
            {"trial": trial.number, "state": trial.state, "rows": trial.rows}
            | trial.transform_params
            for trial in trials
        ],
        columns=["trial", "state", "rows", *TRANSFORM_PARAMETERS],
    ).iloc[np.repeat(np.arange(len(trials)), sizes)]
    aggregation_columns = pd.DataFrame(
        [params for trial in trials for params in trial.grid.candidates]
    )

    sign, best = search_result.final_problem.sign, search_result.best_candidate
    scores = np.full((starts[-1], max(trial.signed_scores.shape[1] for trial in trials)), np.nan)
    is_selected = np.zeros(len(scores), bool)
    for trial, start in zip(trials, starts, strict=False):
        candidate_count, fold_count = trial.signed_scores.shape
        scores[start : start + candidate_count, :fold_count] = sign * trial.signed_scores
        if trial is best.trial:
            is_selected[start + best.candidate] = True
    fold_columns = pd.DataFrame(scores).add_prefix("fold_")
    parts = [trial_columns.reset_index(drop=True), aggregation_columns, fold_columns]
    return pd.concat(parts, axis=1).assign(
        mean_score=sign * np.concatenate([trial.means for trial in trials]),
        std_score=np.concatenate([trial.signed_scores.std(axis=1) for trial in trials]),
        selected=is_selected,
    )


def collect_search_metrics(
    search: Search, search_result: SearchResult, candidates: pd.DataFrame
) -> SearchMetrics:
    best, problem = search_result.best_candidate, search_result.final_problem
    return SearchMetrics(
        best_trial=best.trial.number,
        cv_score=problem.sign * best.trial.means[best.candidate],
        cv_score_std=best.signed_fold_scores.std(),
        at_edge=find_rising_edges(candidates, problem.sign, problem.min_train_size),
        n_trials=candidates["trial"].nunique(),
        n_candidates=len(candidates),
        n_folds=len(best.signed_fold_scores),
        search_rows=len(search.subsampled_problem.rows),
        stopped_early=search_result.stopped_early,
    )


def describe_failures(trials: list[Trial]) -> list[str]:
    """Return a note on the candidates that have no score, if there are any."""
    failed_count = sum(int(np.isnan(trial.means).sum()) for trial in trials)
    if not failed_count:
        return []
    reason = next(trial.error for trial in trials if trial.error).rstrip(".")
    return [f"{failed_count:,} of the candidates have no score and could not win. {reason}."]
