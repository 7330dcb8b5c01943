import subprocess
import sys

import numpy as np
import pytest
from sklearn import metrics

from knn_lab.config.scorer_names import CLUSTERING_METRICS, SCORERS, get_canonical_name
from knn_lab.evaluation.scorers import half_r2, make_experiment_scorer
from knn_lab.exceptions import UserError

rng = np.random.default_rng(0)
NAMES = [name for name in metrics.get_scorer_names() if not name.endswith("_samples")]


def make_predictions(n_classes):
    probabilities = rng.integers(1, 4, (80, n_classes))
    probabilities = probabilities / probabilities.sum(axis=1, keepdims=True)
    return rng.integers(0, n_classes, 80), probabilities.argmax(axis=1), probabilities


def build_scorer(spec, classes=None, **settings):
    task = "regression" if classes is None else "classification"
    return make_experiment_scorer(spec, task=task, classes=classes, **settings)


@pytest.mark.filterwarnings("ignore:.k. .2. greater than")
@pytest.mark.parametrize("name", NAMES)
def test_builtin_scorer_every_name_matches_scikit_learn(name):
    reference, metric = metrics.get_scorer(name), SCORERS[get_canonical_name(name)]
    for n_classes in (
        [0] if metric.is_regression else [2] if metric.multiclass_alternative else [2, 4]
    ):
        y, values, probabilities = (
            make_predictions(n_classes) if n_classes else (*rng.random((2, 80)), None)
        )
        scorer = build_scorer(name, list("abcd")[:n_classes] or None)
        given = (
            values
            if not scorer.needs_proba
            else probabilities[:, 1]
            if n_classes == 2
            else probabilities
        )
        expected = reference._score_func(y, given, **reference._kwargs)
        assert scorer.score(y, values, probabilities) == pytest.approx(expected)
        assert (scorer.name, scorer.greater_is_better) == (
            name.removeprefix("neg_"),
            reference._sign > 0,
        )


def test_log_error_target_below_minus_one_raises():
    with pytest.raises(UserError, match="above -1, and there is -3"):
        build_scorer("mean_squared_log_error").score([1.0, -3], [1.0, 1])


def test_scorer_aliases_resolve_to_expected_metrics():
    y, values = np.array([1.0, 2, 6]), np.array([1.0, 4, 2])
    scores = {name: build_scorer(name).score(y, values) for name in ("mae", "mse", "RMSE", "auto")}
    assert scores == pytest.approx(
        {"mae": 2, "mse": 20 / 3, "RMSE": (20 / 3) ** 0.5, "auto": -3 / 7}
    )
    for spec in "half_r2", "knn_lab.evaluation.scorers.half_r2", half_r2:
        assert build_scorer(spec).score(y, values) == pytest.approx(-3 / 14)
    assert build_scorer("auto", ["a", "b"]).name == "balanced_accuracy"


@pytest.mark.parametrize("values", [[2.0, 2.0], [2.0, 3.0]])
def test_r2_constant_target_matches_scikit_learn(values):
    assert build_scorer("r2").score([2.0, 2.0], values) == metrics.r2_score([2.0, 2.0], values)


@pytest.mark.parametrize("name", ["f1", "recall", "average_precision", "positive_likelihood_ratio"])
def test_binary_scorer_first_class_positive_matches_relabeled(name):
    y, values, probabilities = make_predictions(2)
    first = build_scorer(name, ["churn", "stay"], positive_class=0).score(y, values, probabilities)
    last = build_scorer(name, ["stay", "churn"], positive_class=1)
    assert first == pytest.approx(last.score(1 - y, 1 - values, probabilities[:, ::-1]))


def test_custom_scorer_receives_labels_and_positive_probability():
    y, values, probabilities = make_predictions(2)
    classes = ["churn", "stay"]
    counts = build_scorer(lambda t, p: (t == "churn").sum() - (p == "stay").sum(), classes)
    assert counts.score(y, values) == (y == 0).sum() - values.sum()
    mean = build_scorer(lambda t, p: p.mean(), classes, positive_class=0, needs_proba=True)
    assert mean.score(y, values, probabilities) == pytest.approx(probabilities[:, 0].mean())


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        (metrics.make_scorer(metrics.f1_score), "f1"),
        (metrics.make_scorer(metrics.fbeta_score, beta=1, pos_label="churn"), "f1"),
        (metrics.get_scorer("roc_auc"), "roc_auc"),
        (metrics.get_scorer("neg_log_loss"), "log_loss"),
        (metrics.get_scorer("average_precision"), "average_precision"),
    ],
)
def test_make_scorer_object_uses_positive_class(spec, name):
    predictions = make_predictions(2)
    actual, expected = (
        build_scorer(each, ["churn", "stay"], positive_class=0) for each in (spec, name)
    )
    assert actual.score(*predictions) == pytest.approx(expected.score(*predictions))
    assert actual.greater_is_better == expected.greater_is_better


