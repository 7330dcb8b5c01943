"""The statistical parts of a model, on synthetic out-of-fold predictions."""

import numpy as np
import pytest
from sklearn.metrics import log_loss

from knn_lab.model.calibration import ProbabilityCalibrator
from knn_lab.model.conformal import compute_conformal_quantile, infer_target_bounds
from knn_lab.model.error_scale import ErrorScaleModel


def make_votes(row_count, class_logits, neighbor_count=15, seed=0):
    """True probabilities, classes drawn from them, and the class fractions of noisy neighbors."""
    rng = np.random.default_rng(seed)
    probabilities = np.exp(rng.normal(class_logits, 1.5, (row_count, len(class_logits))))
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    y = rng.multinomial(1, probabilities).argmax(axis=1)
    return probabilities, y, rng.multinomial(neighbor_count, probabilities) / neighbor_count


@pytest.mark.parametrize("class_logits", [(0, 0), (0, -4), (0, -1, -2, -3, -3)])
@pytest.mark.parametrize("is_balanced", [False, True])
def test_calibrator_noisy_votes_approach_true_log_loss(class_logits, is_balanced):
    probabilities, y, fractions = make_votes(8000, class_logits)
    if is_balanced:
        fractions /= fractions.mean(axis=0)
        fractions /= fractions.sum(axis=1, keepdims=True)
    calibrated = ProbabilityCalibrator.fit(fractions[:4000], y[:4000]).calibrate(fractions[4000:])
    assert calibrated.min() > 0 and (fractions == 0).any()
    assert log_loss(y[4000:], calibrated) < 1.15 * log_loss(y[4000:], probabilities[4000:])
    np.testing.assert_allclose(calibrated.mean(axis=0), probabilities.mean(axis=0), atol=0.02)


def test_calibrator_uninformative_votes_give_class_rates():
    _, y, fractions = make_votes(2000, (0, -2), neighbor_count=1)
    y = np.random.default_rng(1).permutation(y)
    calibrated = ProbabilityCalibrator.fit(fractions, y).calibrate(np.eye(2))
    np.testing.assert_allclose(calibrated[:, 1], y.mean(), atol=0.04)


def test_calibrator_separable_or_absent_class_is_never_certain():
    y = np.arange(100) % 2
    calibrated = ProbabilityCalibrator.fit(np.eye(3)[y], y).calibrate(np.eye(3)[:2])
    assert (
        calibrated[:, :2].min() > 1e-3
        and calibrated.min() > 0
        and calibrated.diagonal().min() > 0.97
    )


def test_calibrator_row_weights_equal_repeated_rows():
    _, y, fractions = make_votes(500, (0, -1))
    counts = 1 + 3 * y
    weighted = ProbabilityCalibrator.fit(fractions, y, counts.astype(float))
    repeated = ProbabilityCalibrator.fit(fractions.repeat(counts, axis=0), y.repeat(counts))
    np.testing.assert_allclose(
        weighted.calibrate(fractions), repeated.calibrate(fractions), atol=0.01
    )


@pytest.mark.parametrize(("score_count", "level"), [(19, 0.9), (24, 0.8), (9, 0.5)])
def test_conformal_quantile_small_sample_covers_at_level(score_count, level):
    samples = np.sort(np.random.default_rng(0).random((4000, score_count)), axis=1)
    # The coverage of a uniform score is the quantile itself.
    coverage = np.mean([compute_conformal_quantile(scores, level) for scores in samples])
    assert coverage == pytest.approx(level, abs=0.008)


def test_conformal_quantile_beyond_sample_is_finite_and_increasing():
    scores = np.sort(np.random.default_rng(0).exponential(size=50))
    quantiles = [compute_conformal_quantile(scores, level) for level in (0.98, 0.99, 0.9999)]
    assert scores[-1] == quantiles[0] < quantiles[1] < quantiles[2] < 3 * -np.log(1e-4)


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (np.linspace(-3, 8, 200), (-np.inf, np.inf)),
        (np.linspace(3, 80, 200), (1.5, np.inf)),
        (np.linspace(-80, -3, 200), (-np.inf, -1.5)),
        (np.linspace(0, 0.99, 200), (0, 1)),
        (np.linspace(0, 99.5, 200), (0, 100)),
        (np.linspace(3, 60, 200).clip(max=50), (1.5, 50)),
        (np.arange(200) % 5 + 1.0, (1, 5)),
    ],
)
def test_infer_target_bounds_by_kind_of_target(y, expected):
    assert infer_target_bounds(y) == expected


def test_error_scale_finds_number_category_and_missing_value_among_noise():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(3000, 200))
    inputs[:, 1] = rng.integers(0, 6, 3000)
    is_missing = rng.random(3000) < 0.2
    expected = np.exp(0.6 * inputs[:, 0]) * (1 + 3 * (inputs[:, 1] == 2)) * (1 + 2 * is_missing)
    inputs[is_missing, 2] = np.nan
    errors = expected * np.abs(rng.normal(size=3000))
    model, _ = ErrorScaleModel.fit(inputs, np.arange(200) == 1, errors)
    assert {0, 1, 2} <= {term.input_index for term in model.terms}
    assert np.std(np.log(model.predict(inputs) / expected)) < 0.2


def test_error_scale_unrelated_inputs_stay_nearly_constant():
    rng = np.random.default_rng(0)
    inputs, errors = rng.normal(size=(300, 50)), np.abs(rng.normal(size=300))
    model, _ = ErrorScaleModel.fit(inputs, np.zeros(50, bool), errors)
    assert np.std(np.log(model.predict(inputs))) < 0.2


@pytest.mark.parametrize("row_count", [1, 3, 50])
def test_error_scale_zero_errors_give_finite_scale(row_count):
    inputs = np.column_stack([np.arange(row_count), np.full(row_count, np.nan)])
    with np.errstate(all="raise", under="ignore"):
        model, scales = ErrorScaleModel.fit(inputs, np.zeros(2, bool), np.zeros(row_count))
    assert (scales > 0).all() and (model.predict(inputs) < 1e-100).all()
