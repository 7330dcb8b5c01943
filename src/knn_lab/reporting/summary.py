"""The sentences about a result that the terminal, the report, notebooks and MLflow share.

They are plain text, which the caller escapes. Only `format_other_scores` quotes a class label.
"""

from typing import Any, NamedTuple

from knn_lab.results.formatting import (
    format_distance,
    format_interval,
    format_number,
    format_parameter,
    format_parameters,
    get_scorer_title,
    join_words,
)
from knn_lab.results.metrics import HoldoutMetrics, RunMetrics
from knn_lab.utils.text import pluralize

BASELINE_TITLES = {
    "constant": "a constant guess",
    "knn": "untuned kNN",
    "linear": "a linear model",
    "gradient_boosting": "gradient boosting",
}


class ScoreRow(NamedTuple):
    label: str
    value: str
    comment: str


def format_headline(metrics: RunMetrics) -> str:
    if (holdout := metrics.holdout) is None:
        return "Refitted on new rows, with no test score."
    direction = "" if metrics.greater_is_better else " (lower is better)"
    return (
        f"Test {get_scorer_title(metrics.scorer)} {format_number(holdout.test_score)}{direction}, "
        f"95% interval {format_interval(holdout.test_interval)}."
    )


def describe_model(metrics: RunMetrics) -> str:
    if len(members := metrics.member_params) == 1:
        return _describe_candidate(members[0])
    return f"A weighted ensemble of {len(members)} kNN models."


def list_members(metrics: RunMetrics) -> list[tuple[str, str]]:
    """Return the weight and the parameters of each member. A single model's weight is ""."""
    if metrics.ensemble is None or len(metrics.member_params) == 1:
        return [("", format_parameters(metrics.member_params[0]))]
    return [
        (f"{member.weight:.0%}", format_parameters(member.params))
        for member in metrics.ensemble.members
    ]


def format_search_size(metrics: RunMetrics) -> str:
    search, holdout = metrics.search, metrics.holdout
    if search is None or holdout is None:
        return f"{metrics.n_train:,} training rows."
    return (
        f"{pluralize(search.n_candidates, 'candidate')} in {pluralize(search.n_trials, 'trial')}; "
        f"{metrics.n_train:,} training and {holdout.n_test:,} test rows."
    )


def list_scores(metrics: RunMetrics) -> list[ScoreRow]:
    """Return each estimate of the model's score, with how far to trust it."""
    search, holdout = metrics.search, metrics.holdout
    if search is None or holdout is None:
        return []
    scorer = get_scorer_title(metrics.scorer)
    direction = "" if metrics.greater_is_better else "; lower is better"
    cv_score, cv_comment = search.cv_score, "optimistic: it chose the model"
    if (ensemble := metrics.ensemble) and len(ensemble.members) > 1:
        cv_score, side = ensemble.cv_score, "better" if ensemble.gain >= 0 else "worse"
        difference = format_number(abs(ensemble.gain), cv_score)
        cv_comment = f"optimistic; {difference} {side} than the best single model"
    rows = [
        ScoreRow(
            f"Test {scorer}",
            format_number(holdout.test_score),
            f"95% interval {format_interval(holdout.test_interval)}{direction}",
        ),
        ScoreRow(f"CV {scorer}", format_number(cv_score), cv_comment),
    ]
    if nested := holdout.nested:
        comment = (
            f"± {format_number(nested.std)} over {pluralize(len(nested.scores), 'outer fold')}; "
            "estimates the whole tuning procedure"
        )
        rows.append(ScoreRow(f"Nested {scorer}", format_number(nested.mean), comment))
    if interval := holdout.prediction_interval:
        comment = (
            f"of test rows lie in their {interval.level:.0%} prediction interval "
            f"(mean width {format_number(interval.mean_width)})"
        )
        rows.append(ScoreRow("Coverage", f"{interval.coverage:.1%}", comment))
    if sets := holdout.prediction_set:
        comment = (
            f"of test rows lie in their {sets.level:.0%} prediction set "
            f"(mean size {sets.mean_size:.2f})"
        )
        rows.append(ScoreRow("Coverage", f"{sets.coverage:.1%}", comment))
    return rows


def format_other_scores(scorer: str, holdout: HoldoutMetrics) -> str:
    """Return the test metrics other than `scorer`."""
    scores = ", ".join(
        f"{get_scorer_title(name)} {format_number(score)}"
        for name, score in holdout.test_metrics.items()
        if name != scorer
    )
    positive_class = holdout.positive_class
    return scores if positive_class is None else f"{scores} (positive class: {positive_class})"


def list_recalls(holdout: HoldoutMetrics) -> list[tuple[str, float]]:
    """Return each class's label and test recall, lowest first."""
    return sorted((holdout.recall_by_class or {}).items(), key=lambda item: item[1])


def list_baselines(holdout: HoldoutMetrics) -> list[ScoreRow]:
    rows = []
    for name, baseline in holdout.baselines.items():
        if abs(baseline.gap) > 0:
            side = "better" if baseline.wins else "worse"
            noise = "within noise" if baseline.within_noise else "beyond noise"
            comment = f"{side} by {format_number(abs(baseline.gap), holdout.test_score)}, {noise}"
        else:
            comment = "the same score" if baseline.gap == 0 else "cannot be compared"
        score = format_number(baseline.test_score, holdout.test_score)
        rows.append(ScoreRow(BASELINE_TITLES[name].removeprefix("a "), score, comment))
    return rows


def describe_baselines(metrics: RunMetrics) -> str:
    """Compare the model with the baselines, losses first. Empty if there are none."""
    baselines = metrics.holdout.baselines if metrics.holdout else {}

    def select_titles(*, within_noise: bool, wins: bool) -> list[str]:
        return [
            BASELINE_TITLES[name]
            for name, baseline in baselines.items()
            if abs(baseline.gap) >= 0  # not NaN
            and (baseline.within_noise, baseline.wins) == (within_noise, wins)
        ]

    predicates = []
    if titles := select_titles(within_noise=False, wins=True):
        predicates.append(f"is beaten by {join_words(titles)}, by more than noise.")
    if titles := select_titles(within_noise=True, wins=True):
        predicates.append(f"scores worse than {join_words(titles)}, but within noise.")
    if titles := select_titles(within_noise=False, wins=False):
        beaten = "every baseline" if len(titles) == len(baselines) else join_words(titles)
        predicates.append(f"beats {beaten} by more than noise.")
    if titles := select_titles(within_noise=True, wins=False):
        predicates.append(f"cannot be told apart from {join_words(titles, 'or')}.")
    return f"This model {' It '.join(predicates)}" if predicates else ""


def _describe_candidate(params: dict[str, Any]) -> str:
    distance = f"by {format_distance(params)} distance"
    if "radius" in params:
        neighbors = f"All rows within a radius of {format_parameter(params['radius'])}"
    elif "n_neighbors" in params:
        neighbors = f"The {pluralize(params['n_neighbors'], 'nearest neighbor')}"
    else:
        return f"The nearest class centroid {distance}."
    fit = " and a local linear fit" if params.get("aggregation") == "local_linear" else ""
    return f"{neighbors} {distance}, with {params.get('weights', 'uniform')} weights{fit}."
