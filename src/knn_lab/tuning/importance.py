"""The importance of each transform parameter, by Optuna's fANOVA."""

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.importance import FanovaImportanceEvaluator, get_param_importances
from scipy.stats import rankdata

from knn_lab.config.parameters import DEFAULT_PARAMS, TRANSFORM_PARAMETERS
from knn_lab.tuning.storage import create_study
from knn_lab.tuning.trial import Trial, compute_best_mean

MIN_TRIAL_COUNT = 5
MAX_CATEGORY_COUNT = 8
TREE_COUNT, MAX_TREE_DEPTH = 16, 6  # Optuna's defaults take seconds


def compute_parameter_importances(trials: list[Trial]) -> dict[str, float]:
    """Return the positive importances, which sum to 1, or nothing if the trials tell nothing.

    Pruned trials count too: all are ranked on the folds that they share. A parameter that does
    not apply counts as its default, or else one that few trials have would dominate.
    """
    scored = [trial for trial in trials if trial.study == "geometry" and trial.state != "failed"]
    if len(scored) < MIN_TRIAL_COUNT:
        return {}
    fold_count = min(trial.signed_scores.shape[1] for trial in scored)
    ranks = rankdata([compute_best_mean(trial.signed_scores[:, :fold_count]) for trial in scored])
    if ranks.min() == ranks.max():
        return {}
    points = [DEFAULT_PARAMS | trial.transform_params for trial in scored]
    distributions: dict[str, BaseDistribution] = {}
    for name in TRANSFORM_PARAMETERS:
        values = list(dict.fromkeys(point[name] for point in points))
        if len(values) > MAX_CATEGORY_COUNT and str not in map(type, values):
            distributions[name] = FloatDistribution(min(values), max(values))
        elif len(values) > 1:
            distributions[name] = CategoricalDistribution(values)
    study = create_study("importance", None, maximize=True)
    study.add_trials(
        optuna.trial.create_trial(
            value=float(rank),
            params={name: point[name] for name in distributions},
            distributions=distributions,
        )
        for point, rank in zip(points, ranks, strict=True)
    )
    evaluator = FanovaImportanceEvaluator(n_trees=TREE_COUNT, max_depth=MAX_TREE_DEPTH, seed=0)
    importances = get_param_importances(study, evaluator=evaluator, params=list(distributions))
    return {name: float(value) for name, value in importances.items() if value > 0}