@pytest.mark.parametrize(
    ("spec", "classes", "message"),
    [
        ("acuracy", ["a", "b"], "Did you mean 'accuracy'"),
        ("accuracy", None, "cannot score a regression"),
        ("rmse", ["a", "b"], "cannot score a classification"),
        ("half_r2", ["a", "b"], "cannot score a classification"),
        ("f1", ["a", "b", "c"], "has 3. Use scorer=f1_macro"),
        ("no_such_module.score", None, "Cannot import"),
        (3, None, "A scorer is a name"),
        (lambda model, X, y: 0, None, "A scorer is a name"),
        ("quadratic_kappa", ["high", "low", "medium"], "no known order"),
    ],
)
def test_make_scorer_invalid_spec_raises(spec, classes, message):
    with pytest.raises(UserError, match=message):
        build_scorer(spec, classes)


@pytest.mark.parametrize("result", [None, "0.5", [1, 2], {"a": 1}])
def test_custom_scorer_non_scalar_result_raises(result):
    with pytest.raises(UserError, match="must return one number"):
        build_scorer(lambda t, p: result).score([1.0], [1.0])


def test_builtin_scorer_does_not_import_scikit_learn():
    code = (
        "import sys, knn_lab.evaluation.grid_evaluator, knn_lab.evaluation.scorers as s; "
        "s.make_experiment_scorer('rmse', task='regression'); assert 'sklearn' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", [name for name in NAMES if "ovo" not in name])
@pytest.mark.filterwarnings("ignore:.k. .2. greater than")
def test_builtin_scorer_integer_weights_equal_repeated_rows(name):
    spec = SCORERS[get_canonical_name(name)]
    n_classes = 0 if spec.is_regression else 2 if spec.multiclass_alternative else 3
    arrays = make_predictions(n_classes) if n_classes else rng.random((2, 80))
    scorer, counts = build_scorer(name, list("abc")[:n_classes] or None), rng.integers(1, 4, 80)
    assert scorer.accepts_weights == (spec.function not in CLUSTERING_METRICS)
    if scorer.accepts_weights:
        expected = scorer.score(*(array.repeat(counts, axis=0) for array in arrays))
        assert scorer.score(*arrays, weights=counts * 0.5) == pytest.approx(expected)


@pytest.mark.parametrize("row_weights", [None, rng.random(80) + 0.1])
@pytest.mark.parametrize(
    ("name", "weights"), [("cohen_kappa", None), ("quadratic_kappa", "quadratic")]
)
def test_kappa_matches_scikit_learn_in_label_order(name, weights, row_weights):
    y, values, _ = make_predictions(4)
    labels = np.array([10, 2, 1, 3])
    expected = metrics.cohen_kappa_score(
        labels[y], labels[values], weights=weights, sample_weight=row_weights
    )
    for classes in labels, [f"{label} stars" for label in labels], list("DBAC"):
        actual = build_scorer(name, classes).score(y, values, weights=row_weights)
        assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    ("spec", "classes", "needs_proba", "expected"),
    [
        ("sklearn.metrics.mean_squared_error", None, False, False),
        ("sklearn.metrics.mean_poisson_deviance", None, False, False),
        ("sklearn.metrics.r2_score", None, False, True),
        (lambda t, p: np.var(t) / np.mean((t - p) ** 2), None, False, True),
        (lambda t, p: -np.abs(t - p).max(), None, False, True),
        ("sklearn.metrics.zero_one_loss", ["a", "b"], False, False),
        ("sklearn.metrics.f1_score", ["a", "b"], False, True),
        ("sklearn.metrics.log_loss", ["a", "b"], True, False),
        ("sklearn.metrics.roc_auc_score", ["a", "b"], True, True),
    ],
)
def test_custom_scorer_direction_is_measured(spec, classes, needs_proba, expected):
    y = np.arange(50.0) if classes is None else (np.arange(10_000) == 17).astype(int)
    options = {"y": y, "needs_proba": needs_proba}
    assert build_scorer(spec, classes, **options).greater_is_better == expected
    with pytest.raises(UserError, match=f"Set greater_is_better to {str(expected).lower()}"):
        build_scorer(spec, classes, greater_is_better=not expected, **options)


@pytest.mark.parametrize(
    ("spec", "declared"), [(metrics.make_scorer(metrics.mean_squared_error), None), ("rmse", True)]
)
def test_scorer_loss_declared_as_gain_raises(spec, declared):
    with pytest.raises(UserError, match="is lower for correct predictions"):
        build_scorer(spec, y=np.arange(50.0), greater_is_better=declared)


def test_custom_scorer_without_direction_needs_the_setting():
    def bias(y_true, y_pred):
        return np.mean(y_pred - y_true)

    y = rng.random(50) * 1e9
    with pytest.raises(UserError, match="Cannot measure the direction"):
        build_scorer(bias, y=y)
    assert not build_scorer(bias, y=y, greater_is_better=False).greater_is_better
